"""The fields of an object whose class is written in R. They keep R's values as they are."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from retorch import compat
from retorch.bridge.calls import arguments
from retorch.bridge.objects import r_lists
from retorch.bridge.objects.list_module import RList
from retorch.bridge.signatures import wants
from retorch.bridge.wire import packets
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RNamedList, ROther, RValue


class Field(RValue):
    """Python code reads it as what it would be in a call, and cannot change it."""

    @cached_property
    def converted(self) -> Any:
        return arguments.convert_value(as_sent(self), wants.VERBATIM, "the field")

    def __bool__(self) -> bool:
        return len(self) > 0 if hasattr(self.converted, "__len__") else bool(self.converted)

    def __len__(self) -> int:
        return len(self.converted)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.converted)

    def __contains__(self, item: object) -> bool:
        return item in self.converted

    def __getitem__(self, key: Any) -> Any:
        return self.converted[key]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.converted(*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.converted, dtype)

    def __getattr__(self, name: str) -> Any:
        if name not in ("keys", "values", "items", "get", "index", "count"):
            raise AttributeError(f"A field that holds an R value has no `{name}`, and only R can change it.")
        return getattr(self.converted, name)


def as_sent(field: Any) -> Any:
    """A field as R would send it in a call."""
    if isinstance(field, RValue):
        return packets.read(packets.encode_in_r(field.capsule))
    if not isinstance(field, RList):
        return field
    names, items = field.as_r_list()
    return RNamedList(names, list(map(as_sent, items))) if names else list(map(as_sent, items))


def as_field(value: Any) -> Any:
    return Field(value.value) if isinstance(value, ROther) else packets.unhold(value)


@entry_point()
def set_field(owner: object, name: str, value: Any) -> bool:
    """Keeps `value` as it is, unless it replaces something of Python's, whose type it then has to take."""
    is_module = isinstance(owner, torch.nn.Module)
    if is_module and callable(getattr(torch.nn.Module, name, None)) and name != "forward":
        raise RetorchError("argument", f"`{name}` is a method of every module.", "Give the field another name.")
    # A getter may need the very field that is being set.
    is_property = hasattr(type(getattr(type(owner), name, None)), "__get__")
    current, value = None if is_property else getattr(owner, name, None), as_field(value)
    is_pythons = current is not None and not isinstance(current, RValue | RList | float | str)
    is_for_python = isinstance(value, RList) and not is_module
    if is_pythons and (is_for_python or not isinstance(value, torch.nn.Module | torch.Tensor)):
        return False
    is_registered = isinstance(owner, torch.nn.Module) and name in compat.members_of(owner)[2]
    if is_registered and isinstance(current, RList) and not isinstance(value, torch.nn.Module):
        delattr(owner, name)
    if isinstance(owner, torch.nn.Module) and isinstance(value, torch.nn.Parameter) and hasattr(type(owner), name):
        # PyTorch registers no parameter under a name that has a default.
        compat.members_of(owner)[0].setdefault(name, None)
    setattr(owner, name, value)
    return True


@entry_point()
def new_list(names: ROther | list[str], items: list[Any]) -> RList:
    return RList(_texts(names), [as_field(item) for item in items])


@entry_point()
def known_list(owner: object, name: str) -> tuple[RValue, RList | None] | None:
    """What R last had of the field, and the list that registers it, if it holds Python objects."""
    current = getattr(owner, "__dict__", {}).get(name)
    if current is None and isinstance(owner, torch.nn.Module):
        current = compat.members_of(owner)[2].get(name)
    if isinstance(current, RList):
        return (RValue(known.capsule), current) if (known := r_lists.known_of(current)) else None
    return (current, None) if isinstance(current, RValue) else None


@entry_point()
def update_list(held: RList, places: list[int], names: ROther | list[str], items: list[Any], box: ROther) -> bool:
    """Replaces or appends the elements at `places`, from 1. It declines what would change the order of parameters."""
    known, items = r_lists.known_of(held), [as_field(item) for item in items]
    pairs = list(zip(places, items, strict=True))
    replaced = [(held[place - 1], item) for place, item in pairs if place <= len(held)]
    if known is None or any(_changes_registration(old, new) for old, new in replaced):
        return False
    for (place, item), name in zip_longest(pairs, _texts(names)):
        if place <= len(held):
            held._r_replace(place - 1, item)
        else:
            held._r_append(name, item)
    known.capsule = box.value
    known.slots += r_lists.slots_of(held, [held._r_keys[place - 1] for place in places])
    return True


def _changes_registration(old: object, new: object) -> bool:
    if isinstance(old, RList) and isinstance(new, RList):
        return any(next(r_lists.slots_of(each, each._r_keys), None) for each in (old, new))
    return any(isinstance(each, torch.nn.Module | torch.nn.Parameter) for each in (old, new))


def _texts(names: ROther | list[str]) -> list[str]:
    return list(names.value) if isinstance(names, ROther) else []
