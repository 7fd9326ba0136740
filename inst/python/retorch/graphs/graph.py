"""A graph of calls, and how one is built from calls on real tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from retorch import compat
from retorch.rvalues import RNamedList

ITEM = "{}[{}]"


class NotReplayableError(Exception):
    """Its text completes "It runs in R at every call, since"."""


class Method(NamedTuple):
    """Of a call's first argument."""

    name: str


class Node:
    """A call and its result. An argument that is no node, such as a weight, is held by reference.

    `function` is a callable, a Method, the template of a Python expression, or None for an input.
    """

    __slots__ = ("args", "base", "dtype", "function", "has_effect", "is_written", "kwargs", "shape")

    def __init__(self, function: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs or None
        # Only a lowered graph knows the rest. `base` is the node whose memory a view shares.
        self.has_effect = self.is_written = False
        self.base: Node | None = None
        self.shape: Any = None
        self.dtype: Any = None

    def sources(self) -> list[Node]:
        return nodes_in((*self.args, *self.kwargs.values()) if self.kwargs else self.args)

    def is_mutable(self) -> bool:
        return (self.base or self).is_written


@dataclass
class Graph:
    inputs: list[Node]
    nodes: list[Node] = field(default_factory=list)
    outputs: tuple[Any, ...] = ()
    # Further outputs, each of one element. The others count only while these have the values that were traced.
    guards: tuple[Any, ...] = ()


def nodes_in(values: Any) -> list[Node]:
    found = []
    for each in values:
        kind = type(each)
        if kind is Node:
            found.append(each)
        elif kind is list or kind is tuple or kind is dict:
            found += nodes_in(each.values() if kind is dict else each)
        elif kind is slice:
            found += nodes_in((each.start, each.stop, each.step))
    return found


def mapped(values: Any, function: Callable[[Any], Any]) -> Any:
    """The arguments of an operator, with `function` applied to each node and tensor."""
    if type(values) is dict:
        return dict(zip(values, mapped(list(values.values()), function), strict=True))
    return values and type(values)(
        [
            function(each)
            if type(each) is Node or isinstance(each, Tensor)
            else mapped(each, function)
            if type(each) in (list, tuple, dict)
            else each
            for each in values
        ]
    )


def last_uses(graph: Graph) -> dict[Node, Node | None]:
    """The last node that reads each, or None for an output."""
    last: dict[Node, Node | None] = {source: node for node in graph.nodes for source in node.sources()}
    return last | dict.fromkeys(nodes_in((graph.outputs, graph.guards)))


class Builder:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.graph = Graph([])
        # By id. A reference that has died tells a later tensor at the same address.
        self._nodes: dict[int, tuple[weakref.ref[Tensor], Node]] = {}
        self._constants: dict[int, tuple[Any, Any]] = {}
        for each in inputs:
            self.add_input(each)

    def add_input(self, tensor: Tensor) -> None:
        self.graph.inputs.append(node := Node(None))
        self.bind(tensor, node)

    def add(self, function: Any, *args: Any, **kwargs: Any) -> Node:
        self.graph.nodes.append(node := Node(function, args, kwargs))
        return node

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: object) -> None:
        name, given = getattr(function, "__name__", ""), self._argument(tuple(args))
        if name in ("__get__", "__set__") and hasattr(getattr(function, "__self__", None), "__name__"):
            function, given = (
                getattr if name == "__get__" else setattr,
                (given[0], function.__self__.__name__, *given[1:]),
            )
        elif args and isinstance(args[0], Tensor) and getattr(Tensor, name, None) is function:
            function = Method(name)
        self.graph.nodes.append(node := Node(function, given, self._argument(kwargs)))
        self.bind(result, node)

    def note_constant(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """R data. Each run gets a copy, since a tensor may share its memory and be changed."""
        self._constants[id(array)] = (array, array.copy())
        return array

    def node_of(self, tensor: Tensor) -> Node | None:
        """None unless it is an input, or follows from the graph."""
        known = self._nodes.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def bind(self, result: object, node: Node) -> None:
        if isinstance(result, Tensor):
            # A method that works in place returns a tensor that has its node already.
            if self.node_of(result) is None:
                self._nodes[id(result)] = weakref.ref(result), node
                node.dtype = result.dtype
                node.shape = None if result.is_nested else result.shape
        elif isinstance(result, list | tuple | dict):
            for key, each in result.items() if isinstance(result, dict) else enumerate(result):
                if isinstance(each, Tensor | list | tuple | dict):
                    part = self.add(ITEM, node, key)
                    part.base = node.base or node
                    self.bind(each, part)

    def forget(self, value: object) -> None:
        self._nodes.pop(id(value), None)

    def finish(self, outputs: Sequence[Any]) -> Graph:
        self.graph.outputs = self._argument(tuple(outputs))
        # A tensor with a weak reference to it cannot be swapped, as Module.to() may do.
        self._nodes.clear()
        return self.graph

    def _argument(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            node = self.node_of(value)
            if node is None and compat.is_transformed(value):
                raise NotReplayableError("it uses a transform of torch.func")
            return node or value
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._argument, value))
        if kind is dict:
            return {key: self._argument(each) for key, each in value.items()}
        if kind is slice:
            return slice(*self._argument((value.start, value.stop, value.step)))
        if id(value) in self._constants:
            return self.add(Method("copy"), self._constants[id(value)][1])
        if kind is RNamedList:
            return self.add(RNamedList, *self._argument((value.names, value.values, value.origin)))
        return value
