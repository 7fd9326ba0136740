"""A module's past: how often it was trained, and under which preprocessing."""

from __future__ import annotations

import copy
import math
from typing import Any

from torch import nn

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RNamedList, RVector
from retorch.storage import provenance
from retorch.storage.provenance import training_counts
from retorch.training import records
from retorch.training.config import Note
from retorch.training.pipeline import Pipeline, Scaling


@entry_point()
def times_trained(model: nn.Module) -> int:
    """It counts the training of a larger model, or of a slice, that shares layers with this one."""
    return sum(training_counts.get(layer, 0) for layer in model.modules())


def begin(model: nn.Module, pipeline: Pipeline, coding: str, is_checked: bool) -> list[Note]:
    digests = {"inputs": pipeline.input_digest(coding), "outcome": pipeline.outcome_digest()}
    changed = [part for part, now in digests.items() if provenance.read(model, part).get(part, now) != now]
    for layer in model.modules():
        if any(each.requires_grad for each in layer.parameters(recurse=False)) or [*layer.buffers(recurse=False)]:
            training_counts[layer] = training_counts.get(layer, 0) + 1
    _mark(model, pipeline, coding)
    if not (changed and is_checked):
        return []
    text = f"This module was trained with its {' and '.join(changed)} coded or scaled in another way, so its weights"
    cure = "To go on as before, pass the fit itself: `pt_fit(fit, ...)`. To start afresh, build a new module."
    return [Note(f"{text} now mean something else. {cure}", "preprocessing")]


@entry_point()
def remember(
    model: nn.Module, record: RNamedList | dict[str, Any], coding: str, raw: RVector, columns: list[str]
) -> None:
    """`raw` is R's own record of the fit. `columns` are the names of the first input's, if it has any."""
    _mark(model, records.read(Pipeline, record), coding, raw.values.tobytes(), columns)


def _mark(
    model: nn.Module, pipeline: Pipeline, coding: str, record: bytes | None = None, columns: list[str] | None = None
) -> None:
    inputs = [_plain(each) for each in pipeline.scalings]
    if columns:
        inputs[0]["columns"] = columns
    outcomes = [
        {"name": each.name, "link": each.link, "output": each.output, "levels": each.levels, **_plain(each.scaling)}
        for each in pipeline.outcomes
    ]
    digests = pipeline.input_digest(coding), pipeline.outcome_digest()
    provenance.write(model, *digests, record, input_scaling=inputs, outcome_scaling=outcomes)


def _plain(scaling: Scaling | None) -> dict[str, Any]:
    """JSON has no infinity, which is the scale of a column without effect."""
    parts = {name: values for name, values in vars(scaling).items() if values} if scaling else {}
    return {name: [x if math.isfinite(x) else None for x in values] for name, values in parts.items()}


@entry_point()
def recall(model: nn.Module) -> tuple[bytearray | None, ...]:
    """R's record of the fit that trained the first layer, and of the one that trained the last."""
    found = (provenance.read(model, part).get("record") for part in ("inputs", "outcome"))
    return tuple(bytearray(each) if each else None for each in found)


@entry_point()
def copy_of(module: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        hint = "To train the module itself, pass `fit$model`."
        raise RetorchError("argument", "The fit's model cannot be copied.", str(error).split(".")[0], hint) from error


def check_original(original: nn.Module | None) -> list[Note]:
    """A function of the user's that names the earlier model still means that one, and not the copy."""
    if original is None or all(each.grad is None for each in original.parameters()):
        return []
    original.zero_grad()
    text = "The loss or the model used weights of the earlier fit, which were not trained, since a copy is."
    return [Note(f"{text} To train that module itself, pass `fit$model`.", "copy")]
