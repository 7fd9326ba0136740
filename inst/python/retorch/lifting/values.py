"""How R's data and the user's tensors become lifted values, and what they go back as."""

from __future__ import annotations

import uuid
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from retorch.devices import availability, selection
from retorch.entry_points import entry_point
from retorch.lifting.tape import Tape
from retorch.tensors import dtypes, missing, readings
from retorch.tensors.copies import has_hidden_derivative
from retorch.tensors.dtypes import converted
from retorch.tensors.from_r import Place, gather, to_tensor
from retorch.tensors.layout import reverse_dims
from retorch.tensors.to_r import dense, is_traced

_IN_FLOAT32 = 'For the GPU, pass `dtype = "float32"`, which keeps about 7 digits in place of 16.'


@entry_point()
def prototype(device: object, dtype: str | None, tensors: list[Tensor]) -> tuple[Tensor, str]:
    """A number with the device and the dtype of a run, and a label for both."""
    floats = [each for each in tensors if dtypes.is_inexact(each.dtype)]
    if device is not None:
        place = selection.resolve(device)
    else:
        place = (floats or tensors)[0].device if tensors else torch.get_default_device()
    is_wide = dtype == "float64" if dtype else not floats or any(each.real.dtype == torch.float64 for each in floats)
    if is_wide and not dtype and not availability.has_float64(place):
        # What is computed from a device's own integers has to meet its other tensors.
        is_wide = all(each.device != place for each in tensors)
    if is_wide:
        place = selection.for_float64(place, "lifted code", _IN_FLOAT32)
    like = torch.zeros((), dtype=torch.float64 if is_wide else torch.float32, device=place)
    # The tensors that are made within an export or a trace are of no use outside it.
    return like, f"{like.device} {like.dtype}" + (f" {uuid.uuid4()}" if is_traced() else "")


@entry_point(repeatable=True)
def upload(data: Any, like: Tensor) -> Tensor:
    place = replace(Place.beside(like), may_round=True)
    vector = gather(data, "x")
    dtype = like.dtype.to_complex() if vector.type == "complex" else like.dtype
    # In R's own order in memory, so that neither the copy nor a later as.vector() has to transpose.
    tensor = to_tensor(replace(vector, values=vector.values.T, as_is=True, names=None), "x", place, dtype)
    return readings.from_r(reverse_dims(tensor), vector=None)


@entry_point(repeatable=True)
def adopt(tensor: Tensor, like: Tensor) -> Tensor:
    dtype = like.dtype.to_complex() if tensor.is_complex() else like.dtype
    return converted(dense(missing.as_numbers(tensor)), like.device, dtype).reshape(tensor.shape or 1)


@entry_point(repeatable=True)
def release(tensor: Tensor, r_type: str, is_scalar: bool, dtype: torch.dtype | None, reading: str | Tensor) -> Tensor:
    """A tensor of the user's own, which shares no memory with an argument or a constant.

    `reading` is that of a vector, or else an operand of the elementwise work that gave it.
    """
    result = _as_type(tensor.reshape(()) if is_scalar else tensor, r_type, dtype)
    if isinstance(reading, str):
        return readings.from_r(result, reading, reading if reading in (readings.DOWN, readings.TRANSPOSED) else None)
    return readings.mark(result, readings.of(reading)) if reading.shape == result.shape else readings.from_r(result)


def _as_type(tensor: Tensor, r_type: str, dtype: torch.dtype | None) -> Tensor:
    if r_type in ("logical", "integer"):
        return missing.with_na(
            tensor == 1 if r_type == "logical" else tensor.nan_to_num().long(), missing.nan_in(tensor)
        )
    return tensor.to(
        dtype if dtype and tensor.is_floating_point() else tensor.dtype,
        copy=True,
        memory_format=torch.contiguous_format,
    )


@entry_point(repeatable=True)
def form(tensor: Tensor) -> torch.Size:
    """The place of its R type among logical, integer, double and complex, and then its shape."""
    r_type = 3 if tensor.is_floating_point() else 4 if tensor.is_complex() else 1 if tensor.dtype == torch.bool else 2
    return torch.Size([r_type, *map(int, tensor.shape)])


@entry_point(repeatable=True)
def needs_gradient(tape: Tape | None, tensors: list[Tensor]) -> bool:
    is_on = torch.is_grad_enabled() if tape is None or tape.tracks_gradients is None else tape.tracks_gradients
    return any((is_on and each.requires_grad) or has_hidden_derivative(each) for each in tensors)


@entry_point(repeatable=True)
def broadcast(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    """In elementwise functions, tensors meet as they do in operators. Each result has the reading of them all."""
    tensors = readings.aligned(tensors)
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    return tuple(readings.inherit(missing.with_na(each.expand(shape), missing.of(each)), tensors) for each in tensors)
