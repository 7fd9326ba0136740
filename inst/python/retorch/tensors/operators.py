"""R's operators, with a tensor on either side or both."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.devices import availability
from retorch.rvalues import RVector, as_vector, describe
from retorch.tensors import dtypes, missing, readings, rounding
from retorch.tensors.fallback import base_function
from retorch.tensors.from_r import Place
from retorch.tensors.layout import recycled
from retorch.tensors.operands import as_float, beside, common, float_for, is_operand
from retorch.tensors.to_r import has_values, is_any, strided

Operator = Callable[[Any, Any], torch.Tensor]


def _floor_divide(*operands: Any) -> torch.Tensor:
    """PyTorch floors Inf / 2 to NaN, and has no derivative for it, though that is zero."""
    left, right = (each.detach() if isinstance(each, torch.Tensor) else each for each in operands)
    floored: torch.Tensor = left // right
    return torch.where(floored.isnan(), left / right, floored) if floored.is_floating_point() else floored


ARITHMETIC: dict[str, Operator] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "%%": operator.mod,
    "%/%": _floor_divide,
}
COMPARISONS: dict[str, Operator] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_LOGIC: dict[str, Operator] = {"&": torch.logical_and, "|": torch.logical_or}
ON_FLOATS = ARITHMETIC | COMPARISONS
_SIDES = ("the left side", "the right side")


@base_function
def binary(left: Any, right: Any, symbol: str) -> torch.Tensor:
    if _is_sparse(left) or _is_sparse(right):
        left, right = _keeping_zeros(left, right, symbol)
    tensor = left if isinstance(left, torch.Tensor) else right
    if tensor.is_floating_point():
        left, right = (float(each) if type(each) is int else each for each in (left, right))
    for each, side in zip((left, right), _SIDES, strict=True):
        if type(each) is float and tensor.dtype == torch.float32 and symbol not in ("*", "/", "^"):
            rounding.check_number(each, side, tensor)
    if symbol in _LOGIC or not (_is_float(left) and _is_float(right)):
        left, right = _as_tensors(left, right, tensor, symbol)
    operands = readings.aligned([left, right])
    return readings.inherit(apply(symbol, *operands), operands)


def apply(symbol: str, left: Any, right: Any) -> torch.Tensor:
    """With R's NA, on operands that broadcast: tensors, or a float tensor and a number."""
    if symbol in _LOGIC:
        return _logic(symbol, left, right)
    if symbol == "^":
        # NA^0 and 1^NA are 1.
        return _values(symbol, missing.as_numbers(left), missing.as_numbers(right))
    return missing.with_na(_values(symbol, left, right), missing.in_any((left, right), symbol in COMPARISONS))


def _logic(symbol: str, *operands: torch.Tensor) -> torch.Tensor:
    """It is NA where one side is, unless the other decides."""
    masks = [missing.in_any([each], is_nan_counted=True) for each in operands]
    unknown = None
    for mask, other, other_mask in zip(masks, operands[::-1], masks[::-1], strict=True):
        if mask is not None:
            is_open = other != 0 if symbol == "&" else other == 0
            here = mask & (is_open if other_mask is None else is_open | other_mask)
            unknown = here if unknown is None else unknown | here
    return missing.with_na(_LOGIC[symbol](*operands), unknown)


def _values(symbol: str, left: Any, right: Any) -> torch.Tensor:
    if _is_float(left) and _is_float(right):
        return ON_FLOATS[symbol](left, right)
    if dtypes.is_inexact(left.dtype) or dtypes.is_inexact(right.dtype):
        # Cast here, since within an operator PyTorch would hide the error of a device that has no float64.
        dtype = (left if dtypes.is_inexact(left.dtype) else right).dtype
        left, right = (each if dtypes.is_inexact(each.dtype) else each.to(dtype) for each in (left, right))
        return ON_FLOATS[symbol](left, right)
    if symbol in COMPARISONS:
        return COMPARISONS[symbol](left.long(), right.long())
    if symbol in ("/", "^"):
        return ARITHMETIC[symbol](as_float(left), as_float(right))
    if symbol in ("%%", "%/%") and has_values(right) and bool((right == 0).any()):
        return ARITHMETIC[symbol](as_float(left), as_float(right))
    return without_wrapping(ARITHMETIC[symbol], left, right)


@base_function
def unary(tensor: torch.Tensor, symbol: str) -> torch.Tensor:
    if symbol == "!":
        result = torch.logical_not(strided(tensor))
    elif dtypes.is_inexact(tensor.dtype):
        result = -tensor if symbol == "-" else tensor.clone()
    else:
        zero = torch.zeros((), dtype=tensor.dtype, device=tensor.device)
        result = without_wrapping(ARITHMETIC[symbol], zero, strided(tensor))
    mask = missing.in_any([strided(tensor)], is_nan_counted=True) if symbol == "!" else missing.of(tensor)
    return readings.inherit(missing.with_na(result, mask), [tensor])


@base_function
def product(left: Any, right: Any) -> torch.Tensor:
    """`%*%`. As in R, a vector is the row or column that fits, and the result is a matrix."""
    first = left
    if not (_is_float(left) and _is_float(right) and getattr(left, "dtype", 0) == getattr(right, "dtype", 1)):
        for side, value in zip(_SIDES, (left, right), strict=True):
            _check_operand(value, side)
        left, right = map(as_float, common([missing.as_numbers(left), missing.as_numbers(right)], _SIDES))
    left, right = (each.reshape(1) if each.dim() == 0 else each for each in (left, right))
    if left.dim() == 1 and right.dim() == 1:
        is_outer = len(right) == 1 and len(left) != 1
        left, right = (left[:, None], right[None]) if is_outer else (left[None], right)
    elif left.dim() == 1 and right.dim() == 2:
        left = left[None] if len(left) == len(right) else left[:, None]
    if right.dim() == 1 and left.dim() == 2:
        right = right[:, None] if len(right) == left.shape[1] else right[None]
    result: torch.Tensor = readings.of_product(left @ right, first)
    return result


def without_wrapping(function: Callable[..., torch.Tensor], *operands: torch.Tensor) -> torch.Tensor:
    """Integer arithmetic that keeps the operands' dtype when the result fits, and widens it when not."""
    result = function(*(operand.long() for operand in operands))
    if not has_values(result) or result.numel() == 0:
        return result
    dtype = torch.float64 if availability.has_float64(result.device) else torch.float32
    rough = function(*(operand.to(dtype) for operand in operands))
    # A wrapped result is off by a multiple of 2^64, far more than the float's rounding.
    if bool(((rough - result).abs() > 2.0**62).any()):
        hint = 'Compute in floating point: `pt_to(x, dtype = "float64")`.'
        raise RetorchError("dtype", "The result is too large for int64.", hint)
    narrow = torch.promote_types(operands[0].dtype, operands[-1].dtype)
    if narrow in (torch.bool, torch.int64):
        return result
    narrowed = result.to(narrow)
    return narrowed if bool((narrowed == result).all()) else result


def _is_sparse(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout != torch.strided and not value.is_nested


def _keeping_zeros(left: Any, right: Any, symbol: str) -> tuple[Any, Any]:
    """The operands, still sparse only where every zero stays one. PyTorch skips them even in `x / 0`."""
    number = right if _is_sparse(left) else left
    is_finite = type(number) is float and math.isfinite(number)
    is_scaling = is_finite and (symbol == "*" or (symbol == "/" and number is right and number != 0))
    is_sum = symbol in ("+", "-") and all(_is_sparse(each) and each.is_sparse for each in (left, right))
    if (is_scaling or is_sum) and _is_float(left) and _is_float(right):
        return left, right
    return strided(left) if _is_sparse(left) else left, strided(right) if _is_sparse(right) else right


def _as_tensors(left: Any, right: Any, tensor: torch.Tensor, symbol: str) -> tuple[torch.Tensor, torch.Tensor]:
    has_bits = _has_bits(left) and _has_bits(right)
    # Beside integers, R's doubles keep their precision where that decides the answer.
    is_exact = symbol in (*COMPARISONS, *_LOGIC, "%%", "%/%") and not dtypes.is_inexact(tensor.dtype)
    left, right = (_operand(each, tensor, side, is_exact) for each, side in zip((left, right), _SIDES, strict=True))
    if isinstance(left, RVector) or isinstance(right, RVector):
        left, right = _recycle(left, right, tensor, is_exact)
    if symbol in _LOGIC and has_bits:
        _refuse_bits(symbol, *readings.aligned([left, right]))
    return left, right


def _has_bits(value: object) -> bool:
    """Whether it is integers, as the same text would be in Python."""
    if isinstance(value, torch.Tensor):
        return value.dtype != torch.bool and not dtypes.is_inexact(value.dtype)
    vector = as_vector(value)
    return vector is not None and vector.type != "logical" and vector.is_whole()


def _refuse_bits(symbol: str, left: torch.Tensor, right: torch.Tensor) -> None:
    name = "and" if symbol == "&" else "or"
    is_readable = not (left.is_meta or torch.compiler.is_compiling())
    if is_readable and is_any(getattr(left.long(), f"bitwise_{name}")(right.long()) != _LOGIC[symbol](left, right)):
        message = f"On integers, `{symbol}` is logical in R, but works on the bits in PyTorch."
        cures = f"For R's meaning, write `x != 0 {symbol} y != 0`.", f"For PyTorch's, write `x$bitwise_{name}(y)`."
        raise RetorchError("argument", message, *cures)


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
                precision = torch.float64 if is_exact else float_for(tensor)
                converted = beside(value, tensor, side, Place(tensor.device, precision))
    return beside(value, tensor, side) if converted is None else converted


def _recycle(left: Any, right: Any, tensor: torch.Tensor, is_exact: bool) -> tuple[torch.Tensor, torch.Tensor]:
    on_left = isinstance(left, RVector)
    given = left if on_left else right
    if tensor.dim() > 1 and tensor.shape != (given.values.size, 1):
        raise RetorchError(
            "argument",
            "Beside a matrix, R recycles a vector down the columns, but PyTorch broadcasts it along the rows.",
            "For R's meaning, write `array(v, dim(x))` in place of `v`.",
            "For PyTorch's, write `pt_tensor(v, like = x)`.",
        )
    vector = _convert(given, tensor, _SIDES[not on_left], is_exact)
    if len(vector) == tensor.numel() and tensor.dim():
        vector = readings.from_r(vector.reshape(tensor.shape), readings.of(tensor))
    else:
        lengths = sorted((len(vector), tensor.numel()))
        if lengths[0] and lengths[1] % lengths[0]:
            message = f"The longer length, {lengths[1]}, is not a multiple of the shorter, {lengths[0]}."
            warnings.warn(message, stacklevel=2)
        length = lengths[1] if lengths[0] else 0
        vector = readings.from_r(recycled(vector, length))
        tensor = missing.moved(lambda parts: recycled(parts[0].reshape(-1), length), [tensor])
    return (vector, tensor) if on_left else (tensor, vector)
