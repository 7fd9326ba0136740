"""`x$py[...]`: PyTorch's own indexing, with views and in place."""

from __future__ import annotations

import re
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RVector, describe
from retorch.tensors.creation import whole_number
from retorch.tensors.from_r import Place, to_tensor
from retorch.tensors.subscripts import EMPTY

# paste() writes 100000 as 1e+05.
_NUMBER = r"\s*([+-]?[0-9]+(?:(?:[.][0-9]+)?e[+][0-9]{2})?)?\s*"
_SLICE = re.compile(f"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?")
_SYMBOLS = torch.SymInt | torch.fx.Proxy
_WORDS = {"...": Ellipsis, "None": None, EMPTY: slice(None)}


@entry_point(repeatable=True)
def get(tensor: torch.Tensor, indices: list[Any]) -> torch.Tensor:
    return tensor[_key(indices, tensor.device)]


@entry_point()
def put(tensor: torch.Tensor, indices: list[Any], value: object) -> None:
    if not isinstance(value, torch.Tensor):
        value = to_tensor(value, "value", Place(tensor.device), tensor.dtype)
    tensor[_key(indices, tensor.device)] = value


@entry_point(repeatable=True)
def make_slice(start: object, stop: object, step: object) -> slice:
    """pt_slice()."""
    bounds = {"from": start, "to": stop, "by": step}
    made = slice(*(None if each is None else _bound(each, label) for label, each in bounds.items()))
    if made.step == 0:
        raise RetorchError("argument", "`by` cannot be 0.", argument="by")
    return made


def _bound(value: object, label: str) -> Any:
    if isinstance(value, _SYMBOLS):
        return value
    is_one_number = isinstance(value, torch.Tensor) and value.numel() == 1
    return whole_number(value.item() if isinstance(value, torch.Tensor) and is_one_number else value, label)


def _key(indices: list[Any], device: torch.device) -> tuple[Any, ...]:
    return tuple(_index(index, f"index {number}", device) for number, index in enumerate(indices, 1))


def _index(index: object, label: str, device: torch.device) -> object:
    if index is None or isinstance(index, torch.Tensor | bool | slice | _SYMBOLS):
        return index
    if isinstance(index, str):
        if index.strip() in _WORDS:
            return _WORDS[index.strip()]
        if bounds := _SLICE.fullmatch(index):
            return slice(
                *(
                    None if bound is None else whole_number(float(bound) if "e" in bound else int(bound), label)
                    for bound in bounds.groups()
                )
            )
        hint = 'Each index is its own argument: a number, a slice such as "1:3" or "::2", "...", or NULL for None.'
        raise RetorchError(
            "argument", f"Cannot read {describe(index)} as a slice.", hint, "For computed bounds, use `pt_slice()`."
        )
    if index is Ellipsis:
        return index
    if type(index) is list:
        items = [_index(each, label, device) for each in index]
        if not all(isinstance(each, int | list | torch.Tensor) for each in items):
            raise RetorchError(
                "argument", f"A list as `{label}` must hold whole numbers.", "Give each dimension its own argument."
            )
        return [each.tolist() if isinstance(each, torch.Tensor) else each for each in items]
    if not isinstance(index, RVector) or index.is_scalar:
        return whole_number(index, label)
    if index.missing() is None and not index.is_whole():
        raise RetorchError("argument", f"`{label}` must hold whole numbers.", argument=label)
    return to_tensor(index, label, Place(device), torch.bool if index.type == "logical" else torch.int64)
