"""Where a step is not smooth, so that the chain rule may miss the derivative of a whole that is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from retorch.lifting.elementwise import recycled_to
from retorch.tensors.operators import COMPARISONS

_AT_ZERO = ("abs", "sign", "Mod", "sqrt")
_ROUNDINGS = ("round", "signif", "floor", "ceiling", "trunc")


def is_fine_rounding(path: str, args: Sequence[Any]) -> bool:
    """Whether it takes a gradient away, by steps that may be too short for an optimiser to see."""
    if path != "lifting.elementwise.apply" or args[0] not in _ROUNDINGS or not args[2][0].requires_grad:
        return False
    name, _, (operand,), _, digits, _ = args
    size = 1 if name == "signif" else operand.detach().abs().nan_to_num(0, 0).max().clamp(min=1).item()
    return bool(sum(digits) + math.log10(size) >= 6)


def count(path: str, args: Sequence[Any], result: Any) -> Tensor | None:
    """How many elements of a step lie on such a point. None if it has none, or adds nothing to a derivative."""
    if path == "lifting.elementwise.apply":
        return _elementwise(result, *args)
    if not (isinstance(result, Tensor) and result.requires_grad):
        return None
    words = {each for each in args if isinstance(each, str)}
    if path.endswith((".norm", ".distances")) or "sd" in words:
        return (result == 0).sum()
    if path.endswith(".summary") and words & {"min", "max", "range"}:
        return sum(((part.reshape(-1, 1) == result).sum() for part in args[1]), result.new_full((), -len(result)))
    if path.endswith(".along") and words & {"min", "max"}:
        is_extreme: Tensor = args[0] == (result[:, None] if args[3] else result)
        return is_extreme.sum() - len(result)
    return None


def _elementwise(result: Tensor, name: str, shape: list[int], operands: list[Any], *settings: Any) -> Tensor | None:
    if not any(isinstance(each, Tensor) and each.requires_grad for each in operands):
        return None
    if name in ("pmin", "pmax", *COMPARISONS):
        left, right = (recycled_to(each, shape) if isinstance(each, Tensor) else each for each in operands)
        ties: Tensor = left == right
        return ties.sum()
    if name in _AT_ZERO:
        return (result == 0).sum()
    # Any other such point has an infinite slope. That gives NaN, and then a run with strong zeros.
    has_strong_zeros = settings[-1]
    return (result.isinf() | (result == 0) & (name in ("^", "acos", "acosh"))).sum() if has_strong_zeros else None
