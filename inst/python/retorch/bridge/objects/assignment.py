"""What an R value becomes when it replaces one of Python's: it takes the type of the one that it replaces."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from retorch.bridge.calls.arguments import convert_value
from retorch.bridge.signatures import hints, wants

_SCALARS = (bool, int, float, str)


def converted(value: Any, current: Any, name: str, owner: object) -> Any:
    new = convert_value(value, _like(current, name), name or "value", owner)
    # R reads a list of one number or text as that value.
    if type(current) is list and len(current) == 1 and all(type(each) in _SCALARS for each in (current[0], new)):
        new = [new]
    return new if new is current else _with_types_of(current, new)


def _like(current: object, name: str) -> wants.Want:
    if isinstance(current, torch.Tensor) or name == "grad":
        return wants.TENSOR
    if isinstance(current, np.ndarray):
        return wants.NDARRAY
    shown, guess = hints.from_default(current), wants.by_name(name)
    if isinstance(current, Mapping):
        return replace(guess, mapping=True, int_keys=shown.int_keys if current else guess.int_keys)
    return shown | wants.OPEN if shown.item or (shown.number and not (shown.integer and guess.real)) else guess


def _with_types_of(old: Any, new: Any) -> Any:
    """In R `5` is a double. The ints that it replaces stay ints."""
    if type(old) is int and type(new) is float and new.is_integer():
        return int(new)
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        with np.errstate(all="ignore"):
            narrowed = new.astype(old.dtype) if old.dtype.kind in "iuf" and new.dtype.kind in "iuf" else new
        return narrowed if old.dtype.kind == "f" or np.array_equal(narrowed, new) else new
    if type(old) is dict and type(new) is dict and new is not old:
        kept = {key: _with_types_of(old.get(key), value) for key, value in new.items()}
        # Another object's dict stays that dict.
        return new if all(kept[key] is value for key, value in new.items()) else kept
    return new
