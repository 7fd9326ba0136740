"""Turns each R argument into what its parameter wants."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from retorch.bridge import callbacks, containers, wants
from retorch.bridge.overloads import Signature
from retorch.bridge.wants import Want
from retorch.bridge.wire import Held
from retorch.conditions import RetorchError
from retorch.devices import names, selection
from retorch.rvalues import LARGEST_EXACT_DOUBLE, RFrame, RFunction, RNamedList, ROther, RSparse, RVector
from retorch.tensors import dtypes
from retorch.tensors.creation import place_of, whole_number
from retorch.tensors.from_r import Place, gather, to_numpy, to_tensor

_INTEGER_NEIGHBOURS = (torch.int32, torch.int64)
_R_DATA = (RVector, RFrame, RSparse)
_DEVICE_SPELLINGS = (str, int, float, torch.device, RVector, ROther)
_PLAIN_ITEM = wants.FLOAT | wants.OPEN

# R's idea of ~, which on Windows is not Python's. Set when the bridge starts.
home = os.path.expanduser("~")


class Converter:
    """Converts the arguments of one call, in the light of each other."""

    def __init__(self, signature: Signature, owner: object, values: Sequence[Any]) -> None:
        self.signature = signature
        self.owner = owner
        self.values = values
        self.device: torch.device | None = None
        self.dtype: torch.dtype | None = None

    def convert_all(self, labels: Sequence[str]) -> list[Any]:
        plan = self.signature.plan(self.values, labels)
        converted = list(self.values)
        later = []
        # Devices and dtypes go first, since they say where the data lands.
        for index, (name, want) in enumerate(plan):
            if want.device or want.dtype:
                converted[index] = self.convert(converted[index], want, name)
            elif not isinstance(converted[index], torch.Tensor):
                later.append(index)
        for index in later:
            converted[index] = self.convert(converted[index], plan[index][1], plan[index][0])
        return converted

    def convert(self, value: Any, want: Want, label: str) -> Any:
        if want.device or want.dtype:
            value = self._device_or_dtype(value, want)
        kind = type(value)
        if kind in (float, int, bool, complex):
            return self._scalar(value, want, label)
        if value is None:
            return () if want.item and not want.optional else None
        if kind is str:
            if want.path and (value == "~" or value.startswith(("~/", "~" + os.sep))):
                return home + value[1:]
            return [value] if want.item and want.item.text and not (want.text or want.open) else value
        if kind is RVector:
            return self._vector(value, want, label)
        if kind is list:
            return self._list(value, want, label)
        if kind is RNamedList:
            return self._named_list(value, want, label)
        if kind is RFrame and not (want.tensor or self.signature.is_torch or self._beside_tensors):
            return value.as_pandas()
        if kind in _R_DATA or (kind is ROther and want.tensor and not (want.open or want.text or want.item)):
            return self._tensor(value, want, label)
        if kind is RFunction:
            return callbacks.wrap(value, want.role == "hook", convert_returned)
        return value.value if kind in (ROther, Held) else value

    def _device_or_dtype(self, value: Any, want: Want) -> Any:
        if isinstance(value, str) and want.dtype and self.signature.uses_torch:
            strict = self.signature.is_torch and not (want.device or want.text)
            value = dtypes.resolve(value) if strict else dtypes.lookup(value) or value
        if isinstance(value, torch.dtype):
            self.dtype = value
        elif want.device and self.signature.uses_torch and isinstance(value, _DEVICE_SPELLINGS):
            return value if want.boolean and type(value) is bool else self._device(value)
        return value

    def _device(self, value: Any) -> Any:
        is_number = type(value) in (int, float)
        if is_number and (self.signature.native_devices or (value < 0 and not self.signature.is_torch)):
            number = whole_number(value, "device")
            return number if number < 0 else names.checked_index(number)
        try:
            device_type, index = names.parse(value)
        except RetorchError:
            if self.signature.is_torch:
                raise
            return value
        self.device = selection.resolve(value)
        if isinstance(value, torch.device):
            return value
        # "cuda" stays without an index, as code that compares it with that text expects.
        return device_type if index is None and device_type == self.device.type else str(self.device)

    def _scalar(self, value: Any, want: Want, label: str) -> Any:
        if want.number or want.open or (want.boolean and type(value) is bool):
            return self._number(value, want, label) if type(value) is float else value
        if want.item and not want.tensor and (want.item.number or want.item.open or want.item.boolean):
            return self._sequence([self.convert(value, want.item, label)], want)
        if want.tensor:
            # A layer wants a vector of features, however short.
            is_features = isinstance(self.owner, torch.nn.Module) and want.role in ("", "operand")
            return self._tensor([value] if is_features else value, want, label)
        return value

    def _number(self, value: float, want: Want, label: str) -> int | float:
        if not want.integer:
            return value
        if not want.real:
            return whole_number(value, label)
        if value.is_integer() and abs(value) <= LARGEST_EXACT_DOUBLE and (want.leans_integer or self._beside_integers):
            return int(value)
        return value

    def _vector(self, vector: RVector, want: Want, label: str) -> Any:
        if vector.type == "raw" and not (want.tensor or vector.is_array):
            return bytearray(vector.values.tobytes())
        if vector.is_scalar and (want.number or not want.tensor):
            return self._scalar(_elements(vector, want, label)[0], want, label)
        declares_sequence = want.item is not None and not (want.tensor and want.item.tensor)
        if vector.is_array:
            as_sequence = vector.values.ndim == 1 and declares_sequence and not (want.tensor or want.open)
        elif want.tensor:
            as_sequence = declares_sequence and want.item is not None and want.item.number and vector.is_whole()
        else:
            as_sequence = True
        if not as_sequence:
            return self._tensor(vector, want, label)
        item = self._item_want(want)
        items = [self.convert(element, item, label) for element in _elements(vector, item, label)]
        return tuple(items) if want.as_tuple or (item.integer and not want.item) else items

    def _list(self, items: list[Any], want: Want, label: str) -> Any:
        if want.tensor and not (want.item or want.open) and _is_r_data(items):
            return self._tensor(items, want, label)
        item = want.item or (wants.TENSOR | wants.OPEN if want.tensor else self._item_want(want))
        converted = [self.convert(each, item, f"{label}[[{index}]]") for index, each in enumerate(items, 1)]
        # The pairs of named_parameters() and items() were tuples, and optimizers insist on that.
        return self._sequence([tuple(each) if _is_named_pair(each) else each for each in converted], want)

    def _named_list(self, named: RNamedList, want: Want, label: str) -> Any:
        if not named.origin and want.item and want.item.tensor and not (want.other or want.open):
            return self._list(named.values, want, label)
        verbatim = want.role == "verbatim" or named.origin is not None
        values = [
            self.convert(value, wants.VERBATIM if verbatim else _entry_want(name), f"{label}${name}")
            for name, value in zip(named.names, named.values, strict=True)
        ]
        return containers.rebuild(named, values, label)

    def _item_want(self, want: Want) -> Want:
        if want.item:
            return want.item
        if want.role == "verbatim" or not want.open:
            # Annotations often say `int` where a tuple of them is legal too.
            return want if want.number else _PLAIN_ITEM
        # The vectors that build a layer are its sizes. Elsewhere they are data.
        builds_layer = isinstance(self.owner, type) and issubclass(self.owner, torch.nn.Module)
        return want if builds_layer else _PLAIN_ITEM

    @staticmethod
    def _sequence(items: list[Any], want: Want) -> Any:
        return tuple(items) if want.as_tuple else items

    def _tensor(self, data: Any, want: Want, label: str) -> Any:
        if want.role == "ndarray" or not (want.tensor or self.signature.uses_torch or self._beside_tensors):
            return to_numpy(data, label)
        place, dtype = self._place, None
        if isinstance(data, RSparse):
            return to_tensor(data, label, place)
        vector = gather(data, label)
        if want.role == "data":
            return self._array_for_constructor(data, label)
        if want.role in ("index", "classes") and vector.type == "double" and not self._is_like_input(vector, want):
            if vector.missing() is None and not vector.is_whole():
                whole_number(float(vector.values[vector.values % 1 != 0][0]), label)
            dtype = torch.int64
        elif want.role == "operand" and vector.type == "integer":
            dtype = place.precision
        tensor = to_tensor(data if isinstance(data, RFrame) else vector, label, place, dtype)
        neighbour = self._neighbour
        is_batch_of_one = want.role == "classes" and neighbour is not None and neighbour.dim() == 2
        return tensor.reshape(1) if is_batch_of_one and tensor.dim() == 0 else tensor

    def _is_like_input(self, vector: RVector, want: Want) -> bool:
        """Whether a target holds class probabilities, which have the shape of the input."""
        neighbour = self._neighbour
        return want.role == "classes" and neighbour is not None and vector.values.shape == neighbour.shape

    def _array_for_constructor(self, data: Any, label: str) -> Any:
        """torch.tensor() warns when it is given a tensor, so it gets an array that is already checked."""
        dtype = self.dtype or (torch.get_default_dtype() if self.owner is torch.Tensor else None)
        owner_dtype = getattr(self.owner, "dtype", None)
        dtype = dtype or (owner_dtype if isinstance(owner_dtype, torch.dtype) else None)
        tensor = to_tensor(data, label, Place(selection.CPU), dtype)
        lacks_numpy_type = tensor.is_floating_point() and tensor.dtype.itemsize < 4
        return (tensor.float() if lacks_numpy_type else tensor).numpy()

    @cached_property
    def _neighbour(self) -> torch.Tensor | None:
        """The tensor that the R values stand beside: the first that is not a mask."""
        tensors = self._tensors
        return next((tensor for tensor in tensors if tensor.dtype != torch.bool), tensors[0] if tensors else None)

    @cached_property
    def _tensors(self) -> list[torch.Tensor]:
        flat = (each for value in (self.owner, *self.values) for each in (value if type(value) is list else (value,)))
        return [value for value in flat if isinstance(value, torch.Tensor)]

    @property
    def _beside_tensors(self) -> bool:
        return bool(self._tensors)

    @property
    def _beside_integers(self) -> bool:
        dtype = self.dtype or (None if self._neighbour is None else self._neighbour.dtype)
        if dtype is None or dtypes.is_inexact(dtype):
            return False
        return dtype in _INTEGER_NEIGHBOURS or self.signature.integer_only or self.dtype is not None

    @cached_property
    def _place(self) -> Place:
        place = place_of(self.owner) if isinstance(self.owner, torch.nn.Module) else Place()
        if place.device is None:
            place = place_of(self._tensors)
        precision = dtypes.real_float(self.dtype) if self.dtype else None
        return Place(self.device or place.device, precision or place.precision)


def convert_value(value: Any, want: Want, label: str, beside: object = None, uses_torch: bool = True) -> Any:
    """Converts one value that is not an argument: an attribute, an item or a result."""
    signature = Signature([], uses_torch=uses_torch, is_torch=False)
    return Converter(signature, beside, [value]).convert(value, want, label)


def convert_returned(value: Any, arguments: Sequence[Any]) -> Any:
    """Converts what an R function returns to Python. Several values are a tuple, as hooks require."""
    signature = Signature([], is_torch=False)
    returned = Converter(signature, None, [value, *arguments]).convert(value, _PLAIN_ITEM, "the function's result")
    return tuple(returned) if type(value) is list else returned


def _entry_want(name: str) -> Want:
    """In a named list only a name that says so makes an int, since its entries are as often data."""
    guess = wants.by_name(name)
    return guess if guess.item or not guess.leans_integer else _PLAIN_ITEM


def _elements(vector: RVector, want: Want, label: str) -> list[Any]:
    """The elements as Python numbers. NA is NaN where a float may stand, and an error elsewhere."""
    values = vector.values - 1 if vector.type == "factor" else vector.values
    elements: list[Any] = values.ravel(order="F").tolist()
    missing = None if vector.type in ("double", "complex") else vector.missing()
    if missing is None:
        return elements
    item = want if want.number or not want.item else want.item
    if item.integer and not item.real:
        whole_number(math.nan, label)
    if not item.real or item.leans_integer:
        position, where = vector.position(missing)
        message = f"`{label}` is NA." if vector.is_scalar else f"`{label}` has a missing value at {where}."
        hint = "Python has no NA. Use NULL for None, or NaN for a missing float."
        raise RetorchError("missing_value", message, hint, position=position, argument=label)
    return [math.nan if absent else float(each) for each, absent in zip(elements, missing.ravel("F"), strict=True)]


def _is_r_data(items: list[Any]) -> bool:
    return all(
        _is_r_data(item) if type(item) is list else type(item) in (float, int, bool, complex, str, RVector, ROther)
        for item in items
    )


def _is_named_pair(value: object) -> bool:
    if type(value) is not list or len(value) != 2:
        return False
    return isinstance(value[0], str) and isinstance(value[1], torch.Tensor | torch.nn.Module)
