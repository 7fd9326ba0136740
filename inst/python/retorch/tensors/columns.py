"""Follows the n x 1 results of `%*%`, and R's own such matrices, and warns where one broadcasts against n values.

R pairs the two, and PyTorch makes an n x n matrix of them. A column that was made in PyTorch's own words, as by
unsqueeze(), is meant to broadcast, and is not followed.
"""

from __future__ import annotations

import re
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from retorch.rvalues import RNamedList

# By id. It is empty in most programs, and then nothing here costs more than a look at it.
marked: dict[int, weakref.ref[Tensor]] = {}
count = 0  # of all that were ever marked

_DEEPEST = 4
# These broadcast and then reduce, so their result does not show it.
_REDUCES = re.compile(r".*_loss|kl_div|dist|allclose|cosine_similarity|pairwise_distance|linalg_vecdot")
# These take a vector for another purpose, and may give a square by chance.
_DOES_NOT_BROADCAST = re.compile(r"linear|addmm|__getitem__|index_select|repeat_interleave|kron|einsum")


def mark(result: Any) -> Any:
    global count
    if isinstance(result, Tensor) and not result.is_nested and result.ndim > 1:
        rows, width = result.shape[-2:]
        if width == 1 and rows > 1 and id(result) not in marked:
            marked[id(result)] = weakref.ref(result, partial(marked.pop, id(result)))
            count += 1
    return result


def are_among(values: Sequence[Any]) -> bool:
    return any(id(each) in marked for each in _tensors_in(values))


def follow(name: str, values: Sequence[Any], result: Any) -> Any:
    """For one operator that has run, with a marked tensor among its `values`."""
    results = [each for each in (result if isinstance(result, tuple | list) else [result]) if _is_plain(each)]
    for rows in {each.shape[-2] for each in values if id(each) in marked and each.ndim > 1}:
        if any(_is_plain(each) and each.shape == (rows,) for each in values) and not _DOES_NOT_BROADCAST.fullmatch(
            name
        ):
            is_square = any(each.shape[-2:] == (rows, rows) for each in results)
            if is_square or _REDUCES.fullmatch(name):
                _warn(rows)
    for each in results:
        mark(each)
    return result


def watched(run: Callable[[], Any], values: Sequence[Any]) -> Any:
    """Runs a call that has a marked tensor within its `values`, and follows each operator that it uses."""
    for each in values[1:]:
        # As in pyro.sample(name, distribution, obs), which pairs the two only later.
        if isinstance(each, Distribution) and each.batch_shape[-1:] == (1,) and are_among([each]):
            shape = each.batch_shape[-2:-1]
            if shape and any(_is_plain(other) and other.shape == shape for other in values):
                _warn(shape[0])
    with _Follower():
        return run()


class _Follower(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        values = (*args, *(kwargs or {}).values())
        return follow(getattr(func, "__name__", ""), values, result) if are_among(values) else result


def _is_plain(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_nested and not torch.nn.parameter.is_lazy(value)


def _tensors_in(values: Any, depth: int = 0) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif depth < _DEEPEST:
            if isinstance(value, Distribution):
                yield from _tensors_in(vars(value).values(), depth + 1)
            elif isinstance(value, RNamedList):
                yield from _tensors_in(value.values, depth + 1)
            elif type(value) in (list, tuple, dict):
                yield from _tensors_in(value.values() if type(value) is dict else value, depth + 1)


def _warn(rows: int) -> None:
    warnings.warn(
        f"A {rows} x 1 matrix, such as `%*%` gives, was broadcast against a vector of {rows} to {rows} x {rows}. "
        "To pair them as R does, write `c(X %*% b)` or `X$matmul(b)`. For all pairs, write `t(v)` for the vector.",
        stacklevel=2,
    )
