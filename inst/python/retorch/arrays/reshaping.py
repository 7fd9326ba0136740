"""Functions that rearrange or join the elements of tensors, and of R arrays on the device."""

from __future__ import annotations

import math
import warnings
from typing import Any

import torch

from retorch import entry_points
from retorch.conditions import RetorchError
from retorch.rvalues import flag
from retorch.tensors import missing, readings
from retorch.tensors.creation import shape_of, whole_number
from retorch.tensors.fallback import base_function
from retorch.tensors.layout import copied, flat, recycled, shaped
from retorch.tensors.operands import common
from retorch.tensors.operators import binary
from retorch.tensors.to_r import dense

Tensor = torch.Tensor


@base_function
def on_tensors(path: str, data: Any, *settings: Any) -> Tensor:
    """Runs one of the functions below for a user's tensors, whose result is no view, and has their NA and a reading."""
    function, is_list = entry_points.find(path).function, isinstance(data, list)

    def run(parts: list[Any]) -> Tensor:
        result: Tensor = function(parts if is_list else parts[0], *settings)
        return copied(result) if function in (set_dim, transpose, permute) and not result.is_sparse else result

    matrix = readings.TRANSPOSED if function in (transpose, permute) else None
    return readings.from_r(missing.moved(run, data if is_list else [data]), matrix=matrix)


@base_function
def set_dim(tensor: Tensor, dims: object) -> Tensor:
    shape = [tensor.numel()] if dims is None else shape_of(dims, "dim")
    if math.prod(shape) != tensor.numel() or not shape:
        message = f"The dimensions hold {math.prod(shape)} elements, but the tensor has {tensor.numel()}."
        raise RetorchError("shape", message, "`dim<-` keeps every element, in R's order by column.")
    return shaped(flat(dense(tensor)), shape)


@base_function
def transpose(tensor: Tensor) -> Tensor:
    if tensor.dim() > 2:
        raise RetorchError("shape", f"`t()` takes a matrix, not {tensor.dim()} dimensions.", "Use `aperm()`.")
    if tensor.is_sparse and tensor.dim() == 2:
        return tensor.t().clone()
    return dense(tensor).t() if tensor.dim() == 2 else dense(tensor).reshape(1, tensor.numel())


@base_function
def permute(tensor: Tensor, order: object, resize: object) -> Tensor:
    tensor = torch.atleast_1d(dense(tensor))
    dims = list(range(tensor.dim(), 0, -1)) if order is None else shape_of(order, "perm")
    if sorted(dims) != list(range(1, tensor.dim() + 1)):
        hint = "`aperm()` counts from 1, and `x$permute()` from 0."
        raise RetorchError("argument", f"`perm` must hold each of 1 to {tensor.dim()} once.", hint, argument="perm")
    permuted = tensor.permute([dim - 1 for dim in dims])
    return permuted if flag(resize, "resize") else shaped(flat(permuted), tensor.shape)


@base_function
def reverse(tensor: Tensor) -> Tensor:
    return flat(dense(tensor)).flip(0) if tensor.numel() else tensor.clone()


def combine(parts: list[Any]) -> Tensor:
    return torch.cat([flat(part) for part in _as_tensors(parts)])


@base_function
def join(parts: list[Any], name: str) -> Tensor:
    """c(), cbind() or rbind(). To these two, whatever is not a matrix is a vector, and is recycled."""
    if name == "c":
        return combine(parts)
    by_column = name == "cbind"
    tensors, (across, along) = _as_tensors(parts), (0, 1) if by_column else (1, 0)
    extents = [tensor.shape[across] for tensor in tensors if tensor.dim() == 2]
    if any(extent != extents[0] for extent in extents[1:]):
        message = f"The matrices have different numbers of {'rows' if by_column else 'columns'}: {extents}."
        raise RetorchError("shape", message, "Compare the shapes with `dim()`.")
    extent = extents.pop() if extents else max(tensor.numel() for tensor in tensors)
    blocks = []
    for number, tensor in enumerate(tensors, 1):
        if tensor.dim() == 2:
            blocks.append(tensor)
        elif tensor.numel() or not extent:
            if tensor.numel() and (extent % tensor.numel() or tensor.numel() > extent):
                warnings.warn(f"Argument {number} has {tensor.numel()} values for {extent} places.", stacklevel=2)
            blocks.append(recycled(flat(tensor), extent).unsqueeze(along))
    return torch.cat(blocks, along)


@base_function
def diff(tensor: Tensor, lag: object, differences: object) -> Tensor:
    step, times = whole_number(lag, "lag"), whole_number(differences, "differences")
    if step < 1 or times < 1:
        raise RetorchError("argument", "`lag` and `differences` must be at least 1.")
    values = dense(tensor) if tensor.dim() == 2 else flat(dense(tensor))
    if step * times >= len(values):
        return values.reshape(-1)[:0].clone()
    for _ in range(times):
        values = binary(values[step:], values[:-step], "-")
    return values


def _as_tensors(parts: list[Any]) -> list[Tensor]:
    if all(isinstance(part, Tensor) and part.dtype == parts[0].dtype for part in parts):
        return list(map(dense, parts))
    present = {f"argument {number}": part for number, part in enumerate(parts, 1) if part is not None}
    return common(list(present.values()), list(present))
