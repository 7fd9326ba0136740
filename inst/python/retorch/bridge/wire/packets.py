"""Reads the arguments as R/bridge-encode.R sends them.

Scalars, Python objects and unnamed lists come as themselves. Every dict is a packet with a "kind", except that a
dict which R holds by reference comes inside a packet of the kind "object".
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from retorch.bridge.wire.tags import Argument
from retorch.rvalues import RFrame, RFunction, RNamedList, ROther, RSparse, RVector

_NESTED = (list, dict)
# Set when the bridge starts. It gives the value in a capsule as R would send it in a call.
encode_in_r: Callable[[object], Any] = lambda capsule: capsule  # noqa: E731


class Held:
    """A Python container that R holds by reference, and that must reach the callee as the same object."""

    def __init__(self, value: object) -> None:
        self.value = value


def read(value: Any, keeps_links: bool = True) -> Any:
    """With `keeps_links`, an R list that shows a container of Python's is that container."""
    if type(value) is list:
        return [read(item, keeps_links) if type(item) in _NESTED else item for item in value]
    if type(value) is not dict:
        return value
    kind = value["kind"]
    if kind == Argument.VECTOR:
        return _vector(value)
    if kind == Argument.NAMED:
        return RNamedList(value["names"], read(value["values"], keeps_links), value["origin"])
    if kind == Argument.LIVE:
        return Held(value["link"].source) if keeps_links else read(value["value"], keeps_links)
    if kind == Argument.FRAME:
        return RFrame(value["names"], read(value["columns"]), value["rows"], value["as_pandas"])
    if kind == Argument.SPARSE:
        return RSparse(read(value["rows"]), read(value["columns"]), read(value["entries"]), tuple(value["shape"]))
    if kind == Argument.FUNCTION:
        return RFunction(value["call"], value["box"])
    if kind == Argument.MODULE:
        return importlib.import_module(value["name"])
    if kind == Argument.OBJECT:
        return Held(value["value"])
    assert kind == Argument.OTHER
    return ROther(value["description"], value["value"])


def unhold(value: Any) -> Any:
    """`value` for retorch's own functions, which change nothing in place."""
    if type(value) is list:
        return [unhold(item) if type(item) in (list, Held) else item for item in value]
    return value.value if type(value) is Held else value


def _vector(packet: dict[str, Any]) -> RVector:
    values = packet["values"]
    if packet["type"] == "integer64":
        values = values.view(np.int64)
    elif packet["type"] == "raw":
        values = values.view(np.uint8)
    return RVector(
        packet["type"], values, packet["is_array"], packet["as_is"], packet["has_names"], packet.get("names")
    )
