"""Builds a torch.fx graph from calls on real tensors."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from retorch import compat
from retorch.rvalues import RNamedList

_LITERALS = (type(None), bool, int, str, type(...), torch.dtype, torch.layout, torch.memory_format)


class NotReplayableError(Exception):
    """Its text completes "It runs in R at every call, since"."""


class Builder:
    """What is not an input, such as a weight, is held by reference and passed to the graph after the inputs."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self._graph = fx.Graph()
        self._nodes = WeakIdKeyDictionary()
        self._held: list[Any] = []
        self._constants: dict[int, tuple[Any, Any]] = {}
        self._last_input = self._graph.placeholder("unused")
        for index, tensor in enumerate(inputs):
            self._nodes.setdefault(tensor, self._add_input(f"input_{index}"))

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: object) -> fx.Node:
        name = getattr(function, "__name__", "")
        given, named = self._argument(tuple(args)), self._argument(kwargs)
        if name in ("__get__", "__set__") and hasattr(function.__self__, "__name__"):
            access: Any = getattr if name == "__get__" else setattr
            node = self._graph.call_function(access, (given[0], function.__self__.__name__, *given[1:]))
        elif args and isinstance(args[0], torch.Tensor) and getattr(torch.Tensor, name, None) is function:
            node = self._graph.call_method(name, given, named)
        elif _has_own_name(function):
            node = self._graph.call_function(function, given, named)
        else:
            node = self._graph.call_function(_apply, (self._hold(function), *given), named)
        self._bind(result, node)
        return node

    def note_constant(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """R data. Each run gets a copy, since a tensor may share its memory and be changed."""
        self._constants[id(array)] = (array, array.copy())
        return array

    def computes(self, tensor: torch.Tensor) -> bool:
        """Whether it is an input, or follows from the graph."""
        return tensor in self._nodes

    def mark(self) -> int:
        return len(self._computed())

    def undo_to(self, mark: int) -> None:
        for node in reversed(self._computed()[mark:]):
            self._graph.erase_node(node)

    def set_outputs(self, outputs: Sequence[Any]) -> None:
        self._graph.output(self._argument(tuple(outputs)))
        # A tensor with a weak reference to it cannot be swapped, as Module.to() may do.
        self._nodes.clear()

    def compiled(self) -> tuple[Callable[..., Any], list[Any]]:
        """A function of None, the inputs and the held values; and those values."""
        return fx.GraphModule(torch.nn.Module(), self._graph).forward, self._held

    def _computed(self) -> list[fx.Node]:
        return [node for node in self._graph.nodes if node.op != "placeholder"]

    def _add_input(self, name: str) -> fx.Node:
        with self._graph.inserting_after(self._last_input):
            self._last_input = self._graph.placeholder(name)
        return self._last_input

    def _hold(self, value: object) -> fx.Node:
        self._held.append(value)
        return self._add_input(f"held_{len(self._held)}")

    def _argument(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            if compat.is_transformed(value) and value not in self._nodes:
                raise NotReplayableError("it uses a transform of torch.func")
            if value not in self._nodes:
                self._nodes[value] = self._hold(value)
            return self._nodes[value]
        if kind in _LITERALS or (kind is float and math.isfinite(value)):
            return value
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._argument, value))
        if kind is dict:
            return {key: self._argument(each) for key, each in value.items()}
        if kind is slice:
            return slice(*self._argument((value.start, value.stop, value.step)))
        if id(value) in self._constants:
            return self._graph.call_method("copy", (self._hold(self._constants[id(value)][1]),))
        if kind is RNamedList:
            fields = (value.names, value.values, value.origin)
            return self._graph.call_function(_apply, self._argument((RNamedList, *fields)))
        return self._hold(value)

    def _bind(self, result: object, node: fx.Node) -> None:
        if isinstance(result, torch.Tensor):
            # A method that works in place returns a tensor that has its node already.
            self._nodes.setdefault(result, node)
        elif isinstance(result, list | tuple | dict):
            for key, each in result.items() if isinstance(result, dict) else enumerate(result):
                self._bind(each, self._graph.call_function(operator.getitem, (node, key)))


def _has_own_name(function: Any) -> bool:
    """fx writes a function of PyTorch's as its module and name, which need not lead back to it."""
    module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
    return module.startswith("torch") and getattr(sys.modules.get(module), name, None) is function


def _apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)
