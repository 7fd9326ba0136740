"""A user's function of its parameters, with derivatives, at many points at once.

R runs the function once for each course that it takes. The tape of a course is mapped over a batch of points, and tells
which of them stray from it. A point that no tape serves runs in R.
"""

from __future__ import annotations

import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from retorch.bridge.calls import callbacks
from retorch.devices import inventory
from retorch.entry_points import entry_point
from retorch.graphs.derivatives import slopes
from retorch.graphs.replay import Replay, calls_before_lowering
from retorch.lifting.tape import FOR_R, Tape
from retorch.memory import collector, retry
from retorch.rvalues import RFunction, RVector
from retorch.tensors.layout import shaped

Array = NDArray[np.float64]
Rows = NDArray[np.int64]
# A "force" is a gradient without the value. "products" are the Hessian's with some vectors, and "third" is the gradient
# of a weighted sum of those.
Kind = Literal["value", "force", "gradient", "products", "third"]
_MOST_COURSES = 8
_NO_ROWS = np.zeros(0, np.int64)
# The elements that a batch may make in all its steps. More would leave a processor's cache, and gain nothing.
_ON_CPU, _ON_GPU = 2**21, 2**28
# How many tensors a third derivative keeps for each that the function makes.
_COPIES = 40
# So many vectors go in turn where members have their own data, which a second vmap() would copy for each.
_IN_TURN = 16
# Searches and chains meet Inf and NaN as a matter of course.
quietly = np.errstate(all="ignore")


@dataclass
class Course:
    tape: Tape
    constant: float | None  # the value, where it does not follow from the parameters
    has_strong_zeros: bool
    can_stray: bool = False
    replays: dict[object, Replay] = field(default_factory=dict)


@entry_point(makes_object=True)
class Objective:
    """`in_r` runs the function at a point, for one member of the data. `shapes` are those of its inputs."""

    def __init__(self, in_r: RFunction, shapes: list[RVector], count: int, like: Tensor) -> None:
        self._in_r, self.like = callbacks.wrap_own(in_r), like
        self._shapes = [each.values.astype(int).tolist() for each in shapes]
        self._sizes, self._count = [math.prod(each) for each in self._shapes], count
        # A row for each member that is being fitted, and the numbers by which R knows them.
        self.data: Tensor | None = None
        self.members = [1]
        self.taken: tuple[Rows, tuple[Tensor, ...]] = _NO_ROWS, ()
        # From the points to the parameters, with a term to add to the value.
        self.transform: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
        # A sampler is right under any force, so it need not wait for the device to look for NaN.
        self.mends_nan = True
        # Wild points make a replay give up the rules' plain formulas for good, so they have replays of their own.
        self.is_wild = False
        self.courses: list[Course] = []
        self.can_map, self.has_strayed, self.elements = True, False, sum(self._sizes)
        self._largest = 1
        free = None if like.is_cpu else inventory.memory(like.device)[0]
        self._is_blind = free is None and not like.is_cpu
        self._room: int = _ON_CPU if like.is_cpu else min(_ON_GPU, int(free or 2**32) // (_COPIES * like.itemsize))

    def tensor(self, values: Any) -> Tensor:
        array = torch.from_numpy(np.array(values, order="C"))
        return (array.to(self.like.dtype) if array.is_floating_point() else array).to(self.like.device)

    def batch_size(self) -> int:
        """A power of two, so that few shapes are lowered."""
        return 1 << max((self._room // self.elements).bit_length() - 1, 0) if self.can_map else 1

    def vectors_at_once(self, points: int) -> int:
        count = 2 * self._room // (self.elements * min(points, self.batch_size()))
        return max(int(count), 1 if self.data is None else _IN_TURN)

    def __call__(self, kind: Kind, x: Tensor, rows: Rows | None, *vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The value at each row of `x`, and a stack of the gradient and what follows it. NaN where R gives an error.

        `rows` has the member of the data for each point. `vectors` are stacks, with one layer for each point.
        """
        inputs = torch.cat([x[:, None], *vectors], 1) if vectors else x[:, None].clone()
        result = self._in_batches(kind, inputs, None if self.data is None else rows)
        return result[:, 0], result[:, 2:].reshape(len(x), -1 if kind != "value" else 0, x.shape[1])

    def strays(self, point: Array) -> NDArray[np.bool_]:
        """Which members leave the first course at `point`. Its tape is made here."""
        rows = np.arange(len(self.members))
        x = self.tensor(np.tile(point, (len(rows), 1)))
        if not self.courses:
            self._run_in_r("value", x[:1, None], rows[:1], False)
        if not self.courses:
            return np.ones(len(x), bool)
        return to_array(self._in_batches("value", x[:, None], rows, self.courses[0])[:, 1]).astype(bool)

    def _in_batches(self, kind: Kind, inputs: Tensor, rows: Rows | None, only: Course | None = None) -> Tensor:
        results, first = [], 0
        while first < len(inputs):
            part = slice(first, first + min(self.batch_size(), len(inputs if rows is None else self.members)))
            given = kind, inputs[part], None if rows is None else rows[part]
            try:
                if self._is_blind and len(given[1]) > 1:
                    # On a device that does not say what is free, a batch that is too large then fails at once.
                    # One that is written in Python may abort the process if its memory runs out later.
                    self.like.new_empty(len(given[1]) * self.elements * _COPIES)
                results.append(self._replay(only, *given) if only else self._evaluate(*given))
                first = part.stop
                continue
            except RuntimeError as error:
                if self.batch_size() == 1 or not retry.is_out_of_memory(error):
                    raise
            self._room = min(self._room, len(given[1]) * self.elements) // 2
            collector.collect_everything()
        return results[0] if len(results) == 1 else torch.cat(results)

    def _evaluate(self, kind: Kind, inputs: Tensor, rows: Rows | None) -> Tensor:
        result, number = None, 0
        is_open, has_nan = np.ones(len(inputs), bool), np.zeros(len(inputs), bool)
        while is_open.any():
            if number < len(self.courses):
                course, number = self.courses[number], number + 1
                found = self._replay(course, kind, inputs, rows)
                may_spoil = self.mends_nan and not course.has_strong_zeros and kind != "value"
                if result is None and not (course.can_stray or may_spoil):
                    return found
                flags = torch.stack([found[:, 1] != 0, found[:, 0].isfinite() & found.isnan().any(1)]).cpu().numpy()
                is_spoilt = flags[1] & ~flags[0] & may_spoil
                is_done, has_nan = is_open & ~flags[0] & ~is_spoilt, has_nan | is_spoilt
            else:
                row = int(is_open.argmax())
                member = None if rows is None else rows[row : row + 1]
                found = self._run_in_r(kind, inputs[row : row + 1], member, bool(has_nan[row]))
                is_done = np.arange(len(inputs)) == row
            is_first = result is None and len(found) == len(inputs)
            result = found if is_first else found.where(self.tensor(is_done)[:, None], 0 if result is None else result)
            is_open &= ~is_done
        assert result is not None
        return result

    def _replay(self, course: Course, kind: Kind, inputs: Tensor, rows: Rows | None) -> Tensor:
        count, self._largest = len(inputs), max(self._largest, len(inputs))
        size = min(1 << (count - 1).bit_length(), self._largest)
        padding = np.arange(size).clip(max=count - 1)
        padded = inputs if size == count else inputs[self.tensor(padding)]
        data = () if rows is None else self._data_of(rows[padding])
        if (key := (kind, padded.shape, self.can_map, self.is_wild)) not in course.replays:
            value = partial(_value, weakref.proxy(course), self._shapes, self._count, self.transform)
            due = calls_before_lowering(course.tape.steps, size * course.tape.elements)
            course.replays[key] = Replay(partial(_derivatives, kind, value, self.can_map), due, self.like.is_cpu)
        if count == 1 or self.can_map:
            try:
                return course.replays[key](padded, data)[:count]
            except FOR_R:
                course.can_stray = True
                if count == 1:
                    return _failure(kind, inputs, 1)
            except RuntimeError as error:
                if not self.can_map or retry.is_out_of_memory(error):
                    raise
                self.can_map = False
                return self._replay(course, kind, inputs, rows)
        halves = slice(count // 2), slice(count // 2, None)
        return torch.cat([self._replay(course, kind, inputs[i], None if rows is None else rows[i]) for i in halves])

    def _data_of(self, rows: Rows) -> tuple[Tensor, ...]:
        """The same object for the same rows, so that a replay keeps what it has computed from them."""
        if self.data is not None and not np.array_equal(rows, self.taken[0]):
            self.taken = rows, (self.data[self.tensor(rows)],)
        return self.taken[1]

    def _run_in_r(self, kind: Kind, inputs: Tensor, rows: Rows | None, wants_strong_zeros: bool) -> Tensor:
        def value(x: Tensor) -> tuple[Tensor, Tensor]:
            x, term = self.transform(x) if self.transform else (x, x.new_zeros(1))
            parts = _parts(x[0], self._shapes[: self._count])
            run = self._in_r(parts, self.members[0 if rows is None else rows[0]], wants_strong_zeros)
            if run is None:
                raise _FailedError
            result, tape, is_constant, is_whole, has_strong_zeros = run
            self.elements = max(self.elements, tape.elements)
            is_new = all(each.tape is not tape for each in self.courses)
            if is_whole and is_new and len(self.courses) < _MOST_COURSES:
                self.courses.append(Course(tape, result.item() if is_constant else None, has_strong_zeros))
            else:
                self.has_strayed = True
            return result.reshape(1) + term, x.new_zeros(1)

        try:
            return _derivatives(kind, value, False, inputs)
        except _FailedError:
            return _failure(kind, inputs, 0)


class _FailedError(Exception):
    """The function has given an error in R."""


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().astype(np.float64)


def _parts(numbers: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    pieces = numbers.split([math.prod(each) for each in shapes]) if len(shapes) > 1 else [numbers]
    return [shaped(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _value(course: Course, shapes: Any, count: int, transform: Any, x: Tensor, *data: Tensor) -> tuple[Tensor, Tensor]:
    def one(point: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        inputs = _parts(point, shapes[:count]) + (_parts(given[0], shapes[count:]) if given else [])
        outputs, checks = course.tape.run_unchecked(*inputs)
        course.can_stray |= bool(checks)
        value = outputs[-1].reshape(()) if course.constant is None else point.new_full((), course.constant)
        return value, torch.stack(checks).any().to(value.dtype) if checks else point.new_zeros(())

    x, term = transform(x) if transform else (x, 0)
    value, strays = torch.vmap(one)(x, *data) if len(x) > 1 else one(x[0], *(each[0] for each in data))
    return value.reshape(-1) + term, strays.reshape(-1)


def _derivatives(kind: Kind, value: Callable[..., Any], can_map: bool, inputs: Tensor, *data: Tensor) -> Tensor:
    """A row for each point: its value, whether it has strayed, and the derivatives."""
    with torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        x = inputs[:, 0].detach().requires_grad_(kind != "value")
        result, strays = value(x, *data)
        found = [] if kind == "value" else slopes(result.sum(), [x], kind in ("products", "third"))
        if kind in ("products", "third"):
            vectors, *weights = inputs[:, 1:].chunk(2 if kind == "third" else 1, 1)

            def times(vector: Tensor) -> Tensor:
                return slopes(found[0], [x], kind == "third", vector)[0]

            if can_map and vectors.shape[1] > (_IN_TURN if data else 1):
                products = torch.vmap(times, 1, 1)(vectors)
            else:
                products = torch.stack([times(each) for each in vectors.unbind(1)], 1)
            found += slopes((products * weights[0]).sum(), [x], False) if weights else [products.flatten(1)]
    # Without the value among the outputs, a lowered graph does not compute it.
    first = torch.zeros_like(strays) if kind == "force" else result
    return torch.cat([each.detach() for each in (first[:, None], strays[:, None], *found)], 1)


def _failure(kind: Kind, inputs: Tensor, strays: int) -> Tensor:
    layers = {"value": 0, "third": 2, "products": inputs.shape[1]}.get(kind, 1)
    result = inputs.new_full((1, 2 + layers * inputs.shape[2]), math.nan)
    result[:, 1] = strays
    return result


@entry_point(repeatable=True)
def load(objective: Objective, data: RVector, members: RVector) -> None:
    """`data` has a column for each member."""
    objective.data, objective.taken = None, (_NO_ROWS, ())
    objective.data, objective.members = objective.tensor(data.values.T), members.values.tolist()


@entry_point()
def is_batched(objective: Objective) -> bool:
    """Whether one run has served all the points of each batch."""
    kinds = [each.has_strong_zeros for each in objective.courses]
    return objective.can_map and not objective.has_strayed and len(set(kinds)) == len(kinds)
