"""The scheduler that pt_fit()'s argument names, and when it steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, OneCycleLR, ReduceLROnPlateau

from retorch.conditions import RetorchError
from retorch.training.config import Config, Note
from retorch.training.objectives.losses import quoted

_NAMES = ("plateau", "cosine", "warmup")


@dataclass
class Schedule:
    scheduler: Any = None
    counts_steps: bool = False  # and not epochs
    notes: list[Note] = field(default_factory=list)

    def begin_epoch(self, number: int) -> None:
        if self.scheduler is None or self.counts_steps or self.notes:
            return
        if all(group["lr"] <= 0 for group in self.scheduler.optimizer.param_groups):
            text = f"The scheduler steps once an epoch, and left no learning rate for all of epoch {number}."
            self.notes.append(Note(f"{text} If it counts steps, write `scheduler = list(batch = f)`.", "scheduler"))

    def end_epoch(self, loss: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(loss)
        elif self.scheduler is not None and not self.counts_steps:
            self.scheduler.step()


def schedule_for(config: Config, optimizer: Optimizer, steps_an_epoch: Callable[[], int | None]) -> Schedule:
    choice, stage = config.scheduler, config.scheduler_stage
    if choice is None:
        return Schedule()
    if isinstance(choice, str) and choice.lower() == "warmup":
        stage = stage or "batch"

    def total() -> int:
        if (count := steps_an_epoch() if stage == "batch" else 1) is None:
            hint = "Give `scheduler = list(batch = f)` a function of the optimizer alone."
            raise RetorchError("argument", "The data has no length, so the number of steps is not known.", hint)
        return count * config.epochs

    if isinstance(choice, str):
        scheduler = _named(choice, optimizer, total)
    elif config.scheduler_takes_steps:
        scheduler = choice(optimizer, total())
    else:
        scheduler = choice(optimizer) if callable(choice) else choice
    if getattr(scheduler, "optimizer", None) is not optimizer:
        hint = "Pass a function, such as `\\(optimizer) torch$optim$lr_scheduler$StepLR(optimizer, 10)`."
        raise RetorchError("argument", "`scheduler` must give a scheduler of the fit's optimizer.", hint)
    if stage == "batch" and isinstance(scheduler, ReduceLROnPlateau):
        hint = "Give it without `list(batch = )`."
        raise RetorchError("argument", "A scheduler that waits for a plateau needs the loss of a whole epoch.", hint)
    return Schedule(scheduler, stage == "batch" if stage else isinstance(scheduler, OneCycleLR | CyclicLR))


def _named(name: str, optimizer: Optimizer, total: Callable[[], int]) -> Any:
    if name.lower() not in _NAMES:
        hint = f"Use {quoted(_NAMES)}, or a function of the optimizer."
        raise RetorchError("argument", f'There is no scheduler "{name}".', hint)
    if name.lower() == "plateau":
        return ReduceLROnPlateau(optimizer, factor=0.5, patience=2)
    steps = total()
    rising = math.ceil(steps / 10) if name.lower() == "warmup" else 0

    def factor(done: int) -> float:
        if done < rising:
            return (done + 1) / rising
        return (1 + math.cos(math.pi * min((done - rising) / max(steps - rising, 1), 1))) / 2

    return LambdaLR(optimizer, factor)
