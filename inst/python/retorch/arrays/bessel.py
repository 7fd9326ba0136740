"""The modified Bessel functions, as sums of 64 positive terms that are smooth in the argument and in the order."""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan

import torch
from torch import Tensor

from retorch.arrays.special import by_name, log_gamma_density, restricted, with_edges
from retorch.graphs.assumptions import where

_TERMS = 64


def _log_k(x: Tensor, nu: Tensor) -> Tensor:
    """log(K) + x, which is that of the integral of cosh(nu t) exp(-x (cosh(t) - 1)), by the midpoint rule."""
    at, order = x.detach().unsqueeze(-1), nu.detach().abs().unsqueeze(-1)
    curvature = at.hypot(order)
    end = (order + curvature).log() - at.log() + 2 * (5 * curvature.rsqrt()).asinh()
    # The peak and the fall behind it get even steps. A small `x` puts a long plain before them, which needs few.
    s = torch.arange(0.5, _TERMS, dtype=x.dtype, device=x.device)
    step = torch.minimum(0.65 * (curvature + 10).rsqrt(), end / _TERMS)
    plain, bent = end - _TERMS * step, (s / 11).tanh()
    t, weights = step * s + plain * bent, step + plain * (1 - bent * bent) / 11
    # Relative to `x`, since cosh(t) alone may overflow.
    fall = 2 * (at.sqrt() * (t / 2).sinh()).square() * (x.unsqueeze(-1) / at)
    turn = nu.unsqueeze(-1) * t
    peak = (order * t - fall.detach()).amax(-1, keepdim=True)
    level = (weights / 2).log() - peak - fall
    return ((level + turn).exp() + (level - turn).exp()).sum(-1).log() + peak.squeeze(-1)


def _log_i(x: Tensor, nu: Tensor) -> Tensor:
    """log(I) - x for nu >= 0, from the terms of the power series around its largest. A wide peak needs only some."""
    at, order = x.detach().unsqueeze(-1), nu.detach().unsqueeze(-1)
    curvature = at.hypot(order)
    stride = (at * curvature.rsqrt() / 7.4).floor() + 1
    first = ((curvature - order) / 2 - 29 * stride).floor().clamp(min=0)
    k, half = first + stride * torch.arange(_TERMS, dtype=x.dtype, device=x.device), x.unsqueeze(-1) / 2
    terms = log_gamma_density(half, k + 1) + log_gamma_density(half, k + 1 + nu.unsqueeze(-1)) + stride.log()
    return terms.logsumexp(-1)


def besselK(x: Tensor, nu: Tensor, expon_scaled: bool = False) -> Tensor:
    (has_x, z), (has_nu, order) = restricted(x), restricted(nu, -inf)
    value = (_log_k(z, order) - (0 if expon_scaled else z)).exp()
    return with_edges(has_x & has_nu, value, (has_nu & (x == 0), inf), (has_nu & (x == inf), 0.0), otherwise=nan)


def besselI(x: Tensor, nu: Tensor, expon_scaled: bool = False) -> Tensor:
    (has_x, z), (has_nu, order) = restricted(x), restricted(nu, -inf)
    is_negative, shift = order < 0, 0 if expon_scaled else z
    order = where(is_negative, -order, order)
    # A negative order adds a multiple of K, which is exactly zero at a whole one, however large K is.
    whole = order.detach().round()
    sine = where(is_negative, (1 - 2 * whole.remainder(2)) * (math.pi * (order - whole)).sin(), 0.0)
    log_k = where(is_negative, _log_k(z, order) - 2 * z + shift, 0.0)
    log_k = where(sine == 0, log_k.clamp(max=math.log(torch.finfo(x.dtype).max) / 2), log_k)
    value = (_log_i(z, order) + shift).exp() + 2 / math.pi * sine * log_k.exp()
    # At zero, the series to third order.
    small = where(x == 0, x, 0.0) / 2
    series = where(order == 0, 1 + small * small, where(order == 1, small * (1 + small * small / 2), 0.0))
    series = series + where(order == 2, small * small / 2, where(order == 3, small * small * small / 6, 0.0))
    origin = where(sine == 0, series * (-2 * small).exp() if expon_scaled else series, sine.detach().sign() * inf)
    cases = (has_nu & (x == 0), origin), (has_nu & (x == inf), 0.0 if expon_scaled else inf)
    return with_edges(has_x & has_nu, value, *cases, otherwise=nan)


FUNCTIONS: dict[str, Callable[..., Tensor]] = by_name(besselK, besselI)
