"""The names that a vector had in R. A tensor shows none, but a loss's class weights must not lose theirs in silence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from retorch import compat
from retorch.rvalues import RVector

_ATTRIBUTE = "_retorch_buffer_names"
_names = WeakIdKeyDictionary()


def of(tensor: object) -> list[str] | None:
    return _names.get(tensor) if isinstance(tensor, torch.Tensor) else None


def remember(tensor: torch.Tensor, vector: RVector) -> torch.Tensor:
    if vector.names:
        _names[tensor] = vector.names
    return tensor


def follow_call(callee: Any, values: Sequence[Any], result: Any) -> None:
    """A loss module keeps them itself, since moving it makes new tensors."""
    if isinstance(callee, type) and compat.is_loss(result):
        if named := {name: names for name, buffer in result.named_buffers(recurse=False) if (names := of(buffer))}:
            set_for_buffers(result, named)
    elif (callee is torch.tensor or callee is torch.as_tensor) and values and isinstance(values[0], RVector):
        remember(result, values[0])


def of_buffers(loss: torch.nn.Module) -> dict[str, list[str]]:
    named: dict[str, list[str]] = vars(loss).get(_ATTRIBUTE, {})
    return named


def set_for_buffers(loss: torch.nn.Module, named: dict[str, list[str]]) -> None:
    vars(loss)[_ATTRIBUTE] = named
