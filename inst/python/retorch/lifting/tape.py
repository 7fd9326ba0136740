"""Records the steps of a lifted function as a graph, which later calls replay without R.

Where R has read a value, as `if` does, the replay checks that it is the same, and otherwise hands the call back to R.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from retorch import entry_points, recording
from retorch.compat import is_any_transform_active, tree_leaves, tree_map_only, unwrapped
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.graphs import source
from retorch.graphs.derivatives import differentiate, with_nan
from retorch.graphs.graph import Builder, Node
from retorch.lifting import data_steps, ties
from retorch.tensors import to_r
from retorch.tensors.operators import COMPARISONS

MOST_STEPS = 200_000
_failed_checks: list[Tensor] | None = None


class DivergedError(Exception):
    """The R code would have taken another course."""


# The R code may catch such an error, as of chol(), and go on. If not, it will meet it again.
FOR_R = (DivergedError, RetorchError, torch.linalg.LinAlgError)  # type: ignore[attr-defined]


@entry_point(makes_object=True)
class Tape:
    def __init__(self, inputs: list[Tensor], tracks_gradients: bool | None, records: bool) -> None:
        """With `tracks_gradients` None, the caller's mode holds."""
        self.tracks_gradients = tracks_gradients
        self.builder = Builder(inputs) if records and not recording.recorder else None
        # The graph's further inputs. What follows from no input is computed once, and kept as a constant.
        self.data: tuple[Tensor, ...] = ()
        # The nodes that follow from data alone, and whether each is what R would have, to the last digit.
        self.of_data: dict[Node, bool] = {}
        self.steps = self.elements = 0
        # What tells the run from one whose derivatives have been checked: a hash of the steps, a checksum of what R has
        # read, and the ties of each step.
        self.course = 0
        self.read: Tensor | int = 0
        self.ties: list[Tensor] = []
        self.comparisons: list[str] = []
        self.roundings: set[str] = set()
        # Whether R has read a value that has a gradient.
        self.has_copies = False

    def grad_mode(self) -> torch.set_grad_enabled:
        return torch.set_grad_enabled(
            torch.is_grad_enabled() if self.tracks_gradients is None else self.tracks_gradients
        )

    def add(self, function: Callable[..., Any], args: Sequence[Any], result: Any) -> None:
        if self.builder and self.nodes_of(args):
            if is_any_transform_active():
                # A constant that was made inside torch.func.grad() is wrapped for that call alone.
                node_of = self.builder.node_of
                args = tree_map_only(Tensor, lambda each: each if node_of(each) else unwrapped(each), args)
            self.builder.call(function, args, {}, result)
            self.steps += 1
            if self.steps > MOST_STEPS:
                self.builder = None

    def nodes_of(self, values: Any) -> list[Node]:
        found = (
            self.builder and isinstance(each, Tensor) and self.builder.node_of(each) for each in tree_leaves(values)
        )
        return [each for each in found if each]

    def run(self, *inputs: Tensor) -> Sequence[Tensor]:
        self.ties.clear()
        with self.grad_mode():
            return self._function(*inputs)

    def run_unchecked(self, *inputs: Tensor) -> tuple[Sequence[Tensor], list[Tensor]]:
        """Also gives, for each value that R has read, whether it differs. So each member of a batch has its own."""
        global _failed_checks
        checks: list[Tensor] = []
        _failed_checks = checks
        try:
            return self.run(*inputs), checks
        finally:
            _failed_checks = None
            self.ties.clear()

    @cached_property
    def _function(self) -> Callable[..., Sequence[Tensor]]:
        """Not made before, since many functions are called only once."""
        assert self.builder
        return source.as_function(self.builder.graph)


@entry_point(repeatable=True, reads_values=True)
def step(tape: Tape | None, path: str, args: list[Any]) -> Any:
    """Runs the entry point `path`. There is no tape in a module's methods."""
    function = entry_points.find(path).function
    if tape is None:
        return _with_dimensions(function(*args))
    # If it fails, the R code may catch that and go on, which no replay would know.
    builder, tape.builder = tape.builder, None
    with tape.grad_mode():
        result = _with_dimensions(function(*args))
    tape.builder = builder
    tape.course = hash((tape.course, path, *(each for each in args if isinstance(each, str))))
    tape.elements += sum(each.numel() for each in tree_leaves(result) if isinstance(each, Tensor))
    counts = tape.ties if tape.tracks_gradients and _count_ties(tape.ties, path, args, result) else None
    if counts and isinstance(args[0], str) and args[0] in COMPARISONS:
        tape.comparisons.append(args[0])
    if tape.tracks_gradients and ties.is_fine_rounding(path, args):
        tape.roundings.add(args[0])
    tape.add(partial(_repeat, function, _shapes(result), counts, path), args, result)
    if tape.of_data and (sources := tape.nodes_of(args)):
        # Positions have to be exact, whatever they pick from.
        if path.endswith(".gather") and not tape.of_data.get(sources[-1], True):
            raise data_steps.refusal()
        if all(each in tape.of_data for each in sources):
            is_exact = data_steps.is_exact(path, args, all(map(tape.of_data.get, sources)))
            tape.of_data.update(dict.fromkeys(tape.nodes_of(result), is_exact))
    return result


@entry_point(repeatable=True)
def read(tape: Tape | None, tensor: Tensor) -> Any:
    if tape is not None:
        # A copy might have NaN for NA.
        if any(
            each in tape.of_data and (not tape.of_data[each] or tensor.isnan().any()) for each in tape.nodes_of(tensor)
        ):
            raise data_steps.refusal()
        expected = unwrapped(to_r.agreed(tensor, "reading its values").detach().clone())
        tape.read = tape.read + (tensor.detach().real.nan_to_num(0, 0, 0).sum() + 1) * (tape.course % 1009 + 1)
        tape.has_copies |= tensor.requires_grad
        tape.add(partial(_check, expected), [tensor], None)
    return to_r.array_or_order(tensor)


@entry_point()
def mark_data(tape: Tape, inputs: list[Tensor]) -> None:
    tape.of_data.update(dict.fromkeys(tape.nodes_of(inputs), True))


@entry_point()
def add_data(tape: Tape, tensor: Tensor) -> int:
    """Gives its place among the data."""
    if tape.builder:
        tape.builder.add_input(tensor)
    mark_data(tape, [tensor])
    tape.data += (tensor,)
    return len(tape.data) - 1


@entry_point()
def set_data(tape: Tape, place: int, tensor: Tensor) -> None:
    tape.data = (*tape.data[:place], tensor, *tape.data[place + 1 :])


@entry_point()
def finish(tape: Tape, outputs: list[Tensor]) -> bool:
    """Whether it can be replayed."""
    if tape.builder:
        tape.builder.finish(outputs)
    return tape.builder is not None


@entry_point()
def derivatives(tape: Tape, value: Tensor, inputs: list[Tensor], kind: str, keeps_graph: bool) -> dict[str, object]:
    """With what R needs to know of them, in one read. `key` stands for the kind of point."""
    with torch.set_grad_enabled(keeps_graph):
        slopes = with_nan(differentiate(value, inputs, kind, keeps_graph, tape.elements), value, kind)
    # A parameter of 0 hides the terms that it multiplies.
    zeros = [(each == 0).reshape(-1).cumsum(0).sum() for each in inputs]
    has_nan = slopes.isnan().any() & (value.isfinite().all() | (kind == "Jacobian"))
    parts = [has_nan, *tape.ties, *zeros, value.new_zeros(()) + tape.read]
    numbers = torch.stack([each.to(slopes) for each in parts]).tolist()
    return {
        "tensor": slopes,
        "has_nan": bool(numbers[0]),
        "has_ties": any(numbers[1 : 1 + len(tape.ties)]),
        "has_copies": tape.has_copies,
        "read": numbers[-1],
        "comparisons": tape.comparisons[:16],
        "roundings": sorted(tape.roundings),
        "key": str(hash((tape.course, str(numbers)))),
    }


@entry_point(repeatable=True)
def replay(tape: Tape, inputs: list[Tensor]) -> tuple[Tensor, ...] | None:
    """None if R has to run the function."""
    if recording.recorder or tape.builder is None:
        return None
    try:
        return tuple(tape.run(*inputs, *tape.data))
    except FOR_R:
        return None


def _with_dimensions(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result if result.ndim else result.reshape(1)
    return result and tuple(map(_with_dimensions, result.values() if isinstance(result, dict) else result))


def _shapes(result: Any) -> Any:
    """R has relied on these, and on whether a result is complex."""
    return (result.shape, result.dtype) if isinstance(result, Tensor) else result and tuple(map(_shapes, result))


def _count_ties(counts: list[Tensor], path: str, args: Sequence[Any], result: Any) -> bool:
    if (count := ties.count(path, args, result)) is not None:
        counts.append(count)
    return count is not None


def _repeat(function: Callable[..., Any], shapes: Any, counts: list[Tensor] | None, path: str, *args: Any) -> Any:
    result = _with_dimensions(function(*args))
    if _shapes(result) != shapes:
        raise DivergedError
    if counts is not None:
        _count_ties(counts, path, args, result)
    return result


def _check(expected: Tensor, tensor: Tensor) -> None:
    differs = (tensor != expected) & ~(tensor.isnan() & expected.isnan())
    if _failed_checks is not None:
        _failed_checks.append(differs.any())
    elif to_r.is_any(differs):
        raise DivergedError
