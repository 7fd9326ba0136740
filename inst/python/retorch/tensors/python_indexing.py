"""`x$py[...]`: PyTorch's own indexing, with views and in place."""

from __future__ import annotations

import re
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.rvalues import RVector, describe
from retorch.tensors.creation import whole_number
from retorch.tensors.from_r import Place, to_tensor
from retorch.tensors.indexing import EMPTY

_NUMBER = r"\s*([+-]?[0-9]+)?\s*"
_SLICE = re.compile(f"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?")
_WORDS = {"...": Ellipsis, "None": None, EMPTY: slice(None)}


def get(tensor: torch.Tensor, indices: list[Any]) -> torch.Tensor:
    return tensor[_key(indices, tensor.device)]


def put(tensor: torch.Tensor, indices: list[Any], value: object) -> None:
    if not isinstance(value, torch.Tensor):
        value = to_tensor(value, "value", Place(tensor.device), tensor.dtype)
    tensor[_key(indices, tensor.device)] = value


def _key(indices: list[Any], device: torch.device) -> tuple[Any, ...]:
    return tuple(_index(index, f"index {number}", device) for number, index in enumerate(indices, 1))


def _index(index: object, label: str, device: torch.device) -> object:
    if index is None or isinstance(index, torch.Tensor | bool | slice):
        return index
    if isinstance(index, str):
        if index.strip() in _WORDS:
            return _WORDS[index.strip()]
        if bounds := _SLICE.fullmatch(index):
            return slice(*(None if bound is None else int(bound) for bound in bounds.groups()))
        hint = 'Each index is its own argument: a number, a slice such as "1:3" or "::2", "...", or NULL for None.'
        raise RetorchError("argument", f"Cannot read {describe(index)} as a slice.", hint)
    if not isinstance(index, RVector) or index.is_scalar:
        return whole_number(index, label)
    if index.missing() is None and not index.is_whole():
        raise RetorchError("argument", f"`{label}` must hold whole numbers.", argument=label)
    return to_tensor(index, label, Place(device), torch.bool if index.type == "logical" else torch.int64)
