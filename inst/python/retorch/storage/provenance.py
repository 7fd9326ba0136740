"""What a module was trained under. It stays with the layers, through copies, wrappers and files of weights.

The first layer holds how the inputs were scaled, with a digest of all their preparation, and the last one the same of
the outcome, so that a model with a new head keeps the one and not the other. Both hold R's own record of the fit,
which files leave out: it has code in it, and a file of weights must bring none.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from retorch import compat

ATTRIBUTE = "_retorch_provenance"
_DIGESTS = ("inputs", "outcome")
_IN_FILES = (*_DIGESTS, "input_scaling", "outcome_scaling")

Marks = dict[nn.Module, dict[str, Any]]

# By this an earlier fit knows that the module is no longer its own.
training_counts: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()


def marks_of(model: nn.Module) -> Marks:
    return {layer: vars(layer)[ATTRIBUTE] for layer in model.modules() if ATTRIBUTE in vars(layer)}


def set_marks(model: nn.Module, marks: Marks) -> None:
    for layer in model.modules():
        vars(layer).pop(ATTRIBUTE, None)
        if layer in marks:
            vars(layer)[ATTRIBUTE] = marks[layer]


def write(model: nn.Module, inputs: str, outcome: str, record: bytes | None = None, **scalings: object) -> None:
    """`scalings` are `input_scaling` and `outcome_scaling`, as plain data for other programs to read."""
    layers = _layers(model)
    marks: Marks = {layers[0]: {"inputs": inputs, "record": record, **_part(scalings, "input_scaling")}}
    marks.setdefault(layers[-1], {"record": record}).update(outcome=outcome, **_part(scalings, "outcome_scaling"))
    set_marks(model, marks)


def read(model: nn.Module, part: str) -> dict[str, Any]:
    """The mark that has the digest `part`, or an empty one."""
    layers = _layers(model)
    marks = [vars(layer).get(ATTRIBUTE, {}) for layer in (layers if part == "inputs" else layers[-1:])]
    return next((mark for mark in marks if part in mark), {})


def state_dict(model: nn.Module) -> Any:
    """With the marks in its metadata, which PyTorch passes over."""
    state, marks = model.state_dict(), marks_of(model)
    metadata = compat.metadata_of(state)
    for name, layer in model.named_modules():
        if metadata is not None and layer in marks:
            metadata.setdefault(name, {})[ATTRIBUTE] = _part(marks[layer], *_IN_FILES)
    return state


def in_metadata(state: object) -> dict[str, dict[str, Any]]:
    """The marks of a state dict, by the name of the layer."""
    metadata = compat.metadata_of(state) or {}
    return {name: _part(each[ATTRIBUTE], *_IN_FILES) for name, each in metadata.items() if ATTRIBUTE in each}


def with_metadata(state: dict[str, Any], marks: dict[str, Any]) -> dict[str, Any]:
    if marks:
        state = OrderedDict(state)
        compat.set_metadata(state, {name: {ATTRIBUTE: dict(mark)} for name, mark in marks.items()})
    return state


def load_state_dict(model: nn.Module, state: Mapping[str, Any]) -> None:
    marks = in_metadata(state)
    model.load_state_dict(state)
    for name, layer in model.named_modules():
        if name in marks and _part(marks[name], *_DIGESTS) != _part(vars(layer).get(ATTRIBUTE, {}), *_DIGESTS):
            vars(layer)[ATTRIBUTE] = marks[name]


def _part(mark: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: mark[name] for name in names if name in mark}


def _layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if any(True for _ in layer.parameters(recurse=False))] or [model]
