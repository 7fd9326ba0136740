"""R's operators on a Python object that is not a tensor. They are Python's own."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from retorch.bridge.calls import arguments
from retorch.bridge.signatures import lookup, wants
from retorch.bridge.signatures.overloads import Signature
from retorch.entry_points import entry_point
from retorch.tensors.operators import ON_FLOATS

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **ON_FLOATS,
    "%/%": operator.floordiv,
    "%*%": operator.matmul,
    "&": operator.and_,
    "|": operator.or_,
}
_UNARY: dict[str, Callable[[Any], Any]] = {"+": operator.pos, "-": operator.neg, "!": operator.invert}
_OPERAND = wants.WHOLE_IS_INT | wants.OPEN


@entry_point(raw_arguments=True, makes_object=True)
def binary(symbol: str, left: Any, right: Any) -> Any:
    knows_torch = any(map(lookup.knows_torch, (left, right)))
    converter = arguments.Converter(Signature([], uses_torch=knows_torch, is_torch=False), None, [left, right])
    # Such an object stands for a tensor, whose precision R data has to take.
    for each in (left, right):
        if isinstance(dtype := getattr(each, "dtype", None), torch.dtype):
            converter.around.dtype, converter.around.device = dtype, getattr(each, "device", None)
    want = replace(_OPERAND, tensor=knows_torch)
    return _BINARY[symbol](
        converter.convert(left, want, "the left side"), converter.convert(right, want, "the right side")
    )


@entry_point(makes_object=True)
def unary(value: Any, symbol: str) -> Any:
    return _UNARY[symbol](value)
