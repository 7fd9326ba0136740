"""Runs a function once, for real, and records its calls of PyTorch.

It records at the level of Python's API, and not of operators. Only there can it see a value being read, and keep
`no_grad()` and custom autograd functions. lowering.py takes the graph down to operators where that is known to be safe.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from retorch import compat, recording
from retorch.bridge.wire.packets import Held
from retorch.compat import TorchDispatchMode, tree_flatten, tree_leaves, tree_unflatten
from retorch.conditions import RetorchError
from retorch.entry_points import EntryPoint
from retorch.graphs import ambient, lowering, source, state, steps
from retorch.graphs.graph import Builder, Graph, NotReplayableError
from retorch.graphs.guards import Guards
from retorch.graphs.stand_ins import StandIns
from retorch.rvalues import RNamedList, ROther
from retorch.tensors import missing, readings

_READERS = frozenset({"numpy", "tolist", "__array__", "__repr__", "__format__", "__dlpack__", "__deepcopy__"})
# The Python modules whose functions and classes a recording may call from R. Any other may read a clock or a file.
_LISTED = (
    *("retorch", "math", "torch._C", "torch._ops", "torch._tensor", "torch.amp", "torch.autograd", "torch.functional"),
    *("torch.distributions", "torch.nn", "torch.utils.checkpoint", "torchvision.transforms", "einops"),
)
_OWNERS = (torch.Tensor, torch.nn.Module, dict, list, tuple, str)


class _ValuesReadError(Exception):
    """Ends the first try of one of retorch's own functions, which is then recorded whole."""


class ChangedFormError(RetorchError):
    """In a replay, a step has given another shape or dtype than the one that was recorded."""


@dataclass
class Trace:
    graph: Graph
    run: Callable[..., Sequence[Any]]  # from the inputs to the outputs
    guards: Guards
    # Whether the same operators run whatever the values are, so that the trace can be traced again with its backward.
    is_static: bool
    # Whether a run may write to a tensor, draw random numbers or call R, so that it cannot be given up halfway.
    has_effects: bool
    has_backward: bool


def record(
    function: Callable[[Sequence[torch.Tensor]], Sequence[Any]], inputs: Sequence[torch.Tensor]
) -> tuple[Trace | str, Sequence[Any]]:
    """The trace, or the cause why there is none; and the outputs."""
    stand_ins = StandIns(inputs)
    recorder = Recorder(stand_ins)
    lookups = recording.record_in_r("open", None)
    try:
        with recorder.listening():
            outputs = function(stand_ins.tensors)
    finally:
        verdict = recording.record_in_r("close", lookups)
    recorder.cause = verdict if isinstance(verdict, str) else recorder.cause
    recorder.guards.lookups = lookups if verdict is True else None
    return recorder.finish(outputs), [stand_ins.real(each) for each in outputs]


class Recorder(TorchFunctionMode):
    def __init__(self, stand_ins: StandIns) -> None:
        super().__init__()
        self.guards = Guards()
        self._builder, self._ambient = Builder(stand_ins.tensors), ambient.current()
        self._run = stand_ins.call
        self._is_static, self._has_effects = True, False
        # Set inside a call that is recorded whole.
        self._is_inside = self._is_own = self._has_read = False
        self._is_trying = False
        # Why the recording cannot be replayed. From then on the function only runs.
        self.cause: str | None = None
        # Objects that the function has made itself, and that later calls would make again.
        self._made: dict[int, object] = {}
        # The methods that R has looked up, with their owners and names. A scheduler hides those of `step`.
        self._methods: dict[int, tuple[object, str, object]] = {}
        # What it has read of an optimizer or a scheduler, which a step in a replay could change halfway.
        self._setting: str | None = None
        self._has_stepped = self._has_backward = False

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        apply = vars(torch.autograd.Function)["apply"]

        def recorded_apply(cls: type, *args: Any, **kwargs: Any) -> Any:
            self._is_static, self._has_effects = False, True
            return self.__torch_function__(apply.__get__(None, cls), (), args, kwargs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(register_optimizer_step_pre_hook(lambda *_: self._see_optimizer()))
            stack.enter_context(
                torch.nn.modules.module.register_module_forward_pre_hook(lambda m, _: self.see_module(m))
            )
            # No mode is told of a custom autograd function, whose backward would be lost.
            stack.callback(setattr, torch.autograd.Function, "apply", apply)
            torch.autograd.Function.apply = classmethod(recorded_apply)
            # A distribution checks its arguments by their values.
            distribution = torch.distributions.Distribution
            stack.callback(distribution.set_default_validate_args, compat.validates_distributions())
            distribution.set_default_validate_args(False)
            stack.callback(setattr, recording, "recorder", None)
            recording.recorder = self
            with self, _Operators(self._see_operator):
                yield

    def finish(self, outputs: Sequence[Any]) -> Trace | str:
        if self._setting and self._has_stepped:
            self._stop(f"it reads the `{self._setting}` of an optimizer or a scheduler that it steps")
        self._checking(self.guards.settle)
        self._checking(self._builder.finish, outputs)
        graph = self._builder.graph
        return self.cause or Trace(
            graph,
            source.as_function(graph),
            self.guards,
            self._is_static,
            self._has_effects or self._has_backward,
            self._has_backward,
        )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if self._is_inside or self.cause or compat.is_grad_mode_switch(name):
            return self._run(func, args, kwargs)
        with self._inside():
            for each in tree_leaves((args, kwargs)):
                if isinstance(each, torch.Tensor) and not self._builder.node_of(each):
                    self.guards.state.add_tensor(each)
            result = self._run(func, args, kwargs)
            has_tensors = any(isinstance(each, torch.Tensor) for each in tree_leaves(result))
            if name in _READERS or (self._has_read and not has_tensors and result is not None):
                how = "a copy to R" if name == "numpy" else f"`{name.strip('_')}()`"
                self._stop_at_values(f"it reads a tensor's values, by {how}")
            if name == "__get__" and result is None and getattr(func.__self__, "__name__", "") == "grad":
                self._stop("it reads a `$grad` that is NULL")
            if isinstance(result, RemovableHandle):
                self._stop(f"it calls `{name}()`")
            # The rest is shapes and the like, which the signature fixes.
            if has_tensors or (result is None and name != "__get__"):
                lowerable = steps.lowerable(func, args, kwargs, result)
                self._is_static = self._is_static and lowerable is not None
                self._has_backward = self._has_backward or name == "backward"
                self._add(lowerable or func, args, kwargs, result, is_checked=self._has_read)
        return result

    def constant(self, make: Callable[[], torch.Tensor]) -> torch.Tensor:
        """R data, which is converted once. Each run gets a copy, since it may change it."""
        if self._is_inside:
            return make()
        with self._inside(is_own=True):
            made = make()
        return made.clone()

    def constant_array(self, make: Callable[[], np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
        with self._inside(is_own=True):
            return self._builder.note_constant(make())

    def standing_for(self, callee: Any, owner: object, name: str | None, values: Sequence[Any]) -> Any:
        """What to call in the place of `callee`, which R calls. It may be the method `name` of `owner`."""
        name = name or str(getattr(callee, "__name__", ""))
        owner, name, _ = self._methods.get(id(callee), (owner, name, None))
        whole = None if self._is_inside or self.cause else steps.whole_call(owner, name, callee, bool(values))
        if whole is None:
            self.see_call(callee, values)
            return callee

        @wraps(callee)
        def run(*args: Any, **kwargs: Any) -> Any:
            self._has_effects, self._has_stepped = True, self._has_stepped or name == "step"
            with self._inside(is_own=True):
                result = callee(*args, **kwargs)
                self._add(whole, args, kwargs, result, is_checked=False)
            return result

        return run

    def see_call(self, callee: Any, values: Sequence[Any]) -> None:
        """Any call that R makes, which may read the fields of its object and of its arguments."""
        if self._is_inside or self.cause:
            return
        owner = getattr(callee, "__self__", None)
        if not _is_listed(callee, owner):
            self._stop(f"it calls Python's `{getattr(callee, '__name__', type(callee).__name__)}()`")
        self._see_objects(
            [owner, *values] if id(owner) in self._made or isinstance(owner, torch.Tensor) else [owner, callee, *values]
        )

    def see_result(self, value: object) -> None:
        if not self._is_inside:
            self._made.update(
                {id(each): each for each in (value, *tree_leaves(value)) if not isinstance(each, torch.Tensor)}
            )

    def see_attribute(self, owner: object, name: str, value: object) -> None:
        if self._is_inside or (isinstance(owner, torch.Tensor) and name not in vars(owner)):
            return
        if isinstance(owner, torch.nn.Module):
            self.see_module(owner)
        elif isinstance(owner, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
            self._methods[id(value)] = owner, name, value
            if name not in ("step", "zero_grad"):
                self._setting = name
                self._checking(self.guards.state.add_attribute, owner, name, value)
        elif id(owner) in self._made:
            self.see_result(value)
        else:
            self._checking(self.guards.state.add_attribute, owner, name, value)

    def own(self, entry: EntryPoint, values: Sequence[Any]) -> Any:
        """One of retorch's functions: recorded call by call, or whole if it has to look at values."""
        function = entry.function
        if not entry.reads_attribute:
            self.see_call(function, values)
        if self._is_inside or self.cause or not entry.reads_values:
            result = function(*values)
            if entry.makes_object:
                self.see_result(result)
            return result
        mark, self._is_trying = len(self._builder.graph.nodes), True
        try:
            return function(*values)
        except _ValuesReadError as error:
            cause = str(error)
        finally:
            self._is_trying = False
        del self._builder.graph.nodes[mark:]
        with self._inside(is_own=True):
            result = function(*values)
            if not isinstance(result, torch.Tensor):
                self._stop(cause)
            leaves, structure = tree_flatten(values)
            (inputs, marks), (outputs, _) = readings.flatten(leaves), readings.flatten([result])
            self._add(_with_marks(function, structure, marks, len(outputs) > 1), inputs, {}, outputs, is_checked=True)
        return result

    def _add(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any, is_checked: bool) -> None:
        if is_checked:
            self._is_static = False
            function = _with_forms(function, _forms(result))
        if (now := ambient.current()) != self._ambient:
            function = ambient.within(self._ambient, now, function)
        self._checking(self._builder.call, function, args, kwargs, result)

    @contextlib.contextmanager
    def _inside(self, is_own: bool = False) -> Iterator[None]:
        if self._is_inside:
            yield
            return
        self._is_inside, self._is_own, self._has_read = True, is_own, False
        try:
            yield
        finally:
            self._is_inside = False

    def see_module(self, module: torch.nn.Module) -> None:
        if not self._is_inside:
            self._checking(self.guards.add, module)

    def _see_objects(self, values: Sequence[Any]) -> None:
        for value in values:
            if type(value) is list or isinstance(value, RNamedList):
                self._see_objects(value.values if isinstance(value, RNamedList) else value)
            elif isinstance(value, torch.nn.Module):
                self.see_module(value)
            elif id(value) not in self._made and type(value).__module__ != ROther.__module__:
                if isinstance(value, Iterator):
                    self._stop("it takes from an iterator")
                self._checking(self.guards.state.add, value.value if isinstance(value, Held) else value)

    def _checking(self, step: Callable[..., object], *what: Any) -> None:
        try:
            if not self.cause:
                step(*what)
        except NotReplayableError as error:
            self._stop(str(error))

    def _see_operator(self, operator: Any, args: Sequence[Any]) -> None:
        traits = lowering.traits_of(operator)
        name = traits.name
        if not (self._is_own or self._is_trying):
            self._has_effects |= traits.changes_state
        if not self._is_inside:
            if name != "lift_fresh" and operator.namespace != "profiler":
                self._stop(f"`{name}` runs outside PyTorch's Python API")
        elif self._is_own or torch.Tag.data_dependent_output in operator.tags:
            self._has_read = True
        elif name == "index":
            if lowering.has_mask(args[1]):
                self._stop_at_values("the size of what a mask selects depends on its values")
        elif name.lstrip("_").startswith(("nonzero", "masked_select", "unique", "argwhere")) and "static" not in name:
            self._stop_at_values(f"the size of the result of `{name.strip('_2')}()` depends on a tensor's values")
        elif traits.is_sized_by_values:
            self._has_read = True

    def _see_optimizer(self) -> None:
        if not self._is_inside:
            self._stop("it steps an optimizer of your own, or one that takes a closure")

    def _stop(self, cause: str) -> None:
        self.cause = self.cause or cause

    def _stop_at_values(self, cause: str) -> None:
        if self._is_trying and not self.cause:
            raise _ValuesReadError(cause)
        self._stop(cause)


def _is_listed(callee: Any, owner: object) -> bool:
    home, name = getattr(callee, "__module__", None) or type(owner).__module__, getattr(callee, "__name__", "")
    is_own = isinstance(callee, types.FunctionType | types.MethodType | type) and state.is_users(callee)
    if is_own or isinstance(callee, torch.nn.Module) or isinstance(owner, _OWNERS):
        return True
    if home == "builtins":
        return name in state.PURE_BUILTINS
    if home == "torch":
        return isinstance(callee, types.BuiltinFunctionType | type) or name.startswith(("is_", "get_default"))
    return not isinstance(owner, torch.Generator) and f"{home}.".startswith(tuple(f"{each}." for each in _LISTED))


class _Operators(TorchDispatchMode):
    def __init__(self, see: Callable[[Any, Sequence[Any]], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._see = see

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._see(func, args)
        return func(*args, **(kwargs or {}))


def _with_marks(function: Callable[..., Any], structure: Any, marks: Any, gives_mask: bool) -> Callable[..., Any]:
    """The tensors of a replay have no marks, which one of retorch's functions would read."""

    @wraps(function)
    def run(*flat: Any) -> Any:
        result = function(*tree_unflatten(readings.unflatten(flat, marks), structure))
        if (mask := missing.of(result)) is not None:
            return [result, mask]
        return [result, torch.zeros_like(result, dtype=torch.bool)] if gives_mask else [result]

    return run


def _forms(result: object) -> list[tuple[torch.Size, torch.dtype]]:
    return [(each.shape, each.dtype) for each in tree_leaves(result) if isinstance(each, torch.Tensor)]


def _with_forms(function: Callable[..., Any], forms: list[tuple[torch.Size, torch.dtype]]) -> Callable[..., Any]:
    """For a call that looks at values itself. What follows it relies only on the shape and dtype of its result."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if _forms(result) != forms:
            name = getattr(function, "__name__", "a call")
            message = f"The size or the dtype of the result of `{name}()` depends on a tensor's values."
            raise ChangedFormError("compile", message, "Move it out of the compiled function.", reason="dynamic_size")
        return result

    return checked
