"""Lifted code in an export whose sizes may vary. R needs numbers for them, so the code runs at several fixed sizes.

Those runs must take the same steps, but for whole numbers that are linear in a size or in a product of sizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from torch import SymInt, Tensor

from retorch import compat
from retorch.bridge.calls import arguments, callbacks
from retorch.compat import TorchDispatchMode, tree_flatten, tree_leaves, tree_unflatten
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction
from retorch.tensors import readings

# The largest size that is tried, and the most elements that it may give a tensor.
_MANY, _MOST = 100_003, 2**26


class _Made(int):
    """The number of a tensor among the inputs and the results of a run."""


class _Run(TorchDispatchMode):
    def __init__(self, function: Callable[..., Any], tensors: Sequence[Tensor], sizes: dict[int, int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sizes = sizes
        self.steps: list[tuple[Any, list[Any], Any]] = []
        flat, marks = readings.flatten(tensors)
        shapes = [[size if type(size) is int else sizes[compat.example_of(size)] for size in t.shape] for t in flat]
        # All are kept, so that no id is used twice.
        self._made = [each.new_empty(shape) for each, shape in zip(flat, shapes, strict=True)]
        self._numbers = {id(each): _Made(number) for number, each in enumerate(self._made)}
        with self:
            leaves, self.layout = tree_flatten(function(*readings.unflatten(self._made[:], marks)))
        outputs, self.marks = readings.flatten(leaves)
        self._note(_listed, tuple(outputs), {})

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if made := _tensors_in(result):
            self._note(func, args, kwargs or {})
            for each in made:
                self._numbers[id(each)] = _Made(len(self._made))
                self._made.append(each)
        return result

    def _note(self, func: Any, args: Any, kwargs: Any) -> None:
        leaves, layout = tree_flatten((args, kwargs))
        self.steps.append((func, [self._numbers.get(id(each), each) for each in leaves], layout))


@entry_point()
def call(function: RFunction, tensors: list[Tensor]) -> Any:
    in_r = callbacks.wrap(function, arguments.convert_returned)
    symbols: dict[int, SymInt] = {}
    sizes: list[Any] = [size for each in tensors for size in each.shape if type(size) is not int]
    for size in sizes:
        # The comparison tells PyTorch that two sizes are taken to be one.
        bool(symbols.setdefault(compat.example_of(size), size) == size)
    large = _MANY
    while large > 40 and any(math.prod(n if type(n) is int else large for n in t.shape) > _MOST for t in tensors):
        large //= 2
    trials = [{size: start + 3 * place for place, size in enumerate(symbols)} for start in (2, 13, large)]
    runs: list[_Run] = []
    try:
        with compat.outside_trace():
            # The large run is last, since R data of its size may be huge, and has then differed already.
            for trial in (*trials[:2], {size: size for size in symbols}, trials[2]):
                runs.append(_Run(in_r, tensors, trial))
                steps = [_merged_step(each, runs, symbols) for each in zip(*(run.steps for run in runs), strict=True)]
    except Exception:
        # The caller then runs it at the example's sizes, and PyTorch says which of them that has fixed.
        return None
    made = readings.flatten(tensors)[0]
    for func, leaves, layout in steps:
        given = [made[each] if type(each) is _Made else each() if type(each) is _Size else each for each in leaves]
        args, kwargs = tree_unflatten(given, layout)
        made += _tensors_in(result := func(*args, **kwargs))
    return (tree_unflatten(readings.unflatten(result, runs[0].marks), runs[0].layout),)


class _Size:
    """It is computed only where the export records that."""

    def __init__(self, factors: list[SymInt], slope: Any, rest: Any) -> None:
        self._parts = factors, slope, rest

    def __call__(self) -> Any:
        factors, slope, rest = self._parts
        return math.prod(factors) * slope + rest


def _merged_step(steps: Sequence[Any], runs: list[_Run], symbols: dict[int, SymInt]) -> tuple[Any, list[Any], Any]:
    funcs, leaves, layouts = zip(*steps, strict=True)
    if any(each != funcs[0] for each in funcs) or any(each != layouts[0] for each in layouts):
        raise ValueError
    return funcs[0], [_merged(values, runs, symbols) for values in zip(*leaves, strict=True)], layouts[0]


def _merged(values: Sequence[Any], runs: list[_Run], symbols: dict[int, SymInt]) -> Any:
    """One argument of one step, as each run has it."""
    first = values[0]
    if all(_is_same(each, first) for each in values):
        return first
    if all(type(each) in (int, float) for each in values):
        for group in (each for count in range(len(symbols)) for each in combinations(symbols, count + 1)):
            sizes = [math.prod(run.sizes[each] for each in group) for run in runs]
            slope = (values[1] - first) // (sizes[1] - sizes[0])
            if len(rests := {value - slope * size for value, size in zip(values, sizes, strict=True)}) == 1:
                return _Size([symbols[each] for each in group], slope, rests.pop())
    raise ValueError


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and one is not other:
        # R's data. Any other tensor has no values to compare, and fails.
        return bool(np.array_equal(compat.real_values(one), compat.real_values(other), equal_nan=True))
    return one is other or (type(one) is type(other) and repr(one) == repr(other))


def _tensors_in(value: object) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def _listed(*values: Any) -> list[Any]:
    return list(values)
