"""NA in logical and integer tensors, which have no value for it.

Such a tensor holds what PyTorch would, which is all that `$` sees. A mask beside it tells R's functions where it is NA.
"""

from __future__ import annotations

import cmath
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from retorch import compat
from retorch.tensors import dtypes

# By id, with the tensor's version at the time.
masks: dict[int, tuple[Tensor, int, weakref.ref[Tensor]]] = {}


def of(value: object) -> Tensor | None:
    """The mask, unless PyTorch has since written to the tensor."""
    entry = masks.get(id(value))
    return entry[0] if entry and isinstance(value, Tensor) and compat.version_of(value) == entry[1] else None


def with_na(result: Tensor, mask: Tensor | None) -> Tensor:
    """For a new tensor. A float gets NaN."""
    if mask is None:
        return result
    mask = mask if mask.device == result.device else mask.to(result.device)
    if dtypes.is_inexact(result.dtype):
        return torch.where(mask, math.nan, result)
    mask = mask.expand_as(result)
    masks[id(result)] = mask, compat.version_of(result), weakref.ref(result, partial(masks.pop, id(result)))
    return result


def in_any(values: Iterable[Any], is_nan_counted: bool = False) -> Tensor | None:
    """Where any of the tensors among `values` is NA. None if that is known to be nowhere."""
    found = [nan_in(each) if is_nan_counted and id(each) not in masks else of(each) for each in values]
    present = [each for each in found if each is not None]
    return reduce(operator.or_, present) if present else None


def nan_in(value: object) -> Tensor | None:
    """On the CPU a look is quicker than a mask. A GPU must not be waited for, and a trace holds for any values."""
    if not (isinstance(value, Tensor) and dtypes.is_inexact(value.dtype)):
        return torch.tensor(True) if type(value) is float and math.isnan(value) else None
    if value.is_cpu and not value.is_nested and not _is_traced(value) and not cmath.isnan(value.detach().sum().item()):
        return None
    return value.isnan()


def as_numbers(value: Any, dtype: torch.dtype | None = None) -> Any:
    """A tensor that has a mask becomes floats, with NaN."""
    mask = of(value)
    return value if mask is None else with_na(value.to(dtype or torch.get_default_dtype()), mask)


def is_true(tensor: Tensor) -> Tensor:
    """A logical, with FALSE for NA."""
    mask = of(tensor)
    return tensor if mask is None else tensor & ~mask


def moved(function: Callable[[list[Any]], Tensor], parts: Sequence[Any]) -> Tensor:
    """Runs `function`, which only picks or moves the elements of `parts`, and moves their NA along."""
    if not masks or all(of(each) is None for each in parts):
        return function(list(parts))
    result = function([each if of(each) is None else each.detach() for each in parts])
    return with_na(result, function([as_numbers(each) for each in parts]).isnan())


def _is_traced(tensor: Tensor) -> bool:
    has_mode = compat.may_have_function_mode() or compat.may_have_dispatch_mode()
    return has_mode or compat.is_transformed(tensor) or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
