"""Hands R a field that holds a list of Python objects. A long one is written once, so that reading it stays cheap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from retorch import compat
from retorch.bridge.objects.list_module import RList
from retorch.bridge.wire import results
from retorch.bridge.wire.results import Packet
from retorch.bridge.wire.tags import Reply
from retorch.entry_points import entry_point
from retorch.memory import collector
from retorch.rvalues import ROther

SHORTEST_KEPT = 32
Slot = tuple[dict[str, Any], str, Any]


@dataclass(eq=False)
class Known:
    """The list as R last had it."""

    capsule: object
    replacements: int
    # Where its layers and parameters are registered. functional_call() and others swap them there, unannounced.
    slots: list[Slot]


_known: WeakKeyDictionary[RList, Known] = WeakKeyDictionary()
collector.memos.append(_known)


def write(held: RList) -> Packet:
    if known := known_of(held):
        return Packet((Reply.R_VALUE, known.capsule))
    written = _written(held)
    return Packet((Reply.R_LIST, tuple(written), held)) if len(held) >= SHORTEST_KEPT else written


def known_of(held: RList) -> Known | None:
    known = _known.get(held)
    is_current = known and known.replacements == RList._r_replacements
    return known if known and is_current and all(home.get(key) is item for home, key, item in known.slots) else None


@entry_point()
def remember(held: RList, box: ROther) -> None:
    _known[held] = Known(box.value, RList._r_replacements, list(slots_of(held, held._r_keys)))
    collector.note_r_holder(_known[held])


def slots_of(held: RList, keys: Iterable[str]) -> Iterator[Slot]:
    parameters, _, children = compat.members_of(held)
    for key in keys:
        item = getattr(held, key)
        if isinstance(item, RList):
            yield from slots_of(item, item._r_keys)
        elif key in parameters or key in children:
            yield (parameters if key in parameters else children), key, item


def _written(held: RList) -> Packet:
    names, items = held.as_r_list()
    written = tuple(results.write(_written(item) if isinstance(item, RList) else item) for item in items)
    return Packet((Reply.NAMED, written, list(names), None) if names else (Reply.LIST, written))
