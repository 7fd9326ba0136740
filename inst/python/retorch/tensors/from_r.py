"""The one rule by which R data becomes a tensor: always a contiguous copy, with nothing silently lost."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retorch import compat, recording
from retorch.conditions import RetorchError
from retorch.rvalues import RFrame, RNamedList, ROther, RSparse, RVector, as_vector, describe
from retorch.tensors import dtypes, element_names, readings, rounding

_EXACT_DTYPES = {
    "integer": torch.int64,
    "integer64": torch.int64,
    "factor": torch.int64,
    "logical": torch.bool,
    "raw": torch.uint8,
}
_WIDENING = ["logical", "raw", "factor", "integer", "integer64", "double", "complex"]


@dataclass
class Place:
    """Where R data should land: the device, and the precision that doubles get. None is PyTorch's default."""

    device: torch.device | None = None
    precision: torch.dtype | None = None
    # The user has named the dtype, or the data is for a fit.
    may_round: bool = False
    neighbour: torch.Tensor | None = None

    @classmethod
    def beside(cls, tensor: torch.Tensor) -> Place:
        return cls(tensor.device, dtypes.real_float(tensor.dtype), neighbour=tensor)

    def dtype_for(self, r_type: str) -> torch.dtype:
        precision = self.precision or torch.get_default_dtype()
        if r_type == "complex":
            return torch.complex128 if precision == torch.float64 else torch.complex64
        return _EXACT_DTYPES.get(r_type, precision)


def to_tensor(data: object, label: str, place: Place, dtype: torch.dtype | None = None) -> torch.Tensor:
    """`data` as a new tensor. `label` names it in errors."""
    if recording.recorder:
        tensor: torch.Tensor = recording.recorder.constant(lambda: _to_tensor(data, label, place, dtype))
    else:
        tensor = _to_tensor(data, label, place, dtype)
    return readings.from_r(tensor, vector=None) if isinstance(data, RVector | RFrame) else tensor


def _to_tensor(data: object, label: str, place: Place, dtype: torch.dtype | None) -> torch.Tensor:
    device = place.device or torch.get_default_device()
    if isinstance(data, RSparse):
        indices = torch.from_numpy(np.stack([data.rows.values, data.columns.values]).astype(np.int64) - 1)
        entries = to_tensor(data.entries, label, replace(place, device=indices.device), dtype)
        # torch 2.11 warns that the checks are off, even when the call asks for them.
        with torch.sparse.check_sparse_tensor_invariants():
            return torch.sparse_coo_tensor(indices, entries, data.shape, device="cpu").coalesce().to(device)
    vector = gather(data, label)
    dtype = dtype or place.dtype_for(vector.type)
    values = _checked_values(vector, dtype, label, data if isinstance(data, RFrame) else None)
    tensor = torch.empty(values.shape, dtype=dtype, device="cpu")
    if values.size:
        tensor.copy_(borrow(values))
        if _has_large_values(tensor):
            if dtype == torch.float32 and not place.may_round:
                rounding.check_columns(values, label)
                if values.min() == values.max():
                    rounding.check_number(values.flat[0].item(), label, place.neighbour)
            _warn_of_overflow(vector, tensor, label)
        if isinstance(data, RFrame) and dtype.is_floating_point and not place.may_round:
            _warn_of_rounded_integers(data, dtype)
    return element_names.remember((tensor.reshape(()).clone() if vector.is_scalar else tensor).to(device), vector)


def to_numpy(data: object, label: str) -> NDArray[Any]:
    """`data` as a new array at R's own precision."""
    return as_array(lambda: to_tensor(data, label, Place(torch.device("cpu"), torch.float64)))


def as_array(make: Callable[[], torch.Tensor]) -> NDArray[Any]:
    """For a tensor made of R data, whose values a graph may keep."""
    return recording.recorder.constant_array(lambda: make().numpy()) if recording.recorder else make().numpy()


def gather(data: object, label: str) -> RVector:
    """One R array from a vector, a data frame, or a list whose elements become the rows."""
    if vector := as_vector(data):
        return vector
    if isinstance(data, RFrame):
        return _gather_columns(data, label)
    if isinstance(data, list | RNamedList):
        return _gather_rows(data if isinstance(data, list) else data.values, label)
    hint = "A tensor holds numbers. Encode text with `factor()`, and dates with `as.numeric()`."
    kind = "dtype" if isinstance(data, str | ROther) else "argument"
    raise RetorchError(kind, f"Cannot make a tensor from `{label}`, which is {describe(data)}.", hint)


def _gather_rows(items: list[Any], label: str) -> RVector:
    if not items:
        return RVector("double", np.empty(0), is_array=True)
    rows = [gather(item, f"{label}[[{index}]]") for index, item in enumerate(items, 1)]
    for index, row in enumerate(rows, 1):
        if row.values.shape != rows[0].values.shape:
            sizes = [" x ".join(map(str, each.values.shape)) for each in (row, rows[0])]
            message = f"`{label}` is ragged: element {index} has size {sizes[0]}, but element 1 has size {sizes[1]}."
            raise RetorchError("shape", message, "Pad the elements to one size, or convert them one by one.")
    r_type, arrays = _unify(rows)
    stacked = np.stack(arrays)
    return RVector(r_type, stacked[:, 0] if all(row.is_scalar for row in rows) else stacked, is_array=True)


def _gather_columns(frame: RFrame, label: str) -> RVector:
    parts = []
    for name, column in zip(frame.names, frame.columns, strict=True):
        vector = as_vector(column)
        if vector is None or vector.type == "factor" or vector.values.ndim > 2:
            what = "a factor" if vector and vector.type == "factor" else describe(column)
            what = "text" if isinstance(column, str) else what
            message = f"Column `{name}` of `{label}` is {what}, not numbers."
            raise RetorchError("dtype", message, "Leave it out, or encode it with `model.matrix()`.", column=name)
        parts.append(vector)
    if not parts:
        return RVector("double", np.empty((frame.rows, 0)), is_array=True)
    r_type, arrays = _unify(parts)
    return RVector(r_type, np.column_stack(arrays), is_array=True)


def _unify(parts: list[RVector]) -> tuple[str, list[NDArray[Any]]]:
    """The parts in the widest of their types, with each NA still an NA."""
    r_type = max((part.type for part in parts), key=_WIDENING.index)
    if all(part.type == r_type for part in parts):
        return r_type, [part.values for part in parts]
    if r_type in ("double", "complex"):
        return r_type, [_with_nan(part) for part in parts]
    arrays = []
    for part in parts:
        array, missing = _numbers(part).astype(np.int64), part.missing()
        if missing is not None:
            array[missing] = np.iinfo(np.int64).min
        arrays.append(array)
    return "integer64", arrays


def _numbers(vector: RVector) -> NDArray[Any]:
    return vector.values.astype(np.int64) - 1 if vector.type == "factor" else vector.values


def _with_nan(vector: RVector) -> NDArray[Any]:
    missing = None if vector.type in ("double", "complex") else vector.missing()
    return _numbers(vector) if missing is None else np.where(missing, np.nan, _numbers(vector))


def _checked_values(vector: RVector, dtype: torch.dtype, label: str, frame: RFrame | None) -> NDArray[Any]:
    target = dtypes.name(dtype)
    if vector.type == "complex" and not dtype.is_complex:
        message = f"`{label}` is complex, and {target} would lose its imaginary part."
        raise RetorchError("dtype", message, "Take `Re()` or `Mod()` first, or use a complex dtype.")
    if dtypes.is_inexact(dtype):
        return _with_nan(vector)
    if (missing := vector.missing()) is not None:
        position, where = vector.position(missing)
        if frame and len(frame.names) == vector.values.shape[1]:
            where += f" (column `{frame.names[(position - 1) // frame.rows]}`)"
        message = f"`{label}` has a missing value at {where}, which {target} cannot hold."
        hint = 'Remove or fill it, or use a float dtype such as "float32", in which it is NaN.'
        raise RetorchError("missing_value", message, hint, position=position)
    values = _numbers(vector)
    if dtype != torch.bool and values.size:
        limits = torch.iinfo(dtype)
        # As Python numbers, so that the comparison is exact at the ends of int64.
        for extreme in (values.min().item(), values.max().item()):
            if not limits.min - 1 < extreme < limits.max + 1:
                position, where = vector.position(values == extreme)
                message = f"`{label}` has {describe(extreme)} at {where}, outside the range of {target}."
                hint = f"{target} holds {limits.min} to {limits.max}. Use a wider dtype."
                raise RetorchError("dtype", message, hint, position=position)
    return values


def borrow(values: NDArray[Any]) -> torch.Tensor:
    """A tensor over the memory of `values`. PyTorch warns of read-only arrays, and R's are."""
    # R aligns a complex to 8 bytes, and PyTorch's kernels crash on less than 16.
    if values.ctypes.data % values.itemsize:
        values = values.copy(order="K")
    interface = dict(values.__array_interface__)
    interface["data"] = (interface["data"][0], False)
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, keep_alive=values)))


def _has_large_values(tensor: torch.Tensor) -> bool:
    """Whether a narrow float may have lost whole numbers, or overflowed. It takes one quick pass."""
    is_narrow = tensor.dtype in (torch.float32, torch.float16, torch.bfloat16, torch.complex64)
    # An export cannot look at values.
    if not is_narrow or torch.compiler.is_compiling():
        return False
    lowest, highest = (tensor.abs() if tensor.is_complex() else tensor).aminmax()
    return not (lowest.item() > -rounding.LARGEST_EXACT_FLOAT and highest.item() < rounding.LARGEST_EXACT_FLOAT)


def _warn_of_overflow(vector: RVector, tensor: torch.Tensor, label: str) -> None:
    overflowed = compat.as_numpy(tensor.isinf()) & np.isfinite(vector.values)
    if overflowed.any():
        wider = "complex128" if tensor.is_complex() else "float64"
        message = f"`{label}` is too large for {dtypes.name(tensor.dtype)} at {vector.position(overflowed)[1]}"
        warnings.warn(f'{message}, and became Inf. Use `dtype = "{wider}"`.', stacklevel=2)


def _warn_of_rounded_integers(frame: RFrame, dtype: torch.dtype) -> None:
    """One double column makes floats of all, and so would quietly round a column of dates or identifiers."""
    for name, column in zip(frame.names, map(as_vector, frame.columns), strict=True):
        if column and column.type in ("integer", "integer64"):
            largest = np.abs(np.nan_to_num(_with_nan(column))).max()
            if largest > 2 / torch.finfo(dtype).eps:
                message = f"Column `{name}` has integers too large for {dtypes.name(dtype)} to hold exactly."
                warnings.warn(f'{message} Use `dtype = "float64"`, or leave the column out.', stacklevel=2)
