"""The epochs of a fit: history, early stopping, callbacks and checkpoints."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import torch

from retorch import notices
from retorch.bridge.wire import interrupts
from retorch.conditions import RetorchError
from retorch.devices import selection
from retorch.memory import collector
from retorch.monitor.charts import Panels
from retorch.rvalues import describe
from retorch.training.checks import DivergedError
from retorch.training.config import Config, Note
from retorch.training.data.sources import Source
from retorch.training.distributed.world import World
from retorch.training.loop import optimizers
from retorch.training.loop.monitor import Monitor
from retorch.training.loop.stepper import Stepper
from retorch.training.loop.tally import Tally
from retorch.training.objectives.metrics import Metrics

_PROGRESS_SECONDS = 0.2


@dataclass
class Loop:
    config: Config
    stepper: Stepper
    scheduler: Any
    training: Source
    validation: Source | None
    world: World
    seed: int
    metrics: Metrics
    monitor: Monitor
    identify_data: Callable[[Loop], None] | None = None
    save: Callable[[Loop], None] | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    best_weights: dict[str, Any] | None = None
    best_loss_weights: dict[str, Any] | None = None
    ending: str = "interrupt"  # or epochs, patience, callback
    has_begun: bool = False
    _next_report: float = 0.0
    _faults: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        config = self.config
        self.stepper.is_observed = config.after_epoch is not None
        self.device_label = selection.label(self.stepper.device)
        self._steps_each_batch = optimizers.steps_each_batch(self.scheduler)
        self._shuffling_seed = self.seed if config.shuffle or not self.training.is_indexed else None
        self._keeps_best = config.patience is not None or config.monitor is not None
        self._progress = config.progress if self.world.is_main_process else None
        self._inform_once = functools.cache(config.inform)
        self._names = ["loss", *self.metrics]
        self._names += [f"valid_{name}" for name in self._names if self.validation]
        self._names = ["epoch", *self._names] + ["lr"] * (self.scheduler is not None)

    @torch.enable_grad()
    def run(self) -> None:
        self.stepper.model.train()
        self.has_begun = bool(self.history)
        try:
            self.ending = self._run_epochs()
        finally:
            self._draw(is_over=True)

    def keep_best(self) -> None:
        """Leaves the model as the fit will have it."""
        if self.best_weights is not None:
            self.stepper.model.load_state_dict(self.best_weights)
        if self.best_loss_weights:
            self.stepper.objective.modules.load_state_dict(self.best_loss_weights)
        self.stepper.model.eval()
        self.stepper.finish()

    def notes(self) -> list[Note]:
        if not (self._keeps_best and self.history and math.isinf(self.monitor.best)):
            return self._faults
        text = f"`{self.monitor.column}` was never a number, so the weights are those of epoch 1."
        return [
            *self._faults,
            Note(f"{text} Check that its rows hold each class, or monitor something else.", "monitor"),
        ]

    def _run_epochs(self) -> str:
        patience = self.config.patience
        while len(self.history) < self.config.epochs:
            if patience is not None and len(self.history) - self.monitor.best_epoch >= patience:
                return "patience"
            if self._epoch(len(self.history) + 1):
                return "callback"
        return "epochs"

    def columns(self) -> dict[str, list[float]]:
        return {name: [row.get(name, math.nan) for row in self.history] for name in self._names}

    def _epoch(self, number: int) -> bool:
        """Whether a callback asks to stop."""
        stepper = self.stepper
        lr = float(stepper.optimizer.param_groups[0]["lr"])
        row = {"epoch": number, **self._train(number), **self._validate(), "lr": lr}
        optimizers.end_epoch(self.scheduler, row.get("valid_loss", row["loss"]))
        self.history.append(row)
        if self._keeps_best and self.monitor.is_best(row):
            self.best_weights, self.best_loss_weights = _copied(stepper.model), _copied(stepper.objective.modules)
        # Before a callback can change the data.
        if self.identify_data:
            self.identify_data(self)
        stops = False
        if after_epoch := self.config.after_epoch:
            values = [float(row[name]) for name in self._names]
            stops, is_loss_changed = self.world.broadcast(lambda: after_epoch(values, stepper.model, stepper.optimizer))
            self.world.sync_from_main(stepper.model, stepper.optimizer)
            stepper.model.train()
            stepper.reconsider(is_loss_changed)
        if self.save:
            self.save(self)
        return stops

    def _train(self, epoch: int) -> dict[str, float]:
        stepper, tally = self.stepper, Tally(self.metrics, self.stepper.objective, True, self._inform_once)
        checks = stepper.checks
        count = self.training.count() if checks.may_wait or self._progress else None
        try:
            with stepper.during_epoch(), checks.during_pass(count, is_training=True):
                for number, share in enumerate(self.training.shares(self._shuffling_seed, epoch), 1):
                    if checks.begin_batch():
                        tally.catch_up()
                    stepper.train(share, tally)
                    self.has_begun = True
                    interrupts.raise_if_swallowed()
                    if self._steps_each_batch:
                        self.scheduler.step()
                    if perf_counter() > self._next_report:
                        if not checks.is_waiting:
                            tally.catch_up()
                        self._report(epoch - 1 + (number / count if count else 0), tally.loss_so_far())
        except DivergedError as error:
            diverged = _diverged(error.loss, epoch, error.batch)
            # For when a Ctrl-C takes the place of the error.
            self._faults.append(Note(diverged.message, "nan_loss"))
            raise diverged from None
        return tally.results(self.world)

    def _report(self, done: float, loss: float) -> None:
        # R functions in the loop leave tensors behind.
        collector.collect_if_due()
        for text in notices.take():
            self._inform_once(text)
        if self.config.page and self.config.page.is_due():
            self._draw(is_over=False)
        if self._progress:
            self._progress(float(done), loss)
        self._next_report = perf_counter() + _PROGRESS_SECONDS

    def _draw(self, is_over: bool) -> None:
        if self.config.page is None:
            return
        columns, rows = self.columns(), {"training": "", "validation": "valid_"}
        panels: Panels = {
            name: {
                who: (columns["epoch"], columns[mark + name]) for who, mark in rows.items() if mark + name in columns
            }
            for name in ("loss", *self.metrics)
        }
        self.config.page.draw(f"{'Trained' if is_over else 'Training'} on {self.stepper.device}", panels)

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        tally = Tally(self.metrics, self.stepper.objective, False, self._inform_once)
        self.stepper.model.eval()
        with self.stepper.checks.during_pass(None, is_training=False):
            for share in self.validation.shares(None):
                self.stepper.checks.begin_batch()
                self.stepper.evaluate(share, tally)
        self.stepper.model.train()
        return tally.results(self.world, "valid_")


def _copied(module: torch.nn.Module) -> dict[str, Any]:
    state = module.state_dict().items()
    return {name: each.detach().to("cpu", copy=True) if torch.is_tensor(each) else each for name, each in state}


def _diverged(loss: float, epoch: int, batch: int) -> RetorchError:
    message = f"The loss is {'NaN' if math.isnan(loss) else describe(loss)} at epoch {epoch}, batch {batch}."
    hint = "Lower `lr`, set `clip`, or standardise the data, and check it for NA and Inf."
    return RetorchError("nan_loss", message, hint, epoch=epoch, batch=batch)
