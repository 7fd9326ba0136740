"""R functions that Python calls: hooks, closures, schedules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from retorch import recording
from retorch.bridge import results, wire
from retorch.memory import collector
from retorch.rvalues import RFunction


class RConditionError(Exception):
    """Carries a condition from R code, through the Python frames that called it, back to R."""

    def __init__(self, message: str, capsule: object = None) -> None:
        super().__init__(message)
        self.capsule = capsule


def keep_backward_on_this_thread() -> None:
    """Backward on a GPU runs on a thread of its own, where a call into R would wait for the main thread forever."""
    torch.autograd.set_multithreading_enabled(False)


def wrap(function: RFunction, is_hook: bool, convert: Callable[[Any, Sequence[Any]], Any]) -> Callable[..., Any]:
    keep_backward_on_this_thread()

    def r_function(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        labels = [""] * len(args) + list(kwargs) if kwargs else None
        reply = function.call(tuple(results.write(value) for value in values), labels, recording.recorder is not None)
        if reply["status"] == "interrupt":
            raise KeyboardInterrupt
        if reply["status"] == "condition":
            raise RConditionError(reply["message"], reply["capsule"])
        # An R function always returns something. A hook that ends in an assignment means to change nothing.
        if is_hook and not reply["visible"]:
            return None
        return convert(wire.read(reply["value"]), values)

    collector.note_r_function(r_function)
    return r_function


def wrap_own(function: RFunction) -> Callable[..., Any]:
    """For one of retorch's own R functions, whose result needs no conversion."""
    return wrap(function, False, lambda value, _: wire.unhold(value))


def r_condition_in(error: BaseException | None) -> object:
    """The R condition behind `error`, even if Python code has wrapped it in another exception."""
    for _ in range(100):
        if error is None or (isinstance(error, RConditionError) and error.capsule is not None):
            break
        error = error.__cause__ or error.__context__
    return getattr(error, "capsule", None)
