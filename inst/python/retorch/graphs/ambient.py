"""The modes of the thread that change what an operator does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from retorch import compat

_AUTOCAST_TYPES = ("cpu", "cuda", "mps", "xpu")


class Ambient(NamedTuple):
    has_grad: bool
    is_inference: bool
    dtype: torch.dtype
    device: torch.device | None
    autocast: tuple[tuple[str, torch.dtype], ...]


def current() -> Ambient:
    # A default device is a function mode, and asking for it is slow.
    device = torch.get_default_device() if compat.may_have_function_mode() else None
    return Ambient(
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        None if device is None or device.type == "cpu" else device,
        tuple([(t, torch.get_autocast_dtype(t)) for t in filter(torch.is_autocast_enabled, _AUTOCAST_TYPES)]),
    )


def within(outer: Ambient, inner: Ambient, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as it ran in `inner`, for a caller in `outer`."""

    def scoped(*args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            if inner.is_inference != outer.is_inference:
                stack.enter_context(torch.inference_mode(inner.is_inference))
            stack.enter_context(torch.set_grad_enabled(inner.has_grad))
            if inner.device != outer.device:
                stack.enter_context(inner.device or torch.device("cpu"))
            if inner.dtype != outer.dtype:
                stack.callback(torch.set_default_dtype, outer.dtype)
                torch.set_default_dtype(inner.dtype)
            for device_type in dict(outer.autocast + inner.autocast):
                dtype = dict(inner.autocast).get(device_type)
                stack.enter_context(torch.autocast(device_type, dtype, enabled=dtype is not None))
            return function(*args, **kwargs)

    return scoped
