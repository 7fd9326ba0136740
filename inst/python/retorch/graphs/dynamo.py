"""R code under torch.compile(). Dynamo cannot read R, so the code is recorded, and Dynamo is shown only the graph."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function

from retorch import compat, notices, recording
from retorch.graphs import source
from retorch.graphs.cache import Cache
from retorch.graphs.graph import Node, mapped
from retorch.graphs.recorder import Trace
from retorch.tensors import strong_zeros

Graph = Callable[..., Any]
_GUARDED = (
    "`torch$compile()` replays this code as it is, since a backend would let what `ifelse()`, a mask or `na.rm` drops "
    "add NaN to the gradient. To have it compiled, use `torch$where()`, or put that part in `pt_lift()`."
)

# By Dynamo's hook for frames, which lives as long as the result of torch.compile() does.
_caches: WeakKeyDictionary[Any, dict[Callable[..., Any], Cache]] = WeakKeyDictionary()
# Runs a graph on its arguments, for the call that is under way.
_runner: ContextVar[Callable[..., Any]] = ContextVar("runner")


class _SkippedError(Exception):
    """Ends a second run that would repeat an effect of the first."""


def install() -> None:
    recording.under_dynamo = _call


def as_one_step(function: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
    """Calls an autograd function without effects, which Dynamo cannot read but can put in its graph whole."""
    if not (recording.recorder and _runner.get(None) and has_torch_function(operands)):
        return function(*operands)

    def lifted_step(*given: Tensor) -> Tensor:
        return function(*given)

    result: Tensor = handle_torch_function(lifted_step, operands, *operands)
    return result


def _call(hook: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The caller has taken `hook` out of force."""
    tensors = [each for each in compat.tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    if not tensors or any(map(compat.is_transformed, tensors)):
        return function(*args, **kwargs)
    caches = _caches.setdefault(hook, {})
    cache = caches[function] = caches.get(function) or Cache("eager")

    def run(runner: Callable[..., Any], function: Callable[..., Any]) -> Any:
        token = _runner.set(partial(runner, hook))
        try:
            return cache.call(function, *args, **kwargs)
        finally:
            _runner.reset(token)

    traced = cache.traced
    result = run(_shown, function)
    if cache.traced == traced or (trace := cache.latest()) is None:
        return result
    if not _redirect(trace):
        notices.say_once(_GUARDED)
        return result
    # The first call is to compile, as it does for Python's code.
    with contextlib.suppress(_SkippedError):
        again = run(_rehearsed if trace.has_effects else _shown, _skip)
        return result if trace.has_effects else again
    return result


def _redirect(trace: Trace) -> bool:
    """Makes each replay go through the runner, if it may. A step that is retorch's own code is kept from Dynamo."""
    if any(node.function is strong_zeros.guard for node in trace.graph.nodes):
        return False
    # As inputs, so that a rehearsal can have copies.
    held: dict[Tensor, Node] = {}
    has_state = False

    def as_input(value: Any) -> Any:
        return value if type(value) is Node else held.setdefault(value, Node(None))

    for node in trace.graph.nodes:
        node.args, node.kwargs = mapped(node.args, as_input), mapped(node.kwargs, as_input)
        has_state |= _is_own(node.function) and not _is_step(node.function)
        has_state |= any(isinstance(each, torch.Generator) for each in compat.tree_leaves((node.args, node.kwargs)))
        node.function = _for_dynamo(node.function)
    trace.graph.inputs += held.values()
    graph = source.as_function(trace.graph)
    trace.run = lambda *inputs: _runner.get()(graph, has_state, *inputs, *held)
    return True


def _for_dynamo(value: Any) -> Any:
    compiler: Any = torch.compiler
    if _is_step(value):
        return compiler.allow_in_graph(value)
    return compiler.disable(value) if _is_own(value) else value


def _is_own(value: object) -> bool:
    is_torchs = isinstance(value, types.FunctionType) and value.__module__.startswith("torch.")
    return isinstance(value, types.FunctionType | types.MethodType) and not is_torchs


def _is_step(value: object) -> bool:
    return isinstance(value, types.FunctionType) and value.__name__ == "lifted_step"


def _shown(hook: Any, graph: Graph, has_state: bool, *args: Any) -> Any:
    set_hook = compat.frame_hook_setter()
    set_hook(hook)
    try:
        return graph(*args)
    finally:
        set_hook(None)


def _rehearsed(hook: Any, graph: Graph, has_state: bool, *args: Any) -> Any:
    """On copies, and with the random numbers put back. Any other object may have a state that cannot be."""
    if has_state:
        raise _SkippedError
    copies = {id(each): _copy(each) for each in args if isinstance(each, Tensor)}
    devices = list({each.device for each in copies.values() if not each.is_cpu})
    with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cpu"):
        return _shown(hook, graph, has_state, *(copies.get(id(each), each) for each in args))


def _copy(tensor: Tensor) -> Tensor:
    return (
        nn.Parameter(tensor.detach().clone(), tensor.requires_grad) if type(tensor) is nn.Parameter else tensor.clone()
    )


def _skip(*_: object, **__: object) -> None:
    raise _SkippedError
