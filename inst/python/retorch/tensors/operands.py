"""Brings tensors and R values to one device and one dtype, by R's order: logical, integer, double, complex."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from retorch.rvalues import LARGEST_EXACT_DOUBLE, RFrame, RSparse, RVector, as_vector
from retorch.tensors import dtypes
from retorch.tensors.creation import place_of
from retorch.tensors.from_r import Place, gather, to_tensor
from retorch.tensors.to_r import dense, has_values


def is_operand(value: object) -> bool:
    return isinstance(value, torch.Tensor | RFrame | RSparse) or as_vector(value) is not None


def as_float(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if dtypes.is_inexact(tensor.dtype) else tensor.to(float_for(tensor))


def float_for(integers: torch.Tensor) -> torch.dtype:
    """The default float, unless it would round these integers, as it does dates and identifiers."""
    default = torch.get_default_dtype()
    return torch.float64 if _would_round(integers, default) else default


def beside(value: object, tensor: torch.Tensor, label: str, place: Place | None = None) -> torch.Tensor:
    """An R value as a tensor that suits `tensor`. Whole numbers stay integers beside int32 and int64."""
    place = place or Place.beside(tensor)
    if isinstance(value, RSparse):
        return to_tensor(value, label, place)
    vector = gather(value, label)
    if vector.type == "factor":
        return to_tensor(vector, label, place)
    if vector.type == "logical" and not place.precision:
        return to_tensor(vector, label, place, tensor.dtype)
    if place.precision and vector.type != "complex":
        return to_tensor(vector, label, place, place.precision)
    if tensor.dtype != torch.bool and not dtypes.is_inexact(tensor.dtype) and _fits(vector, tensor.dtype):
        return to_tensor(vector, label, place, tensor.dtype)
    if tensor.dtype == torch.int32 and _fits(vector, torch.int64):
        return to_tensor(vector, label, place, torch.int64)
    return to_tensor(vector, label, place)


def common(values: Sequence[Any], labels: Sequence[str]) -> list[torch.Tensor]:
    """`values`, of which at least one is a tensor, as dense tensors of one dtype."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    place = place_of(tensors)
    leader = next((tensor for tensor in tensors if tensor.dtype != torch.bool), tensors[0])
    converted = [
        dense(value if isinstance(value, torch.Tensor) else beside(value, leader, label, place))
        for value, label in zip(values, labels, strict=True)
    ]
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in converted))
    if dtype.is_floating_point and any(_would_round(tensor, dtype) for tensor in converted):
        dtype = torch.float64
    return [tensor.to(dtype) for tensor in converted]


def _would_round(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    if tensor.dtype not in (torch.int32, torch.int64) or not has_values(tensor) or dtype == torch.float64:
        return False
    return bool((tensor.to(dtype).to(tensor.dtype) != tensor).any())


def _fits(vector: RVector, dtype: torch.dtype) -> bool:
    if not vector.is_whole():
        return False
    if vector.values.size == 0:
        return True
    lowest, highest, limits = vector.values.min().item(), vector.values.max().item(), torch.iinfo(dtype)
    is_exact = vector.type != "double" or max(-lowest, highest) <= LARGEST_EXACT_DOUBLE
    return bool(is_exact and limits.min <= lowest and highest <= limits.max)
