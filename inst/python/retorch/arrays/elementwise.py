"""The Math and Complex groups, and is.na() with its kin."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.graphs.assumptions import around_nan
from retorch.tensors import dtypes, missing, readings
from retorch.tensors.creation import whole_number
from retorch.tensors.fallback import base_function
from retorch.tensors.layout import flat
from retorch.tensors.operands import as_float
from retorch.tensors.operators import binary, without_wrapping
from retorch.tensors.to_r import dense, is_any, refuse_mapped

Tensor = torch.Tensor


def _elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Declares a base function whose result is read as its first argument is."""

    @wraps(function)
    def run(tensor: Tensor, *args: Any) -> Tensor:
        return readings.inherit(function(tensor, *args), [tensor])

    return base_function(run)


@_elementwise
def math_function(tensor: Tensor, name: str) -> Tensor:
    tensor = dense(tensor)
    if not dtypes.is_inexact(tensor.dtype):
        if name in ("abs", "cumsum"):
            return without_wrapping(_FUNCTIONS[name], tensor)
        if name in ("sign", "floor", "ceiling", "trunc", "cummax", "cummin"):
            return _FUNCTIONS[name](tensor.long() if tensor.dtype == torch.bool else tensor)
    function: Callable[[Tensor], Tensor] = _FUNCTIONS.get(name) or getattr(torch, name)
    return function(as_float(tensor))


@_elementwise
def log(tensor: Tensor, base: object) -> Tensor:
    tensor = as_float(dense(tensor))
    if type(base) in (int, float) and base in (2, 10):
        return tensor.log2() if base == 2 else tensor.log10()
    bases = binary(torch.ones_like(tensor), base, "*")
    return binary(tensor.log(), bases.log(), "/")


@_elementwise
def round_to(tensor: Tensor, digits: object, significant: bool) -> Tensor:
    """round() and signif()."""
    places, tensor = whole_number(digits, "digits"), dense(tensor)
    if tensor.is_complex():
        if significant:
            raise RetorchError("dtype", "`signif()` takes no complex tensor.", "Apply it to `Re(x)` and `Im(x)`.")
        return torch.complex(round_to(tensor.real, places, False), round_to(tensor.imag, places, False))
    if not significant and places >= 0 and not tensor.is_floating_point():
        return tensor.long() if tensor.dtype == torch.bool else tensor.clone()
    if not significant and places == 0:
        return tensor.round()
    wide = tensor.double()
    rounded = _significant(wide, max(places, 1)) if significant else _decimal(wide, max(-308, min(places, 308)))
    rounded = torch.where(rounded.isfinite(), rounded, wide)
    return rounded.to(tensor.dtype if tensor.is_floating_point() else torch.int64)


@_elementwise
def complex_part(tensor: Tensor, name: str) -> Tensor:
    tensor = as_float(dense(tensor))
    if name == "Im":
        return tensor.imag.clone() if tensor.is_complex() else torch.zeros_like(tensor)
    if name == "Re":
        return tensor.real.clone()
    if name == "Conj":
        return tensor.conj().clone()
    return tensor.abs() if name == "Mod" else tensor.angle()


@_elementwise
def test(tensor: Tensor, name: str) -> Tensor:
    """is.na(), is.nan(), is.finite() or is.infinite()."""
    tests = {"is.finite": torch.isfinite, "is.infinite": torch.isinf}
    if name == "is.nan" and missing.of(tensor) is not None:
        return torch.zeros_like(tensor, dtype=torch.bool)
    return tests.get(name, torch.isnan)(dense(missing.as_numbers(tensor)))


@base_function
def any_missing(tensor: Tensor) -> bool:
    if is_missing := is_any(dense(tensor).isnan()):
        refuse_mapped(tensor, "`anyNA()`", "`is.na(x)$any()` gives a tensor.")
    return is_missing


def _decimal(values: Tensor, places: int) -> Tensor:
    """R takes the nearer of the two candidates as they are stored, so round(0.15, 1) is 0.1."""
    # A tensor, since CUDA divides by a number by multiplying with its inexact reciprocal.
    scale, size = values.new_full((), 10.0**places), values.abs()
    below = (size * scale).floor()
    down, up = below / scale, (size * scale).ceil() / scale
    is_down = (size - down < up - size) | ((size - down == up - size) & (below % 2 == 0))
    return torch.where(is_down, down, up).copysign(values)


def _significant(values: Tensor, digits: int) -> Tensor:
    places = digits - 1 - values.detach().abs().log10().floor()
    places = torch.where(places.isfinite(), places, 0)
    up, down = ((10 ** each.clamp(min=0)).round() for each in (places, -places))
    return (values * up / down).round() * down / up


def _at_poles(values: Tensor, result: Tensor, value: float) -> Tensor:
    return result.masked_fill((values <= 0) & (values == values.floor()), value)


def _gamma(values: Tensor) -> Tensor:
    wide = values.double()
    size = wide.lgamma().exp().to(values.dtype)
    return _at_poles(values, torch.where((values < 0) & (values.floor() % 2 == 1), -size, size), math.nan)


def _of_half_turns(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """sinpi() and cospi() are exact at multiples of a half."""

    def exact(values: Tensor) -> Tensor:
        result = function(values.fmod(2) * math.pi)
        error = (result - result.round()).detach()
        return result - torch.where((values * 2).frac() == 0, error, 0)

    return exact


def _tanpi(values: Tensor) -> Tensor:
    sine, cosine = _FUNCTIONS["sinpi"](values), _FUNCTIONS["cospi"](values)
    return (sine / cosine).masked_fill(cosine == 0, math.nan)


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": torch.abs,
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),
    "floor": torch.floor,
    "ceiling": torch.ceil,
    "trunc": torch.trunc,
    "gamma": _gamma,
    "digamma": lambda x: _at_poles(x, x.digamma(), math.nan),
    "trigamma": lambda x: _at_poles(x, x.polygamma(1), math.inf),
    "sinpi": _of_half_turns(torch.sin),
    "cospi": _of_half_turns(torch.cos),
    "tanpi": _tanpi,
    "cumsum": lambda x: readings.from_r(flat(x).cumsum(0)),
    "cumprod": lambda x: readings.from_r(around_nan(lambda v: v.cumprod(0), flat(x), lambda nan: nan.cumsum(0) > 0)),
    "cummax": lambda x: readings.from_r(flat(x).cummax(0).values),
    "cummin": lambda x: readings.from_r(flat(x).cummin(0).values),
}
