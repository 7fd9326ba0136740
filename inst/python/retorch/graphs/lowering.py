"""Lowers a run to the ATen operators that it calls, those of its backward pass too.

The run is a real one. A value that it reads becomes a guard. make_fx() would stop there, and is many times slower.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from retorch import compat
from retorch.graphs.graph import Builder, Graph, Node, mapped, nodes_in

_F = TypeVar("_F", bound=Callable[..., Any])
MOST_NODES = 2_000_000
_FILLS = {"zeros": 0, "ones": 1, "zeros_like": 0, "ones_like": 1, "new_zeros": 0, "new_ones": 1}
_FILLED = ("full", "full_like", "new_full", "scalar_tensor")
_RESHAPES = ("view", "_unsafe_view", "expand", "alias", "detach", "squeeze", "slice")

tracer: Tracer | None = None


class Traits(NamedTuple):
    name: str
    written: tuple[tuple[int, str], ...]  # the places and names of the arguments that it writes to
    is_view: bool
    changes_state: bool  # that of a tensor or a generator
    has_result: bool
    is_sized_by_values: bool


@functools.cache
def traits_of(operator: Any) -> Traits:
    schema = compat.schema_of(operator)
    name = schema.name.partition("::")[2]
    # The schemas of batch norm do not say that it updates its statistics.
    written = tuple(
        (place, each.name)
        for place, each in enumerate(schema.arguments)
        if (each.alias_info and each.alias_info.is_write)
        or (each.name.startswith("running_") and "backward" not in name)
    )
    return Traits(
        name,
        written,
        name == "_unsafe_view" or any(each.alias_info for each in schema.returns),
        bool(written) or torch.Tag.nondeterministic_seeded in operator.tags,
        bool(schema.returns),
        torch.Tag.dynamic_output_shape in operator.tags,
    )


class Tracer(compat.PlainDispatchMode):
    """With `is_pure`, the tensors that the run has from elsewhere never change, and it changes nothing outside."""

    def __init__(self, inputs: Sequence[Tensor], is_pure: bool, barred: Container[int] = ()) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._builder, self._is_pure, self._barred = Builder(inputs), is_pure, barred
        self._memory = {each.data_ptr(): weakref.ref(each) for each in inputs if _has_address(each)}
        self._viewed: set[Node] = set()
        self._is_paused, self._assumptions = False, 0
        # Each guard's node, its value, and the number of the assumption that it stands for.
        self.guards: list[tuple[Node, object, int | None]] = []
        # What backward() has given a gradient.
        self.leaves: list[Tensor] = []
        # Why the graph cannot stand for the run, which goes on all the same.
        self.obstacle: str | None = None

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        global tracer
        with contextlib.ExitStack() as stack:
            # These read a tensor without any operator.
            for name in ("tolist", "numpy"):
                setattr(Tensor, name, self._noticing(getattr(Tensor, name)))
                stack.callback(delattr, Tensor, name)
            tracer = self
            try:
                with self:
                    yield
            finally:
                tracer = None

    def finish(self, outputs: Sequence[Any]) -> Graph:
        outputs = mapped(tuple(outputs), self._argument)
        if not _is_plain(outputs):
            self.obstacle = "its result is of a kind that cannot be traced"
        graph = self._builder.finish(())
        graph.outputs, graph.guards = tuple(outputs), tuple(each[0] for each in self.guards)
        return graph

    def assume(self, test: Tensor) -> bool:
        self._assumptions += 1
        with self._paused():
            is_true = self._assumptions not in self._barred and bool(test)
        if is_true and (node := self._builder.node_of(test)):
            self.guards.append((node, True, self._assumptions))
        return is_true

    def computes(self, tensor: Tensor) -> bool:
        return self._builder.node_of(tensor) is not None

    def whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given, named = mapped(args, self._argument), mapped(kwargs, self._argument)
        with self._paused():
            result = function(*args, **kwargs)
        node = self._builder.add(function, *given, **named)
        node.has_effect, node.is_written = result is None or not self._is_pure, not self._is_pure
        # It may give another tensor next time, as `grad` does.
        self._builder.forget(result)
        self._builder.bind(result, node)
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs) if kwargs else func(*args)
        if not (self._is_paused or self.obstacle):
            self._add(func, args, kwargs, result)
        return result

    def _add(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        builder, traits = self._builder, traits_of(operator)
        name = traits.name
        if self._is_pure and (name in _FILLS or name in _FILLED):
            node = builder.add(
                torch.full, tuple(result.shape), _FILLS.get(name, args[-1]), dtype=result.dtype, device=result.device
            )
        elif name == "detach_":
            return
        elif name == "lift_fresh":
            node = builder.add(torch.clone, result.clone())
        else:
            given, named = mapped(args, self._argument), mapped(kwargs, self._argument)
            first = given[0] if given and type(given[0]) is Node else None
            if first and (anew := self._out_of_place(operator, first, given)):
                operator, traits, first = anew, traits_of(anew), None
                builder.forget(result)
            elif first and traits.is_view and not traits.written:
                self._viewed.add(first)
            if first and name in _RESHAPES and first.shape == result.shape and first.dtype == result.dtype:
                return builder.bind(result, first)
            if isinstance(result, bool | int | float | complex):
                return self._read(name, given, result)
            builder.graph.nodes.append(node := Node(operator, given, named))
            node.has_effect = traits.changes_state or not traits.has_result
            node.base = (first.base or first) if first and traits.is_view else None
            for place, label in traits.written:
                self._write(given[place] if place < len(given) else (named or {}).get(label))
            if "as_strided" in name or torch.Tag.inplace_view in operator.tags or len(builder.graph.nodes) > MOST_NODES:
                self.obstacle = "it is too long, or relies on the layout of memory"
        # A weight that is changed in place stays itself.
        if not (traits.written and args and result is args[0]):
            builder.bind(result, node)
        if traits.is_sized_by_values and (name != "index" or has_mask(args[1])):
            self._check_size(node, result)
        if not traits.is_view and _has_address(result):
            self._memory[result.data_ptr()] = weakref.ref(result)

    def _out_of_place(self, operator: Any, target: Node, given: tuple[Any, ...]) -> Any:
        """The twin of an elementwise step that writes to a result which nothing shares. It can be rewritten."""
        name = traits_of(operator).name
        if not (name.endswith("_") and self._is_pure and torch.Tag.pointwise in operator.tags):
            return None
        is_alone = _is_temporary(target) and not (target.base or target.is_written or target in self._viewed)
        is_alike = all(getattr(each, "dtype", target.dtype) == target.dtype for each in given)
        twins = getattr(torch.ops.aten, name[:-1], None) if is_alone and is_alike else None
        return getattr(twins, operator.__name__.partition(".")[2], None)

    def _read(self, name: str, given: tuple[Any, ...], result: object) -> None:
        if name == "is_same_size" or (self._is_pure and not nodes_in(given)):
            return
        if self._is_pure and name == "_local_scalar_dense" and isinstance(result, int):
            # A copy, in case a later step writes to it.
            copy = self._builder.add(torch.ops.aten.clone.default, given[0])
            copy.shape, copy.dtype = given[0].shape, given[0].dtype
            self.guards.append((copy, result, None))
        else:
            self.obstacle = "it reads a tensor's values"

    def _check_size(self, node: Node, result: object) -> None:
        if self._is_pure and isinstance(result, Tensor):
            self._builder.add(_require_shape, node, tuple(result.shape)).has_effect = True
        else:
            self.obstacle = "a size depends on a tensor's values"

    def _write(self, target: Any) -> None:
        nodes = nodes_in([target])
        for node in nodes:
            (node.base or node).is_written = True
        if self._is_pure and target is not None and not (nodes and all(map(_is_temporary, nodes))):
            self.obstacle = "it changes a tensor"

    def _argument(self, tensor: Tensor) -> Any:
        if (node := self._builder.node_of(tensor)) is not None:
            return node
        # A result that no operator was seen to give would be held, and never change.
        owner = self._memory.get(tensor.data_ptr()) if _has_address(tensor) else None
        is_foreign = tensor.is_cpu and type(tensor) not in (Tensor, torch.nn.Parameter)
        if tensor.grad_fn or (owner and owner() is not None) or is_foreign:
            self.obstacle = "its tensors are of a kind that cannot be traced"
        return tensor

    def _noticing(self, reader: Callable[..., Any]) -> Callable[..., Any]:
        def read(*args: Any, **kwargs: Any) -> Any:
            self.obstacle = self.obstacle if self._is_paused else "it reads a tensor's values"
            return reader(*args, **kwargs)

        return read

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        global tracer
        self._is_paused, tracer = True, None
        try:
            yield
        finally:
            self._is_paused, tracer = False, self


def whole(function: _F) -> _F:
    """It stays one call in a lowered graph, so it may look at values. No gradient passes through it."""

    # It stays retorch's own, for those who ask its module.
    @functools.wraps(function, assigned=("__name__", "__doc__"))
    def run(*args: Any, **kwargs: Any) -> Any:
        return tracer.whole(function, args, kwargs) if tracer else function(*args, **kwargs)

    return cast(_F, run)


def has_mask(indices: Sequence[Tensor | None]) -> bool:
    return any(each is not None and each.dtype in (torch.bool, torch.uint8) for each in indices)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.values() if type(value) is dict else value))
    return value is None or isinstance(value, Node | Tensor | int | float | str)


def _is_temporary(node: Node) -> bool:
    base = node.base or node
    return bool(base.function and not (hasattr(base.function, "tags") and traits_of(base.function).is_view))


def _has_address(value: Any) -> bool:
    return type(value) is Tensor and value.is_cpu and value.layout is torch.strided and value.numel() > 0


def _require_shape(tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise RuntimeError("A size has changed.")
