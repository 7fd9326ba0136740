"""Calls that change nothing, without the handlers that R sets up for the dispatcher.

A shortcut never raises. Whenever there is more to do (a collection, a warning, an error, a fork, a trace) it answers
None, and R asks the dispatcher. To run such a call twice is safe. What a hook raises meanwhile is kept for the
dispatcher to report.
"""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable
from functools import cache, partial
from os import getpid
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, strided

from retorch import compat, entry_points, recording
from retorch.bridge.calls import forks, plans
from retorch.bridge.wire import results
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.memory import collector, retry
from retorch.memory.gauges import SMALLEST_TRACKED
from retorch.tensors import fallback, following, operators, readings
from retorch.tensors.rounding import LARGEST_EXACT_FLOAT

_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_ORDINARY = (
    RuntimeError,
    SystemError,
    NotImplementedError,
    TypeError,
    ValueError,
    IndexError,
    AttributeError,
    OverflowError,
)
_HOMES = ("torch", "torch.nn.functional", "torch._C._nn", "torch._C._linalg", "torch._C._special")
raised: list[Exception] = []


class Shortcut:
    """R subscripts it with the arguments. `function` takes them as one list, and may decline with None."""

    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        self._function = function

    def __getitem__(self, values: list[Any]) -> Any:
        if perf_counter() >= collector.next_check or getpid() != forks.first_pid or recording.recorder:
            return None
        shown_before, warnings.showwarning = warnings.showwarning, _give_up
        try:
            result = self._function(values)
            if type(result) is not Tensor:
                return results.write(result)
            if result.layout is not strided or result.nbytes >= SMALLEST_TRACKED:
                collector.note(result)
            return result
        except Exception as error:
            # Such as that by which gradient checkpointing stops a recomputation. A second run would be one too many.
            if type(error) not in _ORDINARY and not isinstance(error, torch.OutOfMemoryError | RetorchError):
                raised.append(error)
            return None
        finally:
            warnings.showwarning = shown_before


def _give_up(message: Warning | str, *_: Any, **__: Any) -> None:
    # PyTorch gives this one only once in a process.
    fallback.absorbs(str(message))
    # Makes Python forget that it has shown the warning, so that the dispatcher's try gives it again.
    with warnings.catch_warnings():
        raise RuntimeError(message)


def for_operators() -> dict[str, Shortcut]:
    """Only where R and Python agree, so that it does not matter who calls."""
    symbols = [symbol for symbol in operators.ON_FLOATS if symbol != "%/%"]
    shortcuts = {symbol: Shortcut(_operator(symbol)) for symbol in symbols}
    return shortcuts | {"%*%": Shortcut(_product)}


def _operator(symbol: str) -> Callable[[list[Any]], Any]:
    function = operators.ARITHMETIC.get(symbol) or partial(operators.apply, symbol)

    def run(operands: list[Any]) -> Any:
        left, right = operands
        # R has rules of its own for integers, for large numbers and for zeros that are not stored.
        for each in operands:
            if type(each) is float:
                if each > LARGEST_EXACT_FLOAT:
                    return None
            elif not (type(each) in _TENSORS and each.is_floating_point() and each.layout is strided):
                return None
        is_vector_and_matrix = type(left) is not float and type(right) is not float and left.ndim + right.ndim == 3
        if is_vector_and_matrix or readings.of(left) or readings.of(right):
            operands = readings.aligned(operands)
            return readings.inherit(function(*operands), operands)
        return function(left, right)

    return run


def _product(operands: list[Any]) -> Any:
    left, right = operands
    is_plain = type(left) in _TENSORS and type(right) in _TENSORS and left.is_floating_point()
    return readings.of_product(left @ right, left) if is_plain and left.ndim > 1 and right.ndim > 1 else None


@entry_point()
def for_entry_point(path: str) -> Shortcut:
    entry = entry_points.find(path)
    assert entry.repeatable and not entry.raw_arguments
    function = entry.function
    return Shortcut(lambda values: function(*values))


@entry_point()
def for_method(name: str) -> Shortcut | None:
    """R gives the tensor, the names of the arguments, and the arguments."""
    if not (compat.is_native_method(name) and (name in ("item", "size", "dim", "numel") or _is_pure(name))):
        return None

    def run(request: list[Any]) -> Any:
        owner, labels, values = request
        return _call(getattr(owner, name), owner, labels, values) if type(owner) in _TENSORS else None

    return Shortcut(run)


@entry_point()
def for_function(function: Any) -> Shortcut | None:
    """R gives the names of the arguments, and the arguments."""
    is_function = type(function) in (types.BuiltinFunctionType, types.FunctionType)
    if not (is_function and function.__module__ in _HOMES and _is_pure(function.__name__)):
        return None

    @cache
    def may_repeat(count: int, *labels: str) -> bool:
        return retry.is_repeatable_call(function, [None] * count, set(labels))

    def run(request: list[Any]) -> Any:
        labels, values = request
        names = (labels,) if type(labels) is str else labels or ()
        return _call(function, None, labels, values) if may_repeat(len(values), *names) else None

    return Shortcut(run)


def _call(callee: Any, owner: object, labels: str | list[str] | None, values: list[Any]) -> Any:
    return following.call(callee, [owner, *values], lambda: _run(callee, owner, labels, values))


def _run(callee: Any, owner: object, labels: str | list[str] | None, values: list[Any]) -> Any:
    if labels is None:
        for each in values:
            if type(each) not in _TENSORS:
                return callee(*plans.converted(callee, owner, values, None))
        return callee(*values)
    if isinstance(labels, str):
        (value,) = plans.converted(callee, owner, values, [labels])
        return callee(**{labels: value}) if labels else callee(value)
    positional, keywords = plans.by_name(labels, plans.converted(callee, owner, values, labels))
    return callee(*positional, **keywords)


def _is_pure(name: str) -> bool:
    """Whether it is an operator of PyTorch's that takes tensors, gives tensors, and neither writes nor draws."""
    operator = getattr(torch.ops.aten, name, None)
    if not operator or name.endswith("_"):
        return False
    forms = [(form, compat.schema_of(form)) for form in (getattr(operator, each) for each in operator.overloads())]
    on_tensors = [
        (form, schema) for form, schema in forms if schema.arguments and "Tensor" in str(schema.arguments[0].type)
    ]
    return bool(on_tensors) and all(
        schema.returns and torch.Tag.nondeterministic_seeded not in form.tags for form, schema in on_tensors
    )
