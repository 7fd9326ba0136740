"""Reads an R subscript. Everything is checked here, on the CPU, before a kernel can trip over it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import ROther, RVector, as_vector, describe
from retorch.tensors import missing, to_r

Positions = NDArray[np.int64]
EMPTY = "\x01gap"  # how R sends the gap in x[1, ]


@entry_point(repeatable=True)
def check_mask(index: torch.Tensor) -> None:
    if index.dtype != torch.bool:
        raise RetorchError(
            "argument",
            "A tensor of numbers inside `[` could count from 0 or from 1.",
            "For PyTorch's indices, such as `argmax()` gives, write `x$py[i]`, or on R's data `x[as.array(i) + 1]`.",
            "For R's, write `x[as.array(i)]`.",
        )


def known(mask: torch.Tensor) -> torch.Tensor:
    if (unknown := missing.of(mask)) is not None and to_r.is_any(unknown):
        raise RetorchError("missing_value", "There is an NA in the index.", "To leave those out, use `i & !is.na(i)`.")
    return mask


def as_subscript(index: object, label: str) -> RVector:
    if index is None:
        return RVector("integer", np.empty(0, np.int32))
    if isinstance(index, torch.Tensor):
        check_mask(index)
        return RVector("logical", np.atleast_1d(to_r.values(known(index))), is_array=True)
    if isinstance(index, slice):
        raise RetorchError(
            "argument", "A slice is Python's, and counts from 0.", "Use it as in `x$py[pt_slice(0, n)]`."
        )
    vector = as_vector(index)
    if vector is None or vector.type in ("complex", "raw"):
        is_text = isinstance(index, str | ROther)
        hint = "Tensors have no names: use `match()` to find the position." if is_text else "Use numbers or logicals."
        raise RetorchError("argument", f"Cannot use {describe(index)} as {label}.", hint)
    if (unknown := vector.missing()) is not None:
        position, where = vector.position(unknown)
        hint = "`which()` gives the positions of a condition without its NAs."
        raise RetorchError("missing_value", f"There is an NA in {label}, at {where}.", hint, position=position)
    return vector


def positions(index: object, extent: int, label: str) -> Positions:
    """The 0-based positions that `index` selects among `extent` elements."""
    vector = as_subscript(index, label)
    values = vector.values.ravel(order="F")
    # In a trace `extent` is a symbol. int() fixes it there, which positive numbers do not need.
    if vector.type == "logical":
        extent = int(extent)
        if values.size > extent and not (extent == 0 and values.size == 1):
            raise RetorchError("shape", f"There are {values.size} logicals in {label}, for {extent} elements.")
        return np.flatnonzero(np.resize(values, extent) if values.size else values).astype(np.int64)
    numbers = _checked(values, extent, label)
    if numbers.size == 0 or numbers.min() > 0:
        return numbers - 1
    if numbers.max() > 0:
        raise RetorchError("argument", f"Cannot mix positive and negative numbers in {label}.")
    kept = np.ones(int(extent), bool)
    kept[-numbers - 1] = False
    return np.flatnonzero(kept).astype(np.int64)


def select_all(indices: list[Any]) -> bool:
    return len(indices) < 2 and all(map(_is_gap, indices))


def are_single(indices: list[Any]) -> bool:
    return all(not _is_gap(each) and as_subscript(each, "the index").values.size == 1 for each in indices or [EMPTY])


def per_dimension(indices: list[Any], shape: Sequence[int]) -> list[Positions | None]:
    """None is a gap, whose extent is not read, since in an export it may vary."""
    if len(indices) != len(shape):
        hint = "Give one index for each dimension, with a gap for all of it, as in `x[1, ]`."
        raise RetorchError("shape", f"There are {len(indices)} indices for {len(shape)} dimensions.", hint)
    return [None if _is_gap(each) else positions(each, shape[k], f"index {k + 1}") for k, each in enumerate(indices)]


def linear(indices: list[Any], shape: Sequence[int]) -> Positions:
    """The column-major positions that subscripts of any form select."""
    shape = [int(extent) for extent in shape]
    if select_all(indices):
        return np.arange(math.prod(shape))
    if len(indices) > 1:
        along = [np.arange(shape[k]) if each is None else each for k, each in enumerate(per_dimension(indices, shape))]
        # With the last dimension first, so that NumPy's order of the grid is R's.
        along = list(np.ix_(*along[::-1]))[::-1]
    else:
        index = as_subscript(indices[0], "the index")
        if index.type == "logical" or index.values.shape[1:] != (len(shape),):
            return positions(index, math.prod(shape), "the index")
        along = [_checked(each, shape[k], f"column {k + 1} of the index") - 1 for k, each in enumerate(index.values.T)]
        if any((each < 0).any() for each in along):
            raise RetorchError("argument", "An index matrix cannot hold negative numbers.")
    return np.ravel(sum(each * math.prod(shape[:k]) for k, each in enumerate(along)))


def _is_gap(index: object) -> bool:
    return isinstance(index, str) and index == EMPTY


def _checked(values: NDArray[Any], extent: int, label: str) -> Positions:
    """`values` cut to whole numbers, as R does, with none at 0 or beyond `extent` on either side."""
    numbers = np.trunc(values) if values.dtype.kind == "f" else values
    if (numbers == 0).any():
        raise RetorchError(
            "argument",
            f"There is a 0 in {label}, but `[` counts from 1.",
            "The first element is `x[1]`, or in PyTorch's own indexing `x$py[0]`.",
        )
    if numbers.size and int(min(np.abs(numbers).max().item(), 2**62)) > extent:
        shown = describe(numbers[np.abs(numbers) > int(extent)][0].item())
        hint = "`dim()` gives the extents. A negative number leaves that element out."
        raise RetorchError("shape", f"{shown} in {label} is out of range: there are {extent} elements.", hint)
    return numbers.astype(np.int64)
