"""What a trace has assumed of Python's other objects: attributes, containers, arrays and the shapes of tensors."""

from __future__ import annotations

import dis
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch

from retorch.graphs.graph import NotReplayableError
from retorch.rvalues import RValue

MOST_VALUES = 100_000
_ABSENT = object()
_form = attrgetter("shape", "dtype", "device", "requires_grad")
_FIXED = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, torch.Size, np.generic)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# A logger or a stream leads to half of the process, and to nothing that a result depends on.
_SERVICES = ("logging", "threading", "_thread", "io", "_io", "typing", "rpytools", "tqdm")
# What the user's own Python code may name.
_PURE_MODULES = ("torch", "torchvision", "einops", "numpy", "math", "itertools", "functools", "operator", "typing")
PURE_BUILTINS = (
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "filter", "float", "getattr", "hasattr", "int"),
    *("isinstance", "len", "list", "map", "max", "min", "pow", "range", "reversed", "round", "set", "slice"),
    *("sorted", "str", "sum", "super", "tuple", "type", "zip", "issubclass", "callable", "object"),
)


class State:
    """Each part is noted when the trace first meets it. So a trace that changes one is not used again."""

    def __init__(self, on_module: Callable[[torch.nn.Module], None]) -> None:
        self._on_module = on_module
        self._met: dict[int, object] = {}
        self._classes: set[tuple[type, tuple[str, ...]]] = set()
        self._size = 0
        self._slots: list[tuple[Any, str, Any]] = []
        self._containers: list[tuple[Any, tuple[Any, ...]]] = []
        self._arrays: list[tuple[np.ndarray[Any, Any], tuple[Any, ...]]] = []
        self._tensors: list[torch.Tensor] = []
        self._forms: list[tuple[Any, ...]] = []
        self._generators: list[tuple[Any, str]] = [(each, _state_of(each)) for each in (np.random, random)]

    def add(self, root: object) -> None:
        """`root`, and all that it leads to."""
        waiting = [root]
        while waiting:
            value = waiting.pop()
            if not isinstance(value, (*_FIXED, torch.Tensor, RValue)) and id(value) not in self._met:
                self._met[id(value)] = value
                waiting += self._parts_of(value)
                if self._size > MOST_VALUES:
                    raise NotReplayableError(f"it uses a {type(root).__name__} of over {MOST_VALUES:,} values")

    def add_attribute(self, owner: object, name: str, value: object) -> None:
        """That attribute alone, if it is a plain one. A property may read any other."""
        homes = [vars(each) for each in (owner, *type(owner).__mro__) if hasattr(each, "__dict__")]
        if isinstance(owner, dict) or not any(home.get(name, _ABSENT) is value for home in homes):
            if not isinstance(value, types.MethodType | types.BuiltinMethodType):
                self.add(owner)
            return
        self._slots += [(home, name, home.get(name, _ABSENT)) for home in homes[:2]]
        # R gets a copy of these, and a reference to anything else.
        if isinstance(value, list | tuple | dict | np.ndarray):
            self.add(value)

    def add_tensor(self, tensor: torch.Tensor) -> None:
        # The size of a nested tensor cannot be asked for.
        if id(tensor) not in self._met and not tensor.is_nested:
            self._met[id(tensor)] = tensor
            self._tensors.append(tensor)
            self._forms.append(_form(tensor))

    def settle(self) -> None:
        self._met.clear()
        generators, self._generators = self._generators, []
        if any(_state_of(each) != before for each, before in generators):
            raise NotReplayableError("it draws NumPy's or Python's random numbers")

    def holds(self) -> bool:
        if list(map(_form, self._tensors)) != self._forms:
            return False
        for home, name, value in self._slots:
            if not _is_same(home.get(name, _ABSENT), value):
                return False
        for container, before in self._containers:
            now = _content(container)
            if len(now) != len(before) or not (all(map(is_, now, before)) or all(map(_is_same, now, before))):
                return False
        return all(_bytes(array) == before for array, before in self._arrays)

    def _parts_of(self, value: Any) -> Iterator[Any]:
        if isinstance(value, torch.nn.Module):
            self._on_module(value)
        elif isinstance(value, _GENERATORS):
            self._generators.append((value, _state_of(value)))
        elif isinstance(value, np.ndarray):
            self._arrays.append((value, _bytes(value)))
        elif isinstance(value, dict | list | set | deque | tuple | frozenset):
            content = _content(value)
            self._size += len(content)
            if not isinstance(value, tuple | frozenset):
                self._containers.append((value, content))
            yield from content
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            yield from (value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, types.FunctionType):
            yield from self._read_by(value)
        elif isinstance(value, type):
            yield from self._members_of(value, ("_abc",))
        elif not isinstance(value, types.ModuleType) and _package_of(type(value)) not in _SERVICES:
            yield from (*self.methods_of(value), getattr(value, "__dict__", None))
            for member in (each for cls in type(value).__mro__[:-1] for each in vars(cls).values()):
                if isinstance(member, types.MemberDescriptorType) and not member.__name__.startswith("__"):
                    self._slots.append((_Slots(value), member.__name__, getattr(value, member.__name__, _ABSENT)))
                    yield getattr(value, member.__name__, None)

    def methods_of(self, instance: object) -> list[Any]:
        """And the other members of its class, but for the constructor, which has run."""
        return list(self._members_of(type(instance), ("_abc", "__init__", "__new__")))

    def _members_of(self, child: type, skipped: tuple[str, ...]) -> Iterator[Any]:
        if (child, skipped) not in self._classes:
            self._classes.add((child, skipped))
            for cls in filter(is_users, child.__mro__):
                members = {name: each for name, each in vars(cls).items() if not name.startswith(skipped)}
                self._slots += [(vars(cls), name, each) for name, each in members.items() if not name.startswith("__")]
                yield from (each for name, each in members.items() if callable(each) or not name.startswith("__"))

    def _read_by(self, function: types.FunctionType) -> Iterator[Any]:
        """The variables of the user's own Python code. Those of an installed library are its own affair."""
        if not is_users(function):
            yield getattr(function, "__wrapped__", None)
            return
        for cell in function.__closure__ or ():
            self._slots.append((_Slots(cell), "cell_contents", getattr(cell, "cell_contents", _ABSENT)))
            yield self._slots[-1][2]
        names = _names_in(function.__code__)
        for name in _globals_in(function.__code__):
            if not _is_listed(name, function.__globals__.get(name, _ABSENT)):
                raise NotReplayableError(f"Python's `{function.__name__}()` uses `{name}`")
        modules = [each for name in names if isinstance(each := function.__globals__.get(name), types.ModuleType)]
        for home in (function.__globals__, *(vars(each) for each in modules if is_users(each))):
            for name in names & home.keys():
                self._slots.append((home, name, home[name]))
                yield home[name]
        yield from (function.__defaults__, function.__kwdefaults__)


class _Slots:
    """An object's attributes, read as those of a dict are."""

    def __init__(self, owner: object) -> None:
        self.get = partial(getattr, owner)


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _globals_in(code: types.CodeType) -> set[str]:
    inner = (_globals_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    steps = dis.get_instructions(code)
    return {each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "IMPORT_NAME")}.union(*inner)


def _is_listed(name: str, value: Any) -> bool:
    if value is _ABSENT:
        return name in PURE_BUILTINS or name.endswith("Error") or name.partition(".")[0] in _PURE_MODULES
    if isinstance(value, types.ModuleType) or (callable(value) and not isinstance(value, torch.nn.Module)):
        return _package_of(value) in _PURE_MODULES or is_users(value)
    return True


def is_users(value: Any) -> bool:
    if _package_of(value) in ("retorch", "torch", "rpytools", *sys.stdlib_module_names):
        return False
    path = str(getattr(sys.modules.get(_module_of(value)), "__file__", None) or "")
    return not ("site-packages" in path or "dist-packages" in path)


def _module_of(value: Any) -> str:
    return value.__name__ if isinstance(value, types.ModuleType) else str(getattr(value, "__module__", ""))


def _package_of(value: Any) -> str:
    return _module_of(value).partition(".")[0]


def _content(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _is_same(now: object, before: object) -> bool:
    return now is before or (type(now) is type(before) and type(now) in (int, float, str) and now == before)


def _bytes(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _state_of(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if isinstance(generator, random.SystemRandom):
        return ""
    return repr(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())
