"""A compiled R function. R takes its arguments and its result apart, so that only tensors cross."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from retorch.bridge.calls import callbacks
from retorch.bridge.wire.results import Packet
from retorch.bridge.wire.tags import Reply
from retorch.entry_points import entry_point
from retorch.graphs.cache import Cache, Flat
from retorch.memory import collector
from retorch.rvalues import RFunction


@entry_point()
class Function:
    def __init__(self, in_r: RFunction, backend: str) -> None:
        """`in_r` runs the current call on the given tensors, and gives its result's layout, then its tensors."""
        self.in_r = callbacks.wrap_own(in_r)
        self.cache = Cache(backend, checks_lookups=False)


@entry_point()
def run(function: Function, others: int, *tensors: torch.Tensor) -> Any:
    def in_r(inputs: Sequence[torch.Tensor]) -> Flat:
        layout, *outputs = function.in_r(*inputs)
        return outputs, layout

    outputs, layout = function.cache.run(in_r, others, tensors)
    # A lone tensor is by far the cheapest thing to hand to R.
    if layout is None:
        return outputs[0]
    for each in outputs:
        collector.note(each)
    return Packet((Reply.TENSORS, layout.value, *outputs))


@entry_point()
def forget(function: Function) -> None:
    function.cache.clear()
