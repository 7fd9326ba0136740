"""R's operators, with a tensor on either side or both."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.rvalues import RVector, as_vector, describe
from retorch.tensors import dtypes
from retorch.tensors.from_r import Place
from retorch.tensors.layout import recycled
from retorch.tensors.operands import as_float, beside, common, is_operand, widest_float
from retorch.tensors.to_r import has_values

Operator = Callable[[Any, Any], torch.Tensor]

_ARITHMETIC: dict[str, Operator] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "%%": operator.mod,
    "%/%": operator.floordiv,
}
_COMPARISON: dict[str, Operator] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_LOGIC: dict[str, Operator] = {"&": torch.logical_and, "|": torch.logical_or}
_ON_FLOATS = _ARITHMETIC | _COMPARISON
_SIDES = ("the left side", "the right side")


def binary(left: Any, right: Any, symbol: str) -> torch.Tensor:
    if symbol in _ON_FLOATS and _is_float(left) and _is_float(right):
        return _ON_FLOATS[symbol](left, right)
    tensor = left if isinstance(left, torch.Tensor) else right
    # Beside integers, R's doubles keep their precision where that decides the answer.
    is_exact = symbol in (*_COMPARISON, *_LOGIC, "%%", "%/%") and not dtypes.is_inexact(tensor.dtype)
    left, right = (_operand(each, tensor, side, is_exact) for each, side in zip((left, right), _SIDES, strict=True))
    if isinstance(left, RVector) or isinstance(right, RVector):
        left, right = _recycle(left, right, tensor, is_exact)
    if symbol in _LOGIC:
        return _LOGIC[symbol](left, right)
    if dtypes.is_inexact(left.dtype) or dtypes.is_inexact(right.dtype):
        left, right = (each.long() if each.dtype == torch.bool else each for each in (left, right))
        return _ON_FLOATS[symbol](left, right)
    if symbol in _COMPARISON:
        return _COMPARISON[symbol](left.long(), right.long())
    if symbol in ("/", "^"):
        return _ARITHMETIC[symbol](as_float(left), as_float(right))
    if symbol in ("%%", "%/%") and has_values(right) and bool((right == 0).any()):
        return _ARITHMETIC[symbol](as_float(left), as_float(right))
    return without_wrapping(_ARITHMETIC[symbol], left, right)


def unary(tensor: torch.Tensor, symbol: str) -> torch.Tensor:
    if symbol == "!":
        return torch.logical_not(tensor)
    if dtypes.is_inexact(tensor.dtype):
        return -tensor if symbol == "-" else tensor.clone()
    return without_wrapping(_ARITHMETIC[symbol], tensor.new_zeros(()), tensor)


def product(left: Any, right: Any) -> torch.Tensor:
    """`%*%`. As in R, a vector is the row or column that fits, and the result is a matrix."""
    if not (_is_float(left) and _is_float(right) and getattr(left, "dtype", 0) == getattr(right, "dtype", 1)):
        for side, value in zip(_SIDES, (left, right), strict=True):
            _check_operand(value, side)
        left, right = map(as_float, common([left, right], _SIDES))
    left, right = (each.reshape(1) if each.dim() == 0 else each for each in (left, right))
    if left.dim() == 1 and right.dim() == 1:
        is_outer = len(right) == 1 and len(left) != 1
        left, right = (left[:, None], right[None]) if is_outer else (left[None], right)
    elif left.dim() == 1 and right.dim() == 2:
        left = left[None] if len(left) == len(right) else left[:, None]
    if right.dim() == 1 and left.dim() == 2:
        right = right[:, None] if len(right) == left.shape[1] else right[None]
    result: torch.Tensor = left @ right
    return result


def without_wrapping(function: Callable[..., torch.Tensor], *operands: torch.Tensor) -> torch.Tensor:
    """Integer arithmetic that keeps the operands' dtype when the result fits, and widens it when not."""
    result = function(*(operand.long() for operand in operands))
    if not has_values(result) or result.numel() == 0:
        return result
    rough = function(*(operand.to(widest_float(operand.device)) for operand in operands))
    # A wrapped result is off by a multiple of 2^64, far more than the float's rounding.
    if bool(((rough - result).abs() > 2.0**62).any()):
        hint = 'Compute in floating point: `pt_to(x, dtype = "float64")`.'
        raise RetorchError("dtype", "The result is too large for int64.", hint)
    narrow = torch.promote_types(operands[0].dtype, operands[-1].dtype)
    if narrow in (torch.bool, torch.int64):
        return result
    narrowed = result.to(narrow)
    return narrowed if bool((narrowed == result).all()) else result


def _is_float(value: object) -> bool:
    return type(value) is float or (isinstance(value, torch.Tensor) and value.is_floating_point())


def _check_operand(value: object, side: str) -> None:
    if not is_operand(value):
        message = f"{side.capitalize()} is {describe(value)}, which cannot stand beside a tensor."
        raise RetorchError("dtype", message, "Both sides must be numbers, logicals or tensors.")


def _operand(value: Any, tensor: torch.Tensor, side: str, is_exact: bool) -> Any:
    """A tensor, or a plain R vector that has yet to be recycled."""
    if isinstance(value, torch.Tensor):
        return value
    _check_operand(value, side)
    vector = as_vector(value)
    if vector and not vector.is_array and vector.values.size != 1:
        return vector
    return _convert(value, tensor, side, is_exact)


def _convert(value: object, tensor: torch.Tensor, side: str, is_exact: bool) -> torch.Tensor:
    converted = None
    if not dtypes.is_inexact(tensor.dtype):
        vector = as_vector(value)
        # Whole numbers are integers only beside int32 and int64. An image of bytes times 2 is a float.
        if vector and vector.type == "double":
            stays_whole = vector.is_whole() and (is_exact or tensor.dtype in (torch.int32, torch.int64))
            if not stays_whole or tensor.dtype == torch.bool:
                precision = widest_float(tensor.device) if is_exact else torch.get_default_dtype()
                converted = beside(value, tensor, side, Place(tensor.device, precision))
    return beside(value, tensor, side) if converted is None else converted


def _recycle(left: Any, right: Any, tensor: torch.Tensor, is_exact: bool) -> tuple[torch.Tensor, torch.Tensor]:
    on_left = isinstance(left, RVector)
    if tensor.dim() > 1:
        raise RetorchError(
            "argument",
            "Beside a matrix, R recycles a vector down the columns, but PyTorch broadcasts it along the rows.",
            "For R's meaning, write `array(v, dim(x))` in place of `v`.",
            "For PyTorch's, write `pt_tensor(v, like = x)`.",
        )
    vector = _convert(left if on_left else right, tensor, _SIDES[not on_left], is_exact)
    lengths = sorted((len(vector), tensor.numel()))
    if lengths[0] and lengths[1] % lengths[0]:
        warnings.warn(f"The longer length, {lengths[1]}, is not a multiple of the shorter, {lengths[0]}.", stacklevel=2)
    length = lengths[1] if lengths[0] else 0
    vector, tensor = recycled(vector, length), recycled(tensor.reshape(-1), length)
    return (vector, tensor) if on_left else (tensor, vector)
