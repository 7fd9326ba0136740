"""R arrays on the device that R hands to Python. They are numbers to the user, so no call may cut their gradient."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from retorch.compat import tree_leaves
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.tensors.refusing import refusing

_CONSTRUCTORS = ("tensor", "new_tensor", "as_tensor", "asarray")
_sent = WeakIdKeyDictionary()


@entry_point(repeatable=True)
def send(tensor: Tensor) -> Tensor:
    if tensor.requires_grad:
        _sent[tensor] = True
    return tensor


def among(data: object) -> list[Tensor]:
    return [each for each in tree_leaves(data) if isinstance(each, Tensor) and each in _sent] if _sent else []


def keeping_gradient(callee: Callable[..., Any], arrays: list[Tensor]) -> Callable[..., Any]:
    """`callee`, for a call that has `arrays` among its arguments."""
    name = getattr(callee, "__name__", type(callee).__name__)
    text = [f"Python's `{name}()` gives no gradient.", "If none is meant to pass through it, give it `x$detach()`."]

    @wraps(callee, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        data = _stacked(args[0], arrays[0]) if name in _CONSTRUCTORS and args else None
        with warnings.catch_warnings():
            # PyTorch warns of the cut that is mended or refused here.
            warnings.filterwarnings("ignore", "To copy construct from a tensor|Converting a tensor with requires_grad")
            result = callee(*args, **kwargs) if data is None else callee(data.detach(), *args[1:], **kwargs)
        if isinstance(result, float):
            raise RetorchError("lift", *text, function_name=name)
        is_cut = isinstance(result, Tensor) and result.is_floating_point() and not result.requires_grad
        if not is_cut or name.endswith("_like"):
            return result
        return refusing(result, arrays, name, text) if data is None else data.to(result, copy=True)

    return run


def _stacked(data: Any, like: Tensor) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(each, like) for each in data])
    return torch.as_tensor(data, dtype=like.dtype, device=like.device)
