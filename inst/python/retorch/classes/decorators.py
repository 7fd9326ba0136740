"""R functions inside PyTorch's decorators. Python cannot pickle those, so they are taken apart and made again."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from typing import Any

import torch

from retorch import compat
from retorch.bridge.calls import arguments
from retorch.bridge.signatures import wants
from retorch.bridge.wire.results import Packet
from retorch.bridge.wire.tags import Reply
from retorch.classes import methods
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction

# The decorators that a file may name: each one's class, and the arguments that make one like it.
_KNOWN: dict[str, tuple[Any, Callable[[Any], dict[str, Any]]]] = {
    "no_grad": (torch.no_grad, lambda _: {}),
    "enable_grad": (torch.enable_grad, lambda _: {}),
    "set_grad_enabled": (torch.set_grad_enabled, lambda context: {"mode": context.mode}),
    "inference_mode": (torch.inference_mode, lambda context: {"mode": context.mode}),
    "autocast": (
        torch.autocast,
        lambda context: {
            "device_type": context.device,
            "dtype": str(context.fast_dtype).removeprefix("torch."),
            **compat.autocast_switches(context),
        },
    ),
}


def r_box(function: object) -> object:
    """The box of the R function that `function` is, or wraps. A decorator copies it."""
    return vars(function).get("r_box") if inspect.isfunction(function) else None


@entry_point()
def box_of(function: object) -> Packet | None:
    return None if (box := r_box(function)) is None else Packet((Reply.OBJECT, box))


@entry_point()
def describe(function: Any) -> str | None:
    """The decorators around an R function as JSON, the innermost first. None unless all of them are known."""
    found: list[Any] = []
    while hasattr(function, "__wrapped__"):
        if (decorator := _decorator_of(function)) is None:
            return None
        found.insert(0, decorator)
        function = function.__wrapped__
    return json.dumps(found) if found and r_box(function) is not None else None


def _decorator_of(wrapper: Any) -> tuple[str, dict[str, Any]] | None:
    if not inspect.isfunction(wrapper) or not wrapper.__globals__["__name__"].startswith("torch."):
        return None
    # The wrapper holds the context manager, or its method clone().
    held = [getattr(each, "__self__", each) for each in inspect.getclosurevars(wrapper).nonlocals.values()]
    known = ((name, read(each)) for name, (cls, read) in _KNOWN.items() for each in held if isinstance(each, cls))
    return next(known, None)


@entry_point()
def apply(function: RFunction, described: str) -> Any:
    call = arguments.convert_value(function, wants.OPEN, "the function")

    # It comes from a file, which may have made it a method that Python calls while loading.
    def r_function(*args: Any, **kwargs: Any) -> Any:
        methods.check_unbarred("in a decorator")
        return call(*args, **kwargs)

    vars(r_function).update(vars(call))
    wrapped = r_function
    for name, settings in json.loads(described):
        if "dtype" in settings:
            settings["dtype"] = vars(torch)[settings["dtype"]]
        wrapped = _KNOWN[name][0](**settings)(wrapped)
    return wrapped
