"""`[`, `[[` and their assignments, as on an R array: from 1, by column, and never in place."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
import torch

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RVector, describe
from retorch.tensors import subscripts
from retorch.tensors.fallback import base_function
from retorch.tensors.layout import flat, unflat
from retorch.tensors.operands import common, is_operand
from retorch.tensors.subscripts import Positions
from retorch.tensors.to_r import dense

EMPTY = "\x01gap"  # how R sends the gap in x[1, ]
_ALL = slice(None)


@entry_point(repeatable=True)
def get(tensor: torch.Tensor, indices: list[Any], drop: object) -> torch.Tensor:
    tensor = dense(tensor)
    if drop and len(indices) == tensor.ndim and (key := _plain_key(indices, tensor.shape)):
        return tensor[key].squeeze().clone(memory_format=torch.contiguous_format)
    if _selects_all(indices):
        return tensor.clone()
    if len(indices) > 1:
        chosen = _per_dimension(tensor, indices)
        picked, is_view = tensor, True
        # Ranges are views and cost nothing, so they go first.
        for dim, where in sorted(enumerate(chosen), key=lambda each: not _is_range(each[1])):
            if where is not None and _is_range(where):
                picked = picked.narrow(dim, int(where[0]), len(where))
            elif where is not None:
                picked, is_view = picked.index_select(dim, _on(tensor, where)), False
        picked = picked.clone(memory_format=torch.contiguous_format) if is_view else picked.contiguous()
    elif _is_mask_for(tensor, indices[0]):
        # How many values a mask selects depends on the data, so the result is a vector even at length one.
        return flat(tensor)[flat(indices[0]).to(tensor.device)]
    else:
        picked = _take(tensor, _linear(tensor, indices[0]))
        if subscripts.as_subscript(indices[0], "the index").type == "logical":
            return picked
    return picked.squeeze() if drop else picked


@base_function
def put(tensor: torch.Tensor, indices: list[Any], value: object) -> torch.Tensor:
    """A copy of `tensor` with `value` in the chosen places."""
    if not is_operand(value):
        raise RetorchError("dtype", f"Cannot put {describe(value)} into a tensor.", "A tensor holds numbers.")
    if tensor.requires_grad and tensor.is_leaf and not torch.is_grad_enabled():
        raise RetorchError(
            "argument",
            "In PyTorch this changes the parameter, but in R it makes a changed copy, which nothing trains.",
            "To change it in place, write `x$py[i] <- value`, counting from 0.",
            "For a copy, start from `x$detach()`.",
        )
    is_one_mask = len(indices) == 1 and _is_mask_for(tensor, indices[0])
    # Even float16 holds such a number.
    if is_one_mask and type(value) is float and abs(value) < 65000 and tensor.is_floating_point():
        return torch.where(indices[0].to(tensor.device), value, dense(tensor))
    tensor, values = common([dense(tensor), value], ["x", "value"])
    values = flat(values)
    if is_one_mask and values.numel() == 1:
        return torch.where(indices[0].to(tensor.device), values[0], tensor)
    if _selects_all(indices):
        where = np.arange(tensor.numel())
    elif len(indices) == 1:
        where = _linear(tensor, indices[0])
    else:
        where = _grid(tensor, _per_dimension(tensor, indices))
    if where.size == 0:
        return tensor.clone()
    _check_recycling(where.size, values.numel(), strict=len(indices) > 1)

    source = np.arange(where.size) % values.numel()
    if (np.diff(where) <= 0).any():
        # In R the last of several assignments to one place wins. On a GPU any of them could.
        where, last = np.unique(where[::-1], return_index=True)
        source = source[::-1][last]
    changed = flat(tensor).index_put((_on(tensor, where),), values[_on(tensor, source)])
    return unflat(changed, tensor.shape)


@entry_point(repeatable=True)
def get_one(tensor: torch.Tensor, indices: list[Any]) -> torch.Tensor:
    _check_single(indices)
    picked = get(tensor, indices, True)
    if picked.numel() != 1:
        raise RetorchError("argument", f"`[[` takes one element, not {picked.numel()}.", "Use `[` for several.")
    return picked


@base_function
def put_one(tensor: torch.Tensor, indices: list[Any], value: object) -> torch.Tensor:
    get_one(tensor, indices)
    count = value.numel() if isinstance(value, torch.Tensor) else value.values.size if isinstance(value, RVector) else 1
    if count != 1:
        raise RetorchError("shape", f"`[[<-` takes one value, not {count}.", "Use `[<-` for several.")
    return put(tensor, indices, value)


def _plain_key(indices: list[Any], shape: torch.Size) -> tuple[Any, ...] | None:
    """Python's key, if each index is a gap or one number that is in range, and not all are gaps."""
    key: list[Any] = []
    for index, extent in zip(indices, shape, strict=True):
        if type(index) in (float, int) and 1 <= index <= extent:
            key.append(int(index) - 1)
        elif type(index) is str and index == EMPTY:
            key.append(_ALL)
        else:
            return None
    return tuple(key) if key.count(_ALL) < len(key) else None


def _check_single(indices: list[Any]) -> None:
    for index in indices or [EMPTY]:
        if _is_empty(index) or subscripts.as_subscript(index, "the index").values.size != 1:
            raise RetorchError("argument", "`[[` takes one number for each index.", "Use `[` for several.")


def _check_recycling(places: int, values: int, strict: bool) -> None:
    if values and places % values == 0:
        return
    message = f"The number of places, {places}, is not a multiple of the number of values, {values}."
    if strict or not values:
        raise RetorchError("shape", message, "Give one value, or one for each place.")
    warnings.warn(message, stacklevel=2)


def _is_empty(index: object) -> bool:
    return isinstance(index, str) and index == EMPTY


def _selects_all(indices: list[Any]) -> bool:
    return not indices or (len(indices) == 1 and _is_empty(indices[0]))


def _is_mask_for(tensor: torch.Tensor, index: object) -> bool:
    return isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.shape == tensor.shape


def _is_range(where: Positions | None) -> bool:
    return where is not None and where.size > 0 and bool((np.diff(where) == 1).all())


def _on(tensor: torch.Tensor, where: Positions) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(where)).to(tensor.device)


def _take(tensor: torch.Tensor, where: Positions) -> torch.Tensor:
    """The elements at column-major positions, without reordering the whole tensor."""
    if tensor.dim() < 2 or where.size == 0:
        return tensor.reshape(-1).index_select(0, _on(tensor, where))
    return tensor[tuple(_on(tensor, along) for along in np.unravel_index(where, tensor.shape, order="F"))]


def _per_dimension(tensor: torch.Tensor, indices: list[Any]) -> list[Positions | None]:
    if len(indices) != tensor.dim():
        hint = "Give one index for each dimension, with a gap for all of it, as in `x[1, ]`."
        raise RetorchError("shape", f"There are {len(indices)} indices for {tensor.dim()} dimensions.", hint)
    return [
        None if _is_empty(index) else subscripts.positions(index, extent, f"index {number}")
        for number, (index, extent) in enumerate(zip(indices, tensor.shape, strict=True), 1)
    ]


def _grid(tensor: torch.Tensor, chosen: list[Positions | None]) -> Positions:
    where = np.zeros(1, np.int64)
    for dim, along in enumerate(chosen):
        steps = (np.arange(tensor.shape[dim]) if along is None else along) * math.prod(tensor.shape[:dim])
        where = (steps[:, None] + where).ravel()
    return where


def _linear(tensor: torch.Tensor, index: object) -> Positions:
    vector = subscripts.as_subscript(index, "the index")
    is_coordinates = vector.type != "logical" and vector.values.ndim == 2 and vector.values.shape[1] == tensor.dim()
    if not is_coordinates:
        return subscripts.positions(vector, tensor.numel(), "the index")
    where = np.zeros(len(vector.values), np.int64)
    for dim, extent in enumerate(tensor.shape):
        along = subscripts.checked(vector.values[:, dim], extent, f"column {dim + 1} of the index")
        if (along < 0).any():
            raise RetorchError("argument", "An index matrix cannot hold negative numbers.")
        where += (along - 1) * math.prod(tensor.shape[:dim])
    return where
