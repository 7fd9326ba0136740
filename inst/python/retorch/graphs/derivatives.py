"""Gradients, Jacobians and Hessians."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from retorch.entry_points import entry_point
from retorch.tensors.copies import leaves_of
from retorch.tensors.layout import flat


@entry_point(repeatable=True)
def as_parameter(tensor: Tensor) -> Tensor:
    with torch.enable_grad():
        # A view, so that a parameter is told from the same tensor where the function also reads it as data.
        return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def differentiate(value: Tensor, parameters: list[Tensor], order: int, keeps_graph: bool) -> Tensor:
    """The gradient as one vector in R's order, or the Hessian."""
    with torch.enable_grad():
        result = _gradient(value.sum(), parameters, keeps_graph or order == 2)
        if order == 2 and len(result):
            result = torch.stack([_gradient(each, parameters, keeps_graph) for each in result])
            result = (result + result.T) / 2
        result = torch.where(value.isnan().any(), math.nan, result)
    return result if keeps_graph else result.detach()


@entry_point(repeatable=True)
def has_other_sources(value: Tensor, parameters: list[Tensor]) -> bool:
    """Whether a gradient would also flow from `value` to something that is not among `parameters`."""
    return next(leaves_of(value, parameters), None) is not None


def _gradient(value: Tensor, parameters: Sequence[Tensor], keeps_graph: bool) -> Tensor:
    return torch.cat([flat(each) for each in slopes(value, parameters, keeps_graph)])


def slopes(value: Tensor, inputs: Sequence[Tensor], keeps_graph: bool) -> Sequence[Tensor]:
    if not value.requires_grad:
        return [torch.zeros_like(each) for each in inputs]
    return torch.autograd.grad(value, inputs, retain_graph=True, create_graph=keeps_graph, materialize_grads=True)
