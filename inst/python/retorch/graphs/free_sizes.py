"""R code in an export whose sizes may vary. R needs numbers for them, so the code runs at several fixed sizes.

Those runs must take the same steps, but for whole numbers that are linear in a size or in a product of sizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from torch import SymInt, Tensor

from retorch import compat
from retorch.bridge.calls import arguments, callbacks
from retorch.compat import tree_flatten, tree_unflatten
from retorch.entry_points import entry_point
from retorch.graphs.graph import ITEM, Builder, Node
from retorch.rvalues import RFunction
from retorch.tensors import readings

# The largest size that is tried, and the most elements that it may give a tensor.
_MANY, _MOST = 100_003, 2**26


class UnlikeError(Exception):
    """The runs differ in more than sizes."""


class _Run(compat.PlainDispatchMode):
    """Unlike a lowering, it keeps every operator as it is, and assumes nothing."""

    def __init__(self, function: Callable[..., Any], tensors: Sequence[Tensor], sizes: dict[int, int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        flat, marks = readings.flatten(tensors)
        shapes = [[size if type(size) is int else sizes[compat.example_of(size)] for size in t.shape] for t in flat]
        inputs = [each.new_empty(shape) for each, shape in zip(flat, shapes, strict=True)]
        self._builder = Builder(inputs)
        with self:
            leaves, self.layout = tree_flatten(function(*readings.unflatten(inputs, marks)))
        outputs, self.marks = readings.flatten(leaves)
        self.sizes, self.graph = sizes, self._builder.finish(outputs)
        self.graph.nodes.append(Node(_listed, self.graph.outputs))
        self.places = {node: place for place, node in enumerate((*self.graph.inputs, *self.graph.nodes))}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(each, Tensor) for each in compat.tree_leaves(result)):
            self._builder.call(func, args, kwargs or {}, result)
        return result


@entry_point()
def call(function: RFunction, tensors: list[Tensor]) -> Any:
    try:
        return (generalised(callbacks.wrap(function, arguments.convert_returned), tensors),)
    except Exception:
        # The caller then runs it at the example's sizes, and PyTorch says which of them that has fixed.
        return None


def generalised(function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
    """Its result for `tensors`, by steps that the export records with their sizes free."""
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
    with compat.outside_trace():
        # The large run is last, since R data of its size may be huge, and has then differed already.
        for trial in (*trials[:2], {size: size for size in symbols}, trials[2]):
            runs.append(_Run(function, tensors, trial))
            if len(runs[-1].places) != len(runs[0].places):
                raise UnlikeError
            steps = [_merged_step(each, runs, symbols) for each in zip(*(run.graph.nodes for run in runs), strict=True)]
    made = readings.flatten(tensors)[0]
    for func, leaves, layout in steps:
        given = [made[runs[0].places[x]] if type(x) is Node else x() if type(x) is _Size else x for x in leaves]
        args, kwargs = tree_unflatten(given, layout)
        made.append(args[0][args[1]] if func is ITEM else func(*args, **kwargs))
    return tree_unflatten(readings.unflatten(made[-1], runs[0].marks), runs[0].layout)


@dataclass
class _Size:
    """It is computed only where the export records that."""

    factors: list[SymInt]
    slope: Any
    rest: Any

    def __call__(self) -> Any:
        return math.prod(self.factors) * self.slope + self.rest


def _merged_step(nodes: Sequence[Node], runs: list[_Run], symbols: dict[int, SymInt]) -> tuple[Any, list[Any], Any]:
    leaves, layouts = zip(*(tree_flatten((node.args, node.kwargs or {})) for node in nodes), strict=True)
    if any(each.function != nodes[0].function for each in nodes) or any(each != layouts[0] for each in layouts):
        raise UnlikeError
    return nodes[0].function, [_merged(values, runs, symbols) for values in zip(*leaves, strict=True)], layouts[0]


def _merged(values: Sequence[Any], runs: list[_Run], symbols: dict[int, SymInt]) -> Any:
    """One argument of one step, as each run has it."""
    first = values[0]
    places = {run.places[each] if type(each) is Node else None for each, run in zip(values, runs, strict=True)}
    if len(places) == 1 and (type(first) is Node or all(_is_same(each, first) for each in values)):
        return first
    if all(type(each) in (int, float) for each in values):
        for group in (each for count in range(len(symbols)) for each in combinations(symbols, count + 1)):
            sizes = [math.prod(run.sizes[each] for each in group) for run in runs]
            slope = (values[1] - first) // (sizes[1] - sizes[0])
            if len(rests := {value - slope * size for value, size in zip(values, sizes, strict=True)}) == 1:
                return _Size([symbols[each] for each in group], slope, rests.pop())
    raise UnlikeError


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and one is not other:
        # R's data. Any other tensor has no values to compare, and fails.
        return bool(np.array_equal(compat.real_values(one), compat.real_values(other), equal_nan=True))
    return one is other or (type(one) is type(other) and repr(one) == repr(other))


def _listed(*values: Any) -> list[Any]:
    return list(values)
