"""The traces of one function, by signature."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from retorch import compat, notices, recording
from retorch.compat import tree_flatten, tree_unflatten
from retorch.conditions import RetorchError
from retorch.graphs import ambient, steps
from retorch.graphs.recorder import ChangedFormError, Trace, record
from retorch.rvalues import describe
from retorch.tensors import readings, strong_zeros

MOST_TRACES = 32
_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype, torch.device)
_ARGUMENTS = (*_PLAIN, torch.Tensor, torch.nn.Module, torch.Generator)

# Gives the tensors of a result, and what it takes to put the result together from them.
Flat = tuple[Sequence[Any], Any]
OfTensors = Callable[[Sequence[torch.Tensor]], Flat]


@dataclass
class _Entry:
    signature: Hashable
    trace: Trace | None  # None if the function runs in R at every call
    layout: Any
    marks: Any  # those of the outputs


class Cache:
    def __init__(self, backend: str = "eager", checks_lookups: bool = True) -> None:
        self.traced = 0
        self.cause: str | None = None
        self._checks_lookups = checks_lookups
        self._backend = backend
        self._entries: list[_Entry] = []  # the latest used first

    def run(self, function: OfTensors, others: Hashable, tensors: Sequence[torch.Tensor]) -> Flat:
        """`function` takes `tensors`, and `others` stands for its other arguments."""
        if recording.recorder:
            return function(tensors)
        inputs, marks = readings.flatten(tensors)
        signature = (others, marks, signature_of(inputs), ambient.current())
        for place, entry in enumerate(self._entries):
            if entry.signature == signature and (entry.trace is None or entry.trace.guards.hold()):
                if place:
                    self._entries.insert(0, self._entries.pop(place))
                try:
                    if entry.trace:
                        outputs = entry.trace.run(*inputs)
                        return readings.unflatten(outputs, entry.marks), entry.layout
                except ChangedFormError:
                    given_up, entry.trace = entry.trace, None
                    self._tell("the size or the type of a step's result depends on a tensor's values")
                    if given_up and given_up.has_effects:
                        raise
                return function(tensors)
        return self._trace(lambda given: function(readings.unflatten(given, marks)), signature, inputs)

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """For a function whose arguments and result are Python's: tensors, plain values, and containers of them."""
        leaves, structure = tree_flatten((args, kwargs))
        if unlisted := [each for each in leaves if not isinstance(each, _ARGUMENTS)]:
            self._tell(f"an argument is {describe(unlisted[0])}")
            return function(*args, **kwargs)
        others = [None if isinstance(each, torch.Tensor) else (type(each), each) for each in leaves]
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]

        def of_tensors(inputs: Sequence[torch.Tensor]) -> Flat:
            left = iter(inputs)
            filled = [next(left) if isinstance(each, torch.Tensor) else each for each in leaves]
            given, named = tree_unflatten(filled, structure)
            return _flat(function(*given, **named))

        outputs, layout = self.run(of_tensors, (structure, *others), tensors)
        return outputs[0] if layout.is_leaf() else tree_unflatten(outputs, layout)

    def latest(self) -> Trace | None:
        return self._entries[0].trace if self._entries else None

    def clear(self) -> None:
        self._entries.clear()

    def _trace(self, function: OfTensors, signature: Hashable, tensors: Sequence[torch.Tensor]) -> Flat:
        layouts = []

        def outputs_alone(inputs: Sequence[torch.Tensor]) -> Sequence[Any]:
            outputs, layout = function(inputs)
            outputs, marks = readings.flatten(outputs)
            layouts.extend([layout, marks])
            return outputs

        trace, outputs = record(outputs_alone, tensors)
        if isinstance(trace, str):
            self._tell(trace)
        else:
            trace.guards.lookups = trace.guards.lookups if self._checks_lookups else None
            # A backend would fuse the steps that the guard of ifelse() hooks.
            if self._backend != "eager" and not any(each.function is strong_zeros.guard for each in trace.graph.nodes):
                trace.run = _through_backend(trace.run, self._backend)
            elif trace.is_static and trace.has_backward and _is_plain_training(tensors):
                trace.run = steps.TrainingStep(trace.run)
        entry = _Entry(signature, None if isinstance(trace, str) else trace, *layouts)
        self._entries[:] = [entry, *self._entries[: MOST_TRACES - 1]]
        self.traced += 1
        if self.traced == MOST_TRACES + 1:
            cure = "Keep shapes fixed, pass a changing number as a tensor, and call `train()` or `eval()` outside it."
            warnings.warn(
                f"A compiled function has been traced {self.traced} times, which is slow. {cure}", stacklevel=2
            )
        return readings.unflatten(outputs, layouts[1]), layouts[0]

    def _tell(self, cause: str) -> None:
        if self.cause is None:
            notices.pending.append(f"Compiled code runs in R at every call, which is slower, since {cause}.")
        self.cause = cause


def signature_of(tensors: Sequence[torch.Tensor]) -> Hashable:
    """It also says which of them are one and the same, since a trace cannot tell those apart."""
    places = [id(each) for each in tensors]
    return tuple(
        (t.shape, t.dtype, t.device, t.requires_grad, t.stride() if t.layout is torch.strided else t.layout, first)
        for t, first in zip(tensors, map(places.index, places), strict=True)
    )


def _is_plain_training(inputs: Sequence[torch.Tensor]) -> bool:
    modes = ambient.current()
    return modes.has_grad and not modes.autocast and not any(each.requires_grad for each in inputs)


def _flat(result: object) -> Flat:
    leaves, structure = tree_flatten(result)
    for each in leaves:
        if recording.recorder and not isinstance(each, (*_PLAIN, torch.Tensor)):
            recording.recorder.cause = f"its result holds {describe(each)}"
    return leaves, structure


def _through_backend(graph: Callable[..., Any], backend: str) -> Callable[..., Any]:
    compiled = torch.compile(graph, backend=backend, dynamic=False)

    def run(*args: Any) -> Any:
        try:
            return compiled(*args)
        except Exception as error:
            if not compat.is_backend_failure(error):
                raise
            hint = (
                "It needs a C++ compiler, Python's headers (python3-dev), and Triton for a GPU. The default needs none."
            )
            reason = str(error).strip().splitlines()[:2]
            raise RetorchError("compile", f"The backend {backend} failed.", *reason, hint, reason="backend") from error

    return run
