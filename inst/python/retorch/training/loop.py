"""The epochs of a fit: history, early stopping, callbacks and checkpoints."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.memory import collector
from retorch.monitor.charts import Panels
from retorch.monitor.page import Page
from retorch.rvalues import describe
from retorch.training import optimizers
from retorch.training.distributed import World
from retorch.training.metrics import Metrics, Tally
from retorch.training.scaling import Scaling
from retorch.training.sources import Source
from retorch.training.stepper import DivergedError, Stepper

_PROGRESS_SECONDS = 0.2


@dataclass
class Loop:
    stepper: Stepper
    scheduler: Any
    training: Source
    validation: Source | None
    world: World
    epochs: int
    seed: int
    shuffle: bool
    patience: int | None
    metrics: Metrics
    outcome_scaling: Scaling | None
    # Called on rank 0: with the history after each epoch, to ask whether to stop and whether the loss has
    # changed; and with the progress.
    after_epoch: Callable[..., Any] | None
    progress: Callable[[float, float], object] | None
    page: Page | None = None
    save: Callable[[Loop], None] | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    best_weights: dict[str, Any] | None = None
    ending: str = "interrupt"  # or epochs, patience, callback
    _next_report: float = 0.0

    def __post_init__(self) -> None:
        self.stepper.is_observed = self.after_epoch is not None
        self._steps_each_batch = optimizers.steps_each_batch(self.scheduler)
        self._shuffling_seed = self.seed if self.shuffle or not self.training.is_indexed else None

    @torch.enable_grad()
    def run(self) -> None:
        self.stepper.model.train()
        try:
            self.ending = self._run_epochs()
        finally:
            self._draw(is_over=True)

    def _run_epochs(self) -> str:
        ending = None
        while not ending:
            if len(self.history) >= self.epochs:
                ending = "epochs"
            elif self.patience is not None and self.history and len(self.history) - self.best_epoch() >= self.patience:
                ending = "patience"
            elif self._epoch(len(self.history) + 1):
                ending = "callback"
        return ending

    def best_epoch(self) -> int:
        losses = [row.get("valid_loss", row["loss"]) for row in self.history]
        return min(range(len(losses)), key=lambda i: math.inf if math.isnan(losses[i]) else losses[i]) + 1

    def columns(self) -> dict[str, list[float]]:
        names = ["loss", *self.metrics]
        names += [f"valid_{name}" for name in names if self.validation] + ["lr"] * (self.scheduler is not None)
        return {name: [row.get(name, math.nan) for row in self.history] for name in ("epoch", *names)}

    def _epoch(self, number: int) -> bool:
        """Whether a callback asks to stop."""
        lr = float(self.stepper.optimizer.param_groups[0]["lr"])
        row = {"epoch": number, **self._train(number), **self._validate(), "lr": lr}
        if self.scheduler is not None:
            optimizers.end_epoch(self.scheduler, row.get("valid_loss", row["loss"]))
        self.history.append(row)
        if self.patience is not None and self.best_epoch() == number:
            self.best_weights = {
                name: value.detach().to("cpu", copy=True) if isinstance(value, torch.Tensor) else value
                for name, value in self.stepper.model.state_dict().items()
            }
        stops = False
        if self.after_epoch:
            stops, is_loss_changed = self.world.broadcast(self._call_back)
            self.world.sync_from_main(self.stepper.model, self.stepper.optimizer)
            self.stepper.model.train()
            self.stepper.reconsider(is_loss_changed)
        if self.save:
            self.save(self)
        return stops

    def _call_back(self) -> Any:
        assert self.after_epoch
        return self.after_epoch(self.columns(), self.stepper.model, self.stepper.optimizer)

    def _train(self, epoch: int) -> dict[str, float]:
        stepper, tally = self.stepper, Tally(self.metrics, self.stepper.objective, self.outcome_scaling)
        for number, share in enumerate(self.training.shares(self._shuffling_seed, epoch), 1):
            try:
                stepper.train(share, tally)
            except DivergedError as error:
                raise _diverged(error.args[0], epoch, number) from None
            if self._steps_each_batch:
                self.scheduler.step()
            if perf_counter() > self._next_report:
                count = self.training.count() if self.progress else None
                self._report(epoch - 1 + (number / count if count else 0), tally.loss_so_far())
        return tally.means(self.world)

    def _report(self, done: float, loss: float) -> None:
        # R functions in the loop leave tensors behind.
        collector.collect_if_due()
        if self.page and self.page.is_due():
            self._draw(is_over=False)
        if self.progress:
            self.progress(float(done), loss)
        self._next_report = perf_counter() + _PROGRESS_SECONDS

    def _draw(self, is_over: bool) -> None:
        if self.page is None:
            return
        columns, rows = self.columns(), {"training": "", "validation": "valid_"}
        panels: Panels = {
            name: {
                who: (columns["epoch"], columns[mark + name]) for who, mark in rows.items() if mark + name in columns
            }
            for name in ("loss", *self.metrics)
        }
        self.page.draw(f"{'Trained' if is_over else 'Training'} on {self.stepper.device}", panels)

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        tally = Tally(self.metrics, self.stepper.objective, self.outcome_scaling)
        self.stepper.model.eval()
        for share in self.validation.shares(None):
            self.stepper.evaluate(share, tally)
        self.stepper.model.train()
        return tally.means(self.world, "valid_")


def _diverged(loss: float, epoch: int, batch: int) -> RetorchError:
    message = f"The loss is {'NaN' if math.isnan(loss) else describe(loss)} at epoch {epoch}, batch {batch}."
    hint = "Lower `lr`, set `clip`, or standardise the data, and check it for NA and Inf."
    return RetorchError("nan_loss", message, hint, epoch=epoch, batch=batch)
