"""Rewrites of a lowered graph that keep its results."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from retorch import compat
from retorch.graphs.graph import ITEM, Graph, Method, Node, last_uses, mapped, nodes_in
from retorch.graphs.lowering import traits_of

_ARITHMETIC = ("add", "sub", "mul", "div")
# Beside the elementwise ones, these have a Python binding that takes the operator's arguments.
_BOUND = (
    *("t", "mm", "mv", "dot", "addmm", "bmm", "sum", "mean", "all", "any", "aminmax", "cat", "stack", "cumsum"),
    *("reshape", "expand", "select", "permute", "transpose", "squeeze", "unsqueeze", "index_select", "index_add"),
    "where",
)
_WITH_OUT = (*_ARITHMETIC, "neg", "exp", "log", "log1p", "sqrt", "pow", "sigmoid", "lgamma", "digamma")
_LEAST_REUSED, _LEAST_SHARED = 4096, 64


def name_of(node: object) -> str:
    """That of its operator, if it has one."""
    return _operator_name(node.function) if type(node) is Node and hasattr(node.function, "overloadpacket") else ""


@cache
def _operator_name(operator: Any) -> str:
    return traits_of(operator).name if operator.namespace == "aten" else ""


def prune(graph: Graph) -> None:
    live, kept = set(nodes_in((graph.outputs, graph.guards))), []
    for node in reversed(graph.nodes):
        if node in live or node.has_effect:
            live.update(node.sources())
            kept.append(node)
    graph.nodes = kept[::-1]


def simplify(graph: Graph, is_pure: bool) -> None:
    """Drops steps that change nothing. In a pure graph it also folds constants and shares common subexpressions."""
    prune(graph)
    last, nodes = last_uses(graph), []
    replaced: dict[Node, Any] = {}
    seen: dict[Hashable, tuple[Node, Any]] = {}

    def current(value: Any) -> Any:
        return replaced.get(value, value) if type(value) is Node else value

    for node in graph.nodes:
        before = node.sources()
        node.args, node.kwargs = mapped(node.args, current), mapped(node.kwargs, current)
        node.base = node.base and (base if type(base := current(node.base)) is Node else None)
        sources = node.sources()
        if node.has_effect or node.is_mutable() or any(each.is_mutable() for each in sources):
            nodes.append(node)
        elif (same := _same_as(node, is_pure)) is not None:
            replaced[node] = same
        elif not is_pure:
            nodes.append(node)
        elif (key := (node.function, _key(node.args), _key(node.kwargs))) in seen:
            replaced[node] = seen[key][1]
        else:
            value = replaced[node] = node if sources else _folded(node)
            if sources or (node.shape is not None and node.shape.numel() < _LEAST_REUSED):
                seen[key] = node, value
            nodes += [node] if sources else []
        for each in before:
            # Large constants must not pile up.
            if last[each] is node and isinstance(replaced.get(each), Tensor):
                del replaced[each]
    graph.nodes, graph.outputs, graph.guards = nodes, mapped(graph.outputs, current), mapped(graph.guards, current)
    prune(graph)


def _folded(node: Node) -> Any:
    return node.args[0][node.args[1]] if node.function is ITEM else node.function(*node.args, **(node.kwargs or {}))


def _key(value: Any) -> Hashable:
    kind = type(value)
    if kind is tuple or kind is list or kind is dict:
        return tuple(map(_key, value.items() if kind is dict else value))
    # 1, 1.0 and True are equal, and so are the two zeros.
    return value if kind is Node else repr(value) if kind in (bool, int, float, str) else (id(value),)


def _same_as(node: Node, is_pure: bool) -> Any:
    """An earlier value that equals it. Otherwise None, and it may have become a cheaper step."""
    name, args, aten = name_of(node), node.args, torch.ops.aten
    is_line = is_pure and name in ("permute", "t") and node.shape.numel() in node.shape
    if (is_line or name in ("view", "_unsafe_view", "squeeze", "unsqueeze")) and node.dtype == args[0].dtype:
        # Other rewrites change strides, on which a view relies.
        source = args[0].args[0] if name_of(args[0]) == "reshape" else args[0]
        node.function, node.args = aten.reshape.default, (source, tuple(node.shape))
        if name_of(source) == "sum" and source.args[1:] == ([0], True) and node.shape == source.shape[1:]:
            # The gradient of a bias.
            node.function, node.args, node.kwargs, node.base = source.function, source.args[:2], source.kwargs, None
        return source if source.shape == node.shape else None
    if name in ("t", "neg") and name_of(args[0]) == name and (name == "t" or is_pure):
        inner = args[0].args[0]
        return None if type(inner) is Node and inner.is_mutable() else inner
    if not is_pure:
        return None
    if (name == "clone" and not node.kwargs) or (
        name == "permute" and args[1] == sorted(args[1]) and min(args[1], default=0) >= 0
    ):
        return args[0]
    if name == "add" and not node.kwargs and name_of(args[1]) == "neg" and not args[1].args[0].is_mutable():
        node.function, node.args = aten.sub.Tensor, (args[0], args[1].args[0])
    elif name in _ARITHMETIC and not node.kwargs and len(args) == 2:
        for kept, other in (args, args[::-1])[: 1 + (name in ("add", "mul"))]:
            if type(kept) is Node and (kept.shape, kept.dtype) == (node.shape, node.dtype):
                number = uniform_value(other)
                if number == (name in ("mul", "div")):
                    return kept
                if number == -1 and name == "mul":
                    node.function, node.args = aten.neg.default, (kept,)
                    return _same_as(node, is_pure)
    if name == "bmm":
        # vmap() repeats a matrix that all members share, which is then read from memory for each.
        for place, each in enumerate(args):
            if isinstance(each, Tensor) and each.stride(0) == 0 and each[0].numel() >= _LEAST_SHARED:
                node.function, node.args = _product_with_shared, (each[0], args[1 - place], place == 0)
                break
    if name in ("index", "index_put") and len(args[0].shape) == len(args[1]) == 1:
        # Several times quicker. On a GPU, the sums would be in no fixed order.
        index = args[1][0]
        if index.dtype == torch.int64 and len(index.shape) == 1 and isinstance(index, Tensor) and index.is_cpu:
            is_plain = len(index) > 0 and index.min() >= 0
            if is_plain and name == "index":
                node.function, node.args = aten.index_select.default, (args[0], 0, index)
            elif is_plain and args[3:] == (True,) and args[2].shape == index.shape:
                node.function, node.args = aten.index_add.default, (args[0], 0, index, args[2])
    return None


def _product_with_shared(shared: Tensor, batch: Tensor, is_left: bool) -> Tensor:
    if is_left:
        return _product_with_shared(shared.T, batch.mT, False).mT
    return (batch.reshape(-1, len(shared)) @ shared).view(*batch.shape[:2], -1)


def uniform_value(value: Any) -> Any:
    """The number that all elements of a constant equal, or None."""
    if not isinstance(value, Tensor):
        return value if isinstance(value, int | float) else None
    if value.layout is not torch.strided or not value.numel():
        return None
    first = value[(0,) * value.ndim]
    return first.item() if value.numel() == 1 or bool((value == first).all()) else None


def reuse_memory(graph: Graph, varying: set[Node]) -> None:
    """A large elementwise step writes over an operand that nothing else needs, which is still in the cache."""
    last, viewed = last_uses(graph), set()
    for node in graph.nodes:
        if not name_of(node) or traits_of(node.function).is_view:
            viewed.update(node.sources())
        elif name_of(node) in _WITH_OUT and node.shape.numel() >= _LEAST_REUSED and not node.is_mutable():
            for each in node.sources() if _is_direct(node) else ():
                is_free = last[each] is node and each in varying and each not in viewed and name_of(each) in _WITH_OUT
                if is_free and (each.shape, each.dtype) == (node.shape, node.dtype):
                    node.kwargs = {**(node.kwargs or {}), "out": each}


def weights_as_inputs(graph: Graph) -> list[Tensor]:
    """For the caller to pass detached. Under no_grad(), an LSTM would keep nothing for its backward pass."""
    inputs: dict[Tensor, Node] = {}

    def plain(value: Any) -> Any:
        if type(value) is Node or not value.requires_grad:
            return value
        node = inputs.setdefault(value, Node(None))
        node.dtype = value.dtype
        return node

    for node in graph.nodes:
        if hasattr(node.function, "overloadpacket"):
            node.args, node.kwargs = mapped(node.args, plain), mapped(node.kwargs, plain)
    graph.inputs += inputs.values()
    return list(inputs)


def call_directly(graph: Graph) -> None:
    """`torch.ops.aten.mm.default` takes twice as long to call as `torch.mm`."""
    for node in graph.nodes:
        if _is_direct(node):
            if name_of(node) in _ARITHMETIC and type(node.args[1]) in (int, float) and _is_wide(node):
                # PyTorch would make and cast this tensor at each call.
                node.args = (node.args[0], torch.tensor(node.args[1], dtype=node.dtype, device="cpu"))
            node.function = _binding(node.function)
        elif name_of(node):
            node.function = node.function.op


def _is_direct(node: Node) -> bool:
    name = name_of(node)
    # Python takes `alpha` by name alone.
    is_alike = name and (len(node.args) == 2 or name not in (*_ARITHMETIC, "rsub"))
    return bool(is_alike and _binding(node.function) and isinstance(node.args[0], Node | Tensor | list))


def _is_wide(node: Node) -> bool:
    return node.dtype in (torch.float32, torch.float64) and node.args[0].dtype == node.dtype


@cache
def _binding(operator: Any) -> Any:
    name = traits_of(operator).name
    if name in _BOUND or (torch.Tag.pointwise in operator.tags and not name.startswith("_")):
        function = getattr(torch, name, None)
        if isinstance(function, type(torch.add)):
            return function
        return Method(name) if compat.is_native_method(name) else None
    return None
