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
from retorch.tensors.copies import refusing

_CONSTRUCTORS = ("tensor", "new_tensor", "as_tensor", "asarray")
_sent = WeakIdKeyDictionary()


@entry_point(repeatable=True)
def send(data: Any) -> Tensor | None:
    """Also for the tensors that sapply() has given in place of such an array."""
    for each in tree_leaves(data):
        if isinstance(each, Tensor) and each.grad_fn is not None:
            _sent[each] = True
    return data if isinstance(data, Tensor) else None


def take(data: object) -> list[Tensor]:
    """Those in `data`. They were sent for one call, and are ordinary tensors afterwards."""
    return [each for each in tree_leaves(data) if isinstance(each, Tensor) and _sent.pop(each, False)] if _sent else []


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
        if not is_cut or name.endswith(("_like", "detach")):
            return result
        return refusing(result, arrays, name, text) if data is None else data.to(result, copy=True)

    return run


def _stacked(data: Any, like: Tensor) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(each, like) for each in data])
    return torch.as_tensor(data, dtype=like.dtype, device=like.device)
