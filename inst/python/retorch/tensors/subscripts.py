"""Reads an R subscript. Everything is checked here, on the CPU, before a kernel can trip over it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retorch.conditions import RetorchError
from retorch.rvalues import ROther, RVector, as_vector, describe
from retorch.tensors import to_r

Positions = NDArray[np.int64]


def as_subscript(index: object, label: str) -> RVector:
    if index is None:
        return RVector("integer", np.empty(0, np.int32))
    if isinstance(index, torch.Tensor):
        if index.dtype == torch.bool:
            return RVector("logical", np.atleast_1d(to_r.values(index)), is_array=True)
        raise RetorchError(
            "argument",
            "A tensor of numbers inside `[` could count from 0 or from 1.",
            "For PyTorch's indices, such as those from `argmax()`, write `x$py[i]`.",
            "For R's, write `x[as.array(i)]`.",
        )
    if isinstance(index, slice):
        raise RetorchError(
            "argument", "A slice is Python's, and counts from 0.", "Use it as in `x$py[pt_slice(0, n)]`."
        )
    vector = as_vector(index)
    if vector is None or vector.type in ("complex", "raw"):
        is_text = isinstance(index, str | ROther)
        hint = "Tensors have no names: use `match()` to find the position." if is_text else "Use numbers or logicals."
        raise RetorchError("argument", f"Cannot use {describe(index)} as {label}.", hint)
    if (missing := vector.missing()) is not None:
        position, where = vector.position(missing)
        hint = "`which()` gives the positions of a condition without its NAs."
        raise RetorchError("missing_value", f"There is an NA in {label}, at {where}.", hint, position=position)
    return vector


def positions(index: object, extent: int, label: str) -> Positions:
    """The 0-based positions that `index` selects among `extent` elements."""
    vector, extent = as_subscript(index, label), int(extent)  # under torch.jit.trace a size is a tensor
    values = vector.values.ravel(order="F")
    if vector.type == "logical":
        if values.size > extent and not (extent == 0 and values.size == 1):
            raise RetorchError("shape", f"There are {values.size} logicals in {label}, for {extent} elements.")
        return np.flatnonzero(np.resize(values, extent) if values.size else values).astype(np.int64)
    numbers = checked(values, extent, label)
    if numbers.size == 0 or numbers.min() > 0:
        return numbers - 1
    if numbers.max() > 0:
        raise RetorchError("argument", f"Cannot mix positive and negative numbers in {label}.")
    kept = np.ones(extent, bool)
    kept[-numbers - 1] = False
    return np.flatnonzero(kept).astype(np.int64)


def checked(values: NDArray[Any], extent: int, label: str) -> Positions:
    """`values` cut to whole numbers, as R does, with none at 0 or beyond `extent` on either side."""
    numbers = np.trunc(values) if values.dtype.kind == "f" else values
    if (numbers == 0).any():
        raise RetorchError(
            "argument",
            f"There is a 0 in {label}, but `[` counts from 1.",
            "The first element is `x[1]`, or in PyTorch's own indexing `x$py[0]`.",
        )
    beyond = np.abs(numbers) > extent
    if beyond.any():
        shown = describe(numbers[beyond][0].item())
        hint = "`dim()` gives the extents. A negative number leaves that element out."
        raise RetorchError("shape", f"{shown} in {label} is out of range: there are {extent} elements.", hint)
    return numbers.astype(np.int64)
