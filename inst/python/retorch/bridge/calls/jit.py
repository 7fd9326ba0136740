"""R code under torch.jit.trace(), which would freeze each size or value that is read. The trace checks them instead."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from retorch.tensors.to_r import is_jit_tracing

_WITH_LOGICALS = ("eq", "ne", "and", "or", "xor", "rand", "ror", "add", "sub", "mul")
_READS = frozenset(
    {"__bool__", "__len__", "__int__", "__index__", "__float__", "__complex__", "item", "numpy", "tolist"}
    | {"__array__", "equal", "allclose", "is_nonzero"}
)


@contextlib.contextmanager
def checking_reads() -> Iterator[None]:
    with warnings.catch_warnings(), _Reads():
        # R's data is constant.
        warnings.filterwarnings("ignore", "torch.from_numpy results are registered as constants")
        yield


@cache
def _check() -> Any:
    """A trace drops a step whose result is not used, but not a scripted one that may raise."""
    return torch.jit.script(_require_same)


def _require_same(now: Tensor, then: Tensor) -> Tensor:
    if now.size() != then.size() or not bool(((now == then) | (now.isnan() & then.isnan())).all()):
        raise ValueError(
            "This trace holds only for sizes or values like those of its example, since R code has read them. "
            "Trace it again with this input, or use `$` methods, with `torch$where()` in place of an `if`."
        )
    return now


class _Reads(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name.strip("_") in _WITH_LOGICALS and len(args) == 2 and type(args[1]) is bool:
            # The tracer fails on a tensor beside a Python bool.
            args = (args[0], args[0].new_full((), int(args[1]), dtype=torch.bool))
        if name not in _READS or not is_jit_tracing():
            return func(*args, **(kwargs or {}))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = func(*args, **(kwargs or {}))
            for each in [each for each in args if isinstance(each, Tensor)]:
                now: Any = each.size(0) if name == "__len__" else each != 0 if name == "__bool__" else each.detach()
                then = torch.tensor(now.tolist(), dtype=now.dtype, device=now.device)
                _check()(now, then.reshape([int(extent) for extent in now.shape]))
        return result
