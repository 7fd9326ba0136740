"""Names and families of dtypes."""

from __future__ import annotations

import torch

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import describe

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


@entry_point(repeatable=True)
def same(left: object, right: object) -> bool:
    return resolve(left) == resolve(right)
