"""Runs a step on the CPU when its device has no kernel for it, or no float64."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from retorch import notices
from retorch.compat import tree_leaves, tree_map_only
from retorch.devices import availability
from retorch.devices.selection import CPU, label
from retorch.entry_points import entry_point
from retorch.errors.classify import classify_error
from retorch.tensors import readings
from retorch.tensors.to_r import is_any

_F = TypeVar("_F", bound=Callable[..., Any])
_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}
_LARGEST_WHOLE_FLOAT32 = 2**24
_FALLING_BACK = re.compile(r"(?:aten::(\w+).*)?(?:will fall back to run on the CPU|fallback from XPU to CPU)")


def with_cpu_fallback(function: _F) -> _F:
    """For a function without side effects. Its results go back to the device, and gradients follow both moves."""

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        try:
            return function(*args)
        except (RuntimeError, TypeError) as error:
            devices = [each.device for each in tree_leaves(args) if isinstance(each, Tensor) and not each.is_cpu]
            lack = _lack_in(error) if devices else None
            if lack is None:
                raise
        notices.say_once(f"{label(devices[0])} has no {lack}.")
        # In case the GPU is the default device.
        with CPU:
            result = function(*tree_map_only(Tensor, lambda part: readings.copied(part.cpu(), part), args))
        return tree_map_only(Tensor, lambda part: readings.copied(_returned(part, devices[0]), part), result)

    return cast(_F, run)


def base_function(function: _F) -> _F:
    """Declares the entry point behind one of base R's functions or operators."""
    return entry_point(repeatable=True, reads_values=True)(with_cpu_fallback(function))


def _lack_in(error: Exception) -> str | None:
    kind = classify_error(error)
    if kind == "unsupported_dtype" and re.search("float64|fp64", str(error)):
        return "float64, so the steps that need it run on the CPU. Results come back as float32, unless too large"
    if kind in ("unsupported_dtype", "unsupported_operator"):
        operator = re.search(r"aten::(\w+)", str(error))
        return f"kernel for {f'`{operator[1]}`' if operator else 'these values'}, so that step runs on the CPU"
    return None


def _returned(result: Tensor, device: torch.device) -> Tensor:
    if result.dtype not in _NARROWER or availability.has_float64(device):
        return result.to(device)
    # Rounding a time or an identifier would lose its last whole digits, which are all that matters of it.
    is_large = is_any(result.isfinite() & (result.abs() > _LARGEST_WHOLE_FLOAT32))
    return result if is_large else result.to(device, _NARROWER[result.dtype])


def absorbs(warning: str) -> bool:
    """Whether the warning is that of PyTorch's own fallback. If so, it becomes a message."""
    found = _FALLING_BACK.search(warning)
    if found:
        operator = f"`{found[1]}`" if found[1] else "an operator"
        notices.say_once(f"The GPU has no kernel for {operator}, so that step and any others like it run on the CPU.")
    return bool(found)
