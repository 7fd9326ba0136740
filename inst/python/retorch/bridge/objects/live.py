"""Reading and changing an R list that is linked to a container of Python's. R's half is R/bridge-live.R."""

from __future__ import annotations

from typing import Any

from retorch.bridge.objects import assignment
from retorch.bridge.wire import containers
from retorch.bridge.wire.results import Link, Live
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point

_MUTATORS = containers.MUTATORS | {"append", "extend", "insert", "remove", "reverse", "sort"}


@entry_point()
def contents(link: Link, links_elements: bool) -> Any:
    shown = tuple(map(link.wrap, link.source)) if isinstance(link.source, list) else link.source
    if not (isinstance(shown, tuple) or containers.fits_a_list(shown)):
        hint = "Take it from the object again."
        raise RetorchError("argument", "The Python dict now has keys that cannot be the names of an R list.", hint)
    return Live(shown) if links_elements else shown


@entry_point()
def length(link: Link) -> int:
    return len(link.source)


@entry_point()
def names(link: Link) -> list[str]:
    return list(map(str, link.source))


@entry_point()
def elements(link: Link, indices: list[Any]) -> Live | None:
    """By name, or by position from 1. None if one is not there, which is left to R's own rules."""
    source = link.source
    if not isinstance(source, list) and indices and isinstance(indices[0], str):
        return Live((source.get(containers.key_like(indices[0], source)),))
    if not all(type(index) in (int, float) and 1 <= index <= len(source) for index in indices):
        return None
    values = source if isinstance(source, list) else list(source.values())
    return Live(tuple(link.wrap(values[int(index) - 1]) for index in indices))


@entry_point()
def member(link: Link, name: str, variable: str | None) -> Live | tuple[Any]:
    """`x$name`: an element, or else a method. `variable` is the R variable that holds the list, if any does."""
    source = link.source
    if not isinstance(source, list) and (key := containers.key_like(name, source)) in source:
        return Live((source[key],))
    if name in _MUTATORS and variable and hasattr(source, name):
        raise RetorchError(
            "argument",
            f"`{name}()` would change the Python object, and leave the R list `{variable}` as it is.",
            f"Assign to it, which changes both: `{variable}[[i]] <- value`, or `{variable}[[i]] <- NULL`.",
            f"Or call the method on the attribute itself, as in `object$attribute${name}(...)`.",
        )
    return (getattr(source, name, None),)


@entry_point(raw_arguments=True)
def assign(link: Link, index: str | float, value: Any, removes: bool) -> Live | None:
    """Gives what a list has become there."""
    source = link.source
    if isinstance(source, list):
        key: Any = int(index) - 1
        is_there, current = key < len(source), source[min(key, len(source) - 1)] if source else None
    else:
        key = containers.key_like(str(index), source)
        is_there, current = key in source, source.get(key)
    if removes:
        if is_there:
            del source[key]
        return None
    converted = assignment.converted(value, current, "" if isinstance(source, list) else str(key), source)
    if isinstance(source, list):
        source.extend([None] * (key + 1 - len(source)))
    source[key] = converted
    return Live(converted) if isinstance(converted, list | dict) else None
