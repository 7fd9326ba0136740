"""R arrays on the device that R hands to PyTorch. They are numbers to the user, so a tensor made of one keeps its
gradient, where torch.tensor() would detach a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from retorch.compat import tree_leaves
from retorch.entry_points import entry_point

_CONSTRUCTORS = ("tensor", "new_tensor", "as_tensor", "asarray")
sent = WeakIdKeyDictionary()


@entry_point(repeatable=True)
def send(tensor: Tensor) -> Tensor:
    if tensor.requires_grad:
        sent[tensor] = True
    return tensor


def are_among(data: object) -> bool:
    return any(isinstance(each, Tensor) and each in sent for each in tree_leaves(data))


def keeping_gradient(callee: Callable[..., Any], values: list[Any]) -> Callable[..., Any]:
    if getattr(callee, "__name__", "") not in _CONSTRUCTORS or not are_among(values[:1]):
        return callee

    def construct(data: Any, *args: Any, **kwargs: Any) -> Any:
        data = _stacked(data, next(each for each in tree_leaves(data) if are_among(each)))
        made = callee(data.detach(), *args, **kwargs)
        return made if made.requires_grad else data.to(made, copy=True)

    return construct


def _stacked(data: Any, like: Tensor) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(each, like) for each in data])
    return torch.as_tensor(data, dtype=like.dtype, device=like.device)
