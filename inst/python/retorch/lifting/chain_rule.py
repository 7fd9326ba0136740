"""The chain rule in which a zero outweighs NaN.

PyTorch multiplies through every branch. So the element that `ifelse()` or `na.rm` has dropped still gives 0 * NaN, and
the square root of a distance that is always zero gives Inf * 0. Neither changes with the parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from retorch.graphs.derivatives import slopes

Elementwise = Callable[..., Tensor]


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """With strong zeros within its own derivatives too, as those of 0^p and p^1 need at 0."""
    if base.is_complex() or exponent.is_complex():
        return base**exponent
    result: Tensor = _Power.apply(*torch.broadcast_tensors(base, exponent))
    return result


class _Power(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, base: Tensor, exponent: Tensor) -> Tensor:
        ctx.save_for_backward(base, exponent)
        return base**exponent

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        by_base = _Product.apply(y, power(x, y - 1)) if ctx.needs_input_grad[0] else None
        by_exponent = (
            _Product.apply(power(x, y), with_strong_zeros(torch.log, [x])) if ctx.needs_input_grad[1] else None
        )
        return tuple(None if each is None else _Product.apply(outer, each) for each in (by_base, by_exponent))


def with_strong_zeros(function: Elementwise, operands: Sequence[Tensor]) -> Tensor:
    """An elementwise function, whose derivatives of any order are zero wherever one factor of the chain rule is."""
    if not any(each.requires_grad for each in operands) or any(each.is_complex() for each in operands):
        return function(*operands)
    expanded = torch.broadcast_tensors(*operands)
    result: Tensor = _Elementwise.apply(function, *expanded)
    return result


class _Elementwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Elementwise, *operands: Tensor) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(*operands)
        return function(*operands).detach().clone()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        def slope(place: int) -> Tensor:
            inner = with_strong_zeros(partial(_partial_derivative, ctx.function, place), ctx.saved_tensors)
            product: Tensor = _Product.apply(outer, inner)
            return product

        return None, *(slope(place) if is_wanted else None for place, is_wanted in enumerate(ctx.needs_input_grad[1:]))


def _partial_derivative(function: Elementwise, place: int, *operands: Tensor) -> Tensor:
    # Only a higher derivative calls this with gradients on, and only that needs the operands' own.
    is_nested = torch.is_grad_enabled()
    given = [each if is_nested else each.detach() for each in operands]
    with torch.enable_grad():
        own = given[place]
        given[place] = own.view_as(own) if own.requires_grad else own.detach().requires_grad_()
        return slopes(function(*given).sum(), [given[place]], is_nested)[0]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return torch.where((left == 0) | (right == 0), 0, left * right)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
        return tuple(_Product.apply(outer, each) for each in reversed(ctx.saved_tensors))
