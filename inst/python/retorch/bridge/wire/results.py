"""Writes a result as R/bridge-decode.R reads it.

Scalars, tensors and arrays go as themselves, for reticulate to convert. Every tuple is a packet whose first item
names its kind.
"""

from __future__ import annotations

import enum
import inspect
import sys
from collections import UserDict
from collections.abc import Callable, ItemsView, KeysView, MappingView, ValuesView
from types import ModuleType
from typing import Any

import numpy as np
import torch

from retorch.bridge.wire import containers
from retorch.bridge.wire.tags import Reply
from retorch.memory import collector
from retorch.rvalues import LARGEST_EXACT_DOUBLE, LARGEST_INTEGER, RObject, RValue
from retorch.tensors.to_r import Integer64, Order, WithNA, exact

_DEEPEST = 64
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_CHANGEABLE = (list, dict, UserDict)


class Same:
    """Says that a value is the one that R remembers. R knows it by its class, without converting it."""


SAME = Same()
_AS_THEY_ARE = frozenset({type(None), bool, float, complex, str, Same})


class Reference:
    """Keeps reticulate from converting `value`, so that R holds the Python object itself."""

    def __init__(self, value: object) -> None:
        self.value = value


class Live:
    """A value that an object holds. Changes to the R lists that show its dicts and lists reach them."""

    def __init__(self, value: object) -> None:
        self.value = value


class Link:
    """The tie between an R list and the dict or list that it shows. `wrap` says how R is to get an element."""

    def __init__(self, source: Any, wrap: Callable[[Any], Any] = lambda element: element) -> None:
        self.source, self.wrap = source, wrap


def live(value: Any) -> Any:
    return Live(value) if isinstance(value, (tuple, *_CHANGEABLE, MappingView)) else value


class Packet(tuple[Any, ...]):
    """A result that is already written."""


def write(value: Any, within: tuple[int, ...] = (), is_live: bool = False) -> Any:
    """`within` holds the ids of the containers around `value`."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if isinstance(value, torch.Tensor):
        # To weigh a tensor of an export would put a limit on its sizes.
        if kind is torch.Tensor or not torch.compiler.is_compiling():
            collector.note(value)
        return value
    if kind is int:
        return _integer(value)
    if kind is torch.Size and not within and value and type(total := sum(value)) is int and total <= LARGEST_INTEGER:
        return list(value)
    if kind is Packet:
        return tuple(value)
    if kind is Reference:
        return (Reply.REFERENCE, value)
    if kind is Live:
        return write(value.value, within, is_live=True)
    if isinstance(value, RValue):
        return (Reply.R_VALUE, value.capsule)
    if isinstance(value, RObject):
        # reticulate would convert one that is also a dict, a list or a number.
        return (Reply.OBJECT, value) if isinstance(value, torch.nn.Module) else (Reply.REFERENCE, Reference(value))
    if kind is Integer64:
        return (Reply.INTEGER64, value.bits, None)
    if kind is WithNA:
        return (Reply.WITH_NA, write(value.values), value.mask)
    if kind is Order:
        return (Reply.ORDER, value.tensor, list(value.tensor.shape))
    if kind is np.ndarray and value.dtype.kind in "iu":
        array = exact(value)
        return write(array) if isinstance(array, Integer64) else array
    if isinstance(value, np.integer):
        return _integer(int(value))
    if isinstance(value, ModuleType) and sys.modules.get(getattr(value, "__name__", "")) is value:
        return (Reply.MODULE, value.__name__)
    is_container = isinstance(value, list | tuple | dict | KeysView | ValuesView | ItemsView)
    if is_container or containers.fits_a_list(value):
        if id(value) not in within and len(within) < _DEEPEST:
            written = _container(value, within, is_live)
            is_linked = is_live and written[0] in (Reply.LIST, Reply.NAMED) and isinstance(value, _CHANGEABLE)
            return (Reply.LIVE, written, Link(value)) if is_linked else written
        return (Reply.REFERENCE, Reference(value))
    if isinstance(value, torch.fx.Proxy):
        # reticulate asks each callable for this, which a proxy would record as a step.
        vars(value)["__signature__"] = _ANY_ARGUMENTS
    return (Reply.REFERENCE, Reference(value)) if isinstance(value, enum.Enum) else (Reply.OBJECT, value)


def _integer(value: int) -> Any:
    if abs(value) <= LARGEST_INTEGER:
        return value
    if abs(value) <= LARGEST_EXACT_DOUBLE:
        return float(value)
    if abs(value) < 2**63:
        return (Reply.INTEGER64, np.array([value], np.int64).view(np.float64), Reference(value))
    return (Reply.REFERENCE, Reference(value))


def _container(value: Any, within: tuple[int, ...], is_live: bool) -> Any:
    inside = (*within, id(value))
    if containers.fits_a_list(value):
        return _named(value, [str(key) for key in value], list(value.values()), inside, is_live)
    if (names := containers.field_names(value)) and not isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return _named(value, list(names), list(value), inside, is_live)
    if isinstance(value, KeysView | ValuesView | ItemsView):
        value = list(value)
    if type(value) not in (list, tuple, torch.Size):
        return (Reply.REFERENCE, Reference(value))
    if type(value) is not tuple and (vector := _as_vector(value)) is not None:
        # Inside a container, a sequence of one must not come back as a scalar.
        return (Reply.VECTOR, vector, bool(within) and len(value) == 1)
    return (Reply.LIST, tuple(write(item, inside, is_live) for item in value))


def _named(value: Any, names: list[str], items: list[Any], inside: tuple[int, ...], is_live: bool) -> Any:
    origin = containers.origin_of(value)
    for held in origin.keys() & {"source", "attributes"}:
        origin[held] = Reference(origin[held])
    return (Reply.NAMED, tuple(write(item, inside, is_live) for item in items), names, origin)


def _as_vector(items: Any) -> Any:
    """A list or array that becomes one R vector, if the items are scalars of one type."""
    kinds = set(map(type, items))
    if kinds == {int} or (not items and type(items) is torch.Size):
        if max(map(abs, items), default=0) <= LARGEST_EXACT_DOUBLE:
            return exact(np.array(items, np.int64))
    elif len(kinds) == 1 and kinds <= {bool, float, complex, str}:
        return list(items)
    return None
