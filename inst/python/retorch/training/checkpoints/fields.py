"""The data in the fields of modules that are written in R, which no state dict has.

A field that training changes is state, and is resumed. Any other is a setting, and has to be the same.
"""

from __future__ import annotations

import contextlib
import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retorch import compat
from retorch.bridge.calls.callbacks import wrap_own
from retorch.classes.fields import as_sent
from retorch.classes.modules import RModule
from retorch.rvalues import RFrame, RFunction, RNamedList, ROther, RValue, as_vector
from retorch.storage import architecture
from retorch.tensors.transfer import move_part

_SCALARS = (type(None), bool, int, float, str)
# Numbers that were computed may differ between processors in their last digits.
_TOLERANCE = 1e-5


class Fields:
    def __init__(self, model: nn.Module, *in_r: RFunction) -> None:
        """`in_r` are R's functions of these three names. A model with no R code needs none."""
        self._model = model
        self._in_r = dict(zip(("is_plain", "flatten", "unflatten"), map(wrap_own, in_r), strict=False))
        self._first = {name: (value, _version(value)) for name, value in self._values().items()}
        self.summaries: dict[str, Any] = {}
        for name, (value, _) in self._first.items():
            # Text with NA cannot be sent to Python, and is not compared.
            with contextlib.suppress(RuntimeError):
                self.summaries[name] = _summary(as_sent(value))

    def changed(self) -> dict[str, Any]:
        """Each as plain data, and whether it is a tensor on a device."""
        found = {}
        for name, value in self._values().items():
            first = self._first.get(name)
            if not (first and first[0] is value and first[1] == _version(value)):
                node = architecture.Writer(self._in_r["flatten"]).write(value)
                found[name] = [node, isinstance(value, Tensor) and not value.is_cpu]
        return found

    def differing(self, summaries: dict[str, Any], changed: dict[str, Any]) -> str | None:
        settings = (name for name in self.summaries if name in summaries and name not in changed)
        return next((name for name in settings if not _are_alike(self.summaries[name], summaries[name])), None)

    def restore(self, changed: dict[str, Any], device: torch.device) -> None:
        for name, (node, is_on_device) in changed.items():
            value = architecture.Reader(self._in_r["unflatten"], None, False, "The checkpoint").read(node)
            path, _, field = name.rpartition("$")
            setattr(self._model.get_submodule(path), field, move_part(value, device, None) if is_on_device else value)
            self._first.pop(name, None)

    def _values(self) -> dict[str, Any]:
        return {
            f"{path}${field}".removeprefix("$"): value
            for path, layer in self._model.named_modules()
            for field, value in (vars(layer).items() if isinstance(layer, RModule) else ())
            if field != "training" and not field.startswith("_") and self._is_data(value)
        }

    def _is_data(self, value: object) -> bool:
        if isinstance(value, Tensor):
            # One that has a graph is made anew by each step.
            return not (value.requires_grad or value.is_meta) and value.layout == torch.strided
        return bool(self._in_r["is_plain"](value)) if isinstance(value, RValue) else isinstance(value, _SCALARS)


def _version(value: object) -> int:
    return compat.version_of(value) if isinstance(value, Tensor) else 0


def _summary(value: Any) -> list[Any]:
    """Of each part: its text, or else its shape, a weighted sum of its numbers, and the sum of their sizes."""
    if isinstance(value, list | RNamedList | RFrame):
        parts = value if isinstance(value, list) else value.columns if isinstance(value, RFrame) else value.values
        return [each for part in parts for each in _summary(part)]
    if isinstance(value, Tensor):
        numbers = value.cpu().real.double().numpy()
    elif vector := as_vector(value):
        numbers = vector.values.real.astype(np.float64)
    else:
        text = value.value if isinstance(value, ROther) else value
        return [[str(zlib.crc32(ascii(text).encode())) if isinstance(text, str | list) else "", 0.0, 0.0]]
    finite = np.nan_to_num(numbers.ravel(), nan=0, posinf=0, neginf=0)
    return [[str(numbers.shape), float(finite @ (2 + np.sin(np.arange(finite.size)))), float(abs(finite).sum())]]


def _are_alike(now: list[Any], then: list[Any]) -> bool:
    return len(now) == len(then) and all(
        form == old_form and math.isclose(total, old_total, abs_tol=_TOLERANCE * size)
        for (form, total, size), (old_form, old_total, _) in zip(now, then, strict=True)
    )
