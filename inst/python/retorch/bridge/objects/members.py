"""`$`, `$<-`, `[[` and `[` on Python objects other than tensors' own indexing."""

from __future__ import annotations

import difflib
import importlib
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, MappingView, MutableSequence, Sequence, Sized
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader

from retorch import recording
from retorch.bridge.calls.arguments import convert_value
from retorch.bridge.objects import assignment, r_lists
from retorch.bridge.objects.list_module import RList
from retorch.bridge.signatures import wants
from retorch.bridge.signatures.lookup import is_decorated
from retorch.bridge.wire import containers, results
from retorch.bridge.wire.packets import Held
from retorch.bridge.wire.results import Link, Packet, Reference, live
from retorch.bridge.wire.tags import Reply
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.memory.files import unshared
from retorch.rvalues import RNamedList, RObject, ROther, RVector
from retorch.tensors.subscripts import positions

_VIEWS = (MutableSequence, MappingView)
_LISTS_OF_LAYERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ParameterList)


@entry_point(reads_attribute=True)
def attribute(owner: Any, name: str) -> Any:
    """The value of `owner$name`. A method is only announced, and R calls it by name."""
    if isinstance(owner, ModuleType):
        return _module_attribute(owner, name)
    if isinstance(owner, Mapping) and not hasattr(owner, name):
        return live(_seen(owner, name, owner.get(name)))
    try:
        value = _seen(owner, name, getattr(owner, name))
    except AttributeError:
        if inspect.getattr_static(owner, name, None) is not None:
            raise
        raise _no_such_member(owner, name) from None
    if isinstance(value, RList):
        return r_lists.write(value)
    if inspect.isroutine(value) and getattr(value, "__self__", None) is owner:
        definer = next((cls for cls in type(owner).__mro__ if name in vars(cls)), None)
        return r_method(value) or Packet((Reply.METHOD, _is_torch(getattr(definer, "__module__", ""))))
    if name == "param_groups" and isinstance(owner, torch.optim.Optimizer):
        # References, which also show what a scheduler has changed since.
        return Packet((Reply.LIVE, results.write(tuple(map(Reference, value))), Link(value, Reference)))
    return live(value)


def r_method(method: Any, is_for_super: bool = False) -> Packet | None:
    """A method that is written in R, which R calls without Python. One that Python has wrapped goes through Python."""
    function = getattr(method, "__func__", None)
    is_direct = getattr(function, "is_direct", False) or (is_for_super and method.__name__ == "forward")
    if function is None or not is_direct or is_decorated(function) or isinstance(method.__self__, type):
        return None
    return Packet((Reply.R_METHOD, function.r_spec.capsule))


def _seen(owner: object, name: str, value: Any) -> Any:
    if recording.recorder:
        recording.recorder.see_attribute(owner, name, value)
    return value


@entry_point()
def bound_method(owner: Any, name: str) -> Reference:
    return Reference(getattr(owner, name))


@entry_point()
def list_attribute(named: Any, name: str) -> Any:
    """`$` on an R list that came from Python, for a name that is not one of its elements."""
    container = convert_value(named, wants.VERBATIM, "x")
    if name in containers.MUTATORS:
        hint = "Change it as any list: `x$name <- value`, or `x$name <- NULL`."
        raise RetorchError("argument", f"`{name}()` would change only a copy of this R list.", hint)
    return getattr(container, name, None)


@entry_point(raw_arguments=True)
def set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Mapping) and not isinstance(owner, RObject):
        set_item(owner, name, value)
        return
    # Whether there is a gradient is none of a trace's business, if it is only replaced.
    is_unread = recording.recorder and name == "grad" and isinstance(owner, torch.Tensor)
    current = owner.detach() if is_unread else getattr(owner, name, None)
    converted = assignment.converted(value, current, name, owner)
    # `a$b$c <- v` ends by assigning b back to a, also where b is read-only.
    if converted is current and current is not None:
        return
    # R has edited a vector, which is a copy. A list of the class is shared with every other instance.
    is_shared = current is getattr(type(owner), name, None)
    is_read_only = isinstance(found := getattr(type(owner), name, None), property) and found.fset is None
    is_edit = is_read_only or not (type(value) in (list, Held) or is_shared)
    if isinstance(current, list) and isinstance(converted, list) and is_edit:
        current[:] = converted
    else:
        setattr(owner, name, converted)


@entry_point(raw_arguments=True)
def item(owner: Any, index: Any) -> Any:
    """`owner[[index]]`, counting from 1."""
    if isinstance(index, str) and is_key(owner, index, "__getitem__"):
        return live(owner[index])
    if isinstance(index, str) and not _has_keys(owner):
        return getattr(owner, index) if isinstance(owner, torch.nn.Module) else attribute(owner, index)
    value = owner[index if isinstance(index, slice) else _key(owner, index)]
    return live(value) if isinstance(owner, Mapping | MutableSequence) else value


@entry_point(raw_arguments=True)
def set_item(owner: Any, index: Any, value: Any) -> None:
    if _has_keys(owner) and isinstance(index, ROther) and isinstance(index.value, list):
        given = convert_value(value, wants.VERBATIM, "value") if isinstance(value, RVector) else value
        values = given.values if isinstance(given, RNamedList) else given if type(given) is list else [given]
        if len(values) not in (1, len(index.value)):
            raise RetorchError("argument", f"There are {len(values)} values for {len(index.value)} names.")
        for name, each in zip(index.value, itertools.cycle(values)):
            set_item(owner, name, each)
        return
    is_own_key = isinstance(index, str) and is_key(owner, index, "__setitem__")
    if isinstance(index, str) and not (is_own_key or _has_keys(owner)):
        set_attribute(owner, index, value)
        return
    key = index if is_own_key or isinstance(index, slice) else _key(owner, index)
    if value is None:
        del owner[key]
    else:
        current = owner.get(key) if isinstance(owner, Mapping) else None
        owner[key] = assignment.converted(value, current, key if isinstance(key, str) else "", owner)


@entry_point(raw_arguments=True)
def subset(owner: Any, index: Any) -> Any:
    """`owner[index]`: a container of the same layers, or a list of the items."""
    if _has_keys(owner) and isinstance(index, ROther) and isinstance(index.value, list):
        return {name: owner[name] for name in index.value}
    if _has_keys(owner) or isinstance(index, slice | str):
        return item(owner, index)
    items = [owner[i] for i in positions(index, _length(owner), "the index").tolist()]
    if isinstance(owner, torch.nn.Sequential):
        return torch.nn.Sequential(*items)
    return type(owner)(items) if type(owner) in _LISTS_OF_LAYERS else tuple(items)


@entry_point()
def as_list(owner: Any) -> Any:
    if _has_keys(owner):
        copied = dict(owner.items())
        if containers.fits_a_list(copied):
            return {key: value if type(value) is tuple else live(value) for key, value in copied.items()}
        return live(tuple(copied.values()))
    if isinstance(owner, Iterable):
        items = tuple(map(unshared, owner) if isinstance(owner, DataLoader) and owner.num_workers else owner)
        return live(items) if isinstance(owner, _VIEWS) else items
    return tuple(owner[i] for i in range(_length(owner)))


@entry_point()
def iterator(owner: Any) -> Reference:
    """For `for`. What has only a length and items is read by position, as as.list() reads it."""
    return Reference(iter(owner) if isinstance(owner, Iterable) else (owner[i] for i in range(_length(owner))))


@entry_point()
def next_item(items: Iterator[Any]) -> tuple[Any, ...]:
    return tuple(itertools.islice(items, 1))


@entry_point()
def length(owner: Any) -> int:
    """An object without a length is one thing, as any R object is."""
    return len(owner) if isinstance(owner, Sized) else 1


@entry_point()
def import_module(name: object) -> ModuleType:
    if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
        raise RetorchError("argument", '`name` must name one Python module, such as "torch.nn.functional".')
    return importlib.import_module(name)


@entry_point(switches_modes=True)
def leave_context(manager: Any, failure: str | None) -> None:
    error = None if failure is None else RuntimeError(failure)
    manager.__exit__(type(error) if error else None, error, None)


def _module_attribute(module: ModuleType, name: str) -> Any:
    try:
        value = getattr(module, name)
    except AttributeError:
        submodule = f"{module.__name__}.{name}"
        if not (name.isidentifier() and hasattr(module, "__path__") and importlib.util.find_spec(submodule)):
            raise _no_such_member(module, name) from None
        value = importlib.import_module(submodule)
    # Other modules may be reloaded or redefined, so R may keep only PyTorch's own.
    is_constant = callable(value) or isinstance(value, ModuleType | torch.dtype)
    if is_constant and _is_torch(module.__name__) and sys.modules.get(module.__name__) is module:
        return Packet((Reply.CONSTANT, results.write(value)))
    return live(_seen(module, name, value))


def _is_torch(module_name: str) -> bool:
    return module_name.partition(".")[0] == "torch"


def _no_such_member(owner: object, name: str) -> RetorchError:
    described = f"`{owner.__name__}`" if isinstance(owner, ModuleType | type) else f"This {type(owner).__name__}"
    close = difflib.get_close_matches(name, dir(owner), n=1)
    hint = f"Did you mean `{close[0]}`?" if close else "Press Tab after `$` to see what it has."
    return RetorchError("argument", f"{described} has no member `{name}`.", hint)


@entry_point()
def is_key(owner: object, name: str, method: str) -> bool:
    """For an object that takes text in brackets without being a Mapping. A member of that name comes first."""
    is_other = _has_keys(owner) or isinstance(owner, torch.nn.Module | torch.utils.data.Dataset | Sequence | type)
    return not is_other and hasattr(type(owner), method) and not hasattr(owner, name)


def _has_keys(owner: object) -> bool:
    return isinstance(owner, Mapping | torch.nn.ModuleDict | torch.nn.ParameterDict)


def _length(owner: Any) -> int:
    if not (isinstance(owner, Sized) and hasattr(owner, "__getitem__")):
        hint = "For Python's own indexing, call ``x$`__getitem__`(key)``; for an iterator, `reticulate::iterate()`."
        raise RetorchError("argument", f"This {type(owner).__name__} is not a sequence.", hint)
    return len(owner)


def _key(owner: Any, index: Any) -> Any:
    if _has_keys(owner):
        return convert_value(index, wants.by_name(""), "the key")
    chosen = positions(index, _length(owner), "the index")
    if len(chosen) != 1:
        raise RetorchError("argument", f"`[[` takes one element, not {len(chosen)}.", "Use `[` for several.")
    return int(chosen[0])
