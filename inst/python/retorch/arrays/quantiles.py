"""The quantile functions that have no closed form.

Each is solved for the logarithm of a gamma variable, or the log-odds of a beta variable. The density is log-concave in
those, and so are both tails, so Newton's method converges from any start.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan

import torch
from torch import Tensor

from retorch.arrays.probabilities import interior, quantile_with_ends, tail_or_rest
from retorch.arrays.special import (
    any_nan,
    by_name,
    log1mexp,
    log_beta_density,
    log_beta_tail,
    log_gamma_density,
    log_gamma_tail,
    log_rising,
    log_sigmoid,
    rate_of,
    restricted,
    towards_infinity,
    with_edges,
)
from retorch.graphs import lowering
from retorch.graphs.assumptions import where

# At a point and for some shapes: the logarithm of a tail, whether that is the lower one, and the log-density.
Family = Callable[..., tuple[Tensor, Tensor, Tensor]]


def _gamma(u: Tensor, shape: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # Long before exp() underflows, the lower tail and the density are plain powers.
    near = u.clamp(min=2 * math.log(torch.finfo(u.dtype).eps))
    x, beyond = near.exp(), shape * (u - near)
    log_tail, is_lower = log_gamma_tail(x, shape)
    return log_tail + beyond, is_lower, log_gamma_density(x, shape) + near + beyond


def _beta(u: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    log_p, log_q = log_sigmoid(u), log_sigmoid(-u)
    return *log_beta_tail(log_p, log_q, a, b), log_beta_density(log_p, log_q, a, b) + log_p + log_q


def _newton_step(family: Family, u: Tensor, target: Tensor, is_lower: Tensor, *shapes: Tensor) -> Tensor:
    log_tail, side, log_density = family(u, *shapes)
    log_tail = tail_or_rest(log_tail, side == is_lower, True)
    return where(is_lower, target - log_tail, log_tail - target) * (log_tail - log_density).exp()


@lowering.whole
def _search(family: Family, u: Tensor, target: Tensor, is_lower: Tensor, *shapes: Tensor) -> Tensor:
    """For tensors without gradients. It stops two steps short, and is all that reads a value here."""
    tolerance = torch.finfo(u.dtype).eps ** (1 / 3)
    # Large shapes make the distribution narrow.
    width = torch.stack(torch.broadcast_tensors(*shapes)).amin(0).clamp(min=1).rsqrt()
    for _ in range(60):
        step = _newton_step(family, u, target, is_lower, *shapes)
        u = u + step
        is_far = step.abs() > tolerance * (width + tolerance * u.abs())
        if not is_far.any():
            break
    return where(is_far, nan, u)


def _gamma_bound(target: Tensor, is_lower: Tensor, shape: Tensor) -> Tensor:
    """A logarithm that lies beyond the quantile, from Chernoff's bounds and the first term of the series."""
    spread = (-2 * shape * target).sqrt()
    lowest = torch.maximum((target + (shape + 1).lgamma()) / shape, (shape - spread).clamp(min=0).log())
    return where(is_lower, lowest, (shape + spread - target).log())


def _solve(family: Family, p: Tensor, lower_tail: bool, log_p: bool, *shapes: Tensor) -> Tensor:
    p = interior(p, log_p)
    given = p if log_p else p.log()
    is_small = given < -math.log(2)
    target, is_lower = where(is_small, given, log1mexp(given)), is_small == lower_tail
    level, first, *others = (each.detach() for each in (target, *shapes))
    # The odds of a beta variable are the ratio of two gamma variables.
    start = _gamma_bound(level, is_lower, first) - sum(_gamma_bound(level, ~is_lower, each) for each in others)
    u = _search(family, start, level, is_lower, first, *others)
    # From the root, one step has the right first derivatives, and two have the right second and third.
    for _ in range(2):
        u = u + _newton_step(family, u, target, is_lower, *shapes)
    return u


def qgamma(
    p: Tensor,
    shape: Tensor,
    rate: Tensor | None = None,
    scale: Tensor | None = None,
    lower_tail: bool = True,
    log_p: bool = False,
) -> Tensor:
    is_known = ~any_nan(*(each for each in (shape, rate, scale) if each is not None))
    rate = rate_of("qgamma", rate, scale, p)
    (has_shape, a), (has_rate, b) = restricted(shape), restricted(rate)
    value, is_valid = _solve(_gamma, p, lower_tail, log_p, a).exp() / b, (shape >= 0) & (rate >= 0) & (rate < inf)
    value = with_edges(has_shape & has_rate, value, (~is_valid, nan), (shape == 0, 0.0), otherwise=inf)
    return quantile_with_ends(p, value, is_known, 0.0, lower_tail, log_p)


def qchisq(p: Tensor, df: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    return qgamma(p, df / 2, p.new_full((), 0.5), lower_tail=lower_tail, log_p=log_p)


def qbeta(p: Tensor, shape1: Tensor, shape2: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    (has_a, a), (has_b, b) = restricted(shape1), restricted(shape2)
    # Shapes of 0 or Inf leave a point mass, or half of the mass at each end, where R ignores `lower.tail`.
    split = where(shape1 == 0, (p - (-math.log(2) if log_p else 0.5)).sign(), 0.0)
    edge = (1 + where(shape1 == shape2, split, (shape1 - shape2).sign())).detach() / 2
    value = where(has_a & has_b, log_sigmoid(_solve(_beta, p, lower_tail, log_p, a, b)).exp(), edge)
    return quantile_with_ends(p, value, (shape1 >= 0) & (shape2 >= 0), 0.0, lower_tail, log_p, highest=1.0)


def qf(p: Tensor, df1: Tensor, df2: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    is_atom = (df1 == inf) & (df2 == inf)
    (has_a, a), (has_b, b) = (restricted(towards_infinity(where(is_atom, 1.0, each)) / 2) for each in (df1, df2))
    value = where(is_atom, 1.0, (_solve(_beta, p, lower_tail, log_p, a, b) + (b / a).log()).exp())
    return quantile_with_ends(p, value, has_a & has_b, 0.0, lower_tail, log_p)


def qt(p: Tensor, df: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    (has_df, nu), half, given = restricted(towards_infinity(df)), p.new_full((), 0.5), interior(p, log_p)
    excess = 0.5 * (given.clamp(min=-40) + math.log(2)).expm1() if log_p else given - 0.5
    # As in pt(), the beta distribution has lost the slope at zero, and a Taylor series serves there.
    linear = excess * (0.5 * (math.pi * nu).log() - log_rising(nu / 2, half)).exp()
    bend = linear * linear * (1 + 1 / nu)
    is_central, is_left = bend < 1e-6, excess < 0
    log_tail = where(is_central, -1.0, tail_or_rest(given if log_p else given.log(), is_left, True))
    size = (0.5 * (_solve(_beta, log_tail + math.log(2), False, True, half, nu / 2) + nu.log())).exp()
    value = where(is_central, linear * (1 + bend / 6), where(is_left, -size, size))
    value = where(has_df, value if lower_tail else -value, nan)
    return quantile_with_ends(p, value, ~df.isnan(), -inf, lower_tail, log_p)


FUNCTIONS: dict[str, Callable[..., Tensor]] = by_name(qgamma, qchisq, qbeta, qf, qt)
