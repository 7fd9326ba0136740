"""Traces a module as a program that takes any number of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from retorch.exporting import refusals
from retorch.graphs import free_sizes

_READS = frozenset({"item", "numpy", "tolist", "__bool__", "__float__", "__int__", "__index__", "is_nonzero", "equal"})
# PyTorch takes a size of 0 or 1 for a constant.
_FEW = 5


class _Watch(TorchFunctionMode):
    """Notes whether values are asked for. R gets no number then, and fails in words that do not say why."""

    has_read = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The collector weighs each tensor that R gets, which PyTorch would take for a limit on the rows.
        if getattr(func, "__self__", None) is Tensor.nbytes:
            return 0
        self.has_read = self.has_read or getattr(func, "__name__", "") in _READS
        return func(*args, **(kwargs or {}))


def trace(module: nn.Module, like: Sequence[Tensor]) -> Any:
    """Only the shapes and dtypes of `like` count."""
    watch = _Watch()
    try:
        with watch:
            try:
                return _with_free_rows(module, like)
            except Exception:
                # Much of R cannot compute with PyTorch's symbol for the number of rows.
                return _with_free_rows(_Generalised(module), like)
    except free_sizes.UnlikeError:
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


class _Generalised(nn.Module):
    def __init__(self, steps: nn.Module) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, *inputs: Tensor) -> Any:
        return free_sizes.generalised(self.steps, inputs)
