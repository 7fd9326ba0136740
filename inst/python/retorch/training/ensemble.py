"""Trains the members of a TabularMLP apart from each other, within the usual loop."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.models.tabular import TabularMLP, robust_scaling
from retorch.storage import provenance
from retorch.training.config import Config, Data
from retorch.training.data.batches import Batch, moved, parts_of
from retorch.training.data.datasets import Examples
from retorch.training.data.rows import fingerprints
from retorch.training.data.sources import Share, Source
from retorch.training.distributed.world import World
from retorch.training.loop.review import constants_for
from retorch.training.loop.stepper import Stepper
from retorch.training.loop.tally import Tally
from retorch.training.objectives.objective import Objective, Scored
from retorch.training.pipeline import Scaling, Standardise

_LEAST_FOLDS = 5
_VALIDATION_ROWS = 4096


def new_network(data: Data, outputs: object) -> tuple[TabularMLP, Scaling]:
    """With the scaling that its inputs need."""
    assert data.design
    if not isinstance(outputs, int):
        hint = "It takes one factor, or columns of numbers. Make a fit for each outcome."
        raise RetorchError("argument", "`pt_mlp()` cannot predict a list of outcomes.", hint)
    (table,) = parts_of(data.training.sample.inputs)
    scaling = Scaling(*robust_scaling(table, data.design.levels))
    return TabularMLP(data.design, Standardise(scaling)(table), outputs), scaling


class Ensemble:
    """What a fit of a TabularMLP sets up in a way of its own."""

    def __init__(self, model: TabularMLP, config: Config, data: Data, world: World) -> None:
        if config.compile or world.world_size > 1:
            what = "`compile = TRUE`" if config.compile else "`pt_launch()`"
            raise RetorchError(
                "argument", f"`pt_mlp()` does not work with {what}.", "It is fast without, so leave that out."
            )
        self._model, self._has_folds = model, bool(data.design and data.design.has_folds)
        self._is_new = not provenance.marks_of(model)
        self.optimizer: object = config.optimizer
        if config.optimizer == "adam":
            self.optimizer = lambda parameters: _adam(parameters, config.lr or 0.01)

    @torch.no_grad()
    def begin_at_constant(self, objective: Objective, training: Source) -> None:
        """The few epochs that noisy data allows are too few to find the rate of a rare class, or of large counts."""
        whole, bias = training.data.sample, self._model.output.bias
        if self._is_new and not objective.criteria[0].is_own:
            scored = objective.pair(bias.new_zeros(len(whole.target), bias.shape[-1]), whole)
            bias.copy_(constants_for(objective.criteria[0], scored.output, scored.target, scored)[0].to(bias))

    def sources(self, training: Source, validation: Source | None) -> tuple[Source, Source | None]:
        """Fold `i` is held out of member `i`, if there is one."""
        folded = Folded(training.data, training.batch_size)
        folded.change(self._with_folds)
        sample = Examples(folded.data.sample)
        if len(held := (sample.whole.inputs[1] < self._model.members).nonzero()[:, 0]):
            validation = Folded(Examples(sample.take(held)), _VALIDATION_ROWS)
        return folded, validation

    def _with_folds(self, rows: Batch) -> Batch:
        (table,), members = parts_of(rows.inputs), self._model.members
        folds = torch.full((len(table),), members, device=CPU)
        if self._has_folds:
            # A row's values decide, so that training further holds the same rows out of the same member.
            keys = fingerprints([part.to(CPU).nan_to_num(0.5) for part in (table, rows.target)])
            folds = torch.from_numpy(keys).long() % max(members, _LEAST_FOLDS)
        return rows._replace(inputs=(table, folds))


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

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.average = Average(self.model)

    @contextlib.contextmanager
    def during_epoch(self) -> Iterator[None]:
        """Between epochs the model holds the average, which is thus what is validated and kept."""
        self.average.swap()
        yield
        self.average.swap()

    def train(self, share: Share, tally: Tally) -> None:
        super().train(share, tally)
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
        table = moved(table, self.device)
        with self.autocasting():
            if self.model.training:
                learns = folds != torch.arange(members, device=CPU)[:, None]
                # A loss needs a row, which a lone member's last batch may not have for it.
                places = (learns | ~learns.any()).flatten().nonzero()[:, 0]
                output = self.model.each(table).flatten(0, 1).index_select(0, moved(places, self.device))
                places = places % len(table)
            else:
                own = [(folds == member).nonzero()[:, 0] for member in range(members)]
                parts = (
                    self.model.each(table[moved(at, self.device)], slice(i, i + 1))
                    for i, at in enumerate(own)
                    if len(at)
                )
                output, places = torch.cat([part[0] for part in parts]), torch.cat(own)
            places = moved(places, rows.target.device)
            return self.objective.pair(output, rows._replace(inputs=()).map(lambda part: part[places]))
