"""Makes objects of a class that is written in R, and finds their parents' members."""

from __future__ import annotations

from typing import Any

import torch

from retorch import compat
from retorch.bridge.calls import arguments, plans
from retorch.bridge.objects import members
from retorch.bridge.signatures import wants
from retorch.bridge.signatures.lookup import signature_of
from retorch.bridge.wire.results import Reference
from retorch.classes import definition, methods
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RNamedList, ROther, RValue

Given = RNamedList | list[Any]


@entry_point(makes_object=True)
def allocate(cls: Any) -> Any:
    """An instance for R to initialize. None if only Python may make one, since a metaclass or __new__ has a say."""
    if issubclass(cls, torch.autograd.Function):
        raise RetorchError("argument", "An autograd function has no instances.", "Call its `$apply()`.")
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        raise RetorchError("argument", f"{cls.__name__} has to define the abstract methods {', '.join(missing)}.")
    if type(cls).__call__ is not type.__call__ or cls.__new__ is not object.__new__:
        return None
    instance = cls.__new__(cls)
    methods.start_module(instance)
    return instance


@entry_point(raw_arguments=True, makes_object=True)
def construct(cls: type, given: Given, as_r_gave: ROther) -> Any:
    home = _home_of_constructor(cls.__mro__)
    if not methods.is_written_in_r(vars(home)["__init__"]):
        args, kwargs = _converted(given, home)
        return cls(*args, **kwargs)
    args, kwargs = _converted(given, None)
    methods.constructing.append((cls, (*args, *kwargs.values()), RValue(as_r_gave.value)))
    try:
        return cls(*args, **kwargs)
    finally:
        methods.constructing.pop()


@entry_point()
def r_constructor(instance: object, address: str | None) -> RValue | None:
    """R's record of the class whose `initialize` comes next, after the class at `address`. None if it is Python's."""
    constructor = vars(_home_of_constructor(_after(instance, address)))["__init__"]
    return constructor.r_spec if methods.is_written_in_r(constructor) else None


@entry_point(raw_arguments=True)
def run_constructor(instance: object, address: str | None, given: Given) -> None:
    home = _home_of_constructor(_after(instance, address))
    args, kwargs = _converted(given, home)
    if home in (object, torch.nn.Module) and (args or kwargs):
        raise RetorchError("argument", f"{type(instance).__name__} has no `initialize` that takes arguments.")
    if not isinstance(instance, torch.nn.Module):
        vars(home)["__init__"](instance, *args, **kwargs)
        return
    # The constructor starts these afresh, and R may have filled them already.
    earlier = [dict(each) for each in compat.members_of(instance)]
    vars(home)["__init__"](instance, *args, **kwargs)
    for current, entries in zip(compat.members_of(instance), earlier, strict=True):
        for key, entry in entries.items():
            current.setdefault(key, entry)


@entry_point()
def inherited(instance: Any, address: str, name: str) -> Any:
    """`super$name` in a method of the class at `address`."""
    cls = definition.classes[address]
    try:
        value = getattr(super(cls, instance), name)
    except AttributeError:
        raise RetorchError("argument", f"No parent of {cls.__name__} has a member `{name}`.") from None
    if callable(value) and methods.is_written_in_r(getattr(value, "__func__", None)):
        return members.r_method(value, is_for_super=True) or Reference(value)
    return value


def _after(instance: object, address: str | None) -> tuple[type, ...]:
    order = type(instance).__mro__
    return order if address is None else order[order.index(definition.classes[address]) + 1 :]


def _home_of_constructor(order: tuple[type, ...]) -> type:
    return next(cls for cls in order if "__init__" in vars(cls))


def _converted(given: Given, callee: type | None) -> tuple[list[Any], dict[str, Any]]:
    labels, values = (given.names, given.values) if isinstance(given, RNamedList) else ([""] * len(given), given)
    if callee is None:
        values = [arguments.convert_value(each, wants.VERBATIM, "an argument") for each in values]
    else:
        values = arguments.Converter(signature_of(callee), callee, values).convert_all(labels)
    return plans.by_name(labels, values)
