"""Makes the Python class for one that is written in R: pt_class() and pt_module()."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch

from retorch.bridge.objects import assignment
from retorch.bridge.objects.list_module import RList
from retorch.bridge.wire.results import Reference
from retorch.classes import fields, methods, protocols
from retorch.classes.modules import Default, RModule
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RNamedList, RObject, ROther, RValue, describe

# By the address of R's record of the class, which the class keeps alive.
classes: WeakValueDictionary[str, type] = WeakValueDictionary()
Entries = RNamedList | list[Any]


@entry_point()
def defined(address: str) -> Reference | None:
    return None if (cls := classes.get(address)) is None else Reference(cls)


@entry_point()
def define(
    address: str,
    name: str,
    parents: list[Any] | None,
    functions: Entries,
    properties: Entries,
    values: Entries,
    spec: ROther,
    forward: list[Any],
) -> Reference:
    """`spec` is R's own record of the class, and `forward` a digest and the arguments of that method."""
    bases, record = _bases([torch.nn.Module] if parents is None else parents), RValue(spec.value)
    body: dict[str, Any] = {"__module__": "retorch.modules", "r_spec": record}
    if forward:
        body["r_source"], body["r_arguments"] = forward[0], [name for name, *_ in forward[1:]]
    body.update({label: _class_field(label, value, bases) for label, value in _entries(values)})
    keywords = {"metaclass": body.pop("metaclass")} if _is_metaclass(body.get("metaclass")) else {}
    if any(issubclass(base, torch.nn.Module) for base in bases):
        defaults = [
            label for label, _ in _entries(values) if label in body and _is_r_default(body[label], label, bases)
        ]
        body.update({label: Default(label, body[label]) for label in defaults})
    for label, function in _entries(functions):
        label = "__init__" if label == "initialize" else label
        body[label] = methods.for_class(label, function, record, bases, forward[1:])
    for label, accessors in _entries(properties):
        made = [methods.accessor(label, each, record) for each in accessors]
        body[label] = property(made[0], made[1] if len(made) > 1 else None)
    try:
        cls = types.new_class(name, bases, keywords, lambda namespace: _fill(namespace, body))
    except TypeError as error:
        raise RetorchError("argument", f"Python cannot make the class {name}: {error}") from error
    protocols.complete(cls)
    classes[address] = cls
    return Reference(cls)


def _bases(parents: list[Any]) -> tuple[type, ...]:
    for parent in parents:
        if not isinstance(parent, type):
            hint = "Pass a class, without calling it, such as `torch$utils$data$Dataset` or a result of `pt_class()`."
            raise RetorchError("argument", f"Cannot inherit from {describe(parent)}.", hint)
    bases = [RModule if parent is torch.nn.Module else parent for parent in parents if parent is not object]
    if any(issubclass(base, torch.nn.Module) for base in bases):
        return tuple(bases) if any(issubclass(base, RModule) for base in bases) else (RModule, *bases)
    return tuple(bases) if any(issubclass(base, RObject) for base in bases) else (*bases, RObject)


def _class_field(name: str, value: Any, bases: tuple[type, ...]) -> Any:
    """One that a parent has is there for Python to read, and takes the type that it has there."""
    inherited = methods.inherited(name, bases)
    field = fields.as_field(value)
    is_pythons = inherited is not methods.ABSENT and not isinstance(inherited, RValue | Default | float | str)
    if not is_pythons or not isinstance(field, RValue | RList | float):
        return field
    if inspect.isroutine(inherited) or hasattr(type(inherited), "__get__"):
        inherited = None
    given = fields.as_sent(field)
    # An empty list() is also the empty dict, which is what a distribution's arg_constraints has to be.
    if given == [] and name == "arg_constraints":
        return {}
    return assignment.converted(given, inherited, name, None)


def _is_r_default(value: object, name: str, bases: tuple[type, ...]) -> bool:
    is_new = methods.inherited(name, bases) is methods.ABSENT or isinstance(methods.inherited(name, bases), Default)
    return is_new and not name.startswith("__") and (value is None or isinstance(value, RValue | int | float | str))


def _is_metaclass(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, type)


def _fill(namespace: Any, body: dict[str, Callable[..., Any]]) -> None:
    # One by one, since a metaclass may have prepared a namespace of its own.
    for name, value in body.items():
        namespace[name] = value


def _entries(named: Entries) -> list[tuple[str, Any]]:
    return list(zip(named.names, named.values, strict=True)) if isinstance(named, RNamedList) else []
