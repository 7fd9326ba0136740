"""Runs a function once, for real, and records its calls of PyTorch.

It records at the level of Python's API, and not of operators as make_fx() does. Only there can it see a value being
read, and keep `no_grad()` and custom autograd functions, all of which make_fx() would silently get wrong.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from retorch import compat, recording
from retorch.bridge.wire import Held
from retorch.compat import TorchDispatchMode, tree_leaves
from retorch.conditions import RetorchError
from retorch.entry_points import EntryPoint
from retorch.rvalues import RNamedList, ROther
from retorch.tracing import ambient, refusals, state
from retorch.tracing.graph import Builder
from retorch.tracing.guards import Guards
from retorch.tracing.refusals import RefusalError
from retorch.tracing.stand_ins import StandIns

_READERS = frozenset({"numpy", "tolist", "__array__", "__repr__", "__format__", "__dlpack__", "__deepcopy__"})
_SEEDERS = frozenset({"seed", "manual_seed", "manual_seed_all", "set_rng_state"})
_READS_THE_WORLD = ("os", "datetime", "secrets", "uuid", "pathlib")
# Functions written in C whose result follows from their arguments. Any other may read a clock or a file.
_PURE_MODULES = (
    "torch",
    "numpy",
    "scipy",
    "math",
    "cmath",
    "builtins",
    "_operator",
    "_functools",
    "_collections",
    "_warnings",
)


@dataclass
class Trace:
    graph: Callable[..., Any]
    held: list[Any]
    guards: Guards
    # Whether the same operators run whatever the values are, so that the trace can be traced again with its backward.
    is_static: bool


def record(
    function: Callable[[Sequence[torch.Tensor]], Sequence[Any]], inputs: Sequence[torch.Tensor]
) -> tuple[Trace, Sequence[Any]]:
    stand_ins = StandIns(inputs)
    recorder = Recorder(stand_ins)
    with recorder.listening():
        outputs = function(stand_ins.tensors)
    return recorder.finish(outputs), [stand_ins.real(each) for each in outputs]


class Recorder(TorchFunctionMode):
    def __init__(self, stand_ins: StandIns) -> None:
        super().__init__()
        self.guards = Guards()
        self._builder, self._ambient = Builder(stand_ins.tensors), ambient.current()
        self._run = stand_ins.call
        self._is_static = True
        # Set inside a call that is recorded whole.
        self._is_inside = self._is_own = self._has_read = False
        # Kept, since the function may catch it and go on.
        self._refusal: RetorchError | None = None
        # Objects that the function has made itself, and that later calls would make again.
        self._made: dict[int, object] = {}

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        apply = vars(torch.autograd.Function)["apply"]

        def recorded_apply(cls: type, *args: Any, **kwargs: Any) -> Any:
            self._is_static = False
            return self.__torch_function__(apply.__get__(None, cls), (), args, kwargs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(register_optimizer_step_pre_hook(lambda *_: self._refuse(refusals.training_step())))
            stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(lambda m, _: self._see(m)))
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

    def finish(self, outputs: Sequence[Any]) -> Trace:
        if self._refusal:
            raise self._refusal
        self.guards.settle()
        # One that changes what it has read holds for no second call.
        return Trace(*self._builder.finish(outputs), self.guards, self._is_static and self.guards.hold())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if self._is_inside or compat.is_grad_mode_switch(name):
            return self._run(func, args, kwargs)
        with self._inside():
            for each in tree_leaves((args, kwargs)):
                if isinstance(each, torch.Tensor) and not self._builder.computes(each):
                    self.guards.state.add_tensor(each)
            result = self._run(func, args, kwargs)
            has_tensors = any(isinstance(each, torch.Tensor) for each in tree_leaves(result))
            if name in _READERS or (self._has_read and not has_tensors and result is not None):
                self._refuse(refusals.value_read(name))
            if name == "__get__" and result is None and getattr(func.__self__, "__name__", "") == "grad":
                self._refuse(refusals.training_step())
            # The rest is shapes and the like, which the signature fixes.
            if has_tensors or isinstance(result, RemovableHandle) or (result is None and name != "__get__"):
                self._add(func, args, kwargs, result, is_checked=self._has_read)
        return result

    def constant(self, make: Callable[[], torch.Tensor]) -> torch.Tensor:
        """R data, which is converted once. Each run gets a copy, since it may change it."""
        if self._is_inside:
            return make()
        with self._inside():
            made = make()
        return made.clone()

    def constant_array(self, make: Callable[[], np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
        with self._inside():
            return self._builder.note_constant(make())

    def see_call(self, callee: Any, values: Sequence[Any]) -> None:
        """Any call that R makes, which may read the fields of its object and of its arguments."""
        if self._is_inside:
            return
        name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
        if name in _SEEDERS:
            self._refuse(refusals.unseen("setting a seed"))
        if isinstance(owner, state.GENERATORS):
            self._refuse(refusals.random_numbers())
        home = (getattr(callee, "__module__", None) or type(owner).__module__).partition(".")[0]
        is_opaque = isinstance(callee, types.BuiltinFunctionType) and not isinstance(owner, torch.Tensor)
        if home in _READS_THE_WORLD or (is_opaque and home not in _PURE_MODULES):
            self._refuse(refusals.unseen(f"`{name}()` of the Python module {home}"))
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
            self._see(owner)
        elif id(owner) in self._made:
            self.see_result(value)
        else:
            self._guarding(self.guards.state.add_attribute, owner, name, value)

    def see_r_value(self, capsule: object) -> None:
        """An R function or class that is about to run, and may read R's variables."""
        if not self._is_inside and capsule is not None:
            self.guards.add_r_value(capsule)

    def own(self, entry: EntryPoint, values: Sequence[Any]) -> Any:
        """One of retorch's functions: recorded call by call, or whole if it has to look at values."""
        function = entry.function
        if not entry.reads_attribute:
            self.see_call(function, values)
        if self._is_inside or self._refusal or not entry.reads_values:
            result = function(*values)
            if entry.makes_object:
                self.see_result(result)
            return result
        mark = self._builder.mark()
        try:
            return function(*values)
        except RefusalError as error:
            if error is not self._refusal or not error.is_about_values:
                raise
            refusal, self._refusal = error, None
        self._builder.undo_to(mark)
        with self._inside(is_own=True):
            result = function(*values)
            if not isinstance(result, torch.Tensor):
                self._refuse(refusal)
            self._add(function, values, {}, result, is_checked=True)
        return result

    def _add(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any, is_checked: bool) -> None:
        if is_checked or isinstance(result, RemovableHandle):
            self._is_static = False
        if is_checked:
            function = _checking(function, _forms(result))
        if (now := ambient.current()) != self._ambient:
            function = ambient.within(self._ambient, now, function)
        self._builder.call(function, args, kwargs, result)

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

    def _see(self, module: torch.nn.Module) -> None:
        if not self._is_inside:
            self._guarding(self.guards.add, module)

    def _see_objects(self, values: Sequence[Any]) -> None:
        for value in values:
            if type(value) is list or isinstance(value, RNamedList):
                self._see_objects(value.values if isinstance(value, RNamedList) else value)
            elif isinstance(value, torch.nn.Module):
                self._see(value)
            elif id(value) not in self._made and type(value).__module__ != ROther.__module__:
                if isinstance(value, Iterator):
                    self._refuse(refusals.unseen("taking from an iterator"))
                self._guarding(self.guards.state.add, value.value if isinstance(value, Held) else value)

    def _guarding(self, add: Callable[..., None], *what: Any) -> None:
        try:
            add(*what)
        except RefusalError as refusal:
            self._refuse(refusal)

    def _see_operator(self, operator: Any, args: Sequence[Any]) -> None:
        name = compat.schema_of(operator).name.partition("::")[2]
        if not self._is_inside:
            if name != "lift_fresh" and operator.namespace != "profiler":
                self._refuse(refusals.unseen(f"`{name}`, which ran outside PyTorch's Python API,"))
        elif self._is_own or torch.Tag.data_dependent_output in operator.tags:
            self._has_read = True
        elif name == "index":
            if any(each is not None and each.dtype in (torch.bool, torch.uint8) for each in args[1]):
                self._refuse(refusals.dynamic_size("indexing by a mask"))
        elif name.lstrip("_").startswith(("nonzero", "masked_select", "unique", "argwhere")) and "static" not in name:
            self._refuse(refusals.dynamic_size(f"`{name.strip('_2')}()`"))
        elif torch.Tag.dynamic_output_shape in operator.tags:
            self._has_read = True

    def _refuse(self, refusal: RetorchError) -> NoReturn:
        self._refusal = self._refusal or refusal
        raise refusal


class _Operators(TorchDispatchMode):
    def __init__(self, see: Callable[[Any, Sequence[Any]], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._see = see

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._see(func, args)
        return func(*args, **(kwargs or {}))


def _forms(result: object) -> list[tuple[torch.Size, torch.dtype]]:
    return [(each.shape, each.dtype) for each in tree_leaves(result) if isinstance(each, torch.Tensor)]


def _checking(function: Callable[..., Any], forms: list[tuple[torch.Size, torch.dtype]]) -> Callable[..., Any]:
    """For a call that looks at values itself. What follows it relies only on the shape and dtype of its result."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if _forms(result) != forms:
            raise refusals.dynamic_size(f"`{getattr(function, '__name__', 'a call')}()`, or its dtype,")
        return result

    return checked
