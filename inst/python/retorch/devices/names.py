"""Reads what a user gave as a device, without looking at the hardware."""

from __future__ import annotations

import re

import torch

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import ROther, describe

# PyTorch keeps the index in a signed byte, and wraps: "cuda:256" would be card 0.
_LARGEST_INDEX = 127
_NAME = re.compile(r"\s*([a-z_][a-z0-9_]*)\s*(?::\s*([0-9]{1,20})\s*)?")
_SPELLINGS = 'Use "cpu", "cuda", "cuda:0", "mps", "gpu", "auto" or a card number from 0. `pt_devices()` lists them.'


def parse(value: object) -> tuple[str, int | None]:
    """The type and index that `value` names. The type may be "auto" or "gpu"."""
    if isinstance(value, torch.device):
        return value.type, value.index
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return "cuda", checked_index(int(value))
    named = _NAME.fullmatch(value.lower()) if isinstance(value, str) else None
    if named:
        device_type, index = named[1], None if named[2] is None else checked_index(int(named[2]))
        if device_type == "gpu" or (device_type == "auto" and index is None) or _is_known(device_type):
            return device_type, index
    shown = "several values" if isinstance(value, ROther) and isinstance(value.value, list) else describe(value)
    raise RetorchError("invalid_device", f"Cannot read {shown} as a device.", _SPELLINGS)


def checked_index(index: int) -> int:
    if not 0 <= index <= _LARGEST_INDEX:
        message = f"A device number must be from 0 to {_LARGEST_INDEX}, not {index}."
        raise RetorchError("invalid_device", message, _SPELLINGS)
    return index


def _is_known(device_type: str) -> bool:
    try:
        torch.device(device_type)
    except RuntimeError:
        return False
    return True


@entry_point()
def same(left: object, right: object) -> bool:
    """Whether two names agree. One without an index agrees with every device of its type."""
    (left_type, left_index), (right_type, right_index) = parse(left), parse(right)
    return left_type == right_type and (left_index == right_index or None in (left_index, right_index))


def descriptor(device_type: str, index: int | None) -> torch.device:
    return torch.device(device_type) if index is None else torch.device(device_type, index)
