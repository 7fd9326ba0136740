"""The Python functions that stand in a class for its R methods."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from retorch import compat
from retorch.bridge.calls import callbacks
from retorch.classes import protocols, signature
from retorch.conditions import RetorchError
from retorch.rvalues import RFunction, RValue

ABSENT = object()
_may_call_r = True
# For a class whose metaclass or __new__ has to see the arguments: what Python was given, and what R gave.
constructing: list[tuple[type, tuple[Any, ...], RValue]] = []


@contextlib.contextmanager
def r_methods_barred() -> Iterator[None]:
    """While a file is read, so that none of the R code in it runs."""
    global _may_call_r
    before, _may_call_r = _may_call_r, False
    try:
        yield
    finally:
        _may_call_r = before


def check_unbarred(name: str) -> None:
    if not _may_call_r:
        raise RetorchError("file", f"Loading would run the R method {name}.", "Pass `trust = TRUE` to allow it.")


def inherited(name: str, bases: tuple[type, ...]) -> Any:
    return next((vars(cls)[name] for base in bases for cls in base.__mro__ if name in vars(cls)), ABSENT)


def for_class(name: str, function: RFunction, spec: RValue, bases: tuple[type, ...], of_forward: list[Any]) -> Any:
    """A method is of the same kind as the one that it overrides: static, of the class, or a property."""
    overridden = inherited(name, bases)
    is_module = any(issubclass(base, torch.nn.Module) for base in bases)
    is_static = isinstance(overridden, staticmethod) or name == "__new__"
    is_static = is_static or any(issubclass(base, torch.autograd.Function) for base in bases)
    call = callbacks.wrap(
        function,
        protocols.result_converter(name, overridden, bases),
        drops_invisible=not (is_module or is_static or name.startswith("__") or _is_property(overridden)),
        links_arguments=name != "forward",
    )
    if is_static:
        return staticmethod(_guarded(name, functools.partial(call, None), spec, is_direct=False))
    if isinstance(overridden, classmethod | type(vars(object)["__init_subclass__"])):
        return classmethod(_guarded(name, call, spec, is_direct=False))
    if _is_property(overridden):
        return property(_guarded(name, call, spec, is_direct=False))
    # R calls its own methods directly, so that their arguments stay R's. forward() wants tensors.
    if name == "forward":
        return _guarded(name, call, spec, is_direct=False, shown=of_forward)
    return _guarded(name, _initializer(call) if name == "__init__" else call, spec, is_direct=True)


def accessor(name: str, function: RFunction, spec: RValue) -> Callable[..., Any]:
    return _guarded(name, callbacks.wrap(function, protocols.property_result), spec, is_direct=False)


def start_module(instance: object) -> None:
    """R's `initialize` need not call Module's constructor."""
    if isinstance(instance, torch.nn.Module) and "training" not in vars(instance):
        torch.nn.Module.__init__(instance)


def _is_property(member: object) -> bool:
    return isinstance(member, property | functools.cached_property | torch.distributions.utils.lazy_property)


def _initializer(call: Callable[..., Any]) -> Callable[..., None]:
    def initialize(self: object, /, *args: Any, **kwargs: Any) -> None:
        start_module(self)
        if constructing and type(self) is constructing[-1][0]:
            given, sent = (*args, *kwargs.values()), constructing[-1][1]
            if len(given) == len(sent) and all(each is other for each, other in zip(given, sent, strict=True)):
                args, kwargs = (), {".r_arguments": constructing[-1][2]}
        call(self, *args, **kwargs)

    return initialize


def _guarded(
    name: str, call: Callable[..., Any], spec: RValue, is_direct: bool, shown: list[Any] | None = None
) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        if not _may_call_r:
            check_unbarred(f"`{name}`")
        for label in r_names:
            if label in kwargs:
                kwargs[r_names[label]] = kwargs.pop(label)
        return call(*args, **kwargs)

    compat.keep_from_dynamo(method)
    r_names = {} if shown is None else signature.show(method, shown)
    method.__name__, method.__qualname__ = name, f"RModule.{name}"
    vars(method).update(r_spec=spec, is_direct=is_direct)
    return method


def is_written_in_r(function: object) -> bool:
    return inspect.isfunction(function) and "r_spec" in vars(function)
