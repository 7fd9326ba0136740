"""Turns the steps of a lowered graph that work on a few numbers into arithmetic on Python's floats.

A step on tensors costs as much as fifty on floats. Such a tensor is an array of the ids of its numbers here, so a step
that only moves elements is worked out once, by running it on the ids.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from retorch.graphs.graph import ITEM, Graph, Node, last_uses, mapped
from retorch.graphs.passes import name_of, prune, uniform_value

Ids = NDArray[np.int64]
FEW = 32
_DTYPES = {torch.float64: np.float64, torch.bool: np.bool_, torch.int64: np.int64}
_MOVES = (
    "clone",
    *("reshape", "t", "permute", "transpose", "expand", "select", "slice", "cat", "stack", "flip", "index", "diagonal"),
    *("index_select", "index_put", "select_backward", "slice_backward", "diagonal_backward", "triu", "tril", "repeat"),
)
_ARITHMETIC = {
    **{"add": "{} + {}", "sub": "{} - {}", "rsub": "{1} - {0}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}"},
    **{"reciprocal": "1.0 / {}", "abs": "abs({})", "sigmoid_backward": "{0} * (1.0 - {1}) * {1}"},
    **{"tanh_backward": "{0} * (1.0 - {1} * {1})", "sgn": "float({0} > 0) - float({0} < 0)", "_to_copy": "{} + 0.0"},
    **{"maximum": "{0} if {0} > {1} or {0} != {0} else {1}", "minimum": "{0} if {0} < {1} or {0} != {0} else {1}"},
    **{"where": "{1} if {0} else {2}", "masked_fill": "{2} if {1} else {0}"},
}
_LOGIC = {
    **{"eq": "{} == {}", "ne": "{} != {}", "lt": "{} < {}", "le": "{} <= {}", "gt": "{} > {}", "ge": "{} >= {}"},
    **dict.fromkeys(("logical_and", "bitwise_and", "mul"), "{} and {}"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "{} or {}"),
    **dict.fromkeys(("logical_not", "bitwise_not"), "not {}"),
    "isnan": "{0} != {0}",
}
_REDUCTIONS = {"sum": "{} + {}", "all": "{} and {}", "any": "{} or {}", "max": _ARITHMETIC["maximum"]}
_REDUCTIONS |= {"amax": _ARITHMETIC["maximum"], "min": _ARITHMETIC["minimum"], "prod": "{} * {}"}
_WITH_NUMPY = ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh", "sinh", "cosh")
_FUNCTIONS = {name: getattr(math, name) for name in (*_WITH_NUMPY, "pow", "lgamma", "erf", "erfc")}


_number = Tensor.item


def _numbers(tensor: Tensor) -> list[Any]:
    return tensor.tolist() if tensor.ndim == 1 else [tensor.item()] if tensor.ndim == 0 else tensor.reshape(-1).tolist()


def _scalar(number: float) -> Tensor:
    return torch.from_numpy(np.array(number, np.float64))


def _tensor(template: NDArray[Any], places: Ids, *numbers: float) -> Tensor:
    array = template.copy()
    array.put(places, numbers)
    return torch.from_numpy(array)


# Python raises an error where PyTorch gives Inf or NaN. With these in place of its own, the same code does not.
IEEE = {id(getattr(math, name)): getattr(np, name) for name in _WITH_NUMPY} | {id(math.pow): np.power}
IEEE[id(_number)] = lambda tensor: tensor.numpy(force=True).flat[0]
IEEE[id(_numbers)] = lambda tensor: list(tensor.numpy(force=True).ravel())


def to_floats(graph: Graph) -> None:
    """For a pure graph on the CPU. Its guards become Python's numbers, and its outputs stay tensors."""
    rewriter, last = _Rewriter(graph), last_uses(graph)
    for node in graph.nodes:
        sources = node.sources()
        rewriter.add(node, sources)
        for each in sources:
            if last[each] is node:
                rewriter.ids.pop(each, None)
    graph.outputs = mapped(graph.outputs, rewriter.tensor)
    graph.guards = tuple(rewriter.numbers[rewriter.ids_of(each).item()] for each in graph.guards)
    graph.nodes = rewriter.nodes
    prune(graph)


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        # By id: a node or a constant. The operators that fill with zeros then fill with the id of 0.
        self.numbers: list[Any] = [0.0]
        self._known: dict[Any, int] = {"0.0": 0}
        self.ids: dict[Node, Ids] = {}
        self._tensors: dict[Node, Node] = {each: each for each in graph.inputs}
        # How many small tensors are picked out of each.
        self._picks: Counter[Node] = Counter()
        for node in reversed(graph.nodes):
            if name_of(node) in _MOVES or (name_of(node) == "add" and node.shape.numel() > FEW):
                for each in node.sources():
                    self._picks[each] += 1 if node.shape.numel() <= FEW else self._picks[node]

    def add(self, node: Node, sources: list[Node]) -> None:
        name, ids = name_of(node), None
        is_fixed = node.has_effect or node.is_mutable() or any(each.is_mutable() for each in sources)
        if not is_fixed and node.dtype in _DTYPES and all(each.dtype in _DTYPES for each in sources):
            ids = self._moved(node, name, sources) if name in (*_MOVES, "index_add") else self._computed(node, name)
        if ids is not None:
            self.ids[node] = ids
        # A slice of a tensor is best had from that tensor, if a later step needs it as one.
        if ids is None or (name in _MOVES and all(self._tensors.get(each) is each for each in sources)):
            node.args, node.kwargs = mapped(node.args, self.tensor), mapped(node.kwargs, self.tensor)
            self._tensors[node] = node
            self.nodes.append(node)

    def tensor(self, value: Any) -> Any:
        if type(value) is not Node:
            return value
        if value not in self._tensors:
            ids = self.ids[value]
            distinct, inverse = np.unique(ids.ravel(), return_inverse=True)
            numbers = [self.numbers[each] for each in distinct]
            fixed: NDArray[Any] = np.array(
                [0 if type(each) is Node else each for each in numbers], _DTYPES[value.dtype]
            )
            places = np.flatnonzero(np.array([type(each) is Node for each in numbers], bool)[inverse])
            varying = (self.numbers[each] for each in ids.ravel()[places])
            made = self._tensors[value] = Node(_tensor, (fixed[inverse].reshape(ids.shape), places, *varying))
            if not ids.ndim and value.dtype == torch.float64:
                made.function, made.args = _scalar, (self.numbers[ids.item()],)
            made.shape, made.dtype = value.shape, value.dtype
            self.nodes.append(made)
        return self._tensors[value]

    def ids_of(self, value: Any) -> Ids:
        if type(value) is not Node:
            if not isinstance(value, Tensor):
                return np.array(self._constant(value))
            if value.numel() > FEW:
                return np.full(value.shape, self._constant(uniform_value(value)))
            return np.array([self._constant(each) for each in _numbers(value)], np.int64).reshape(value.shape)
        if value not in self.ids and value.shape.numel() == 1:
            self.ids[value] = np.array(self._step(_number, value, is_inline=False), ndmin=len(value.shape))
        elif value not in self.ids:
            self.nodes.append(listed := Node(_numbers, (value,)))
            ids = [self._step(ITEM, listed, place) for place in range(value.shape.numel())]
            self.ids[value] = np.array(ids, np.int64).reshape(value.shape)
        return self.ids[value]

    def _is_at_hand(self, value: Any) -> bool:
        if type(value) is Node:
            return value in self.ids or value.shape.numel() <= max(FEW, 50 * self._picks[value])
        if isinstance(value, Tensor):
            return value.layout is torch.strided and (value.numel() <= FEW or uniform_value(value) is not None)
        return isinstance(value, int | float)

    def _moved(self, node: Node, name: str, sources: list[Node]) -> Ids | None:
        size, data = node.shape.numel(), []
        mapped(node.args, lambda each: data.append(each) if each.dtype == node.dtype else None)
        is_growing = size > FEW and name in ("expand", "repeat", "index", "index_select")
        has_index = node.dtype != torch.float64 and name.startswith("index")
        if is_growing or has_index or not size or any(each.dtype != node.dtype for each in sources):
            return None
        if not all(map(self._is_at_hand, data)):
            return None
        if name in ("reshape", "clone"):
            return self.ids_of(data[0]).reshape(node.shape)
        if name == "index_add" or (name == "index_put" and node.args[3:] == (True,)):
            return self._accumulated(node, name)
        args = mapped(node.args, lambda each: torch.from_numpy(self.ids_of(each)) if each.dtype == node.dtype else each)
        moved: Ids = node.function(*args, **(node.kwargs or {})).numpy().copy()
        return moved

    def _accumulated(self, node: Node, name: str) -> Ids | None:
        added = node.args[3 if name == "index_add" else 2]
        if node.kwargs or math.prod(added.shape) > FEW:
            return None
        ids = self.ids_of(node.args[0]).copy()
        places = torch.arange(ids.size, device="cpu").view(ids.shape)
        places = (
            places.index_select(*node.args[1:3]) if name == "index_add" else torch.ops.aten.index(places, node.args[1])
        )
        for place, each in np.broadcast(places.numpy(), self.ids_of(added)):
            ids.flat[place] = self._apply("{} + {}", ids.flat[place], each)
        return ids

    def _computed(self, node: Node, name: str) -> Ids | None:
        args, is_float = node.args, node.dtype == torch.float64
        if not args or node.shape is None or (node.kwargs and name != "_to_copy"):
            return None
        if name in _REDUCTIONS and not any(isinstance(each, Node | Tensor) for each in args[1:]):
            return self._reduced(node, name)
        if any(getattr(each, "dtype", torch.bool) not in _DTYPES or not self._is_at_hand(each) for each in args):
            return None
        if name == "mm" and is_float and 0 < node.shape.numel() * args[0].shape[1] <= 2 * FEW:
            left, right = map(self.ids_of, args)
            products = [[map(partial(self._apply, "{} * {}"), row, column) for column in right.T] for row in left]
            return np.array([[reduce(partial(self._apply, "{} + {}"), each) for each in row] for row in products])
        if node.shape.numel() > FEW:
            is_sum = name == "add" and is_float and len(args) == 2 and any(each in self.ids for each in args)
            return self._sparse_sum(*map(self.ids_of, args)) if is_sum else None
        function = (_ARITHMETIC.get(name) or _FUNCTIONS.get(name)) if is_float else None
        if node.dtype == torch.bool and (name in ("eq", "ne", "lt", "le", "gt", "ge", "isnan") or _are_logical(args)):
            function = _LOGIC.get(name)
        if name == "pow" and is_float and type(args[1]) in (int, float) and args[1] in (1, 2):
            function, args = "{} * {}", (args[0], args[0] if args[1] == 2 else 1.0)
        if name == "sigmoid" and is_float:
            function = _sigmoid
        if function is None or not node.shape.numel() or (name in ("add", "sub", "rsub") and len(args) > 2):
            return None
        operands = [self.ids_of(each) for each in args]
        if node.shape.numel() == 1:
            return np.array(self._apply(function, *[each.item() for each in operands]), ndmin=len(node.shape))
        columns = (np.broadcast_to(each, node.shape).flat for each in operands)
        return np.array([self._apply(function, *each) for each in zip(*columns, strict=True)]).reshape(node.shape)

    def _sparse_sum(self, left: Ids, right: Ids) -> Ids | None:
        """As when the gradients of a vector's elements are gathered."""
        if left.shape != right.shape or len(both := np.flatnonzero((left != 0) & (right != 0))) > FEW:
            return None
        total = left + right
        total.flat[both] = [self._apply("{} + {}", left.flat[each], right.flat[each]) for each in both]
        return total

    def _reduced(self, node: Node, name: str) -> Ids | None:
        source, dims = node.args[0], node.args[1] if len(node.args) > 1 else None
        size = source.shape.numel()
        is_logical = source.dtype == torch.bool
        if not size or (size > FEW and source in self._tensors) or (name in ("all", "any") and not is_logical):
            return None
        ids = np.atleast_1d(self.ids_of(source))
        axes = [dims] if isinstance(dims, int) else dims or list(range(ids.ndim))
        rows = np.moveaxis(ids, axes, range(-len(axes), 0)).reshape(node.shape.numel(), -1).tolist()
        if name == "sum" and is_logical:
            rows = [[self._apply("int({})", each) for each in row] for row in rows]
        return np.array([reduce(partial(self._apply, _REDUCTIONS[name]), row) for row in rows]).reshape(node.shape)

    def _apply(self, function: Any, *ids: Any) -> int:
        numbers = [self.numbers[each] for each in ids]
        if function in ("{} + {}", "{} * {}", "{} / {}", "{} - {}"):
            neutral = function in ("{} * {}", "{} / {}")
            for kept, other in ((0, 1), (1, 0))[: 1 + (function in ("{} + {}", "{} * {}"))]:
                if type(numbers[other]) is not Node and numbers[other] == neutral:
                    return int(ids[kept])
        return self._step(function, *numbers)

    def _step(self, function: Any, *args: Any, is_inline: bool = True) -> int:
        """A number that is read from a tensor is not `inline`, since the tensor may be gone by the time of its use."""
        key = (function, *[each if type(each) is Node else repr(each) for each in args])
        if key not in self._known:
            self._known[key] = len(self.numbers)
            node = (
                Node(function, args)
                if type(function) is str or not is_inline
                else Node("{}(" + "{}, " * len(args) + ")", (function, *args))
            )
            self.numbers.append(node)
            self.nodes.append(node)
        return self._known[key]

    def _constant(self, number: Any) -> int:
        if repr(number) not in self._known:
            self._known[repr(number)] = len(self.numbers)
            self.numbers.append(number)
        return self._known[repr(number)]


def _are_logical(args: Sequence[Any]) -> bool:
    return all(getattr(each, "dtype", None) == torch.bool for each in args)


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x > -700 else math.exp(x)
