"""Follows the marks of readings.py through a call under `$`.

It has PyTorch's meaning. Where that would undo R's, as by making a square of a column and a vector, it is refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from retorch.rvalues import RNamedList
from retorch.tensors import readings

_DEEPEST = 4
_CONTAINERS = (list, tuple, dict, RNamedList, Distribution)
# Elementwise, though PyTorch does not tag them so.
_UNTAGGED = re.compile(r"subtract|multiply|divide|clip|softplus|log_?sigmoid")
_COPIES = re.compile(r"detach|to|type_as|float|double|half|long|int|bool|cpu|cuda|contiguous")
# These broadcast and then reduce, so their result does not show it.
_REDUCES = re.compile(r".*_loss|kl_div|dist|allclose|cosine_similarity|pairwise_distance|linalg_vecdot")
# These take a vector for another purpose, and may give a square by chance.
_DOES_NOT_BROADCAST = re.compile(r"linear|addmm|__getitem__|index_select|repeat_interleave|kron|einsum")


@cache
def is_elementwise(name: str) -> bool:
    operator: Any = getattr(torch.ops.aten, name, None) if name.isidentifier() and name[0] != "_" else None
    forms = [getattr(operator, each) for each in operator.overloads()] if hasattr(operator, "overloads") else []
    return any(torch.Tag.pointwise in form.tags for form in forms) or bool(_UNTAGGED.fullmatch(name))


def call(callee: Any, values: Sequence[Any], run: Callable[[], Any]) -> Any:
    """`values` are the callee's owner and then its arguments."""
    for each in _all_tensors_in(values):
        if hasattr(each, readings.ATTRIBUTE):
            break
    else:
        return run()
    tensors = _tensors_in(values)
    if not (clash := _clash(tensors)):
        return _follow(getattr(callee, "__name__", ""), tensors, run())
    # As in pyro.sample(name, distribution, obs), which pairs the two only later.
    if any(isinstance(each, Distribution) and each.batch_shape == clash[1].shape for each in values[1:]):
        raise readings.refusal(*clash)
    with _Follower():
        return run()


class _Follower(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, tensors = getattr(func, "__name__", ""), _tensors_in([args, kwargs])
        clash = _clash(tensors)
        if clash and (is_elementwise(name) or _REDUCES.fullmatch(name)):
            raise readings.refusal(*clash)
        result = func(*args, **(kwargs or {}))
        may_be_square = clash and readings.is_column(clash[1]) and not _DOES_NOT_BROADCAST.fullmatch(name)
        if clash and may_be_square and any(each.shape[-2:] == clash[0].shape * 2 for each in _tensors_in([result])):
            raise readings.refusal(*clash)
        return _follow(name, tensors, result)


def _clash(tensors: list[Tensor]) -> tuple[Tensor, Tensor] | None:
    """A vector and an array that only R's words would pair by rows."""
    vectors = [each for each in tensors if each.ndim == 1]
    for array in [each for each in tensors if each.ndim > 1] if vectors else ():
        for vector in vectors:
            is_from_r = readings.of(array) == readings.COLUMN or readings.of(vector) == readings.DOWN
            if is_from_r and vector.shape[0] > 1 and vector.shape[0] in array.shape[:-1]:
                return vector, array
    return None


def _follow(name: str, tensors: list[Tensor], result: Any) -> Any:
    if _COPIES.fullmatch(name):
        return readings.inherit(result, tensors[:1])
    if is_elementwise(name) and not name.endswith("_") and isinstance(result, Tensor):
        return readings.inherit(result, tensors)
    if shapes := [each.shape[-2:] for each in tensors if readings.of(each) == readings.COLUMN]:
        for each in _tensors_in([result]):
            readings.mark(each, readings.COLUMN if each.shape[-2:] in shapes else None)
    return result


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """Those that have a shape."""
    return [each for each in _all_tensors_in(values) if not (each.is_nested or torch.nn.parameter.is_lazy(each))]


def _all_tensors_in(values: Iterable[Any], depth: int = 0) -> list[Tensor]:
    found = []
    for value in values:
        # Every call comes here, and isinstance() is slow to say no.
        if value is None or type(value) is float:
            continue
        if isinstance(value, Tensor):
            found.append(value)
        elif depth < _DEEPEST and isinstance(value, _CONTAINERS):
            parts = value if isinstance(value, list | tuple | dict) else vars(value)
            found += _all_tensors_in(parts.values() if isinstance(parts, dict) else parts, depth + 1)
    return found
