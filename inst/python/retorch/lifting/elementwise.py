"""Elementwise functions with R's recycling, and with NA in logicals."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from retorch.arrays import bessel, densities, elementwise, probabilities, quantiles, special
from retorch.entry_points import entry_point
from retorch.lifting.chain_rule import power, with_strong_zeros
from retorch.tensors import missing, operators
from retorch.tensors.fallback import base_function
from retorch.tensors.layout import flat, recycled, shaped

_PLAIN = ("+", "-", "*")
_BY_KEYWORD = special.FUNCTIONS | densities.FUNCTIONS | probabilities.FUNCTIONS | quantiles.FUNCTIONS | bessel.FUNCTIONS


@entry_point()
def names_by_keyword() -> list[str]:
    return list(_BY_KEYWORD)


@base_function
def apply(
    name: str, shape: list[int], operands: list[Any], labels: list[str], flags: list[Any], has_strong_zeros: bool
) -> Tensor:
    """`labels` name the operands and then the flags, for a function that takes them by keyword."""
    if name in _PLAIN and not has_strong_zeros:
        # Most steps of a loop are these, and need no care.
        left, right = (recycled_to(each, shape) if isinstance(each, Tensor) else each for each in operands)
        plain: Tensor = operators.ARITHMETIC[name](left, right)
        return plain if plain.ndim else plain.expand(shape)
    like = next(each for each in operands if isinstance(each, Tensor))
    function: Callable[..., Tensor]
    if name == "^" and has_strong_zeros:
        function, has_strong_zeros = power, False
    elif name == "^" and type(operands[1]) is float:
        # Far quicker than the general power.
        function, operands = partial(torch.pow, exponent=operands[1]), operands[:1]
    elif name == "dbinom" and labels[:3] == ["x", "size", "prob"] and type(operands[1]) is float and operands[1] == 1:
        function, operands = partial(_by_keyword, densities.dbernoulli, ["x", *labels[2:]], flags), operands[::2]
    elif name in _BY_KEYWORD:
        function = partial(_by_keyword, _BY_KEYWORD[name], labels, flags)
    else:
        function = partial(_own(name), *flags)
    tensors = [recycled_to(each, shape) if isinstance(each, Tensor) else like.new_full((), each) for each in operands]
    result = with_strong_zeros(function, tensors) if has_strong_zeros else function(*tensors)
    return result if result.ndim else result.expand(shape)


def recycled_to(tensor: Tensor, shape: list[int]) -> Tensor:
    if list(tensor.shape) == shape:
        return tensor
    if tensor.numel() == 1:
        return tensor.reshape(())
    if len(shape) == 2 and tensor.shape == (shape[0],):
        return tensor[:, None].expand(shape)
    return shaped(recycled(flat(tensor), math.prod(shape)), shape)


def _by_keyword(function: Callable[..., Tensor], labels: list[str], flags: list[Any], *operands: Tensor) -> Tensor:
    names = ["lambda_" if label == "lambda" else label.replace(".", "_") for label in labels]
    return function(**dict(zip(names, [*operands, *flags], strict=True)))


def _own(name: str) -> Callable[..., Tensor]:
    if name in _OWN:
        return _OWN[name]
    if name in ("&", "|", *operators.ON_FLOATS):
        return lambda x, y: _as_numbers(operators.apply(name, x, y), x)
    if name.startswith("is."):
        return lambda x: elementwise.test(x, name).to(x.real.dtype)
    if name in ("Re", "Im", "Mod", "Arg", "Conj"):
        return lambda x: elementwise.complex_part(x, name)
    return lambda x: elementwise.math_function(x, name)


def _as_numbers(result: Tensor, like: Tensor) -> Tensor:
    return missing.with_na(result.to(like.real.dtype), missing.of(result)) if result.dtype == torch.bool else result


def _round(is_significant: bool, digits: float, x: Tensor) -> Tensor:
    return elementwise.round_to(x.detach(), digits, is_significant)


def _parallel(extreme: Callable[[Tensor, Tensor], Tensor], na_rm: bool, x: Tensor, y: Tensor) -> Tensor:
    # fmax() may send the gradient to the NaN that it drops.
    return extreme(torch.where(x.isnan(), y, x), torch.where(y.isnan(), x, y)) if na_rm else extreme(x, y)


_OWN: dict[str, Callable[..., Tensor]] = {
    "!": lambda x: _as_numbers(operators.unary(x, "!"), x),
    "negative": torch.neg,
    "round": partial(_round, False),
    "signif": partial(_round, True),
    "ifelse": lambda test, yes, no: torch.where(test.isnan(), math.nan, torch.where(test != 0, yes, no)),
    "pmin": partial(_parallel, torch.minimum),
    "pmax": partial(_parallel, torch.maximum),
}
