"""Names and families of dtypes."""

from __future__ import annotations

from typing import Any, TypeVar

import torch

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import describe

_T = TypeVar("_T", torch.Tensor, torch.nn.Module)
_BY_NAME = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_BY_NAME |= {"integer": torch.int64, "logical": torch.bool}


def lookup(text: str) -> torch.dtype | None:
    return _BY_NAME.get(text.strip().lower().removeprefix("torch."))


def resolve(value: object) -> torch.dtype | None:
    if value is None or isinstance(value, torch.dtype):
        return value
    if isinstance(value, str) and (dtype := lookup(value)):
        return dtype
    hint = 'Use a name such as "float32", "float64", "bfloat16", "int64" or "bool", or `torch$float32`.'
    raise RetorchError("dtype", f"Cannot read {describe(value)} as a dtype.", hint)


def name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    """Whether `dtype` is a float or complex one, and so can hold NaN."""
    return dtype.is_floating_point or dtype.is_complex


def real_float(dtype: torch.dtype) -> torch.dtype | None:
    """The float precision of `dtype`, if it has one."""
    return dtype.to_real() if is_inexact(dtype) else None


def full_precision(dtype: object) -> torch.dtype:
    """That of targets, weights and sums beside an output of `dtype`. Half precision would round them."""
    return torch.float64 if dtype == torch.float64 else torch.float32


@entry_point(repeatable=True)
def same(left: object, right: object) -> bool:
    return resolve(left) == resolve(right)


def converted(value: _T, device: torch.device | None, dtype: torch.dtype | None, **options: Any) -> _T:
    """`value.to()`. What goes to the CPU is cast there, since Apple's GPUs have no float64 even in a copy."""
    if dtype is not None and device is not None and device.type == "cpu":
        value = value.to(device)
    return value.to(device=device, dtype=dtype, **options)
