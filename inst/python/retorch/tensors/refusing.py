"""What was computed from a copy of a tensor has no gradient, so the chain rule is an error when it gets there."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor

from retorch import compat
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point


@entry_point(repeatable=True)
def has_gradient(tensor: Tensor) -> bool:
    """Not after backward() has used up its graph, as when a loop logs its loss."""
    if not (torch.is_grad_enabled() and tensor.requires_grad):
        return False
    nodes = [tensor.grad_fn]
    for node in nodes:
        if node is not None and len(nodes) < 100:
            if (is_kept := compat.keeps_saved_tensors(node)) is not None:
                return is_kept
            nodes += [each for each, _ in node.next_functions]
    return True


@entry_point(repeatable=True)
def refusing(value: Tensor, sources: list[Tensor], name: str, text: list[str]) -> Tensor:
    """`value`, which the function `name` has computed from `sources`."""
    result: Tensor = _Refusing.apply(value, name, text, *sources)
    return result


class _Refusing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, name: str, text: list[str], *sources: Tensor) -> Tensor:
        ctx.name, ctx.text = name, text
        return value.clone()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> NoReturn:
        raise RetorchError("lift", *ctx.text, function_name=ctx.name)
