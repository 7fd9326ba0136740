"""`$`, `$<-`, `[[` and `[` on Python objects other than tensors' own indexing."""

from __future__ import annotations

import difflib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Mapping, Sized
from types import ModuleType
from typing import Any

import numpy as np
import torch

from retorch.bridge import hints, results, wants
from retorch.bridge.arguments import convert_value
from retorch.bridge.results import Packet, Reference
from retorch.conditions import RetorchError
from retorch.tensors.subscripts import positions

_LISTS_OF_LAYERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ParameterList)
_MUTATORS = frozenset({"pop", "popitem", "update", "clear", "setdefault", "move_to_end"})


def attribute(owner: Any, name: str) -> Any:
    """The value of `owner$name`. A method is only announced, and R calls it by name."""
    if isinstance(owner, ModuleType):
        return _module_attribute(owner, name)
    if isinstance(owner, Mapping) and not hasattr(owner, name):
        return owner.get(name)
    try:
        value = getattr(owner, name)
    except AttributeError:
        if inspect.getattr_static(owner, name, None) is not None:
            raise
        raise _no_such_member(owner, name) from None
    if packet := _r_method(value) or _r_list(value):
        return packet
    if inspect.isroutine(value) and getattr(value, "__self__", None) is owner:
        definer = next((cls for cls in type(owner).__mro__ if name in vars(cls)), None)
        return Packet(("method", definer is not None and _is_torch(definer.__module__)))
    if name == "param_groups" and isinstance(owner, torch.optim.Optimizer):
        # Live, so that `group$lr <- 0.1` reaches the optimizer.
        return tuple(Reference(group) for group in value)
    return value


def _r_method(value: object) -> Packet | None:
    """A method of a class from pt_module(), which R calls without Python."""
    spec = getattr(value, "r_spec", None) if inspect.ismethod(value) else None
    return Packet(("r_method", spec.capsule)) if spec else None


def _r_list(value: Any) -> Packet | None:
    """A list of layers that R gave to a module is a list again."""
    if not hasattr(type(value), "as_r_list"):
        return None
    names, items = value.as_r_list()
    written = tuple(results.write(_r_list(item) or item) for item in items)
    return Packet(("named", written, names, {}) if names else ("list", written))


def bound_method(owner: Any, name: str) -> Reference:
    return Reference(getattr(owner, name))


def list_attribute(named: Any, name: str) -> Any:
    """`$` on an R list that came from Python, for a name that is not one of its elements."""
    container = convert_value(named, wants.VERBATIM, "x")
    if name in _MUTATORS:
        hint = "Change it as any list: `x$name <- value`, or `x$name <- NULL`."
        raise RetorchError("argument", f"`{name}()` would change only a copy of this R list.", hint)
    return getattr(container, name, None)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Mapping):
        set_item(owner, name, value)
        return
    current = getattr(owner, name, None)
    converted = convert_value(value, _like(current, name), name, owner)
    # `a$b$c <- v` ends by assigning b back to a, also where b is read-only.
    if converted is current and current is not None:
        return
    converted = _with_types_of(current, converted)
    if isinstance(current, list) and isinstance(converted, list):
        current[:] = converted
    else:
        setattr(owner, name, converted)


def item(owner: Any, index: Any) -> Any:
    """`owner[[index]]`, counting from 1."""
    if isinstance(index, str) and not _has_keys(owner):
        return getattr(owner, index) if isinstance(owner, torch.nn.Module) else attribute(owner, index)
    return owner[_key(owner, index)]


def set_item(owner: Any, index: Any, value: Any) -> None:
    if isinstance(index, str) and not _has_keys(owner):
        set_attribute(owner, index, value)
        return
    key = _key(owner, index)
    if value is None:
        del owner[key]
    else:
        current = owner.get(key) if isinstance(owner, Mapping) else None
        owner[key] = convert_value(value, _like(current, str(key)), str(key), owner)


def subset(owner: Any, index: Any) -> Any:
    """`owner[index]`: a container of the same layers, or a list of the items."""
    if _has_keys(owner):
        return item(owner, index)
    items = [owner[i] for i in positions(index, _length(owner), "the index").tolist()]
    if isinstance(owner, torch.nn.Sequential):
        return torch.nn.Sequential(*items)
    return type(owner)(items) if type(owner) in _LISTS_OF_LAYERS else tuple(items)


def as_list(owner: Any) -> Any:
    if _has_keys(owner):
        return dict(owner.items())
    if isinstance(owner, Iterable):
        return tuple(owner)
    return tuple(owner[i] for i in range(_length(owner)))


def length(owner: Any) -> int:
    """An object without a length is one thing, as any R object is."""
    return len(owner) if isinstance(owner, Sized) else 1


def import_module(name: object) -> ModuleType:
    if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
        raise RetorchError("argument", '`name` must name one Python module, such as "torch.nn.functional".')
    return importlib.import_module(name)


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
        return Packet(("constant", results.write(value)))
    return value


def _is_torch(module_name: str) -> bool:
    return module_name.partition(".")[0] == "torch"


def _no_such_member(owner: object, name: str) -> RetorchError:
    described = f"`{owner.__name__}`" if isinstance(owner, ModuleType | type) else f"This {type(owner).__name__}"
    close = difflib.get_close_matches(name, dir(owner), n=1)
    hint = f"Did you mean `{close[0]}`?" if close else "Press Tab after `$` to see what it has."
    return RetorchError("argument", f"{described} has no member `{name}`.", hint)


def _like(current: object, name: str) -> wants.Want:
    """A new value takes the type of the one that it replaces."""
    if isinstance(current, torch.Tensor) or name == "grad":
        return wants.TENSOR
    if isinstance(current, np.ndarray):
        return wants.Want(tensor=True, role="ndarray")
    shown, guess = hints.from_default(current), wants.by_name(name)
    return shown | wants.OPEN if shown.item or (shown.number and not (shown.integer and guess.real)) else guess


def _with_types_of(old: Any, new: Any) -> Any:
    """R edits a copy, in which `5` is a double. The ints that it replaces stay ints."""
    if type(old) is int and type(new) is float and new.is_integer():
        return int(new)
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        with np.errstate(all="ignore"):
            narrowed = new.astype(old.dtype) if old.dtype.kind in "iuf" and new.dtype.kind in "iuf" else new
        return narrowed if old.dtype.kind == "f" or np.array_equal(narrowed, new) else new
    if type(old) is dict and type(new) is dict and new is not old:
        return {key: _with_types_of(old.get(key), value) for key, value in new.items()}
    return new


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
