"""Tells the large numbers that float32 may round, such as populations, from timestamps and identifiers.

An amount is known to a few digits, and its neighbours differ in the first of them. Timestamps and identifiers share
their first digits, and mean something by the last.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retorch.conditions import RetorchError
from retorch.rvalues import LARGEST_EXACT_DOUBLE, describe

LARGEST_EXACT_FLOAT = 2**24
# Numbers that lie within this share of their size share their first digits.
_NARROW = 1 / 8
# Rounding may change the gaps between them by this share.
_TOLERANCE = 1e-3
_SAMPLE = 16


def has_too_many_digits(number: float) -> bool:
    """Whether it is whole, and float32 would round it. A round number such as 1e12 only gives a size."""
    is_whole = LARGEST_EXACT_FLOAT < number <= LARGEST_EXACT_DOUBLE and number % 1 == 0
    return is_whole and float(np.float32(number)) != number and float(f"{number:.6e}") != number


def check_number(number: float, label: str, among: torch.Tensor | None = None) -> None:
    """One number may be rounded if it is to stand `among` amounts of its size, or to meet a model's weights."""
    if not has_too_many_digits(number) or isinstance(among, torch.nn.Parameter):
        return
    if among is not None and among.is_floating_point() and among.layout == torch.strided and among.numel():
        known = among.detach().nan_to_num()
        if among.is_meta or known.max() - known.min() > number * _NARROW:
            return
    raise _refusal(number, label)


def check_columns(values: NDArray[Any], label: str) -> None:
    """Each column, and the array as a whole."""
    for table in (values.reshape(len(values), -1, order="F"), values.ravel("K")[:, None]):
        # A few rows rule out most columns.
        for index in np.flatnonzero(_are_narrow(table[:: len(table) // _SAMPLE + 1])):
            column = table[:, index]
            if not _are_narrow(column):
                continue
            distinct = np.unique(column[_is_large(column)]).astype(np.result_type(column, np.int64))
            errors = np.abs(distinct.astype(np.float32).astype(distinct.dtype) - distinct)
            if len(distinct) > 1 and errors.max() > _TOLERANCE * np.quantile(np.diff(distinct), 0.25, method="lower"):
                raise _refusal(distinct[errors.argmax()].item(), label)


def _is_large(values: NDArray[Any]) -> Any:
    return (np.abs(values) > LARGEST_EXACT_FLOAT) & (np.abs(values) < 2.0**63)


def _are_narrow(table: NDArray[Any]) -> Any:
    """For each column, whether most of it is large and close together. NA, 0 and -1 do not count."""
    is_large = _is_large(table)
    sizes = np.where(is_large, np.abs(table), np.nan)
    is_mostly_large = 2 * is_large.sum(0) >= (np.abs(table) > 1).sum(0)
    return is_mostly_large & (np.fmin.reduce(sizes) >= np.fmax.reduce(sizes) * (1 - _NARROW))


def _refusal(number: float, label: str) -> RetorchError:
    return RetorchError(
        "dtype",
        f"`{label}` has {describe(number)}, which float32 would round to {describe(float(np.float32(number)))}.",
        'Keep timestamps and identifiers in `dtype = "int64"` or `"float64"`, or first subtract an origin in R.',
        'If rounding does no harm, write `pt_tensor(x, dtype = "float32")`.',
    )
