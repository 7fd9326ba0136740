"""Tells R whether a layer or a method is still the one that it remembers. R's half is R/bridge-memo.R."""

from __future__ import annotations

import secrets
from typing import Any

import torch

from retorch import compat, recording
from retorch.bridge.calls import arguments
from retorch.bridge.objects import members, r_lists
from retorch.bridge.objects.list_module import RList
from retorch.bridge.signatures.lookup import is_decorated
from retorch.bridge.wire import results
from retorch.bridge.wire.results import Packet
from retorch.bridge.wire.tags import Reply
from retorch.entry_points import entry_point
from retorch.rvalues import RObject

Module = torch.nn.Module
# R may bring a key from another process, where the same addresses meant other objects.
_PROCESS = secrets.randbits(32)


@entry_point(repeatable=True)
def is_still(owner: Module, slot: str, known: str) -> Any:
    """For a slot in which R has found a layer, or a forward(). It reads no property, so it suits a shortcut."""
    if slot == "()":
        return forward_in_r(owner, None, known) is results.SAME and results.SAME
    value = compat.members_of(owner)[2].get(slot)
    return known == f"{_PROCESS}{id(value), id(type(value))}" and slot not in vars(owner) and results.SAME


@entry_point(repeatable=True)
def plain_field(owner: Module, name: str) -> Any:
    """A tensor, a number or a flag that the module holds itself, or else None. It reads no property either."""
    if hasattr(type(owner), name):
        return None
    parameters, buffers, _ = compat.members_of(owner)
    value = vars(owner).get(name, parameters.get(name, buffers.get(name)))
    if isinstance(value, torch.Tensor):
        # torch.fx gives a proxy here, and a buffer gets its reading.
        return getattr(owner, name)
    return value if type(value) in (float, int, bool) else None


@entry_point(reads_attribute=True)
def attribute(owner: Module, name: str, known: str | None) -> Any:
    # Those of a scripted module are no dict, and have no get().
    layers = compat.members_of(owner)[2]
    value = layers[name] if name in layers else None  # noqa: SIM401
    if value is None or name in vars(owner) or hasattr(type(owner), name) or recording.recorder:
        value = members.attribute(owner, name)
        is_method = type(value) is Packet and value[0] == Reply.R_METHOD
        return _unless_known(value, (id(value[1]),), known) if is_method else value
    if isinstance(value, RList):
        are_layers = len(value) < r_lists.SHORTEST_KEPT and all(map(_is_layer, value))
        return _unless_known(value, _identities(value, *value), known) if are_layers else r_lists.write(value)
    return _unless_known(value, _identities(value), known)


@entry_point(raw_arguments=True)
def item(owner: Module, index: Any, known: str | None) -> Any:
    value = members.item(owner, index)
    return _unless_known(value, _identities(value), known) if _is_layer(value) else value


@entry_point()
def as_list(owner: Module, _: None, known: str | None) -> Any:
    value = members.as_list(owner)
    is_layers = type(value) is tuple and all(map(_is_layer, value))
    return _unless_known(value, _identities(*value), known) if is_layers else value


@entry_point(reads_attribute=True)
def forward_in_r(module: Module, _: None, known: str | None) -> Any:
    """The R method that a call would come to with nothing in between, or a Sequential's R modules. Else False."""
    if recording.recorder or "forward" in vars(module) or not compat.calls_forward_alone(module):
        return False
    if type(module) is torch.nn.Sequential:
        layers = tuple(module)
        are_in_r = layers and all(isinstance(each, RObject) and _is_layer(each) for each in layers)
        return _unless_known(layers, _identities(*layers), known) if are_in_r else _unless_known(False, (), known)
    forward = type(module).forward
    if is_decorated(forward) or (spec := getattr(forward, "r_spec", None)) is None:
        return False
    return _unless_known(Packet((Reply.R_METHOD, spec.capsule)), (id(spec.capsule),), known)


@entry_point(raw_arguments=True)
def as_returned(given: Any, value: Any) -> Any:
    """What R would have got, had Python called the method."""
    return arguments.convert_returned(value, getattr(given, "values", given))


def _is_layer(value: object) -> bool:
    return isinstance(value, Module) and not isinstance(value, RList)


def _identities(*values: object) -> tuple[int, ...]:
    """R's wrapper keeps its object alive, so no other can have its address. Its class may change."""
    return (*map(id, values), *map(id, map(type, values)))


def _unless_known(value: Any, identities: tuple[int, ...], known: str | None) -> Any:
    key = f"{_PROCESS}{identities}"
    if key == known:
        return results.SAME
    return Packet((Reply.KEEP, results.write(r_lists.write(value) if isinstance(value, RList) else value), key))
