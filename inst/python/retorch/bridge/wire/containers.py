"""Dicts and named tuples as R lists that remember enough to become themselves again."""

from __future__ import annotations

import copy
import re
from collections import OrderedDict, UserDict
from collections.abc import Iterable, Mapping
from typing import Any

from retorch.conditions import RetorchError
from retorch.rvalues import RNamedList

MUTATORS = frozenset({"pop", "popitem", "update", "clear", "setdefault", "move_to_end"})
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def are_int_keys(names: Iterable[str]) -> bool:
    return all(map(_WHOLE.fullmatch, names))


def key_like(name: str, mapping: Mapping[Any, Any]) -> str | int:
    """The key that an R name stands for. A new one is an int among ints."""
    if name in mapping or not are_int_keys([name]):
        return name
    return int(name) if int(name) in mapping or type(next(iter(mapping), None)) is int else name


def field_names(value: object) -> tuple[str, ...] | None:
    """The names of a named tuple, Python's or PyTorch's."""
    if not isinstance(value, tuple):
        return None
    names = getattr(value, "_fields", None) or getattr(type(value), "__match_args__", None)
    return tuple(names) if names and len(names) == len(value) else None


def fits_a_list(value: object) -> bool:
    """Whether `value` is a mapping whose keys can be told apart as R names."""
    if type(value) is not dict and not isinstance(value, OrderedDict | UserDict):
        return False
    assert isinstance(value, Mapping)
    keys_fit = all(type(key) in (str, int) and key != "" and "\0" not in str(key) for key in value)
    return keys_fit and len({str(key) for key in value}) == len(value)


def origin_of(value: Any) -> dict[str, Any]:
    """What an R list of the items of `value` would forget."""
    if isinstance(value, tuple):
        return {"source": value}
    origin: dict[str, Any] = {}
    if int_keys := [str(key) for key in value if type(key) is int]:
        origin["int_keys"] = int_keys
    if tuples := [str(key) for key, item in value.items() if type(item) is tuple]:
        origin["tuples"] = tuples
    if type(value) is OrderedDict:
        origin["ordered"] = True
        # A state dict keeps the versions of its layers in an attribute.
        if vars(value):
            origin["attributes"] = dict(vars(value))
    elif type(value) is not dict:
        origin["source"] = value
    return origin


def rebuild(named: RNamedList, values: list[Any], label: str, has_int_keys: bool = False) -> Any:
    """The container for an R list whose values are already converted."""
    origin, names = named.origin or {}, named.names
    if "" in names or len(set(names)) < len(names):
        message = f"The names of `{label}` must be all present and all different, to be the keys of a dict."
        raise RetorchError("argument", message, "Name every element once, or use `unname()` for a sequence.")
    source = origin.get("source")
    if isinstance(source, tuple) and tuple(names) == field_names(source):
        return source._make(values) if hasattr(source, "_make") else type(source)(values)

    int_keys, tuples = _as_set(origin.get("int_keys")), _as_set(origin.get("tuples"))
    if has_int_keys and are_int_keys(names):
        int_keys = set(names)
    items = {
        int(name) if name in int_keys else name: tuple(value) if name in tuples and type(value) is list else value
        for name, value in zip(names, values, strict=True)
    }
    if isinstance(source, UserDict):
        twin = copy.copy(source)
        twin.data = items
        return twin
    if isinstance(source, OrderedDict) and list(source) == list(items):
        ordered = copy.copy(source)
        for key, item in items.items():
            ordered[key] = item
        return ordered
    if origin.get("ordered"):
        ordered = OrderedDict(items)
        vars(ordered).update(origin.get("attributes", {}))
        return ordered
    return items


def _as_set(names: str | list[str] | None) -> set[str]:
    return {names} if isinstance(names, str) else set(names or ())
