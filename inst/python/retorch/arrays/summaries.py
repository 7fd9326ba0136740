"""The Summary group, and the statistics of all of a tensor's elements."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
import torch

from retorch.arrays.reshaping import combine
from retorch.conditions import RetorchError
from retorch.rvalues import describe, flag
from retorch.tensors import dtypes, missing, readings, strong_zeros
from retorch.tensors.fallback import base_function
from retorch.tensors.from_r import Place, gather, to_tensor
from retorch.tensors.layout import flat
from retorch.tensors.operands import as_float
from retorch.tensors.operators import without_wrapping
from retorch.tensors.to_r import agreed, dense

Tensor = torch.Tensor


@base_function
def summary(name: str, parts: list[Any], na_rm: object, finite: object) -> Tensor:
    """sum(), prod(), min(), max() or range()."""
    tensor = parts[0] if len(parts) == 1 else combine(parts)
    if name == "sum" and (mask := missing.of(tensor)) is not None:
        # A count of comparisons stays an integer, and does not wait for the device.
        return missing.with_na(_sum(tensor * ~mask), None if flag(na_rm, "na.rm") else mask.any())
    values = _values(tensor, na_rm)
    if flag(finite, "finite"):
        values = _without(values, ~values.isfinite())
    if name == "sum":
        return _sum(values)
    if name == "prod":
        return _as_double(values).prod()
    ends = [_extreme(values, end) for end in ("min", "max") if name in (end, "range")]
    return readings.from_r(torch.stack(ends)) if name == "range" else ends[0]


@base_function
def logical_summary(name: str, parts: list[Any], na_rm: object) -> bool | None:
    """any() or all(). None is NA."""
    decisive, undecided = name == "any", False
    for index, part in enumerate(parts, 1):
        if part is None:
            continue
        if not isinstance(part, Tensor):
            part = to_tensor(part, f"argument {index}", Place(torch.device("cpu")), torch.float64)
        values = dense(part)
        words = f"`{name}()`", f"`x${name}()` gives a tensor."
        if agreed((((values != 0) == decisive) & ~values.isnan()).any(), *words):
            return decisive
        undecided = undecided or (dtypes.is_inexact(values.dtype) and bool(agreed(values.isnan().any(), *words)))
    return None if undecided and not flag(na_rm, "na.rm") else not decisive


@base_function
def mean(tensor: Tensor, trim: object, na_rm: object) -> Tensor:
    if not isinstance(trim, int | float) or math.isnan(trim):
        raise RetorchError("argument", f"`trim` must be one number, not {describe(trim)}.", argument="trim")
    values = _as_double(_values(missing.as_numbers(tensor, torch.float64), na_rm))
    if trim <= 0 or values.numel() == 0:
        return values.mean()
    count = values.numel()
    cut = min(math.floor(count * trim), (count - 1) // 2)
    trimmed = values.reshape(-1).sort().values[cut : count - cut].mean()
    return torch.where(values.isnan().any(), math.nan, trimmed)


@base_function
def median(tensor: Tensor, na_rm: object) -> Tensor:
    return mean(tensor, 0.5, na_rm)


@base_function
def sort(tensor: Tensor, decreasing: object, na_last: object) -> Tensor:
    values, nans = flat(dense(tensor)), None
    if values.is_floating_point():
        values, nans = _without(values, values.isnan()), values[agreed(values.isnan(), "`sort()`")]
    ordered = values.sort(descending=flag(decreasing, "decreasing"), stable=True).values
    if nans is not None and describe(na_last) != "NA":
        ordered = torch.cat([ordered, nans] if na_last else [nans, ordered])
    return readings.from_r(ordered)


@base_function
def at_ranks(ordered: Tensor, ranks: object) -> Tensor:
    """Interpolates between sorted values at ranks that count from 1, as every type of quantile() does."""
    ordered, where = _as_double(ordered), gather(ranks, "probs").values.astype(np.float64) - 1
    if len(ordered) == 0:
        return ordered.new_full(where.shape, math.nan)
    unknown = np.isnan(where)
    where = np.where(unknown, 0, where)
    sides = np.stack([np.floor(where), np.ceil(where)]).astype(np.int64)
    below, above = ordered[torch.from_numpy(sides).to(ordered.device)]
    share = to_tensor(np.where(unknown, np.nan, where % 1).tolist(), "probs", Place.beside(ordered))
    # Equal neighbours are taken as they are, since interpolating between two Inf gives NaN.
    return readings.from_r(torch.where((below == above) & ~share.isnan(), below, (1 - share) * below + share * above))


@base_function
def scale(tensor: Tensor, center: object, spread: object) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The scaled matrix, with the centres and the spreads that were used."""
    tensor = dense(tensor)
    # The squares would overflow a half-precision float.
    matrix = tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize < 4 else as_float(tensor)
    dtype = tensor.dtype if tensor.is_floating_point() else matrix.dtype
    matrix = matrix if matrix.dim() == 2 else flat(matrix)[:, None]
    centres = matrix.nanmean(0) if center is True else _per_column(center, matrix, "center")
    matrix = matrix.clone() if centres is None else matrix - centres
    if spread is True:
        known = ~matrix.isnan()
        spreads = (torch.where(known, matrix, 0).square().sum(0) / (known.sum(0) - 1).clamp(min=1)).sqrt()
    else:
        spreads = _per_column(spread, matrix, "scale")  # type: ignore[assignment]
    scaled = (matrix if spreads is None else matrix / spreads).to(dtype)
    return readings.from_r(scaled), readings.mark(centres, readings.ALONG), readings.mark(spreads, readings.ALONG)


def _per_column(value: object, matrix: Tensor, label: str) -> Tensor | None:
    if value is False:
        return None
    given = value if isinstance(value, Tensor) else to_tensor(value, label, Place.beside(matrix), matrix.dtype)
    if given.numel() != matrix.shape[1]:
        message = f"`{label}` has {given.numel()} values for {matrix.shape[1]} columns."
        raise RetorchError("shape", message, "Give TRUE, FALSE, or one value for each column.")
    return given.reshape(-1)


def _sum(values: Tensor) -> Tensor:
    is_safe = dtypes.is_inexact(values.dtype) or values.dtype == torch.bool
    return values.sum() if is_safe else without_wrapping(torch.sum, values.long())


def _values(tensor: Tensor, na_rm: object) -> Tensor:
    tensor = dense(tensor)
    return _without(tensor, tensor.isnan()) if flag(na_rm, "na.rm") and dtypes.is_inexact(tensor.dtype) else tensor


def _without(values: Tensor, unwanted: Tensor) -> Tensor:
    hint = "Use `x$nansum()` or `x$nanmean()`, or fill the gaps with `torch$where()`."
    return strong_zeros.guard(values)[~agreed(unwanted, "which values are missing", hint)]


def _as_double(values: Tensor) -> Tensor:
    """Statistics of integers are doubles in R, and `mean(right) >= 0.95` must not fail by rounding."""
    return values if dtypes.is_inexact(values.dtype) else values.double()


def _extreme(values: Tensor, end: str) -> Tensor:
    if values.numel() == 0:
        limit = math.inf if end == "min" else -math.inf
        warnings.warn(f"There are no values, so {end}() is {describe(limit)}.", stacklevel=2)
        return as_float(values).new_full((), limit)
    values = values.long() if values.dtype == torch.bool else values
    return values.min() if end == "min" else values.max()
