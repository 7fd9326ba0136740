"""How a vector tensor is read beside a matrix: down the rows as in R, or along them as in PyTorch.

R's functions mark what they give. A tensor without a mark is read as in PyTorch.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from torch import Tensor, nn

from retorch import compat
from retorch.conditions import RetorchError
from retorch.tensors import missing
from retorch.tensors.layout import shaped

_T = TypeVar("_T")

DOWN = "down"  # rowSums() and its kin
ALONG = "along"  # colMeans() and its kin, and x[i, ]
EITHER = "either"  # any other vector from one of R's functions
COLUMN = "column"  # a one-column matrix from R's side
TRANSPOSED = "transposed"  # any other result of t(), a product that begins with one, or a covariance
OUTPUT = "output"  # a layer's one-column result

_FOR_COLUMNS = "To pair them as R does, write `c(m)`, as in `c(X %*% b)`.", "For all pairs, write `t(v)`."

# PyTorch keeps an attribute in a pickle and a deep copy, so stored files have this name and those of the readings.
ATTRIBUTE = "_r_reading"
columns_made = 0


def of(value: object) -> str | None:
    return getattr(value, ATTRIBUTE, None) if isinstance(value, Tensor) else None


def mark(value: _T, reading: str | None) -> _T:
    global columns_made
    if reading and isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        setattr(value, ATTRIBUTE, reading)
        columns_made += reading == COLUMN
    return value


def from_r(value: _T, vector: str | None = EITHER, matrix: str | None = None) -> _T:
    """Marks a new tensor that one of R's functions gives, by its shape."""
    if isinstance(value, Tensor) and value.ndim:
        mark(value, vector if value.ndim == 1 else COLUMN if is_column(value) else matrix)
    return value


def of_product(result: _T, left: object) -> _T:
    """Its rows are those of `left`, as in `t(weights) %*% x / colSums(weights)`."""
    return from_r(result, matrix=TRANSPOSED if of(left) == TRANSPOSED else None)


def is_column(value: object) -> bool:
    width = value.shape[-1] if isinstance(value, Tensor) and not value.is_nested and value.ndim > 1 else 0
    # Under torch.jit.trace() it is a tensor, and a trace need not check it after every call.
    return (compat.unseen(width.__index__) if isinstance(width, Tensor) else width) == 1


def inherit(result: _T, operands: Sequence[Any]) -> _T:
    """The result of elementwise work is read as its operands were."""
    if not (isinstance(result, Tensor) and any(map(of, operands))):
        return result
    found = {of(each) for each in operands if isinstance(each, Tensor) and _spans(each, result)}
    if result.ndim > 1:
        order = (COLUMN, OUTPUT, TRANSPOSED, DOWN) if is_column(result) else (TRANSPOSED, DOWN)
        return mark(result, next((each for each in order if each in found), None))
    if len(found) > 1:
        return mark(result, DOWN if found == {DOWN, EITHER} else ALONG if found == {ALONG, None} else EITHER)
    return mark(result, found.pop() if found else None)


def copied(copy: Tensor, source: Tensor) -> Tensor:
    return mark(missing.with_na(copy, missing.of(source)), of(source))


def aligned(operands: Sequence[Any]) -> list[Any]:
    """The operands of elementwise work in R's words, shaped so that broadcasting reads each as its mark says."""
    return [_aligned(each, operands) if isinstance(each, Tensor) else each for each in operands]


def _goes_down(vector: Tensor, array: Tensor) -> bool | None:
    """Whether it lies along the first dimensions of `array`, and not the last. None if that cannot be told."""
    own, other = of(vector), of(array)
    if (own in (None, ALONG) and other in (None, DOWN)) or vector.numel() == 1 or array.numel() == 1:
        return False
    fits_down = array.shape[: vector.ndim] == vector.shape
    if own == DOWN:
        is_row = array.numel() == vector.numel() and array.shape[-vector.ndim :] == vector.shape
        return True if fits_down else False if is_row else None
    if vector.ndim > 1:
        return False
    size = vector.shape[0]
    if other == COLUMN and size in array.shape[:-1]:
        return True if fits_down and array.numel() == size else None
    if not fits_down:
        return False
    if own == EITHER:
        return None if array.shape[-1] in (1, size) else True
    # A parameter beside a layer's result is a bias or a threshold. Data there are the outcomes.
    is_outcome = other == OUTPUT and not vector.requires_grad and not isinstance(vector, nn.Parameter)
    return None if is_outcome or (own, other) == (ALONG, TRANSPOSED) else False


def refusal(vector: Tensor, array: Tensor) -> RetorchError:
    sizes = [" x ".join(map(str, each.shape)) for each in (vector, array)]
    message = f"R and PyTorch differ on how {sizes[0]} values `v` meet a {sizes[1]} array `m`."
    if is_column(array):
        return RetorchError("shape", message, *_FOR_COLUMNS)
    down = f"v$view({', '.join(['-1', *['1'] * (array.ndim - 1)])})" if vector.ndim == 1 else "v$unsqueeze(-1)"
    along = "For a value for each column, as in PyTorch, write `v$unsqueeze(0)`."
    return RetorchError("shape", message, f"For a value for each row, as in R, write `{down}`.", along)


def flatten(values: Sequence[Any]) -> tuple[list[Any], tuple[tuple[str | None, bool], ...]]:
    """For a graph, which knows only tensors: the values followed by their masks of NA, and the rest of their marks."""
    if not missing.masks:
        return list(values), tuple([(of(each), False) for each in values])
    masks = [missing.of(each) for each in values]
    marks = tuple((of(each), mask is not None) for each, mask in zip(values, masks, strict=True))
    return [*values, *(mask for mask in masks if mask is not None)], marks


def unflatten(flat: Sequence[Any], marks: Sequence[tuple[str | None, bool]]) -> list[Any]:
    masks = iter(flat[len(marks) :])
    return [
        mark(missing.with_na(each, next(masks)) if has_mask else each, reading)
        for each, (reading, has_mask) in zip(flat, marks, strict=False)
    ]


def _aligned(vector: Tensor, operands: Sequence[Any]) -> Tensor:
    ndim = 0
    for array in operands:
        if not isinstance(array, Tensor) or not 0 < vector.ndim < array.ndim:
            continue
        if of(vector) == EITHER and len(vector) == array.numel() > max(array.shape):
            # As in `x - rep(v, each = nrow(x))`, which has no reading but R's.
            return missing.moved(partial(_filling, array.shape), [vector])
        if (is_down := _goes_down(vector, array)) is None:
            raise refusal(vector, array)
        if is_down:
            ndim = max(ndim, array.ndim)
        elif is_column(array) and array.shape[:-1] == vector.shape != (1,) and not compat.is_view(array):
            # Both are PyTorch's, whose answer it is. Only a column from unsqueeze() or its kin shows that it is meant.
            message = f"A vector of {array.shape[0]} and a one-column matrix broadcast to a square."
            warnings.warn(f"{message} {' '.join(_FOR_COLUMNS)}", stacklevel=2)
    if not ndim:
        return vector
    return from_r(missing.moved(lambda parts: parts[0][(..., *[None] * (ndim - vector.ndim))], [vector]))


def _filling(shape: Sequence[int], parts: list[Tensor]) -> Tensor:
    return shaped(parts[0], shape)


def _spans(operand: Tensor, result: Tensor) -> bool:
    return operand.ndim == result.ndim and (result.ndim != 1 or operand.shape == result.shape)
