"""pt_tensor(), pt_zeros() and their kin."""

from __future__ import annotations

import math
import random
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from retorch.conditions import MissingArgumentError, RetorchError
from retorch.devices import selection
from retorch.entry_points import entry_point
from retorch.rvalues import LARGEST_EXACT_DOUBLE, LARGEST_INTEGER, RNamedList, RVector, as_vector, describe, flag
from retorch.tensors import dtypes, missing, r_arrays, readings
from retorch.tensors.from_r import Place, to_tensor
from retorch.tensors.to_r import is_jit_tracing
from retorch.tensors.transfer import held_tensors


def numbers_in(tensor: torch.Tensor, label: str) -> RVector:
    """For a tensor that stands where a size or other plain numbers are wanted."""
    if tensor.requires_grad:
        raise RetorchError("gradient", f"`{label}` takes plain numbers, and no gradient.", "Pass `x$detach()`.")
    values = np.array(tensor.reshape(-1).tolist(), np.float64)
    if tensor.is_floating_point() and (np.abs(values) >= 2 / torch.finfo(tensor.dtype).eps).any():
        message = f"`{label}` is a {dtypes.name(tensor.dtype)} tensor, which may have rounded so large a number."
        raise RetorchError("dtype", message, "Give it as integers, as in `c(300L, 300L)`.")
    return RVector("double", values)


def whole_number(value: object, label: str) -> int:
    """`value` as a size, dim, count or index."""
    if isinstance(value, RVector) and value.values.size == 1 and value.type != "logical":
        value = math.nan if value.missing() is not None else value.values.item()
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, float) and value.is_integer():
        if abs(value) > LARGEST_EXACT_DOUBLE * 1024:
            raise RetorchError("argument", f"`{label}` is too large: {describe(value)}.", argument=label)
        return int(value)
    shown = describe(value)
    message = f"`{label}` must be a whole number, not {shown}."
    if shown == "NA":
        raise MissingArgumentError("argument", message, "Find where the NA came from.", argument=label)
    is_number = isinstance(value, float)
    hint = "If you computed it, use `%/%` or `round()`." if is_number else "If it is another argument, give its name."
    raise RetorchError("argument", message, hint, argument=label)


def shape_of(sizes: object, label: str = "size") -> list[int]:
    """A shape from numbers, vectors and lists of them, in any mix."""
    if isinstance(sizes, torch.Tensor) and sizes.ndim < 2:
        sizes = numbers_in(sizes, label)
    if isinstance(sizes, list):
        return [size for part in sizes for size in shape_of(part, label)]
    if isinstance(sizes, RVector) and sizes.values.size != 1:
        parts = [RVector(sizes.type, part) for part in sizes.values.reshape(-1, 1)]
        return shape_of(parts, label)
    size = whole_number(sizes, label)
    if size < 0:
        raise RetorchError("argument", f"`{label}` cannot be negative, but is {size}.", argument=label)
    return [size]


@entry_point(repeatable=True)
def tensor(data: object, dtype: object, device: object, requires_grad: object, like: object) -> torch.Tensor:
    place, wanted = _place(device, like, dtype), dtypes.resolve(dtype)
    if isinstance(data, np.ndarray):
        data = torch.from_numpy(np.array(data, order="C")).to(place.device or torch.get_default_device())
    items = data.values if isinstance(data, RNamedList) else data
    keeps_gradient = r_arrays.take(items) and not flag(requires_grad, "requires_grad")
    if isinstance(items, list) and items and all(isinstance(item, torch.Tensor) for item in items):
        data = torch.stack(items)
    if isinstance(data, torch.Tensor):
        wanted = wanted or (place.precision if data.is_floating_point() else None)
        layout = torch.contiguous_format if data.layout == torch.strided else torch.preserve_format
        source = data if keeps_gradient else data.detach()
        made = dtypes.converted(source, place.device, wanted, copy=True, memory_format=layout)
        made = readings.copied(made, data) if data.ndim != 1 else missing.with_na(made, missing.of(data))
    else:
        made = to_tensor(data, "x", place, wanted)
    return made.requires_grad_() if flag(requires_grad, "requires_grad") else made


@entry_point(repeatable=True)
def create(
    how: str, sizes: list[Any], value: object, dtype: object, device: object, requires_grad: object, like: object
) -> torch.Tensor:
    """Calls torch.<how>. `like` supplies the shape, dtype and device that are not given."""
    place, wanted = _place(device, like, dtype), dtypes.resolve(dtype)
    if sizes:
        shape = _free_shape(sizes)
    elif isinstance(like, torch.Tensor):
        shape = list(like.shape)
    else:
        raise RetorchError("argument", "The shape is missing.", "Give it as `4, 4` or `c(4, 4)`, or give `like`.")
    if wanted is None and isinstance(like, torch.Tensor) and how in ("zeros", "ones", "eye"):
        wanted = like.dtype
    if how == "full":
        made = _full(shape, value, wanted, place, like)
    elif how == "eye":
        if len(shape) not in (1, 2):
            raise RetorchError("shape", f"An identity matrix has one or two sizes, not {len(shape)}.")
        made = torch.eye(shape[0], shape[-1], dtype=wanted or place.precision, device=place.device)
    else:
        made = getattr(torch, how)(shape, dtype=wanted or place.precision, device=place.device)
    return made.requires_grad_() if flag(requires_grad, "requires_grad") else made


def _free_shape(sizes: Any) -> list[Any]:
    """The sizes that stand for others in a trace stay as they are."""
    if isinstance(sizes, list):
        return [size for part in sizes for size in _free_shape(part)]
    is_traced = isinstance(sizes, torch.Tensor) and is_jit_tracing() and (sizes.ndim, sizes.dtype) == (0, torch.int64)
    return [sizes] if is_traced or isinstance(sizes, torch.SymInt) else shape_of(sizes)


@entry_point()
def seed(value: object) -> int:
    number = whole_number(value, "seed")
    if abs(number) > LARGEST_INTEGER:
        raise RetorchError("argument", f"`seed` must fit an R integer, but is {number}.", argument="seed")
    random.seed(number)
    np.random.seed(number % 2**32)
    torch.manual_seed(number)
    return number


def _full(shape: list[int], value: object, dtype: torch.dtype | None, place: Place, like: object) -> torch.Tensor:
    vector = as_vector(value)
    if vector is None or vector.values.size != 1:
        raise RetorchError("argument", f"`value` must be one number, not {describe(value)}.", argument="value")
    if dtype is None and isinstance(like, torch.Tensor):
        fits = vector.type == "logical" if like.dtype == torch.bool else vector.is_whole()
        dtype = like.dtype if fits or (dtypes.is_inexact(like.dtype) and vector.type != "complex") else None
    filler = to_tensor(vector, "value", replace(place, device=selection.CPU), dtype)
    return torch.empty(shape, dtype=filler.dtype, device=place.device).copy_(filler.reshape(()))


def _place(device: object, like: object, dtype: object) -> Place:
    place = Place()
    if like is not None:
        if not isinstance(like, torch.Tensor | torch.nn.Module):
            raise RetorchError("argument", f"`like` must be a tensor or a module, not {describe(like)}.")
        place = place_of(like)
    if device is not None:
        place.device = selection.resolve(device)
    return replace(place, may_round=dtype is not None)


def place_of(holder: object) -> Place:
    """The device and float precision of a tensor or module: those of its first float tensor."""
    first = None
    for held in held_tensors(holder):
        if dtypes.is_inexact(held.dtype):
            return Place.beside(held)
        first = first or Place.beside(held)
    return first or Place()
