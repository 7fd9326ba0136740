"""Python classes whose methods are R functions: pt_module()."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

import torch

from retorch import compat
from retorch.bridge import arguments, callbacks
from retorch.bridge.results import Reference
from retorch.bridge.signatures import signature_of
from retorch.conditions import RetorchError
from retorch.rvalues import RFunction, RNamedList, ROther, RValue, describe

_may_call_r = True
# By the address of R's record of the class, which the class keeps alive.
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


class RModule(torch.nn.Module):
    """The mark by which R knows a module whose fields may hold R values."""


class RList(torch.nn.Module):
    """An R list that holds layers or parameters. It registers them as ModuleList and ModuleDict would."""

    def __init__(self, names: list[str], items: list[Any]) -> None:
        super().__init__()
        self._r_names = names
        # A name that Module or another element has taken cannot be an attribute.
        usable = [name if name and "." not in name and names.count(name) == 1 else "" for name in names]
        self._r_keys = [
            name if name and not (name.isdigit() or hasattr(self, name) or name == "_r_keys") else str(index)
            for index, name in enumerate(usable or [""] * len(items))
        ]
        for key, item in zip(self._r_keys, items, strict=True):
            setattr(self, key, item)

    def __len__(self) -> int:
        return len(self._r_keys)

    def __getitem__(self, key: int | str) -> Any:
        return getattr(self, self._r_keys[self._r_names.index(key) if isinstance(key, str) else key])

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, key) for key in self._r_keys)

    def as_r_list(self) -> tuple[list[str], list[Any]]:
        return self._r_names, list(self)


@contextlib.contextmanager
def r_methods_barred() -> Iterator[None]:
    """While a file is read, so that none of the R code in it runs."""
    global _may_call_r
    before, _may_call_r = _may_call_r, False
    try:
        yield
    finally:
        _may_call_r = before


def defined(address: str) -> Reference | None:
    return None if (cls := _classes.get(address)) is None else Reference(cls)


def define(
    address: str,
    name: str,
    parent: object,
    methods: RNamedList | list[Any],
    fields: RNamedList | list[Any],
    spec: ROther,
    forward: list[Any],
) -> Reference:
    """`spec` is R's own record of the class, and `forward` a digest and the arguments of that method."""
    parent = torch.nn.Module if parent is None else parent
    if not (isinstance(parent, type) and issubclass(parent, torch.nn.Module | torch.autograd.Function)):
        hint = "Pass a class, without calling it: `nn$Linear`, a result of `pt_module()`, or `torch$autograd$Function`."
        raise RetorchError("argument", f"Cannot inherit from {describe(parent)}.", hint)
    is_module = issubclass(parent, torch.nn.Module)
    body: dict[str, Any] = {"__module__": "retorch.modules", "r_spec": RValue(spec.value)}
    if forward:
        body["r_source"], body["r_arguments"] = forward[0], forward[1:]
    body.update({label: _field(value) for label, value in _entries(fields)})
    for label, function in _entries(methods):
        method = _method(label, function, body["r_spec"])
        body["__init__" if label == "initialize" else label] = method if is_module else staticmethod(method)
    bases = (parent,) if not is_module or issubclass(parent, RModule) else (RModule, parent)
    cls = type(parent)(name, (RModule,) if parent is torch.nn.Module else bases, body)  # type: ignore[misc]
    _classes[address] = cls
    return Reference(cls)


def _entries(named: RNamedList | list[Any]) -> list[tuple[str, Any]]:
    return list(zip(named.names, named.values, strict=True)) if isinstance(named, RNamedList) else []


def _method(name: str, function: RFunction, spec: RValue) -> Callable[..., Any]:
    call = callbacks.wrap(function, False, arguments.convert_returned)

    def method(*args: Any, **kwargs: Any) -> Any:
        if not _may_call_r:
            raise RetorchError("file", f"Loading would run the R method `{name}`.", "Pass `trust = TRUE` to allow it.")
        if name == "initialize":
            torch.nn.Module.__init__(args[0])
        result = call(*args, **kwargs)
        return None if name == "initialize" else result

    method.__name__, method.__qualname__ = name, f"RModule.{name}"
    # R calls its own methods directly, so that their arguments stay R's. forward() wants tensors.
    method.__dict__["r_spec"] = None if name == "forward" else spec
    return method


def allocate(cls: type[torch.nn.Module]) -> torch.nn.Module:
    """An instance for R's `initialize` to fill."""
    if not issubclass(cls, torch.nn.Module):
        raise RetorchError("argument", "An autograd function has no instances.", "Call its `$apply()`.")
    module = cls.__new__(cls)
    torch.nn.Module.__init__(module)
    return module


def initialize_parent(module: torch.nn.Module, given: RNamedList | list[Any]) -> None:
    """Runs the constructor of the nearest parent that is written in Python."""
    parent = next(cls for cls in type(module).__mro__ if not issubclass(cls, RModule))
    labels, values = (given.names, given.values) if isinstance(given, RNamedList) else ([""] * len(given), given)
    if parent is torch.nn.Module and values:
        raise RetorchError("argument", f"{type(module).__name__} has no `initialize` that takes arguments.")
    values = arguments.Converter(signature_of(parent), parent, values).convert_all(labels)
    # The constructor starts these afresh, and R may have filled them already.
    earlier = [dict(members) for members in compat.members_of(module)]
    pairs = list(zip(labels, values, strict=True))
    construct: Callable[..., None] = vars(next(cls for cls in parent.__mro__ if "__init__" in vars(cls)))["__init__"]
    construct(module, *(value for label, value in pairs if not label), **{k: v for k, v in pairs if k})
    for members, entries in zip(compat.members_of(module), earlier, strict=True):
        for key, entry in entries.items():
            members.setdefault(key, entry)


def inherited(module: torch.nn.Module, address: str, name: str) -> Any:
    """`super$name` in a method of the class at `address`."""
    cls = _classes[address]
    value = getattr(super(cls, module), name, None)
    if value is None:
        raise RetorchError("argument", f"No parent of {cls.__name__} has a member `{name}`.")
    return value


def r_values_of(model: torch.nn.Module) -> tuple[RValue, ...]:
    """R's records of the classes of its layers, and what they hold of R in fields."""
    found = (
        value
        for layer in model.modules()
        for holder in (layer, *(type(layer).__mro__ if isinstance(layer, RModule) else ()))
        for value in vars(holder).values()
        if type(value) is RValue
    )
    return tuple({id(value): value for value in found}.values())


def new_list(names: ROther | list[str], items: list[Any]) -> Reference:
    return Reference(RList(names.value if isinstance(names, ROther) else [], [_field(item) for item in items]))


def set_field(module: torch.nn.Module, name: str, value: Any) -> bool:
    """Keeps `value` as it is, unless it replaces something of Python's, whose type it then has to take."""
    current, value = getattr(module, name, None), _field(value)
    if callable(getattr(torch.nn.Module, name, None)) and name != "forward":
        raise RetorchError("argument", f"`{name}` is a method of every module.", "Give the field another name.")
    is_pythons = current is not None and not isinstance(current, RValue | RList | float | str)
    if is_pythons and not isinstance(value, torch.nn.Module | torch.Tensor):
        return False
    if isinstance(current, RList) and not isinstance(value, torch.nn.Module):
        delattr(module, name)
    setattr(module, name, value)
    return True


def _field(value: Any) -> Any:
    return RValue(value.value) if isinstance(value, ROther) else value
