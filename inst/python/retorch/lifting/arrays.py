"""Moves and sums the elements of lifted values. Base R has worked out the positions."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from retorch.arrays import linear_algebra
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.graphs import assumptions
from retorch.graphs.assumptions import around_nan
from retorch.rvalues import RVector
from retorch.tensors import operators
from retorch.tensors.copies import is_differentiated
from retorch.tensors.fallback import base_function
from retorch.tensors.from_r import Place, to_tensor
from retorch.tensors.layout import flat, shaped
from retorch.tensors.to_r import is_any

# A sparse product takes a few columns at a time, so that its terms fit in memory.
_MOST_TERMS = 2**20


@entry_point(repeatable=True)
def index(positions: RVector, like: Tensor) -> Tensor:
    """From R's positions. It is made once, and stays on the device for each replay."""
    counted_from_0 = RVector("integer", positions.values.astype(np.int64) - 1, as_is=True)
    return to_tensor(counted_from_0, "positions", Place(like.device))


@entry_point(repeatable=True)
def take(parts: list[Tensor], where: Tensor | int, shape: list[int]) -> Tensor:
    """Of the elements of all `parts` in turn. A number is the start of a run of them."""
    values = flat(parts[0]) if len(parts) == 1 else torch.cat([flat(part) for part in parts])
    return shaped(values.narrow(0, where, math.prod(shape)) if isinstance(where, int) else values[where], shape)


@entry_point(repeatable=True)
def gather(tensor: Tensor, positions: Tensor, is_by_row: bool) -> Tensor:
    """The elements or the rows at positions that count from 1, and are on the device."""
    source = tensor if is_by_row else flat(tensor)
    if is_any(~((positions >= 1) & (positions <= len(source)))):
        raise RetorchError("index", "A subscript is missing, or not the position of an element.")
    # On a GPU, the gradient of index_select() would add in no fixed order.
    return source.index_select(0, positions.long() - 1) if source.is_cpu else source[positions.long() - 1]


@entry_point(repeatable=True)
def along(tensor: Tensor, rows: int, columns: int, is_by_row: bool, name: str, na_rm: bool) -> Tensor:
    """A summary of each row or each column, with the array read as a matrix of that size."""
    matrix = tensor if tensor.shape == (rows, columns) else shaped(flat(tensor), (rows, columns))
    summary = getattr(torch, {"max": "amax", "min": "amin", "sd": "std"}.get(name, name))
    dim = int(is_by_row)
    if na_rm:
        is_known = ~matrix.isnan()
        sums = assumptions.where(is_known, matrix, 0.0).sum(dim)
        return sums if name == "sum" else sums / is_known.sum(dim)
    if name in ("sum", "mean"):
        return summary(matrix, dim)  # type: ignore[no-any-return]
    return around_nan(lambda known: summary(known, dim), matrix, lambda is_nan: is_nan.any(dim))


@entry_point(repeatable=True)
def group_sums(tensor: Tensor, groups: Tensor, count: int, na_rm: bool) -> Tensor:
    matrix = tensor if tensor.ndim == 2 else flat(tensor)[:, None]
    matrix = torch.where(matrix.isnan(), 0, matrix) if na_rm else matrix
    return matrix.new_zeros((count, matrix.shape[1])).index_add(0, groups, matrix)


@entry_point(repeatable=True)
def any_of(tensor: Tensor, truth: bool) -> Tensor:
    """Whether any element is `truth`, and whether any is NA."""
    is_missing = tensor.isnan()
    return torch.stack([(((tensor != 0) == truth) & ~is_missing).any(), is_missing.any()]).to(tensor.real.dtype)


@entry_point(repeatable=True)
def place_of_extreme(tensor: Tensor, is_largest: bool) -> Tensor:
    """which.max() or which.min(), or 0 if all are NA. In two parts, since float32 cannot hold a large position."""
    values = flat(tensor.detach()) * (1 if is_largest else -1)
    is_best = values == torch.where(values.isnan(), -math.inf, values).max()
    place = (is_best.to(values.dtype).argmax() + 1) * is_best.any()
    return torch.stack([place // 65536, place % 65536]).to(values.dtype)


@base_function
def product(name: str, left: Tensor, right: Tensor, has_strong_zeros: bool) -> Tensor:
    """`%*%`, crossprod() or tcrossprod()."""

    def multiply(x: Tensor, y: Tensor) -> Tensor:
        return operators.product(x, y) if name == "%*%" else linear_algebra.cross_product(x, y, name != "crossprod")

    result = multiply(left, right)
    if not (has_strong_zeros and is_differentiated(result)):
        return result
    # A row with an NA gives NA, which may be dropped later. It must then add nothing to the gradient.
    known = multiply(*(torch.where(each.isfinite(), each, 0) for each in (left, right)))
    return torch.where(result.isfinite(), known, result.detach())


@entry_point(repeatable=True)
def sparse_product(entries: Tensor, rows: Tensor, columns: Tensor, dense: Tensor, size: int, is_left: bool) -> Tensor:
    """Of a sparse matrix, which stands left or right of `dense` and gives the result `size` rows or columns."""
    if not is_left:
        return sparse_product(entries, columns, rows, dense.T, size, True).T

    def times(part: Tensor) -> Tensor:
        terms = part.gather(1, columns.expand(len(part), -1)) * entries
        return terms.new_zeros((len(part), size)).scatter_add(1, rows.expand(len(part), -1), terms)

    return torch.cat([times(part) for part in dense.T.split(_MOST_TERMS // (len(entries) + 1) + 1)]).T
