"""Lowers a pure function once its calls have cost as much as that will, and runs the result while its guards hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retorch.graphs import floats, passes
from retorch.graphs.graph import Graph, Node
from retorch.graphs.lowering import MOST_NODES, Tracer
from retorch.graphs.source import Source, run_steps


def calls_before_lowering(steps: int, elements: int) -> int:
    """From sizes and not from a clock, so that a script gives the same last digits at each run."""
    microseconds = 100 + 60 * steps + elements / 100
    return round(1 + (500 + 400 * steps) / microseconds)


class Replay:
    """`function` takes a tensor of inputs and then the data, and gives a tensor.

    Unless it `may_assume`, the rules keep their general formulas, and no guard of theirs has to be read.
    """

    def __init__(self, function: Callable[..., Tensor], due: int, may_assume: bool = True) -> None:
        self._function, self.due, self._slow_calls, self._may_assume = function, due, 0, may_assume
        self.lowered_calls = 0
        self._barred: set[int] = set()
        self.program: Program | None = None
        self.obstacle: str | None = None

    def __call__(self, inputs: Tensor, data: Sequence[Tensor]) -> Tensor:
        if self.program and (result := self.program.run(inputs, data, self._barred)) is not None:
            self.lowered_calls += 1
            return result
        self._slow_calls += 1
        if self._slow_calls <= self.due or self.obstacle:
            return self._function(inputs, *data)
        barred = self._barred if self._may_assume else range(MOST_NODES)
        tracer, self._slow_calls = Tracer([inputs, *data], True, barred), 0
        with tracer.tracing():
            result = self._function(inputs, *data)
        graph, self.obstacle = tracer.finish([result]), tracer.obstacle
        if not self.obstacle:
            self.program = Program(graph, tracer.guards, inputs)
            # A graph that keeps missing is lowered ever more rarely.
            self.due = 2 * self.due + 1
        return result


class Program:
    """What follows from the data alone is its prelude, which runs once for each set of data."""

    def __init__(self, graph: Graph, guards: Sequence[tuple[Node, object, int | None]], like: Tensor) -> None:
        with torch.no_grad():
            passes.simplify(graph, is_pure=True)
            wanted: dict[Node, tuple[object, set[int]]] = {}
            for each, (_, value, number) in zip(graph.guards, guards, strict=True):
                if type(each) is Node:
                    wanted.setdefault(each, (value, set()))[1].update([number] if number else [])
            graph.guards = tuple(wanted)
            self._expected = [each[0] for each in wanted.values()]
            self._assumptions = [each[1] for each in wanted.values()]
            if like.is_cpu and like.dtype == torch.float64:
                floats.to_floats(graph)
            elif wanted:
                graph.nodes.append(flags := Node(_read_together, graph.guards))
                graph.guards = flags  # type: ignore[assignment]
        varying = {graph.inputs[0]}
        for node in graph.nodes:
            if node.is_mutable() or any(each in varying for each in node.sources()):
                varying.add(node)
        graph.nodes.sort(key=varying.__contains__)
        passes.reuse_memory(graph, varying)
        passes.call_directly(graph)
        self.size = len(varying) - 1
        source = Source(graph, (graph.outputs[0], graph.guards), len(graph.nodes) - self.size)
        self._prelude, self._steps, self._ieee_steps = source.prelude, source.steps(), source.steps(floats.IEEE)
        self._data: Sequence[Tensor] | None = None
        self._values: dict[int, Any] = {}

    def run(self, inputs: Tensor, data: Sequence[Tensor], barred: set[int]) -> Tensor | None:
        """None if a guard fails. An assumption that has failed is added to `barred`."""
        try:
            with torch.inference_mode() if inputs.is_cpu else torch.no_grad():
                try:
                    result, flags = self._run(self._steps, inputs, data)
                except (ArithmeticError, ValueError):
                    with np.errstate(all="ignore"):
                        result, flags = self._run(self._ieee_steps, inputs, data)
        # It has run on past a guard, or has met an error that the function itself will report.
        except (ArithmeticError, ValueError, RuntimeError, IndexError):
            return None
        if list(flags) == self._expected:
            return result  # type: ignore[no-any-return]
        failed = zip(flags, self._expected, self._assumptions, strict=True)
        barred.update(*(numbers for flag, expected, numbers in failed if flag != expected))
        return None

    def _run(self, steps: Sequence[Callable[..., Any]], inputs: Tensor, data: Sequence[Tensor]) -> Any:
        if data is not self._data:
            self._data, self._values = None, dict(enumerate(data, 1))
            run_steps(steps[: self._prelude], self._values)
            self._data = data
        return run_steps(steps[self._prelude :], {**self._values, 0: inputs})


def _read_together(*flags: Tensor) -> list[int]:
    return torch.stack([each.reshape(()).long() for each in flags]).tolist()
