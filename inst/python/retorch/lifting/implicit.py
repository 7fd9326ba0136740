"""What the implicit function theorem needs of a function whose root or optimum R has found."""

from __future__ import annotations

import torch
from torch import Tensor

from retorch.entry_points import entry_point


@entry_point(repeatable=True)
def slope(value: Tensor, x: Tensor) -> Tensor:
    """The derivative of one number in another, with derivatives of its own."""
    if not value.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(value.sum(), x, create_graph=True, materialize_grads=True)[0]
