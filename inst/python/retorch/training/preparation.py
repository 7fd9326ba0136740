"""The data of a fit: held out, checked and standardised."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Subset

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.training import calling, objective
from retorch.training.datasets import Arrays
from retorch.training.distributed import World
from retorch.training.scaling import Scaling
from retorch.training.sources import Source, codings_of, levels_of


@dataclass
class Prepared:
    training: Source
    validation: Source | None
    levels: list[str]
    predictors: Scaling | None = None
    outcome: Scaling | None = None
    dropped: int = 0


def prepare(data: object, validation: object, batch_size: int, seed: int, world: World) -> Prepared:
    training = Source(data, batch_size, world)
    held_out = None if validation is None or isinstance(validation, float) else Source(validation, batch_size, world)
    if held_out:
        _code_alike(training, held_out)
    dropped = sum(_drop_missing(source) for source in (training, held_out) if source)
    if training.count() == 0:
        raise RetorchError("argument", "Every row of the data has NA." if dropped else "The data has no rows.")
    if isinstance(validation, float):
        training, held_out = _hold_out(training, validation, seed)
    return Prepared(training, held_out, [], dropped=dropped)


def _code_alike(training: Source, held_out: Source) -> None:
    codings = codings_of(training.data)
    if codings and isinstance(held_out.data, Arrays):
        held_out.data = held_out.data.coded_as(codings)
        return
    for source in (training, held_out):
        # A data set of R functions shows its levels with its first batch.
        if source.count() != 0:
            source.first_batch()
    levels = [levels_of(source.data) for source in (training, held_out)]
    if all(levels) and levels[0] != levels[1]:
        hint = "Give `factor()` the same `levels` in both."
        raise RetorchError("argument", "The outcome has other levels in `validation` than in training.", hint)


def _drop_missing(source: Source) -> int:
    if not isinstance(source.data, Arrays):
        return 0
    is_missing = missing_rows(source.data.parts)
    if is_missing.any():
        source.data = source.data.with_parts(source.data.take((~is_missing).nonzero()[:, 0]))
    return int(is_missing.sum())


def missing_rows(parts: list[torch.Tensor]) -> torch.Tensor:
    is_missing = torch.zeros(len(parts[0]), dtype=torch.bool, device=CPU)
    for part in parts:
        if part.is_floating_point() and part.numel() and part.sum().isnan():
            is_missing |= part.isnan().reshape(len(part), -1).any(1).cpu()
    return is_missing


def _hold_out(source: Source, share: float, seed: int) -> tuple[Source, Source]:
    if not source.is_indexed:
        raise RetorchError("argument", "Rows cannot be held out of a DataLoader.", "Give `validation` one of its own.")
    rows = len(source.data)
    if rows < 2:
        raise RetorchError("argument", "One row cannot be split for `validation`.")
    order = torch.randperm(rows, generator=torch.Generator(CPU).manual_seed(seed % 2**32), device=CPU)
    held = min(max(round(rows * share), 1), rows - 1)
    training, validation = (Subset(source.data, part.sort()[0].tolist()) for part in (order[held:], order[:held]))
    return Source(training, source.batch_size, source.world), Source(validation, source.batch_size, source.world)


def standardise(prepared: Prepared, loss: object) -> None:
    """By the training rows alone. The data is a data frame's: predictors, and the outcome."""
    predictors, outcome = prepared.training.data.parts
    prepared.predictors = Scaling.of(predictors, are_predictors=True)
    if outcome.is_floating_point() and objective.allows_scaling(loss):
        prepared.outcome = Scaling.of(outcome, are_predictors=False)
    for source in filter(None, (prepared.training, prepared.validation)):
        pairs = zip((prepared.predictors, prepared.outcome), source.data.parts, strict=True)
        source.data = source.data.with_parts([scaling.apply(part) if scaling else part for scaling, part in pairs])


def sizes(prepared: Prepared, loss: object) -> tuple[calling.Inputs, Any, int | None]:
    """A few rows of input, and the sizes for a function that builds a model. The outputs may be unknown."""
    data = prepared.training.data
    inputs, target = calling.split(prepared.training.first_batch())
    prepared.levels = levels_of(data)
    first = calling.first_input(inputs)
    shape = list(first.shape[1:]) or [1] if isinstance(first, torch.Tensor) else None
    columns = target[0].numel()
    if isinstance(loss, torch.nn.BCEWithLogitsLoss | torch.nn.BCELoss):
        return inputs, shape, columns
    if prepared.levels:
        return inputs, shape, len(prepared.levels)
    if not (objective.wants_labels(loss) and columns == 1):
        return inputs, shape, columns
    return inputs, shape, int(all_targets(prepared.training)[0].max()) + 1 if isinstance(data, Arrays) else None


def all_targets(source: Source | None) -> list[torch.Tensor]:
    """The whole outcome, if it is in memory."""
    if source is None or not isinstance(source.data, Arrays):
        return []
    return [calling.split(source.data.as_batch(source.data.parts))[1]]


def materialise(model: torch.nn.Module, inputs: calling.Inputs, device: torch.device) -> None:
    """A lazy layer gets its size, which a checkpoint and the other ranks need, from its first input."""
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        with torch.no_grad():
            calling.Caller(model.eval(), device)(model, inputs)
