"""The values of a tensor or a NumPy array, in a form that R holds exactly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retorch.conditions import RetorchError
from retorch.rvalues import LARGEST_EXACT_DOUBLE, LARGEST_INTEGER


@dataclass
class Integer64:
    """Integers past 2^53, as the bit patterns that bit64 keeps in doubles."""

    bits: NDArray[np.float64]


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` as an ordinary strided one, on its own device."""
    if tensor.is_nested:
        hint = "Take its parts with `x$unbind()`, or pad them with `x$to_padded_tensor(0)`."
        raise RetorchError("shape", "A nested tensor is ragged, and an R array cannot be.", hint)
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def values(tensor: torch.Tensor) -> NDArray[Any]:
    """A copy on the CPU, as bool, int64, uint64, float64 or complex128."""
    if tensor.is_meta:
        raise RetorchError("invalid_device", "A tensor on meta has a shape but no values.", "Use a real device.")
    if tensor.numel() > LARGEST_INTEGER:
        message = f"The tensor has {tensor.numel()} elements, and at most {LARGEST_INTEGER} can cross to R at once."
        raise RetorchError("shape", message, "Convert it in parts.")
    # To the CPU before the cast, because MPS has no float64.
    tensor = dense(tensor.detach().cpu())
    if tensor.is_complex():
        wide = torch.complex128
    elif tensor.is_floating_point():
        wide = torch.float64
    else:
        wide = tensor.dtype if tensor.dtype in (torch.bool, torch.uint64) else torch.int64
    # Always a copy: numpy() would stop the user's own tensor from ever being resized.
    return tensor.to(wide, copy=True).numpy(force=True)


def exact(array: NDArray[Any]) -> NDArray[Any] | Integer64:
    """`array` in the narrowest R type that loses nothing: integer, double, then integer64."""
    if array.dtype.kind not in "iu":
        return array
    lowest, highest = (int(array.min()), int(array.max())) if array.size else (0, 0)
    largest = max(-lowest, highest)
    if largest <= LARGEST_INTEGER:
        return array.astype(np.int32)
    if largest <= LARGEST_EXACT_DOUBLE:
        return array.astype(np.float64)
    if largest >= 2**63:
        message = f"No R type holds {highest if highest == largest else lowest} exactly."
        raise RetorchError("dtype", message, 'To round it, convert first: `pt_to(x, dtype = "float64")`.')
    return Integer64(array.astype(np.int64).view(np.float64))


def array(tensor: torch.Tensor) -> NDArray[Any] | Integer64:
    return exact(values(tensor))


def shape(tensor: torch.Tensor) -> torch.Size | None:
    """dim(). A 0-dimensional tensor has none, like an R scalar."""
    return tensor.shape or None


def has_values(tensor: torch.Tensor) -> bool:
    """False on meta, and inside vmap() or grad(), where a tensor stands for values that cannot be read."""
    return not (tensor.is_meta or torch._C._functorch.is_functorch_wrapped_tensor(tensor))
