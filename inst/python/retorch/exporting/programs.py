"""Traces a module as a program that takes any number of rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from retorch.compat import tree_flatten, tree_unflatten
from retorch.exporting import refusals

_READS = frozenset({"item", "numpy", "tolist", "__bool__", "__float__", "__int__", "__index__", "is_nonzero", "equal"})
# PyTorch takes a size of 0 or 1 for a constant.
_FEW, _MORE, _MANY = 5, 7, 100_003
_MOST_ELEMENTS = 2**26


class _Watch(TorchFunctionMode):
    """Notes whether values are asked for. R gets no number then, and fails in words that do not say why."""

    has_read = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The collector weighs each tensor that R gets, which PyTorch would take for a limit on the rows.
        if getattr(func, "__self__", None) is Tensor.nbytes:
            return 0
        self.has_read = self.has_read or getattr(func, "__name__", "") in _READS
        return func(*args, **(kwargs or {}))


class _UnlikeError(Exception):
    """Traces at different batch sizes differ in more than sizes."""


def trace(module: nn.Module, like: Sequence[Tensor]) -> Any:
    """Only the shapes and dtypes of `like` count."""
    watch = _Watch()
    try:
        with watch:
            try:
                return _with_free_rows(module, like)
            except Exception:
                # R code cannot compute with PyTorch's symbol for the number of rows, as `nrow()` and `cbind()` would.
                return _with_free_rows(_generalised(module, like), like)
    except _UnlikeError:
        raise refusals.varying() from None
    except Exception as error:
        raise refusals.untraceable(error, watch.has_read) from None


def _batch(like: Sequence[Tensor], rows: int) -> tuple[Tensor, ...]:
    return tuple(part.new_zeros(rows, *part.shape[1:]) for part in like)


def _with_free_rows(module: nn.Module, like: Sequence[Tensor]) -> Any:
    rows = torch.export.Dim("rows")
    # A program keeps its example, so that is zeros and none of the user's data.
    program = torch.export.export(module, _batch(like, _FEW), dynamic_shapes=(({0: rows},) * len(like),), strict=False)
    # squeeze() would also drop the rows' dimension of a batch of one, which the steps after it count on.
    aten = torch.ops.aten
    for node in program.graph.find_nodes(op="call_function", target=aten.squeeze.default):
        ones = [dim for dim, size in enumerate(node.args[0].meta["val"].shape) if type(size) is int and size == 1]
        node.target, node.args = (aten.squeeze.dims, (node.args[0], ones)) if ones else (aten.alias.default, node.args)
    # PyTorch 2.6 records this question about dtypes, and then cannot read its own file.
    for node in program.graph.find_nodes(op="call_function", target=aten.promote_types.default):
        program.graph.erase_node(node)
    program.graph_module.recompile()
    return program


class _Positional(nn.Module):
    def __init__(self, steps: nn.Module) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, *inputs: Tensor) -> Any:
        return self.steps(*inputs)


def _generalised(module: nn.Module, like: Sequence[Tensor]) -> nn.Module:
    """Traces three fixed sizes. They must agree, but for whole numbers that are linear in the number of rows."""
    many = min(max(_MOST_ELEMENTS // max(sum(part[0].numel() for part in like), 1), 11), _MANY)
    counts = (_FEW, _MORE, many)
    traces: list[Any] = [torch.export.export(module, _batch(like, count), strict=False).module() for count in counts]
    graph = traces[0].graph
    for each in traces:
        # This is the check that the input has the very size that was traced.
        for node in each.graph.find_nodes(op="call_module"):
            if not node.users:
                each.graph.erase_node(node)
    steps = [list(each.graph.nodes) for each in traces]
    if len({tuple((node.op, str(node.target)) for node in nodes) for nodes in steps}) > 1:
        raise _UnlikeError
    first_input = graph.find_nodes(op="placeholder")[0]

    def from_rows(slope: int, rest: int) -> Any:
        rows = graph.call_method("size", (first_input, 0))
        return graph.call_function(operator.add, (graph.call_function(operator.mul, (rows, slope)), rest))

    for nodes in zip(*steps, strict=True):
        if nodes[0].op == "get_attr":
            _check_same([operator.attrgetter(nodes[0].target)(each) for each in traces])
        leaves, shapes = zip(*(tree_flatten((node.args, node.kwargs)) for node in nodes), strict=True)
        if any(shape != shapes[0] for shape in shapes):
            raise _UnlikeError
        with graph.inserting_before(nodes[0]):
            merged = [_merged(values, counts, from_rows) for values in zip(*leaves, strict=True)]
        nodes[0].args, nodes[0].kwargs = tree_unflatten(merged, shapes[0])
    return _Positional(fx.GraphModule(traces[0], graph))


def _check_same(constants: list[Any]) -> None:
    first = constants[0]
    for other in constants[1:]:
        if not isinstance(first, Tensor):
            is_same = getattr(first, "code", first) == getattr(other, "code", other)
        else:
            is_same = first.shape == other.shape and bool(first.isclose(other, 0, 0, equal_nan=True).all())
        if not is_same:
            raise _UnlikeError


def _merged(values: Sequence[Any], counts: Sequence[int], from_rows: Callable[[int, int], Any]) -> Any:
    """One argument of one step, as each trace has it."""
    if len(set(map(repr, values))) == 1:
        return values[0]
    if all(type(value) is int for value in values):
        slope = (values[1] - values[0]) // (counts[1] - counts[0])
        rests = {value - slope * count for value, count in zip(values, counts, strict=True)}
        if len(rests) == 1:
            return from_rows(slope, rests.pop())
    raise _UnlikeError
