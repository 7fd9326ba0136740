"""The values of a tensor or a NumPy array, in a form that R holds exactly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retorch import compat
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import LARGEST_EXACT_DOUBLE, LARGEST_INTEGER, RVector
from retorch.tensors import missing
from retorch.tensors.from_r import borrow
from retorch.tensors.layout import reverse_dims

_TILE, _PART = 512, 2**21
is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


@dataclass
class Order:
    """Asks R for an empty array of the tensor's shape, and for a call of fill()."""

    tensor: torch.Tensor


@dataclass
class Integer64:
    """Integers past 2^53, as the bit patterns that bit64 keeps in doubles."""

    bits: NDArray[np.float64]


@dataclass
class WithNA:
    """Logicals or integers, and where they are NA."""

    values: NDArray[Any] | Integer64
    mask: NDArray[np.bool_]


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` as R's functions read it. Logicals or integers with an NA become floats, which can hold it."""
    if (mask := missing.of(tensor)) is not None and (torch.compiler.is_compiling() or mask.is_meta or is_any(mask)):
        return missing.as_numbers(tensor)  # type: ignore[no-any-return]
    return strided(tensor)


def strided(tensor: torch.Tensor) -> torch.Tensor:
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
    if torch.compiler.is_compiling() and type(tensor) is not torch.Tensor:
        message = "In an export a tensor has no values for R to read, so no step can be data-dependent."
        raise RetorchError("export", message, "In place of an `if`, use `ifelse()`.", reason="value_read")
    if tensor.numel() > LARGEST_INTEGER:
        message = f"The tensor has {tensor.numel()} elements, and at most {LARGEST_INTEGER} can cross to R at once."
        raise RetorchError("shape", message, "Convert it in parts.")
    # To the CPU before the cast, because MPS has no float64.
    tensor = dense(agreed(tensor, "reading its values").detach().cpu())
    if tensor.is_complex():
        wide = torch.complex128
    elif tensor.is_floating_point():
        wide = torch.float64
    else:
        wide = tensor.dtype if tensor.dtype in (torch.bool, torch.uint64) else torch.int64
    # Always a copy: numpy() would stop the user's own tensor from ever being resized.
    copy: NDArray[Any] = compat.as_numpy(tensor.to(wide, copy=True))
    return copy


def exact(array: NDArray[Any]) -> NDArray[Any] | Integer64:
    """`array` in the narrowest R type that loses nothing: integer, double, then integer64."""
    if array.dtype.kind not in "iu":
        return array
    lowest, highest = (int(array.min()), int(array.max())) if array.size else (0, 0)
    largest = max(-lowest, highest)
    if largest <= LARGEST_INTEGER:
        # On Windows np.int32 is C's long, which reticulate makes a double.
        return array.astype(np.intc)
    if largest <= LARGEST_EXACT_DOUBLE:
        return array.astype(np.float64)
    if largest >= 2**63:
        message = f"No R type holds {highest if highest == largest else lowest} exactly."
        raise RetorchError("dtype", message, 'To round it, convert first: `pt_to(x, dtype = "float64")`.')
    return Integer64(array.astype(np.int64).view(np.float64))


def array(tensor: torch.Tensor) -> NDArray[Any] | Integer64:
    return exact(values(tensor))


@entry_point(repeatable=True)
def array_or_order(tensor: torch.Tensor) -> NDArray[Any] | Integer64 | Order | WithNA:
    """A NumPy array would be copied twice more on its way into R, so a large one is ordered instead."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if is_plain and tensor.is_floating_point() and has_values(tensor) and not tensor.is_nested:
        is_large = not is_jit_tracing() and _TILE**2 <= tensor.numel() <= LARGEST_INTEGER
        return Order(tensor) if is_large else array(tensor)
    mask = missing.of(tensor)
    return array(tensor) if mask is None else WithNA(array(tensor), values(mask))


@entry_point(repeatable=True)
def fill(tensor: torch.Tensor, ordered: RVector) -> None:
    """Writes into R's own memory: an array that R has just made for the purpose, and that nothing else can see."""
    if ordered.values.flags.owndata:
        raise RetorchError("setup", "This reticulate copies R's arrays.", "Report it, and use an earlier reticulate.")
    _copy_in_tiles(reverse_dims(borrow(ordered.values)), reverse_dims(tensor.detach()))


def _copy_in_tiles(target: torch.Tensor, source: torch.Tensor) -> None:
    """A transposing copy is several times faster in tiles that fit the cache. A GPU transposes each part itself."""
    is_on_cpu = source.device.type == "cpu"
    if source.numel() <= (_TILE**2 if is_on_cpu else _PART) or (is_on_cpu and source.is_contiguous()):
        # To the CPU before the cast, because MPS has no float64.
        target.copy_(source if is_on_cpu else source.contiguous().cpu())
        return
    sizes = [size if is_on_cpu else min(size, 2) for size in source.shape]
    longest = sizes.index(max(sizes))
    for halves in zip(target.chunk(2, longest), source.chunk(2, longest), strict=True):
        _copy_in_tiles(*halves)


@entry_point(repeatable=True)
def shape(tensor: torch.Tensor) -> torch.Size | None:
    """dim(). A 0-dimensional tensor has none, like an R scalar."""
    return tensor.shape or None


@entry_point(repeatable=True)
def size(tensor: torch.Tensor) -> torch.Size:
    """`x$shape`."""
    return tensor.shape


@entry_point()
def size_as(size: Any, form: str) -> Any:
    """A size of a tensor that is being traced, as a "tensor", or as a "number" at which that fixes the trace."""
    return int(size) if form == "number" else size if isinstance(size, torch.Tensor) else torch.full((), size)


def is_traced() -> bool:
    """Whether torch.export or torch.jit is writing a program, which can hold no Python code."""
    return torch.compiler.is_compiling() or is_jit_tracing()


def has_values(tensor: torch.Tensor) -> bool:
    """False on meta, and inside vmap() or grad(), where a tensor stands for values that cannot be read."""
    return not (tensor.is_meta or compat.is_transformed(tensor))


def is_any(mask: torch.Tensor) -> bool:
    """Inside vmap(), whether it holds anywhere in the batch."""
    return bool(compat.unwrapped(mask.any()).any())


def refuse_na(value: object, holder: str, cure: str) -> None:
    """For a `holder` that has no place for the mask of NA."""
    if (mask := missing.of(value)) is not None and not (mask.is_meta or is_traced()) and is_any(mask):
        raise RetorchError("missing_value", f"The tensor has NA, which {holder} cannot hold.", cure)


def agreed(tensor: torch.Tensor, what: str, *hints: str) -> torch.Tensor:
    """Inside vmap(), the values that the whole batch has, without their gradient. Others are refused."""
    if not is_mapped(tensor):
        return tensor
    result: torch.Tensor = _Agreed.apply(tensor.detach(), partial(refuse_mapped, tensor, what, *hints))
    return result


class _Agreed(torch.autograd.Function):
    """Only such a rule is told where the batch lies."""

    @staticmethod
    def forward(tensor: torch.Tensor, refuse: Callable[[], None]) -> torch.Tensor:
        return tensor.clone()

    @staticmethod
    def setup_context(*_: Any, **__: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: tuple[int, None], tensor: torch.Tensor, refuse: Callable[[], None]) -> Any:
        batch = tensor.movedim(dims[0], 0)
        if not len(batch) or is_any((batch != batch[0]) & ~(batch.isnan() & batch[0].isnan())):
            refuse()
        return _Agreed.apply(batch[0], refuse), None


def is_mapped(tensor: torch.Tensor) -> bool:
    """Whether it stands for each of a batch, inside vmap()."""
    return compat.is_transformed(tensor) and compat.unwrapped(tensor).dim() > tensor.dim()


def refuse_mapped(tensor: torch.Tensor, what: str, *hints: str) -> None:
    if is_mapped(tensor):
        message = f"Inside `vmap()` a tensor stands for a whole batch, so {what} has no single answer for R."
        raise RetorchError("argument", message, *hints, "In place of an `if`, use `torch$where()`.")
