"""Gradients, Jacobians and Hessians."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from retorch import notices
from retorch.conditions import RetorchError
from retorch.devices import inventory, selection
from retorch.entry_points import entry_point
from retorch.memory import retry
from retorch.tensors.copies import leaves_of
from retorch.tensors.layout import flat

# The elements that the rows of one batch may hold together. More would leave a processor's cache, and gain nothing.
_BATCH_ON_CPU, _BATCH_ON_GPU = 2**22, 2**26
# The matrix, a transposed or symmetric copy, and R's.
_COPIES = 3


@entry_point(repeatable=True)
def as_parameter(tensor: Tensor) -> Tensor:
    with torch.enable_grad():
        # A view, so that a parameter is told from the same tensor where the function also reads it as data.
        return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


@entry_point(repeatable=True)
def has_other_sources(value: Tensor, parameters: list[Tensor]) -> bool:
    """Whether a gradient would also flow from `value` to something that is not among `parameters`."""
    return next(leaves_of(value, parameters), None) is not None


def differentiate(value: Tensor, parameters: list[Tensor], kind: str, keeps_graph: bool, elements: int) -> Tensor:
    """The "gradient" as one vector in R's order, the "Jacobian" or the "Hessian". The run has made `elements`."""
    count = sum(each.numel() for each in parameters)
    with torch.enable_grad():
        if kind == "gradient":
            return _gradient(value.sum(), parameters, None, keeps_graph)
        _require_room(kind, count if kind == "Hessian" else value.numel(), count, value)
        if kind == "Hessian":
            gradient = _gradient(value.sum(), parameters, None, True)
            rows = _jacobian(gradient, parameters, keeps_graph, elements)
            return (rows + rows.T) / 2
        if value.numel() <= count:
            return _jacobian(flat(value), parameters, keeps_graph, elements)
        # The gradient of a weighted sum is linear in the weights, so its own Jacobian takes a pass for each parameter.
        weights = value.new_ones(value.numel()).requires_grad_()
        return _jacobian(_gradient(flat(value), parameters, weights, True), [weights], keeps_graph, elements).T


def with_nan(derivatives: Tensor, value: Tensor, kind: str) -> Tensor:
    """A value that is NaN has no derivatives."""
    return torch.where(
        flat(value).isnan()[:, None] if kind == "Jacobian" else value.isnan().any(), math.nan, derivatives
    )


def slopes(value: Tensor, inputs: Sequence[Tensor], keeps_graph: bool, weights: Tensor | None = None) -> list[Tensor]:
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if value.requires_grad:
        found = torch.autograd.grad(value, inputs, weights, True, keeps_graph, allow_unused=True)
    return [torch.zeros_like(each) if slope is None else slope for each, slope in zip(inputs, found, strict=True)]


def _gradient(value: Tensor, parameters: Sequence[Tensor], weights: Tensor | None, keeps_graph: bool) -> Tensor:
    parts = [flat(each) for each in slopes(value, parameters, keeps_graph, weights)]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _jacobian(values: Tensor, parameters: Sequence[Tensor], keeps_graph: bool, elements: int) -> Tensor:
    def row(weights: Tensor) -> Tensor:
        return _gradient(values, parameters, weights, keeps_graph)

    count = len(values)
    size = (_BATCH_ON_CPU if values.is_cpu else _BATCH_ON_GPU) // (elements + count)
    if size > 1 and count > 1:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                return _in_batches(torch.vmap(row), values, size)
        except RuntimeError as error:
            if retry.is_out_of_memory(error):
                raise
    rows = _in_batches(lambda weights: row(weights[0])[None], values, 1)
    if size > 1 and count > 100:
        notices.say_once("A step of this function cannot be batched, so its derivatives are taken one row at a time.")
    return rows


def _in_batches(rows_of: Callable[[Tensor], Tensor], values: Tensor, size: int) -> Tensor:
    places = torch.arange(len(values), device=values.device)
    return torch.cat([rows_of((each[:, None] == places).to(values.dtype)) for each in places.split(size)])


def _require_room(kind: str, rows: int, columns: int, like: Tensor) -> None:
    needed = _COPIES * rows * columns * like.itemsize
    free = inventory.memory(like.device)[0] if needed > 2**28 else None
    if free is not None and needed > free:
        raise RetorchError(
            "out_of_memory",
            f"A {kind} of {rows:,} x {columns:,} needs {needed / 2**30:,.1f} GiB with its copies, "
            f"and {selection.label(like.device)} has {free / 2**30:,.1f} GiB free.",
            'Take it in fewer parameters, or use a method that needs only the gradient, such as "L-BFGS-B".',
        )
