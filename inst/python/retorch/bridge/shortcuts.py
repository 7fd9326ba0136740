"""The commonest calls at a fraction of the dispatcher's cost: operators on floats, and methods that take tensors.

A shortcut never calls R and never raises, so R needs no handlers around it. Whenever there is anything more to do (a
collection, a warning, an error, a fork) it answers None, and R asks the dispatcher. Only calls that change nothing
have one, so to run them twice is safe. What a hook raises meanwhile is kept for the dispatcher to report.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from os import getpid
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, strided

from retorch import compat
from retorch.bridge import forks
from retorch.entry_points import entry_point
from retorch.memory import collector
from retorch.memory.gauges import SMALLEST_TRACKED
from retorch.tensors import columns
from retorch.tensors.operators import ON_FLOATS

_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_ORDINARY = (RuntimeError, NotImplementedError, TypeError, ValueError, IndexError, AttributeError, OverflowError)
raised: list[Exception] = []


class Shortcut:
    """R subscripts it with the operands, which is reticulate's cheapest way in."""

    def __init__(self, function: Callable[..., Any], is_operator: bool) -> None:
        self._function, self._is_operator = function, is_operator

    def __getitem__(self, operands: list[Any]) -> Any:
        if perf_counter() >= collector.next_check or getpid() != forks.first_pid:
            return None
        shown_before, warnings.showwarning = warnings.showwarning, _give_up
        try:
            for each in operands:
                if type(each) not in _TENSORS:
                    if not (self._is_operator and type(each) is float):
                        return None
                # R has rules of its own for integers, for zeros that are not stored, and for vectors.
                elif self._is_operator and not (
                    each.is_floating_point()
                    and each.layout is strided
                    and (each.ndim != 1 or self._takes_vector(*operands))
                ):
                    return None
            result = self._function(*operands)
            if type(result) is float:
                return result
            if self._function is torch.matmul and self._is_operator:
                columns.mark(result)
            elif columns.marked and (id(operands[0]) in columns.marked or id(operands[-1]) in columns.marked):
                columns.follow(self._function.__name__, operands, result)
            if result.layout is not strided or result.nbytes >= SMALLEST_TRACKED:
                collector.note(result)
            return result
        except Exception as error:
            # Such as that by which gradient checkpointing stops a recomputation. A second run would be one too many.
            if type(error) not in _ORDINARY and not isinstance(error, torch.OutOfMemoryError):
                raised.append(error)
            return None
        finally:
            warnings.showwarning = shown_before

    def _takes_vector(self, left: Any, right: Any) -> bool:
        return self._function is not torch.matmul and getattr(left, "ndim", 0) + getattr(right, "ndim", 0) != 3


def _give_up(message: Warning | str, *_: Any, **__: Any) -> None:
    # Makes Python forget that it has shown the warning, so that the dispatcher's try gives it again.
    with warnings.catch_warnings():
        raise RuntimeError(message)


def for_operators() -> dict[str, Shortcut]:
    """Those in which R and Python agree, so that it does not matter who calls."""
    functions = {**ON_FLOATS, "%*%": torch.matmul}
    return {symbol: Shortcut(function, True) for symbol, function in functions.items() if symbol != "%/%"}


@entry_point()
def for_method(name: str) -> Shortcut | None:
    """For a method that is an operator of PyTorch's, gives one tensor, and neither writes nor draws."""
    if name == "item":
        return Shortcut(_float_item, False)
    method, operator = getattr(Tensor, name, None), getattr(torch.ops.aten, name, None)
    if method is None or not compat.is_native_method(name) or name.endswith("_") or not operator:
        return None
    forms = [getattr(operator, form) for form in operator.overloads()]
    on_tensors = [form for form in forms if _types(compat.schema_of(form).arguments[:1]) == ["Tensor"]]
    is_plain = all(
        _types(compat.schema_of(form).returns) == ["Tensor"] and torch.Tag.nondeterministic_seeded not in form.tags
        for form in on_tensors
    )
    return Shortcut(method, False) if on_tensors and is_plain else None


def _types(arguments: list[Any]) -> list[str]:
    return [str(each.type) for each in arguments]


def _float_item(tensor: Tensor) -> float | None:
    """An int may be too large for reticulate."""
    return float(tensor.item()) if tensor.is_floating_point() else None
