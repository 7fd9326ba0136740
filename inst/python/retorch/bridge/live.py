"""Reading and changing an R list that is linked to a container of Python's. R's half is R/bridge-live.R."""

from __future__ import annotations

from typing import Any

from retorch.bridge import assignment, containers
from retorch.bridge.links import Link
from retorch.bridge.results import Live, Reference
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point

_ABSENT = object()
_READERS = frozenset({"keys", "values", "items", "get", "copy", "index", "count"})
_MUTATORS = containers.MUTATORS | {"append", "extend", "insert", "remove", "reverse", "sort"}


@entry_point()
def has_changed(link: Link, index: str | int) -> bool:
    """`index` is a name, or a position from 1."""
    if isinstance(link.source, list):
        is_inside = isinstance(index, int) and index <= len(link.seen)
        return len(link.source) != len(link.seen) or (
            is_inside and link.source[int(index) - 1] is not link.seen[int(index) - 1]
        )
    key = _key(link, index)
    return link.source.get(key, _ABSENT) is not link.seen.get(key, _ABSENT)


@entry_point()
def method(link: Link, name: str, variable: str | None) -> Reference | None:
    """`variable` is the R variable that holds the list, if any does."""
    if name not in _READERS | _MUTATORS or not hasattr(link.source, name):
        return None
    if name in _MUTATORS and variable:
        raise RetorchError(
            "argument",
            f"`{name}()` would change the Python object, and leave the R list `{variable}` as it is.",
            f"Assign to it, which changes both: `{variable}[[i]] <- value`, or `{variable}[[i]] <- NULL`.",
            f"Or call the method on the attribute itself, as in `object$attribute${name}(...)`.",
        )
    return Reference(getattr(link.source, name))


@entry_point(raw_arguments=True)
def assign(link: Link, index: str | int, value: Any, removes: bool) -> tuple[Reference, Live | None]:
    """Gives the link for the changed R list, and what a list has become there."""
    source, seen = link.source, link.seen.copy()
    if isinstance(source, list):
        if len(source) != len(seen):
            hint = "Take it from the object again, and then assign."
            raise RetorchError("argument", "The Python list has changed its length since R took it.", hint)
        key: Any = int(index) - 1
        current = source[min(key, len(source) - 1)] if source else None
    else:
        key = _key(link, index)
        current = source.get(key)
    if removes:
        for each in (source, seen):
            each.pop(key) if isinstance(each, list) else each.pop(key, None)
        return Reference(Link(source, seen)), None
    converted = assignment.converted(value, current, "" if isinstance(source, list) else str(key), source)
    for each in (source, seen):
        if isinstance(each, list):
            each.extend([None] * (key + 1 - len(each)))
        each[key] = converted
    return Reference(Link(source, seen)), Live(converted) if isinstance(converted, list | dict) else None


def _key(link: Link, name: str | int) -> Any:
    return containers.key_like(str(name), link.seen)
