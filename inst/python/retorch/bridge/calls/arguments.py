"""Turns each R argument into what its parameter wants."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch

from retorch.bridge.calls import callbacks, images, labels
from retorch.bridge.calls.surroundings import COUNTING_ROLES, Surroundings
from retorch.bridge.signatures import table, wants
from retorch.bridge.signatures.overloads import Signature
from retorch.bridge.signatures.wants import Want
from retorch.bridge.wire import containers
from retorch.bridge.wire.packets import Held
from retorch.conditions import RetorchError
from retorch.devices import names, selection
from retorch.errors.advice import FACTOR_HINT
from retorch.rvalues import LARGEST_EXACT_DOUBLE, RFrame, RFunction, RNamedList, ROther, RSparse, RVector
from retorch.tensors import dtypes, rounding
from retorch.tensors.creation import numbers_in, whole_number
from retorch.tensors.from_r import Place, as_array, gather, to_numpy, to_tensor

_R_DATA = (RVector, RFrame, RSparse)
_DEVICE_SPELLINGS = (str, int, float, torch.device, RVector, ROther)
_NO_CALLEE = Signature([], is_torch=False)
_PLAIN_ITEM = wants.FLOAT | wants.OPEN
_GIVES_ARRAYS = wants.by_name("loader")
_TOKENS = wants.sequence(wants.WHOLE_IS_INT | wants.sequence(wants.WHOLE_IS_INT) | wants.OPEN)

# R's idea of ~, which on Windows is not Python's. Set when the bridge starts.
home = os.path.expanduser("~")


class Converter:
    """Converts the arguments of one call, in the light of each other."""

    def __init__(self, signature: Signature, owner: object, values: Sequence[Any]) -> None:
        self.signature = signature
        self.owner = owner
        self.values = values
        self.around = Surroundings(owner, values)

    def convert_all(self, given_names: Sequence[str]) -> list[Any]:
        if self.signature.overloads is table.LEGACY_CONSTRUCTOR and [type(v) for v in self.values] in ([float], [int]):
            raise RetorchError(
                "argument",
                "One number could be the data, as in R, or the size of uninitialized memory, as in PyTorch.",
                "For data, write `I(x)` or use `torch$tensor()`. For a size, use `torch$empty()`.",
            )
        plan = self.around.plan = self.signature.plan(self.values, given_names)
        converted = list(self.values)
        later = []
        # Devices and dtypes go first, since they say where the data lands.
        for index, (name, want) in enumerate(plan):
            if want.device or want.dtype:
                converted[index] = self.convert(converted[index], want, name)
            else:
                later.append(index)
        for index in later:
            name, want = plan[index]
            if isinstance(self.owner, torch.nn.Module):
                want = labels.for_model(self.owner, name, converted[index], want)
            converted[index] = self.convert(converted[index], want, name)
            if name in ("batch_shape", "event_shape") and type(converted[index]) is tuple:
                converted[index] = torch.Size(converted[index])
        return converted

    def convert(self, value: Any, want: Want, label: str) -> Any:
        if want.device or want.dtype:
            value = self._device_or_dtype(value, want)
        if isinstance(value, torch.Tensor):
            if not (self.signature.is_torch and _stands_for_numbers(value, want)):
                return value
            value = numbers_in(value, label)
        kind = type(value)
        if want.role == "stored":
            _check_storable(value, label)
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
        if kind is RFrame and not (want.tensor or self.signature.is_torch or self.around.tensors):
            return value.as_pandas()
        if kind in _R_DATA or (kind is ROther and want.tensor and not (want.open or want.text or want.item)):
            return self._tensor(value, want, label)
        if kind is RFunction:
            is_hook = want.role == "hook"
            convert = _arrays_returned if want.role == "ndarray_results" else convert_returned
            return callbacks.wrap(value, convert, drops_invisible=is_hook, links_arguments=is_hook)
        if kind is images.AsArray:
            return to_numpy(value.vector, label)
        return value.value if kind in (ROther, Held) else value

    def _device_or_dtype(self, value: Any, want: Want) -> Any:
        if isinstance(value, str) and want.dtype and self.signature.uses_torch:
            strict = self.signature.is_torch and not (want.device or want.text)
            value = dtypes.resolve(value) if strict else dtypes.lookup(value) or value
        if isinstance(value, torch.dtype):
            self.around.dtype = value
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
        self.around.device = selection.resolve(value)
        if isinstance(value, torch.device):
            return value
        # "cuda" stays without an index, as code that compares it with that text expects.
        return device_type if index is None and device_type == self.around.device.type else str(self.around.device)

    def _scalar(self, value: Any, want: Want, label: str) -> Any:
        if want.number or want.open or (want.boolean and type(value) is bool):
            if self.signature.keeps_digits and want.real and abs(value) > rounding.LARGEST_EXACT_FLOAT:
                self._check_digits(value.real, label)
            return self._number(value, want, label) if type(value) is float else value
        if want.item and not want.tensor and (want.item.number or want.item.open or want.item.boolean):
            return self._sequence([self.convert(value, want.item, label)], want)
        if want.tensor:
            # A layer wants a vector of features, however short.
            is_features = isinstance(self.owner, torch.nn.Module) and (
                want.role in ("", "operand") or label == "labels"
            )
            return self._tensor([value] if is_features else value, want, label)
        return value

    def _number(self, value: float, want: Want, label: str) -> int | float:
        if not want.integer:
            return value
        if not want.real:
            return whole_number(value, label)
        is_whole = value.is_integer() and abs(value) <= LARGEST_EXACT_DOUBLE
        return int(value) if is_whole and (want.leans_integer or self._beside_integers()) else value

    def _check_digits(self, number: float, label: str) -> None:
        """PyTorch itself casts a Python number to the dtype of the tensor."""
        place = self.around.place
        is_exact = self._beside_integers() or (type(number) is int and not self.around.tensors)
        if (place.precision or torch.get_default_dtype()) == torch.float32 and not (place.may_round or is_exact):
            rounding.check_number(number, label, place.neighbour)

    def _beside_integers(self) -> bool:
        return self.around.are_integers(self.signature.integer_only)

    def _vector(self, vector: RVector, want: Want, label: str) -> Any:
        if vector.type == "raw" and not (want.tensor or vector.is_array):
            return bytearray(vector.values.tobytes())
        if vector.type == "factor" and want.holds_text and not want.tensor:
            raise RetorchError("argument", f"`{label}` takes text, and a factor stands for its codes.", FACTOR_HINT)
        if vector.type == "logical" and label == "indices" and want.item and not (want.tensor or want.open):
            raise RetorchError("argument", "`indices` takes positions, not a mask.", "Write `which(mask) - 1`.")
        if want.mapping and vector.names and not (want.tensor or want.item):
            return self._named_list(RNamedList(vector.names, _elements(vector, want.entry or want, label)), want, label)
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
        if item.tensor and not (item.number or item.open) and any(_is_one_dimensional(each) for each in items):
            # Among vectors, a number is a vector of one.
            items = [[each] if type(each) in (float, int, bool) else each for each in items]
        if not items and want.mapping and not want.item:
            return {}
        # A step that feeds ToTensor() gives an image.
        feeds = [type(each) is RFunction and images.takes_array(after) for each, after in pairwise([*items, None])]
        converted = [
            self.convert(each, _GIVES_ARRAYS if feeds[index] else item, f"{label}[[{index + 1}]]")
            for index, each in enumerate(labels.in_records(items))
        ]
        # The pairs of named_parameters() and items() were tuples, and optimizers insist on that.
        return self._sequence([tuple(each) if _is_named_pair(each) else each for each in converted], want)

    def _named_list(self, named: RNamedList, want: Want, label: str) -> Any:
        if not named.origin and want.item and want.item.tensor and not (want.other or want.open):
            return self._list(named.values, want, label)
        values = [
            self.convert(value, _entry_want(name, want, named), f"{label}${name}")
            for name, value in zip(named.names, named.values, strict=True)
        ]
        return containers.rebuild(named, values, label, want.int_keys)

    def _item_want(self, want: Want) -> Want:
        if want.item:
            return want.item
        if want.role in ("verbatim", "stored") or not want.open:
            # Annotations often say `int` where a tuple of them is legal too.
            return want if want.number else _PLAIN_ITEM
        # The vectors that build a layer are its sizes. Elsewhere they are data.
        builds_layer = isinstance(self.owner, type) and issubclass(self.owner, torch.nn.Module)
        return want if builds_layer else _PLAIN_ITEM

    @staticmethod
    def _sequence(items: list[Any], want: Want) -> Any:
        return tuple(items) if want.as_tuple else items

    def _tensor(self, data: Any, want: Want, label: str) -> Any:
        if want.role == "ndarray" or not (want.tensor or self.signature.uses_torch or self.around.tensors):
            return to_numpy(data, label)
        place, dtype = self.around.place, None
        if isinstance(data, RSparse):
            return to_tensor(data, label, place)
        vector = gather(data, label)
        if want.role == "data":
            return self._array_for_constructor(data, label)
        if want.role in COUNTING_ROLES and vector.type == "double" and not self._is_like_input(vector, want):
            if vector.missing() is None and not vector.is_whole():
                whole_number(float(vector.values[vector.values % 1 != 0][0]), label)
            dtype = torch.int64
        elif want.role == "operand" and vector.type in ("integer", "logical"):
            dtype = place.precision
        elif want.role == "operand" and not place.precision and self._beside_integers() and vector.is_whole():
            dtype = torch.int64 if vector.type == "double" else None
        elif want.role == "stored":
            place = Place(selection.CPU, torch.float64)
        tensor = to_tensor(data if isinstance(data, RFrame) else vector, label, place, dtype)
        neighbour = self.around.neighbour
        is_batch_of_one = want.role == "classes" and neighbour is not None and neighbour.dim() == 2
        return tensor.reshape(1) if is_batch_of_one and tensor.dim() == 0 else tensor

    def _is_like_input(self, vector: RVector, want: Want) -> bool:
        """Whether a target holds class probabilities, which have the shape of the input."""
        neighbour = self.around.neighbour
        return want.role == "classes" and neighbour is not None and vector.values.shape == neighbour.shape

    def _array_for_constructor(self, data: Any, label: str) -> Any:
        """torch.tensor() warns when it is given a tensor, so it gets an array that is already checked."""
        dtype = self.around.dtype or (torch.get_default_dtype() if self.owner is torch.Tensor else None)
        owner_dtype = getattr(self.owner, "dtype", None)
        dtype = dtype or (owner_dtype if isinstance(owner_dtype, torch.dtype) else None)

        def make() -> torch.Tensor:
            tensor = to_tensor(data, label, Place(selection.CPU, may_round=self.around.dtype is not None), dtype)
            lacks_numpy_type = tensor.is_floating_point() and tensor.dtype.itemsize < 4
            return tensor.float() if lacks_numpy_type else tensor

        return as_array(make)


def convert_value(value: Any, want: Want, label: str, beside: object = None) -> Any:
    """Converts one value that is not an argument: an attribute, an item or a result."""
    return Converter(_NO_CALLEE, beside, [value]).convert(value, want, label)


def convert_returned(value: Any, arguments: Sequence[Any], want: Want = _PLAIN_ITEM) -> Any:
    """Converts what an R function returns to Python. Several values are a tuple, as hooks require."""
    returned = Converter(_NO_CALLEE, None, [value, *arguments]).convert(value, want, "the function's result")
    return tuple(returned) if type(value) is list and type(returned) is list and not want.item else returned


def _arrays_returned(value: Any, arguments: Sequence[Any]) -> Any:
    is_array = isinstance(value, RVector) and value.is_array and not images.is_channels_first(value)
    return to_numpy(value, "the function's result") if is_array else convert_returned(value, arguments)


def _check_storable(value: object, label: str) -> None:
    if isinstance(value, RFrame) or (isinstance(value, RVector) and value.type == "factor"):
        what = "data frame" if isinstance(value, RFrame) else "factor"
        hint = "Save `as.list(df)`, or `levels(f)` beside `as.integer(f)`. `pt_tensor(x)` saves just the numbers."
        raise RetorchError("argument", f"`{label}` is a {what}, whose labels a PyTorch file would lose.", hint)
    if isinstance(value, RVector) and value.has_names:
        warnings.warn(f"The names of `{label}` are not saved. Those of a list are: use `as.list()`.", stacklevel=2)


def _stands_for_numbers(tensor: torch.Tensor, want: Want) -> bool:
    """Whether PyTorch takes only numbers here, and not this tensor. A module makes one of a size, as of any vector."""
    if want.tensor or want.open or want.other or tensor.ndim > 1 or tensor.dtype == torch.bool:
        return False
    if tensor.ndim == 1 and want.item:
        return want.item.number and not (want.item.tensor or want.item.open)
    number = want if want.number else want.item
    return number is not None and number.integer and not number.real and tensor.is_floating_point()


def _is_one_dimensional(value: object) -> bool:
    data = value.values if isinstance(value, RVector) else value
    return not isinstance(data, torch.fx.Proxy) and getattr(data, "ndim", None) == 1


def _entry_want(name: str, whole: Want, named: RNamedList) -> Want:
    """In a named list only a name that says so makes an int, since its entries are as often data."""
    if whole.role in ("verbatim", "stored"):
        return whole
    if whole.role == "weights" and not name.endswith("_extra_state"):
        return wants.OPERAND
    if named.origin is not None or whole.role == "weights":
        return wants.VERBATIM
    entry = whole.entry
    if entry and not entry.open and (entry.number or entry.item or entry.tensor or entry.mapping):
        # The annotation is often narrower than what the code takes.
        return (
            entry
            if not entry.integer
            else replace(entry, real=True, leans_integer=not entry.real or entry.leans_integer)
        )
    if entry and entry.leans_integer:
        return entry
    if wants.TOKEN_NAMES.fullmatch(name) and not name.endswith("_positions"):
        return _TOKENS
    guess = wants.by_name(name)
    return guess if guess.item or guess.mapping or not guess.leans_integer else _PLAIN_ITEM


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
