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
from retorch.training.loop.monitor import Monitor
from retorch.training.loop.review import could_standardise
from retorch.training.loop.schedules import Schedule
from retorch.training.loop.solver import Solver
from retorch.training.loop.stepper import Stepper
from retorch.training.loop.steps import Step, Steps
from retorch.training.loop.tally import Tally
from retorch.training.objectives.metrics import Metrics

_PROGRESS_SECONDS = 0.2


@dataclass
class Loop:
    config: Config
    stepper: Stepper
    schedule: Schedule
    steps: Steps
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
    ending: str = "interrupt"  # or epochs, converged, patience, callback
    steps_done: int = 0
    has_begun: bool = False
    _is_stopping: bool = False  # since a callback has asked for it
    _next_report: float = 0.0
    _faults: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        config = self.config
        self.stepper.is_observed = bool(config.after_epoch or config.after_batch)
        self.device_label = selection.label(self.stepper.device)
        self._keeps_best = config.patience is not None or config.monitor is not None
        self._progress = config.progress if self.world.is_main_process else None
        self._inform_once = functools.cache(config.inform)
        self._names = ["loss", *self.metrics]
        self._names += [f"valid_{name}" for name in self._names if self.validation]
        self._names = ["epoch", *self._names] + ["lr"] * (self.schedule.scheduler is not None)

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
        notes = self._faults + self.schedule.notes
        if not (self._keeps_best and self.history and math.isinf(self.monitor.best)):
            return notes
        text = f"`{self.monitor.column}` was never a number, so the weights are those of epoch 1."
        return [*notes, Note(f"{text} Check that its rows hold each class, or monitor something else.", "monitor")]

    def _run_epochs(self) -> str:
        patience, optimizer = self.config.patience, self.stepper.optimizer
        while not (isinstance(optimizer, Solver) and optimizer.is_converged):
            if self._is_stopping:
                return "callback"
            if len(self.history) >= self.config.epochs:
                return "epochs"
            if patience is not None and len(self.history) - self.monitor.best_epoch >= patience:
                return "patience"
            self._epoch(len(self.history) + 1)
        return "converged"

    def columns(self) -> dict[str, list[float]]:
        return {name: [row.get(name, math.nan) for row in self.history] for name in self._names}

    def _epoch(self, number: int) -> None:
        stepper, lr = self.stepper, self._lr()
        self.schedule.begin_epoch(number)
        results, is_complete = self._train(number)
        row = {"epoch": number, **results, **self._validate(), "lr": lr}
        self.schedule.end_epoch(row.get("valid_loss", row["loss"]))
        self.history.append(row)
        if self._keeps_best and self.monitor.is_best(row):
            self.best_weights, self.best_loss_weights = _copied(stepper.model), _copied(stepper.objective.modules)
        # Before a callback can change the data.
        if self.identify_data:
            self.identify_data(self)
        if self.config.after_epoch:
            self._call_back(self.config.after_epoch, [row[name] for name in self._names])
        # A run can only go on from the end of an epoch.
        if self.save and is_complete:
            self.save(self)

    def _lr(self) -> float:
        return float(self.stepper.optimizer.param_groups[0]["lr"])

    def _call_back(self, callback: Callable[..., Any], values: list[float]) -> None:
        model, optimizer = self.stepper.model, self.stepper.optimizer
        stops, is_loss_changed = self.world.broadcast(lambda: callback(list(map(float, values)), model, optimizer))
        self.world.sync_from_main(model, optimizer)
        model.train()
        self.stepper.reconsider(is_loss_changed)
        self._is_stopping |= stops

    def _train(self, epoch: int) -> tuple[dict[str, float], bool]:
        """The epoch's results, and whether it got to its end."""
        stepper, tally = self.stepper, Tally(self.metrics, self.stepper.objective, True, self._inform_once)
        checks, number = stepper.checks, 0
        count = self.steps.count() if checks.may_wait or self._progress or self.config.after_batch else None
        try:
            with stepper.during_epoch(), checks.during_pass(count, is_training=True):
                for number, step in enumerate(self.steps.of_epoch(epoch), 1):
                    if checks.begin_batch():
                        tally.catch_up()
                    if step.is_whole:
                        self._step_on_all_rows(step, tally, epoch)
                    elif self.config.after_batch:
                        self._step_with_callbacks(step, tally, epoch, (number - 1) * self.config.accumulate)
                    else:
                        stepper.train(step, tally)
                    self.has_begun, self.steps_done = True, self.steps_done + 1
                    interrupts.raise_if_swallowed()
                    if self.schedule.counts_steps:
                        self.schedule.scheduler.step()
                    if self._is_stopping:
                        break
                    if perf_counter() > self._next_report:
                        if not checks.is_waiting:
                            tally.catch_up()
                        self._report(epoch - 1 + (number / count if count else 0), tally.loss_so_far())
        except DivergedError as error:
            diverged = self._diverged(error.loss, epoch, error.batch)
            # For when a Ctrl-C takes the place of the error.
            self._faults.append(Note(diverged.message, "nan_loss"))
            raise diverged from None
        return tally.results(self.world), not self._is_stopping or number == count

    def _step_on_all_rows(self, step: Step, tally: Tally, epoch: int) -> None:
        """It may take long, and the callbacks know it as one batch."""

        def report(*_: object) -> None:
            if perf_counter() > self._next_report:
                self._report(epoch - 1, math.nan)

        self.has_begun, step.after_batch = True, report
        self.stepper.train(step, tally)
        if self.config.after_batch:
            tally.catch_up()
            self._after_batch(epoch, 1, tally.loss_so_far() / self.world.world_size, 1)

    def _step_with_callbacks(self, step: Step, tally: Tally, epoch: int, before: int) -> None:
        """Those of the step's last batch come after the optimizer's work."""
        losses: list[Any] = []

        def note(place: int, loss: Any) -> None:
            # L-BFGS, and a retry when memory has run out, go through the batches again.
            if place > len(losses):
                losses.append(loss)
                if place < step.count:
                    self._after_batch(epoch, before + place, loss, 0)

        step.after_batch = note
        self.stepper.train(step, tally)
        self._after_batch(epoch, before + step.count, losses[-1], 1)

    def _after_batch(self, epoch: int, batch: int, own_loss: Any, new_steps: int) -> None:
        assert self.config.after_batch
        self.stepper.checks.settle()
        (loss,) = self.world.all_reduce([float(own_loss)])
        if not math.isfinite(loss):
            raise DivergedError(loss)
        if not self._is_stopping:
            self._call_back(self.config.after_batch, [self.steps_done + new_steps, batch, epoch, loss, self._lr()])

    def _diverged(self, loss: float, epoch: int, number: int) -> RetorchError:
        config, accumulate = self.config, self.steps.accumulate
        place = f", batch {number}" if accumulate == 1 else f", step {number}" if accumulate else ""
        message = f"The loss is {'NaN' if math.isnan(loss) else describe(loss)} at epoch {epoch}{place}."
        cures = (
            [] if isinstance(self.stepper.optimizer, Solver) else ["lower `lr`", "set `clip`"][: 1 + (not config.clip)]
        )
        cures += ["standardise the data"] * could_standardise(self.training, self.stepper.objective)
        hint = "Check the data for NA and Inf" + (f", or else {' or '.join(cures)}." if cures else ".")
        return RetorchError("nan_loss", message, hint, epoch=epoch, batch=(number - 1) * (accumulate or 1) + 1)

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
