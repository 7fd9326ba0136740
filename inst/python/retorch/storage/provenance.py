"""What a module was trained under. It stays with the layers, through copies, wrappers and files of weights.

The first layer holds a digest of how the inputs were prepared, and the last one of how the outcome was, so that a
model with a new head keeps the one and not the other. Both hold R's own record of the fit, which files leave out:
it has code in it, and a file of weights must bring none.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import nn

from retorch import compat

ATTRIBUTE = "_retorch_provenance"
_DIGESTS = ("inputs", "outcome")

Marks = dict[nn.Module, dict[str, Any]]


def marks_of(model: nn.Module) -> Marks:
    return {layer: vars(layer)[ATTRIBUTE] for layer in model.modules() if ATTRIBUTE in vars(layer)}


def set_marks(model: nn.Module, marks: Marks) -> None:
    for layer in model.modules():
        vars(layer).pop(ATTRIBUTE, None)
        if layer in marks:
            vars(layer)[ATTRIBUTE] = marks[layer]


def write(model: nn.Module, inputs: str, outcome: str, record: bytes | None = None) -> None:
    layers = _layers(model)
    marks: Marks = {layers[0]: {"inputs": inputs, "record": record}}
    marks.setdefault(layers[-1], {"record": record})["outcome"] = outcome
    set_marks(model, marks)


def read(model: nn.Module, part: str) -> dict[str, Any]:
    """The mark that has the digest `part`, or an empty one."""
    layers = _layers(model)
    marks = [vars(layer).get(ATTRIBUTE, {}) for layer in (layers if part == "inputs" else layers[-1:])]
    return next((mark for mark in marks if part in mark), {})


def state_dict(model: nn.Module) -> Any:
    """With the digests in its metadata, which PyTorch passes over."""
    state, marks = model.state_dict(), marks_of(model)
    metadata = compat.metadata_of(state)
    for name, layer in model.named_modules():
        if metadata is not None and layer in marks:
            metadata.setdefault(name, {})[ATTRIBUTE] = _digests(marks[layer])
    return state


def load_state_dict(model: nn.Module, state: Mapping[str, Any]) -> None:
    model.load_state_dict(state)
    metadata = compat.metadata_of(state) or {}
    for name, layer in model.named_modules():
        stored = _digests(metadata.get(name, {}).get(ATTRIBUTE, {}))
        if stored and stored != _digests(vars(layer).get(ATTRIBUTE, {})):
            vars(layer)[ATTRIBUTE] = stored


def _digests(mark: dict[str, Any]) -> dict[str, str]:
    return {name: str(mark[name]) for name in _DIGESTS if name in mark}


def _layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if any(True for _ in layer.parameters(recurse=False))] or [model]
