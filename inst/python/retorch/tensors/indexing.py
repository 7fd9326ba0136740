"""`[`, `[[` and their assignments, as on an R array: from 1, by column, and never in place."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import describe
from retorch.tensors import missing, readings, strong_zeros, subscripts
from retorch.tensors.fallback import base_function
from retorch.tensors.layout import copied, flat, recycled, shaped
from retorch.tensors.operands import common, is_operand
from retorch.tensors.subscripts import Positions
from retorch.tensors.to_r import dense

_ALL = slice(None)


@dataclass
class Block:
    """Positions along each dimension, which stay on the device for a replay."""

    along: list[slice | Tensor]


@entry_point(repeatable=True, makes_object=True)
def plain_block(tensor: Tensor, indices: list[Any]) -> Block | None:
    """For an R array on the device. What a tensor refuses, such as NA, is left to base R."""
    try:
        return _block(tensor, indices)
    except RetorchError:
        return None


@entry_point(repeatable=True)
def pick(tensor: Tensor, block: Block, drop: bool) -> Tensor:
    """Slices are views and cost nothing, so they go first."""
    picked = tensor[tuple(where if isinstance(where, slice) else _ALL for where in block.along)]
    for dim, where in enumerate(block.along):
        if isinstance(where, Tensor):
            # index_select() is the quicker, unless it would first copy all of the tensor.
            key: tuple[slice | Tensor, ...] = (_ALL,) * dim + (where,)
            picked = picked.index_select(dim, where) if dim == 0 or picked.is_contiguous() else picked[key]
    return picked.squeeze() if drop else picked


@entry_point(repeatable=True)
def put_at(tensor: Tensor, where: Tensor, values: Tensor) -> Tensor:
    """`where` has distinct positions, and there is one value or one for each."""
    dtype = torch.promote_types(tensor.dtype, values.dtype)
    return shaped(flat(tensor).to(dtype).index_put((where,), flat(values).to(dtype)), tensor.shape)


@entry_point(repeatable=True)
def get(tensor: Tensor, indices: list[Any], drop: bool) -> Tensor:
    # The quick path, for x[i, ] and its like.
    if drop and missing.of(tensor) is None and not tensor.is_nested and (key := _plain_key(indices, tensor.shape)):
        vector = readings.ALONG if key[-1] is _ALL else readings.EITHER
        return readings.from_r(copied(dense(tensor)[key].squeeze()), vector)
    _guard(tensor, indices)
    return missing.moved(lambda parts: _get(dense(parts[0]), indices, drop), [tensor])


@entry_point(repeatable=True)
def get_one(tensor: Tensor, indices: list[Any]) -> Tensor:
    if not subscripts.are_single(indices) or (picked := get(tensor, indices, True)).numel() != 1:
        raise RetorchError("argument", "`[[` takes one element, by one number for each index.", "Use `[` for several.")
    return picked


@base_function
def put(tensor: Tensor, indices: list[Any], value: object, is_single: bool = False) -> Tensor:
    """A copy of `tensor` with `value` in the chosen places. `is_single` is for `[[<-`."""
    if not is_operand(value):
        raise RetorchError("dtype", f"Cannot put {describe(value)} into a tensor.", "A tensor holds numbers.")
    if tensor.requires_grad and tensor.is_leaf and not torch.is_grad_enabled():
        raise RetorchError(
            "argument",
            "In PyTorch this changes the parameter, but in R it makes a changed copy, which nothing trains.",
            "To change it in place, write `x$py[i] <- value`, counting from 0.",
            "For a copy, start from `x$detach()`.",
        )
    if is_single:
        get_one(tensor, indices)
    _guard(tensor, indices)
    changed = missing.moved(lambda parts: _put(dense(parts[0]), indices, parts[1], is_single), [tensor, value])
    return readings.mark(changed, readings.of(tensor))


def _get(tensor: Tensor, indices: list[Any], drop: bool) -> Tensor:
    if subscripts.select_all(indices):
        return readings.mark(tensor.clone(), readings.of(tensor))
    # How many values a mask selects depends on the data, so its result is a vector even at length one.
    if _is_mask_for(tensor, indices):
        return readings.from_r(flat(tensor)[flat(subscripts.known(indices[0])).to(tensor.device)])
    if len(indices) == 1:
        index = subscripts.as_subscript(indices[0], "the index")
        picked = _take(tensor, subscripts.linear([index], tensor.shape))
        return readings.from_r(picked.squeeze() if drop and index.type != "logical" else picked)
    picked = pick(tensor, block := _block(tensor, indices), False)
    vector = readings.ALONG if picked.shape[-1] != 1 else readings.EITHER
    picked = picked.squeeze() if drop else picked
    picked = picked.contiguous() if any(isinstance(where, Tensor) for where in block.along) else copied(picked)
    return readings.from_r(picked, vector, readings.TRANSPOSED if readings.of(tensor) == readings.TRANSPOSED else None)


def _put(tensor: Tensor, indices: list[Any], value: object, is_single: bool) -> Tensor:
    mask = missing.is_true(indices[0]).to(tensor.device) if _is_mask_for(tensor, indices) else None
    # Even float16 holds such a number.
    if mask is not None and type(value) is float and abs(value) < 65000 and tensor.is_floating_point():
        return torch.where(mask, value, tensor)
    tensor, values = common([tensor, value], ["x", "value"])
    values = flat(values)
    if mask is not None and values.numel() == 1:
        return torch.where(mask, values[0], tensor)
    where = subscripts.linear(indices, tensor.shape)
    if where.size == 0:
        return tensor.clone()
    if not len(values) or where.size % len(values):
        message = f"The number of places, {where.size}, is not a multiple of the number of values, {len(values)}."
        if is_single or len(indices) > 1 or not len(values):
            raise RetorchError("shape", message, "Give one value, or one for each place.")
        warnings.warn(message, stacklevel=2)
    values = values.expand(where.size) if len(values) == 1 else recycled(values, where.size)
    if (np.diff(where) <= 0).any():
        # In R the last of several assignments to one place wins. On a GPU any of them could.
        where, from_end = np.unique(where[::-1], return_index=True)
        values = values[_on(tensor, len(values) - 1 - from_end)]
    # The positions hold for these sizes alone, so under torch.jit.trace any others have to fail.
    tensor = tensor.reshape([int(extent) for extent in tensor.shape]) if tensor.ndim > 1 else tensor
    return put_at(tensor, _on(tensor, where), values).contiguous()


def _plain_key(indices: list[Any], shape: torch.Size) -> tuple[Any, ...] | None:
    """Python's key, if each dimension has a gap or one number that is in range, and not all have gaps."""
    key: list[Any] = []
    for index, extent in zip(indices, shape, strict=False):
        if type(index) in (float, int) and 1 <= index <= extent:
            key.append(int(index) - 1)
        elif type(index) is str and index == subscripts.EMPTY:
            key.append(_ALL)
    return tuple(key) if key.count(_ALL) < len(key) == len(indices) == len(shape) else None


def _guard(tensor: Tensor, indices: list[Any]) -> None:
    """What a condition leaves out or overwrites must add no NaN to the gradient."""
    if tensor.requires_grad and any(isinstance(i, Tensor) or getattr(i, "type", "") == "logical" for i in indices):
        strong_zeros.guard(tensor)


def _is_mask_for(tensor: Tensor, indices: list[Any]) -> bool:
    index = indices[0] if len(indices) == 1 else None
    return isinstance(index, Tensor) and index.dtype == torch.bool and index.shape == tensor.shape


def _block(tensor: Tensor, indices: list[Any]) -> Block:
    return Block([_slice_or_index(tensor, where) for where in subscripts.per_dimension(indices, tensor.shape)])


def _slice_or_index(tensor: Tensor, where: Positions | None) -> slice | Tensor:
    if where is None:
        return _ALL
    is_run = where.size and (np.diff(where) == 1).all()
    return slice(int(where[0]), int(where[-1]) + 1) if is_run else _on(tensor, where)


def _on(tensor: Tensor, where: Positions) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(where)).to(tensor.device)


def _take(tensor: Tensor, where: Positions) -> Tensor:
    """The elements at column-major positions, without reordering the whole tensor."""
    if tensor.dim() < 2 or where.size == 0:
        return tensor.reshape(-1).index_select(0, _on(tensor, where))
    return tensor[tuple(_on(tensor, along) for along in np.unravel_index(where, tensor.shape, order="F"))]
