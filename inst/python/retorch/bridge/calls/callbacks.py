"""R functions that Python calls: hooks, closures, schedules, methods."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from retorch import compat, recording
from retorch.bridge.calls import jit, workers
from retorch.bridge.wire import exceptions, interrupts, packets, results
from retorch.bridge.wire.tags import Outcome
from retorch.entry_points import entry_point
from retorch.memory import collector
from retorch.rvalues import RFunction, RValue
from retorch.tensors.to_r import is_jit_tracing

# R's wrappers of the modules that it was called with, by id. They last until R's outermost call is over.
selves: dict[int, RValue] = {}
_MOST_SELVES = 1000
_AS_IT_IS = contextlib.nullcontext()


def forget_selves() -> None:
    if not exceptions.is_r_waited_for():
        selves.clear()


def keep_backward_on_this_thread() -> None:
    """Backward on a GPU runs on a thread of its own, where a call into R would wait for the main thread forever."""
    torch.autograd.set_multithreading_enabled(False)


def wrap(
    function: RFunction,
    convert: Callable[[Any, Sequence[Any]], Any],
    drops_invisible: bool = False,
    links_arguments: bool = False,
    is_own: bool = False,
) -> Callable[..., Any]:
    """An R function always returns something. With `drops_invisible`, one that ends in an assignment gives None."""
    keep_backward_on_this_thread()

    def run(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        labels = [""] * len(args) + list(kwargs) if kwargs else None
        workers.seed_r_once()
        is_module = bool(args) and isinstance(args[0], torch.nn.Module)
        self = selves.get(id(args[0])) if is_module else None
        written = tuple(
            [results.write(each, (), links_arguments) for each in ((self, *values[1:]) if self else values)]
        )
        is_new_self = is_module and self is None
        with exceptions.Kept() as kept, jit.checking_reads() if is_jit_tracing() else _AS_IT_IS:
            reply = function.call(written, labels, is_new_self)
        if is_new_self and reply["status"] == Outcome.VALUE and len(selves) < _MOST_SELVES:
            selves[id(args[0])] = RValue(reply["first"])
        if reply["status"] == Outcome.INTERRUPT:
            interrupts.throw()
        if reply["status"] == Outcome.CONDITION:
            raise kept.exception_for(reply)
        if drops_invisible and not reply["visible"]:
            return None
        return convert(packets.read(reply["value"], keeps_links=not is_own), values)

    def r_function(*args: Any, **kwargs: Any) -> Any:
        # Within Python code that Dynamo reads. After the break this runs by itself, and is skipped.
        if is_dynamo_compiling():
            compat.break_graph()
        hook = set_frame_hook(None)
        try:
            return recording.under_dynamo(hook, run, args, kwargs) if hook and not is_own else run(*args, **kwargs)
        finally:
            set_frame_hook(hook)

    set_frame_hook = compat.frame_hook_setter()
    compat.keep_from_dynamo(r_function)
    # A decorator copies this to the function that it makes.
    vars(r_function)["r_box"] = function.box
    collector.note_r_holder(r_function)
    return r_function


def wrap_own(function: RFunction) -> Callable[..., Any]:
    """For one of retorch's own R functions, whose result needs no conversion."""
    return wrap(function, lambda value, _: packets.unhold(value), is_own=True)


_endings: list[RFunction] | None = None


@contextlib.contextmanager
def as_one_call() -> Iterator[None]:
    """The R functions that are called within count as one call, so what they store keeps its gradient until the end."""
    global _endings
    outer, own = _endings, list[RFunction]()
    _endings = own
    try:
        yield
    finally:
        _endings = outer
        if own:
            wrap_own(own[0])()


@entry_point()
def put_off(ending: RFunction) -> bool:
    """Whether `ending` will be called at the end of as_one_call()."""
    if _endings is not None:
        _endings.append(ending)
    return _endings is not None
