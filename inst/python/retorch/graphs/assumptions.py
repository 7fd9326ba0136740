"""Lets a rule take its plain formula where no edge case arises. In a lowered graph, each such look becomes a guard."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retorch import compat
from retorch.graphs import lowering
from retorch.graphs.floats import FEW
from retorch.tensors.copies import is_differentiated
from retorch.tensors.to_r import is_mapped, is_traced


def holds(test: Callable[..., Tensor], *tensors: Tensor) -> bool:
    """Whether `test` is known to hold of `tensors`. False where to look would wait for a GPU, or spoil a trace."""
    if any(map(compat.is_transformed, tensors)):
        if is_traced() or not all(is_mapped(each) and len(compat.levels(each)) == 2 for each in tensors):
            return False
        # What holds of a whole batch of vmap() holds of each member.
        tensors = tuple(map(compat.unwrapped, tensors))
    if lowering.tracer:
        return all(each.numel() for each in tensors) and lowering.tracer.assume(test(*tensors))
    if compat.may_have_function_mode() or compat.may_have_dispatch_mode() or is_traced():
        return False
    return all(type(each) is Tensor and each.is_cpu and each.numel() for each in tensors) and bool(test(*tensors))


def is_all(mask: Tensor) -> bool:
    return holds(torch.all, mask)


def is_between(x: Tensor, low: float = 0.0, high: float = math.inf) -> bool:
    """Strictly, so not NaN."""

    def test(values: Tensor) -> Tensor:
        if values.numel() <= FEW:
            return ((values > low) & (values < high)).all()
        least, most = values.aminmax()
        return (least > low) & (most < high)

    return holds(test, x.detach())


def where(mask: Tensor, yes: Any, no: Any) -> Tensor:
    """torch.where(). A lowered graph does not compute a branch that no element takes."""
    if lowering.tracer:
        for kept, dropped, test in ((yes, no, torch.all), (no, yes, lambda each: ~each.any())):
            like = kept if isinstance(kept, Tensor) else dropped
            if isinstance(like, Tensor) and getattr(dropped, "dtype", like.dtype) == like.dtype and holds(test, mask):
                shape = np.broadcast_shapes(mask.shape, like.shape, getattr(dropped, "shape", ()))
                if like.is_floating_point() or like is kept:
                    return (kept if like is kept else like.new_full((), kept)).expand(shape)
    return torch.where(mask, yes, no)


def around_nan(
    function: Callable[[Tensor], Tensor], x: Tensor, spoilt: Callable[[Tensor], Tensor], *others: Tensor
) -> Tensor:
    """`function(x)`, where results that a NaN spoils may be dropped later, and must then add nothing to a gradient.

    `spoilt` gives those results from the places of NaN in `x`. `others` are the other operands of `function`.
    """
    if not any(map(is_differentiated, (x, *others))) or is_all(x == x):
        return function(x)
    return torch.where(spoilt(x.isnan()), math.nan, function(torch.where(x.isnan(), 1.0, x)))
