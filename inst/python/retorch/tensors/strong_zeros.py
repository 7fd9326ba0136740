"""Keeps the elements that `ifelse()`, a mask or `na.rm` has dropped from adding NaN to the gradient.

They get a gradient of zero, which PyTorch goes on to multiply by the NaN slope of a step such as sqrt(-1). So the
elementwise steps behind the tensor get a hook, by which that product is zero. So does a matrix product of data.
"""

from __future__ import annotations

import contextlib
import re
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils.checkpoint import CheckpointError

from retorch import compat
from retorch.entry_points import entry_point
from retorch.tensors import following, missing

# Hooks throughout a network would slow its training.
_LAYER = re.compile("Addmm|Convolution|Embedding|Rnn|Attention")
_HAS_NO_SLOPE = ("add", "sub", "neg", "where", "clone")


@entry_point(repeatable=True)
def guard(tensor: Tensor) -> Tensor:
    # A trace records this call whole, and so guards each replay.
    if has_torch_function((tensor,)) and tensor.requires_grad:
        return handle_torch_function(guard, (tensor,), tensor)
    nodes: list[Any] = [each.grad_fn for each in compat.levels(tensor)]
    while nodes:
        node = nodes.pop()
        if node is None or __name__ in node.metadata or _LAYER.search(name := type(node).__name__):
            continue
        node.metadata[__name__] = True
        if _has_slope(name):
            node.register_hook(_without_nan)
        elif name == "MmBackward0" and node.next_functions[0][0] is None:
            node.register_hook(_without_dropped_rows)
        nodes += [each for each, _ in node.next_functions]
    return tensor


@cache
def _has_slope(node_name: str) -> bool:
    """Whether it is an elementwise step of PyTorch's own, which multiplies the gradient by something."""
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", re.sub(r"Backward\d$", "", node_name)).lower()
    return name not in _HAS_NO_SLOPE and following.is_elementwise(name)


def _without_nan(outgoing: tuple[Any, ...], incoming: tuple[Any, ...]) -> tuple[Any, ...]:
    outer, products = incoming[0], outgoing
    wanted = [missing.nan_in(each) is not None for each in outgoing]
    if any(is_wanted and each.shape != outer.shape for each, is_wanted in zip(outgoing, wanted, strict=True)):
        # The engine has already summed the gradient of a broadcast operand. A checkpoint allows no second run.
        with contextlib.suppress(CheckpointError):
            again = compat.current_autograd_node()(outer)
            products = again if isinstance(again, tuple) else (again,)
    results = []
    for gradient, product, is_wanted in zip(outgoing, products, wanted, strict=True):
        result = gradient
        if is_wanted and product.shape == outer.shape:
            result = torch.where((outer == 0) & product.isnan(), 0, product).sum_to_size(gradient.shape).to(gradient)
        # For the next derivative.
        results.append(guard(result) if result is not None and torch.is_grad_enabled() else result)
    return tuple(results)


def _without_dropped_rows(outgoing: tuple[Any, ...], incoming: tuple[Any, ...]) -> tuple[Any, ...]:
    outer, gradient = incoming[0], outgoing[1]
    if missing.nan_in(gradient) is not None:
        with contextlib.suppress(CheckpointError):
            data = compat.left_factor(compat.current_autograd_node())
            if data.layout is torch.strided:
                gradient = torch.where((outer == 0).all(1, keepdim=True) & ~data.isfinite(), 0, data).mH @ outer
    return None, guard(gradient) if gradient is not None and torch.is_grad_enabled() else gradient
