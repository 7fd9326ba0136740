"""The chain rule in which a zero outweighs NaN.

PyTorch multiplies through every branch. So the element that `ifelse()` or `na.rm` has dropped still gives 0 * NaN, and
the square root of a distance that is always zero gives Inf * 0. Neither changes with the parameters.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from retorch import compat
from retorch.graphs import dynamo
from retorch.graphs.derivatives import slopes
from retorch.tensors.copies import is_differentiated
from retorch.tensors.to_r import is_traced

Elementwise = Callable[..., Tensor]
# The derivative by the operand in one place, from that place and the operands.
Slope = Callable[..., Tensor]


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """With strong zeros within its own derivatives too, as those of 0^p and p^1 need at 0."""
    if not _has_strong_zeros([base, exponent]):
        return base**exponent
    return _step(torch.pow, _slope_of_power, *torch.broadcast_tensors(base, exponent))


def with_strong_zeros(function: Elementwise, operands: Sequence[Tensor]) -> Tensor:
    """An elementwise function, whose derivatives of any order are zero wherever one factor of the chain rule is."""
    if not _has_strong_zeros(operands):
        return function(*operands)
    return _by_autograd(function, *torch.broadcast_tensors(*operands))


def _has_strong_zeros(operands: Sequence[Tensor]) -> bool:
    return any(map(is_differentiated, operands)) and not (any(each.is_complex() for each in operands) or is_traced())


def _slope_of_power(place: int, x: Tensor, y: Tensor) -> Tensor:
    return _product(power(x, y), with_strong_zeros(torch.log, [x])) if place else _product(y, power(x, y - 1))


def _product(left: Tensor, right: Tensor) -> Tensor:
    if not (is_differentiated(left) or is_differentiated(right)):
        return _multiply(left, right)
    return _step(_multiply, _slope_of_product, left, right)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    return torch.where((left == 0) | (right == 0), 0, left * right)


def _slope_of_product(place: int, left: Tensor, right: Tensor) -> Tensor:
    return left if place else right


def _by_autograd(function: Elementwise, *operands: Tensor) -> Tensor:
    return _step(partial(_apart, function), partial(_slope_by_autograd, function), *operands)


def _apart(function: Elementwise, *operands: Tensor) -> Tensor:
    return function(*operands).detach().clone()


def _slope_by_autograd(function: Elementwise, place: int, *operands: Tensor) -> Tensor:
    if not (compat.is_any_transform_active() or any(map(is_differentiated, operands))):
        with torch.no_grad():
            return _partial_derivative(function, place, *operands)
    return _by_autograd(partial(_partial_derivative, function, place), *operands)


def _partial_derivative(function: Elementwise, place: int, *operands: Tensor) -> Tensor:
    # Only a higher derivative calls this with gradients on, and only that needs the operands' own.
    is_nested = torch.is_grad_enabled()
    given = [each if is_nested else each.detach() for each in operands]
    with torch.enable_grad():
        own = given[place]
        given[place] = own.view_as(own) if own.requires_grad else own.detach().requires_grad_()
        return slopes(function(*given).sum(), [given[place]], is_nested)[0]


def _step(function: Elementwise, slope: Slope, *operands: Tensor) -> Tensor:
    result: Tensor = dynamo.as_one_step(partial(_Step.apply, function, slope), operands)
    return result


class _Step(torch.autograd.Function):
    """An elementwise function of operands of one shape. Under any transform it gets plain tensors."""

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return inputs[0](*inputs[2:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.slope = inputs[1]
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])
        ctx.set_materialize_grads(False)

    @staticmethod
    @compat.without_dynamo
    def backward(ctx: Any, outer: Tensor | None) -> tuple[Tensor | None, ...]:
        operands = ctx.saved_tensors
        return tuple(
            _product(outer, ctx.slope(place, *operands)) if is_wanted and outer is not None else None
            for place, is_wanted in enumerate(ctx.needs_input_grad, -2)
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        with compat.outer_tangents():
            operands = [unpack_dual(each).primal for each in ctx.saved_tensors]
            given = [(place, each) for place, each in enumerate(tangents, -2) if each is not None]
            return reduce(torch.add, [_product(each, ctx.slope(place, *operands)) for place, each in given])

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], function: Elementwise, slope: Slope, *operands: Tensor) -> Any:
        batches = (each if dim is None else each.movedim(dim, 0) for each, dim in zip(operands, dims[2:], strict=True))
        return _step(function, slope, *torch.broadcast_tensors(*batches)), 0


# apply() asks for it at every call.
vars(_Step.forward)["__signature__"] = inspect.signature(_Step.forward)
