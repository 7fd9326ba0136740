"""A whole call of a lifted function in one crossing: from R's numbers to R's numbers, by the lowered graph."""

from __future__ import annotations

import math
from collections.abc import Hashable
from itertools import accumulate
from operator import is_
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from retorch.entry_points import entry_point
from retorch.graphs import ambient
from retorch.graphs.derivatives import differentiate
from retorch.graphs.replay import Replay, calls_before_lowering
from retorch.lifting.tape import FOR_R, Tape
from retorch.rvalues import RVector
from retorch.tensors.layout import flat, shaped

_SHORT = 100


class Direct:
    """`kind` is "value", or that of a derivative."""

    def __init__(self, tape: Tape, inputs: list[Tensor], kind: str) -> None:
        shapes, ends = [each.shape for each in inputs], list(accumulate(each.numel() for each in inputs))
        self.is_value = kind == "value"
        self.ambient: ambient.Ambient | None = None
        self.data: tuple[Tensor, ...] = ()
        self.place = inputs[0].device, inputs[0].dtype
        self.is_like_r = inputs[0].is_cpu and inputs[0].dtype == torch.float64
        # The kinds of point at which the derivatives have been checked, with this data.
        self.checked: set[Hashable] = set()

        def evaluate(numbers: Tensor, *data: Tensor) -> Tensor:
            """For derivatives, it ends in the value's sum and the ties."""
            parts = [shaped(numbers[end - shape.numel() : end], shape) for shape, end in zip(shapes, ends, strict=True)]
            if kind == "value":
                return torch.cat([flat(each) for each in tape.run(*parts, *data)])
            parts = [each.detach().requires_grad_() for each in parts]
            (value,) = tape.run(*parts, *data)
            slopes = differentiate(value, parts, kind, False, tape.elements)
            return torch.cat([flat(each.detach().to(slopes.dtype)) for each in (slopes, value.sum(), *tape.ties)])

        self.replay = Replay(evaluate, calls_before_lowering(tape.steps, tape.elements))
        self.tape, self.ties = tape, len(tape.ties)


@entry_point()
def prepared(direct: Direct | None, tape: Tape, inputs: list[Tensor], count: int, kind: str) -> Direct:
    """The first `count` of the tape's inputs come with each call, and the rest stay as they are now."""
    direct = direct or Direct(tape, inputs[:count], kind)
    direct.ambient, data = ambient.current(), (*inputs[count:], *tape.data)
    if len(data) != len(direct.data) or not all(map(is_, data, direct.data)):
        direct.data, direct.checked = data, set()
    return direct


@entry_point()
def trust(direct: Direct, numbers: RVector) -> None:
    """The tape has just run on `numbers`, and its derivatives have passed the check."""
    ties = torch.stack([each.to(direct.place[1]) for each in direct.tape.ties]).tolist() if direct.ties else []
    direct.checked.add(_kind_of_point(numbers.values, ties))


@entry_point(repeatable=True)
def run(direct: Direct, numbers: NDArray[np.float64] | list[float] | float) -> Any:
    """False if the call needs R. A few numbers cross more quickly as a list than as an array."""
    if ambient.current() != direct.ambient:
        return False
    point = np.array(numbers, ndmin=1)
    inputs = torch.from_numpy(point)
    try:
        result = direct.replay(inputs if direct.is_like_r else inputs.to(*direct.place), direct.data)
    except FOR_R:
        return False
    values = result.tolist() if len(result) < _SHORT else result.numpy(force=True).astype(np.float64, copy=False)
    if direct.is_value:
        return values
    end = len(values) - direct.ties
    is_known = _kind_of_point(point, values[end:]) in direct.checked
    return values[: end - 1] if is_known and math.isfinite(sum(values) if end < _SHORT else np.sum(values)) else False


def _kind_of_point(numbers: NDArray[np.float64], ties: Any) -> Hashable:
    return bytes(numbers == 0), *ties
