"""Trains the members of a TabularMLP apart from each other, within the usual loop."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.models.calibration import Calibration
from retorch.models.tabular import TabularMLP, robust_scaling
from retorch.storage import provenance
from retorch.training.config import Config, Data
from retorch.training.data.batches import Batch, moved, parts_of
from retorch.training.data.datasets import Examples
from retorch.training.data.rows import fingerprints, hashes
from retorch.training.data.sources import Share, Source
from retorch.training.data.sparse import SparseRows
from retorch.training.distributed.world import World
from retorch.training.loop.review import constants_for
from retorch.training.loop.stepper import Stepper
from retorch.training.loop.steps import Step
from retorch.training.loop.tally import Tally
from retorch.training.mlp import linear_fit
from retorch.training.mlp.held_out import HeldOut, unseen
from retorch.training.objectives.objective import Objective, Scored
from retorch.training.pipeline import Scaling, Standardise
from retorch.training.planning.probe import in_mode

_LEAST_FOLDS = 5
_FEW_VALUES = 20
# A row that comes more often is a common case.
_MOST_COPIES = 20
_VALIDATION_ROWS = 4096
# With up to so many rows a level, the weights in training shrink as much as those that are validated.
_LEVEL_ROWS = 5
# The most values of a wide table that are dense at once.
_MOST_VALUES = 2**22


def new_network(data: Data, outputs: object) -> tuple[TabularMLP, Scaling]:
    """With the scaling that its inputs need."""
    assert data.design
    if not isinstance(outputs, int):
        hint = "It takes one factor, or columns of numbers. Make a fit for each outcome."
        raise RetorchError("argument", "`pt_mlp()` cannot predict a list of outcomes.", hint)
    (table,) = parts_of(data.training.sample.inputs)
    is_sparse = isinstance(table, SparseRows)
    scaling = Scaling(*robust_scaling(table.column_blocks() if is_sparse else [table], data.design.levels))
    if is_sparse:
        table = table.take(slice(None, None, math.ceil(len(table) * table.width / _MOST_VALUES)))
    return TabularMLP(data.design, Standardise(scaling)(table), outputs, len(data.training)), scaling


class Ensemble:
    """What a fit of a TabularMLP sets up in a way of its own."""

    def __init__(self, model: TabularMLP, config: Config, data: Data, world: World) -> None:
        if config.compile or world.world_size > 1:
            what = "`compile = TRUE`" if config.compile else "`pt_launch()`"
            raise RetorchError(
                "argument", f"`pt_mlp()` does not work with {what}.", "It is fast without, so leave that out."
            )
        assert data.design
        self._model, self._design, self._folds = model, data.design, max(model.members, _LEAST_FOLDS)
        self._validation_rows = min(_VALIDATION_ROWS, math.ceil(_MOST_VALUES / len(data.design.levels)))
        self._rows = len(data.training)
        self._held_out: HeldOut | None = None
        self._is_new = not provenance.marks_of(model)
        self.optimizer: object = config.optimizer
        if config.optimizer == "adam":
            self.optimizer = lambda parameters: _adam(parameters, config.lr or 0.01)

    @torch.no_grad()
    def begin(self, objective: Objective, training: Source, validation: Source | None) -> tuple[Source, Source | None]:
        """Gives the rows to train and to validate on. Fold `i` is held out of member `i`, if there is one."""
        model, sample = self._model, training.data.sample
        constant = self._constant(objective, sample)
        if self._is_new and not objective.criteria[0].is_own:
            # The few epochs that noisy data allows are too few to find the rate of a rare class, or of large counts.
            model.output.bias.copy_(constant)
        if self._is_new and not self._design.is_plain and (quantiles := objective.criteria[0].outcome.quantiles):
            model.calibration = Calibration(len(constant) // len(quantiles), len(quantiles)).to(constant)

        training = Folded(training.data, training.batch_size)
        training.change(self._with_folds)
        rows = training.data.sample
        if len(held := (rows.inputs[1] < model.members).nonzero()[:, 0]):
            validation = Folded(Examples(rows.map(partial(_subset, rows=held))), self._validation_rows)
        if validation:
            self._held_out = HeldOut(model, objective, type(validation)(validation.data, self._validation_rows))
        if hasattr(model, "linear") and self._held_out:
            folds = rows.inputs[1] if self._design.has_folds else self._folds_of(sample)
            new = linear_fit.solved(model.linear, objective, sample, constant, folds, self._folds)
            # Training further keeps as much of the earlier model as still predicts well.
            share = 1.0 if self._is_new else self._held_out.best_share(model.linear, new)
            model.linear.weight.lerp_(new.weight, share)
            model.linear.bias.lerp_(new.bias, share)
        return training, validation

    def stepper(self, *arguments: Any) -> EnsembleStepper:
        stepper = EnsembleStepper(*arguments)
        stepper.held_out, stepper.rows = self._held_out, self._rows
        return stepper

    def _constant(self, objective: Objective, rows: Batch) -> Tensor:
        bias = self._model.output.bias
        scored = objective.pair(bias.new_zeros(len(rows.target), bias.shape[-1]), rows)
        constant: Tensor = constants_for(objective.criteria[0], scored.output, scored.target, scored)[0]
        return constant.to(bias.dtype).to(bias.device).flatten().expand(bias.shape[-1])

    def _with_folds(self, rows: Batch) -> Batch:
        (table,) = parts_of(rows.inputs)
        none = torch.full((len(table),), self._model.members, device=CPU)
        return rows._replace(inputs=(table, self._folds_of(rows) if self._design.has_folds else none))

    def _folds_of(self, rows: Batch) -> Tensor:
        """A row's values decide, so that training further holds the same rows out of the same member."""
        parts = [*parts_of(rows.inputs), rows.target]
        parts = [each if isinstance(each, SparseRows) else each.to(CPU).nan_to_num(0.5) for each in parts]
        keys = fingerprints(parts)
        if not self._design.is_plain:
            keys = _alike_for_copies(keys, parts, self._design.levels)
        return torch.from_numpy(keys).long() % self._folds


def _alike_for_copies(keys: Any, parts: list[Any], levels: list[int]) -> Any:
    """A copy of a row, as from a join or a bootstrap, is not held out of a member that trains on its original.

    Rows also agree by chance where the predictors have few values, but their outcomes then often differ.
    """
    table, whole = parts[0], hashes(parts)
    distinct, owners, counts = np.unique(whole, return_inverse=True, return_counts=True)
    if len(distinct) == len(whole) or len(np.unique(hashes([table]))) < max(0.9 * len(distinct), _FEW_VALUES):
        return keys
    numbers = (table[:, column] for column, count in enumerate(levels) if not count)
    is_measured = isinstance(table, SparseRows) or any(len(each.unique()) > _FEW_VALUES for each in numbers)
    return np.where(counts[owners] <= _MOST_COPIES, whole, keys) if is_measured else keys


def _subset(part: Any, rows: Tensor) -> Any:
    return part.subset(rows) if isinstance(part, SparseRows) else part.index_select(0, rows.to(part.device))


class Folded(Source):
    """Rows whose second input is their fold. That stays on the CPU, since it decides the sizes of a step."""

    def order(self, seed: int | None, epoch: int = 0) -> torch.Tensor | None:
        order = super().order(seed, epoch)
        return None if order is None else order.cpu()


def _adam(parameters: Sequence[torch.nn.Parameter], lr: float) -> torch.optim.Optimizer:
    is_fused = parameters[0].device.type in ("cpu", "cuda")
    return torch.optim.Adam(parameters, lr, betas=(0.9, 0.95), fused=is_fused or None)


class Average:
    """A running mean of the weights, over about the last fifth of the steps."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.weights = [each.detach() for each in model.parameters() if each.requires_grad]
        self._others = [each.clone() for each in self.weights]
        self._steps = 0

    def swap(self) -> None:
        for weight, other in zip(self.weights, self._others, strict=True):
            held = weight.clone()
            weight.copy_(other)
            other.copy_(held)

    def other_of(self, weight: Tensor) -> Tensor | None:
        """What swap() would put in its place. None if it is not trained."""
        pairs = zip(self.weights, self._others, strict=True)
        return next((other for own, other in pairs if own.data_ptr() == weight.data_ptr()), None)

    def update(self) -> None:
        self._steps += 1
        for weight, mean in zip(self.weights, self._others, strict=True):
            mean.lerp_(weight, 5 / (self._steps + 4))

    def state_dict(self) -> dict[str, Any]:
        return {"others": self._others, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        for own, stored in zip(self._others, state["others"], strict=True):
            own.copy_(stored)


class EnsembleStepper(Stepper):
    """Each member's output for a row is a row of its own to the loss, so that any loss and any weights work."""

    model: TabularMLP
    average: Average
    held_out: HeldOut | None = None
    rows = 0  # of training

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.average = Average(self.model)

    @contextlib.contextmanager
    def during_epoch(self) -> Iterator[None]:
        """Between epochs the model holds the average, which is thus what is validated and kept."""
        if self.held_out:
            # The perceptrons are validated alone. Behind a good linear model, they would be stopped while they improve.
            self.model.load_state_dict(self.model.idle_state(), strict=False)
        self.average.swap()
        yield
        self.average.swap()
        if self.held_out and self.model.large_factors and self.model.gains.requires_grad:
            with in_mode(self.model, is_training=False):
                self._shrink_factors(self.held_out)

    def _shrink_factors(self, held_out: HeldOut) -> None:
        model = self.model
        weight, places = model.embeddings_of_large_factors()
        live, gains = self.average.other_of(weight), self.average.other_of(model.gains)
        if live is None or gains is None:
            return
        rarities = [min(_LEVEL_ROWS * len(live[place]) / self.rows, 1) ** 2 for place in places]
        factors = (places, model.gains_of_large_factors(), rarities, held_out.multiples_of_factors(rarities))
        for place, column, rarity, multiple in zip(*factors, strict=True):
            weight.detach()[place] *= multiple
            # The weights that go on training would else learn the levels' noise epoch after epoch. The more rows a
            # level has, the more they keep, since an interaction takes some epochs to pay off.
            kept = 1 - (1 - multiple) * rarity
            # Momentum holds much of the epoch's last gradients, which would bring the noise back.
            state = self.optimizer.state.get(weight, {})
            for each in (live, state.get("exp_avg"), state.get("momentum_buffer")):
                if each is not None:
                    each[place] *= kept
            gains[:, column] *= (1 + kept) / 2

    def finish(self) -> None:
        """Once the model has the weights that the fit will keep."""
        model, held_out = self.model, self.held_out
        if held_out and hasattr(model, "linear"):
            model.linear.share.fill_(held_out.best_share(model.perceptrons, model.linear))
        if held_out and hasattr(model, "calibration") and self.objective.criteria[0].outcome.quantiles:
            self.notes += held_out.calibrate()

    def train(self, step: Step, tally: Tally) -> None:
        super().train(step, tally)
        # Here and not in the optimizer, so that it means the same under any.
        kept = max(1 - self.model.weight_decay * float(self.optimizer.param_groups[0]["lr"]), 0)
        for weight in self.average.weights:
            weight.mul_(kept)
        self.average.update()

    def outputs(self, share: Share) -> list[Scored]:
        """Of the whole ensemble, also where the rows come with their folds."""
        return super().outputs(share._replace(batch=share.batch._replace(inputs=(parts_of(share.batch.inputs)[0],))))

    def forward(self, model: torch.nn.Module, rows: Any) -> Scored:
        if len(rows.inputs) == 1:
            return super().forward(model, rows)
        (table, folds), members = rows.inputs, self.model.members
        with self.autocasting():
            if not self.model.training:
                return self.objective.pair(*unseen(self.model.each, rows, members, self.device))
            learns = folds != torch.arange(members, device=CPU)[:, None]
            # A loss needs a row, which a lone member's last batch may not have for it.
            places = (learns | ~learns.any()).flatten().nonzero()[:, 0]
            output = self.model.each(moved(table, self.device)).flatten(0, 1)
            output = output.index_select(0, moved(places, self.device))
            places = moved(places % len(table), rows.target.device)
            return self.objective.pair(output, rows._replace(inputs=()).map(lambda part: part[places]))
