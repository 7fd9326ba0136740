"""Python objects on their way to another R process.

R's serialisation meets one reference at a time, so a message is a row of bundles. A later bundle points to what an
earlier one holds, so that an optimizer still has its model's very weights.
"""

from __future__ import annotations

from typing import Any

import torch

from retorch.bridge.wire.results import Reference
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction, RVector
from retorch.storage import bundles
from retorch.storage.provenance import training_counts
from retorch.tensors import missing, readings

_SHARED = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)

# What the earlier bundles have brought, of the message that is being read.
_arrived: list[Any] = []


@entry_point()
class Message:
    """What has been packed so far. It holds the objects, since an id is only unique among those that are alive."""

    def __init__(self) -> None:
        self.shared: list[Any] = []
        self.places: dict[int, int] = {}


@entry_point()
def pack(message: Message, objects: list[Any], flatten: RFunction) -> bytearray | None:
    """The message's next bundle, or None if `objects` cannot be pickled."""
    fresh: list[Any] = []

    def stand_in(value: Any) -> Any:
        if id(value) in message.places:
            return arrived, (message.places[id(value)],)
        if isinstance(value, _SHARED) or (isinstance(value, type) and "r_spec" in vars(value)):
            fresh.append(value)
        if (mask := missing.of(value)) is not None:
            return missing.with_na, (readings.mark(value.detach(), readings.of(value)), mask)
        return None

    # Without these counts, a fit whose module was trained again later would take that module for its own.
    layers = [layer for each in objects if isinstance(each, torch.nn.Module) for layer in each.modules()]
    counts = [(layer, training_counts[layer]) for layer in layers if layer in training_counts]
    # `fresh` is full by the time that the pickler reaches it.
    packed = bundles.write(objects, bundles.pickling(flatten, stand_in), counts=counts, shared=fresh)
    if packed is not None:
        message.places.update({id(each): place for place, each in enumerate(fresh, len(message.shared))})
        message.shared += fresh
    return packed


def arrived(place: int) -> Any:
    """Pickles name this function."""
    return _arrived[place]


@entry_point()
def unpack(parts: list[RVector], unflatten: RFunction) -> tuple[Reference, ...]:
    objects: list[Any] = []
    try:
        for part in parts:
            content = bundles.read(part, unflatten, "What another process has sent")
            _arrived.extend(content["shared"])
            training_counts.update(content["counts"])
            objects += content["objects"]
    finally:
        _arrived.clear()
    return tuple(map(Reference, objects))
