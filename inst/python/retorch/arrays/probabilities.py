"""The distribution and quantile functions of stats' distributions. Each computes the smaller tail directly."""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan

import torch
from torch import Tensor

from retorch.arrays.special import (
    LOG_2PI,
    any_nan,
    by_name,
    default,
    log1mexp,
    log_abs,
    log_beta_tail,
    log_gamma_tail,
    log_rising,
    log_sigmoid,
    nearest_whole,
    rate_of,
    restricted,
    standardised,
    towards_infinity,
    with_edges,
)
from retorch.conditions import RetorchError
from retorch.graphs.assumptions import where

# A symmetric distribution's function of a value, and of whether probabilities are logarithms.
Standard = Callable[[Tensor, bool], Tensor]


def _probability(
    is_regular: Tensor, value: Tensor, is_valid: Tensor, is_above: Tensor, lower_tail: bool, log_p: bool
) -> Tensor:
    """Where it is not regular, a point is either above all of the distribution or below it."""
    none, whole = (-inf, 0.0) if log_p else (0.0, 1.0)
    return with_edges(is_regular, value, (~is_valid, nan), (is_above == lower_tail, whole), otherwise=none)


def tail_or_rest(log_tail: Tensor, is_wanted: Tensor | bool, log_p: bool) -> Tensor:
    """The probability of a tail if it is the one that is wanted, and otherwise that of its complement."""
    if isinstance(is_wanted, Tensor):
        return where(
            is_wanted, tail_or_rest(log_tail, True, log_p), tail_or_rest(where(is_wanted, -1.0, log_tail), False, log_p)
        )
    if is_wanted:
        return log_tail if log_p else log_tail.exp()
    return log1mexp(log_tail) if log_p else -log_tail.expm1()


def interior(p: Tensor, log_p: bool) -> Tensor:
    return where((p > -inf) & (p < 0), p, -1.0) if log_p else restricted(p, 0, 1)[1]


def _log_survival(p: Tensor, lower_tail: bool, log_p: bool) -> Tensor:
    p = interior(p, log_p)
    if lower_tail:
        return log1mexp(p) if log_p else (-p).log1p()
    return p if log_p else p.log()


def quantile_with_ends(
    p: Tensor, value: Tensor, is_valid: Tensor, lowest: float, lower_tail: bool, log_p: bool, highest: float = inf
) -> Tensor:
    """Fills in the ends of the support."""
    none, whole = (-inf, 0.0) if log_p else (0.0, 1.0)
    bottom, top = (none, whole) if lower_tail else (whole, none)
    cases = (~is_valid, nan), (p == bottom, lowest), (p == top, highest)
    return with_edges((p > none) & (p < whole) & is_valid, value, *cases, otherwise=nan)


def _symmetric_probability(
    standard: Standard, q: Tensor, location: Tensor | None, scale: Tensor | None, lower_tail: bool, log_p: bool
) -> Tensor:
    is_regular, z, _, distance = standardised(q, location, scale)
    scale = default(scale, 1, q)
    # Only the normal distribution may be a point mass.
    is_valid = (scale >= 0 if standard is _normal else scale > 0) & ~distance.isnan()
    is_regular = is_regular | (scale == inf) & distance.isfinite()
    value = standard(z * where(scale == inf, 0.0, scale.new_full((), 1 if lower_tail else -1)), log_p)
    return _probability(is_regular, value, is_valid, distance >= 0, lower_tail, log_p)


def _symmetric_quantile(
    standard: Standard, p: Tensor, location: Tensor | None, scale: Tensor | None, lower_tail: bool, log_p: bool
) -> Tensor:
    location, scale = default(location, 0, p), default(scale, 1, p)
    z = standard(interior(p, log_p), log_p)
    value = location + scale * (z if lower_tail else -z)
    return quantile_with_ends(p, value, (scale >= 0) & ~location.isnan(), -inf, lower_tail, log_p)


def _normal_tail_from(like: Tensor) -> float:
    """Where the asymptotic series is exact, and the square of the tail has not yet underflowed."""
    return 20.0 if like.dtype == torch.float64 else 8.0


def _log_mills(square: Tensor) -> Tensor:
    """log(pnorm(-z)) + z^2 / 2 for large z, from the asymptotic series in z^2."""
    inverse = series = square.reciprocal()
    for odd in range(17, 1, -2):
        series = inverse * (1 - odd * series)
    return (-series).log1p() - 0.5 * (square.log() + LOG_2PI)


def _normal(z: Tensor, log_p: bool) -> Tensor:
    # PyTorch's ndtr() loses the lower tail, and log_ndtr() its derivatives there.
    if not log_p:
        return 0.5 * (z * -math.sqrt(0.5)).erfc()
    is_far, is_left = z < -_normal_tail_from(z), z < 0
    square = where(is_far, z, 20.0).square()
    tail = _normal(where(is_far, 0.0, where(is_left, z, -z)), False)
    near = where(is_left, where(is_left, tail, 1.0).log(), (-tail).log1p())
    return where(is_far, _log_mills(square.clamp(max=torch.finfo(z.dtype).max)) - 0.5 * square, near)


def _normal_quantile(p: Tensor, log_p: bool) -> Tensor:
    if log_p:
        is_far, is_left = p < -0.5 * _normal_tail_from(p) ** 2, p < -math.log(2)
        far, near = where(is_far, p, -200.0), where(is_far, -1.0, p)
        # Each step towards the fixed point divides the error by z^2.
        square = -2 * far
        for _ in range(6):
            square = 2 * (_log_mills(square) - far)
        z = _normal_quantile(where(is_left, near.exp(), -near.expm1()), False)
        return where(is_far, -square.sqrt(), where(is_left, z, -z))
    quantile: Tensor = torch.special.ndtri(p)
    return quantile


def _logistic(z: Tensor, log_p: bool) -> Tensor:
    return log_sigmoid(z) if log_p else z.sigmoid()


def _logistic_quantile(p: Tensor, log_p: bool) -> Tensor:
    return p - log1mexp(p) if log_p else (p / (1 - p)).log()


def _cauchy(z: Tensor, log_p: bool) -> Tensor:
    is_left = z < 0
    tail = torch.atan2(z.new_ones(()), where(is_left, -z, z)) / math.pi
    return where(is_left, tail.log(), (-tail).log1p()) if log_p else where(is_left, tail, 1 - tail)


def _cauchy_quantile(p: Tensor, log_p: bool) -> Tensor:
    lower, upper = (p.exp(), -p.expm1()) if log_p else (p, 1 - p)
    return (math.pi * (lower - 0.5)).sin() / (math.pi * where(lower < 0.5, lower, upper)).sin()


def pnorm(
    q: Tensor, mean: Tensor | None = None, sd: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    return _symmetric_probability(_normal, q, mean, sd, lower_tail, log_p)


def qnorm(
    p: Tensor, mean: Tensor | None = None, sd: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    return _symmetric_quantile(_normal_quantile, p, mean, sd, lower_tail, log_p)


def plnorm(
    q: Tensor, meanlog: Tensor | None = None, sdlog: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    has_q, safe = restricted(q)
    value = pnorm(safe.log(), meanlog, sdlog, lower_tail, log_p)
    return _probability(has_q, value, ~any_nan(q, value), q > 0, lower_tail, log_p)


def qlnorm(
    p: Tensor, meanlog: Tensor | None = None, sdlog: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    return qnorm(p, meanlog, sdlog, lower_tail, log_p).exp()


def plogis(
    q: Tensor, location: Tensor | None = None, scale: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    if location is None and scale is None and not log_p:
        # The inverse link of a logistic regression, in one pass.
        return (q if lower_tail else -q).sigmoid()
    return _symmetric_probability(_logistic, q, location, scale, lower_tail, log_p)


def qlogis(
    p: Tensor, location: Tensor | None = None, scale: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    return _symmetric_quantile(_logistic_quantile, p, location, scale, lower_tail, log_p)


def pcauchy(
    q: Tensor, location: Tensor | None = None, scale: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    return _symmetric_probability(_cauchy, q, location, scale, lower_tail, log_p)


def qcauchy(
    p: Tensor, location: Tensor | None = None, scale: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    return _symmetric_quantile(_cauchy_quantile, p, location, scale, lower_tail, log_p)


def pexp(q: Tensor, rate: Tensor | None = None, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    rate = default(rate, 1, q)
    (has_q, x), has_rate = restricted(q), (rate >= 0) & (rate < inf)
    value = tail_or_rest(-x * where(has_rate, rate, 1.0), not lower_tail, log_p)
    return _probability(has_q & has_rate, value, (rate >= 0) & ~q.isnan(), q > 0, lower_tail, log_p)


def qexp(p: Tensor, rate: Tensor | None = None, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    rate = default(rate, 1, p)
    return quantile_with_ends(p, -_log_survival(p, lower_tail, log_p) / rate, rate >= 0, 0.0, lower_tail, log_p)


def pweibull(
    q: Tensor, shape: Tensor, scale: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    scale = default(scale, 1, q)
    (has_q, x), (has_shape, k), (has_scale, s) = restricted(q), restricted(shape), restricted(scale)
    is_regular = has_q & has_shape & has_scale
    log_hazard = where(is_regular, k * (x / s).log(), 0.0)
    if lower_tail or not log_p:
        # The survival has underflowed long before the cumulative hazard overflows.
        log_hazard = log_hazard.clamp(max=40)
    if lower_tail and log_p:
        # A tiny probability is the cumulative hazard itself, which may underflow.
        value = where(log_hazard < -40, log_hazard, log1mexp(-log_hazard.clamp(min=-40).exp()))
    else:
        value = tail_or_rest(-log_hazard.exp(), not lower_tail, log_p)
    is_valid = (shape > 0) & (scale > 0) & ~q.isnan()
    return _probability(is_regular, value, is_valid, q > scale, lower_tail, log_p)


def qweibull(
    p: Tensor, shape: Tensor, scale: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    scale = default(scale, 1, p)
    value = scale * (-_log_survival(p, lower_tail, log_p)) ** (1 / shape)
    return quantile_with_ends(p, value, (shape > 0) & (scale > 0), 0.0, lower_tail, log_p)


def punif(
    q: Tensor, min: Tensor | None = None, max: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    low, high = default(min, 0, q), default(max, 1, q)
    is_inside, (has_width, width) = (q > low) & (q < high), restricted(high - low)
    share = where(is_inside & has_width, q - low if lower_tail else high - q, 1.0) / width
    is_valid = (high >= low) & low.isfinite() & high.isfinite() & ~q.isnan()
    return _probability(is_inside & has_width, share.log() if log_p else share, is_valid, q >= high, lower_tail, log_p)


def qunif(
    p: Tensor, min: Tensor | None = None, max: Tensor | None = None, lower_tail: bool = True, log_p: bool = False
) -> Tensor:
    low, high = default(min, 0, p), default(max, 1, p)
    is_valid = p <= 0 if log_p else (p >= 0) & (p <= 1)
    p = where(is_valid, p, 0.0)
    share = (p.exp() if lower_tail else -p.expm1()) if log_p else (p if lower_tail else 1 - p)
    return where(is_valid & (high >= low), low + share * (high - low), nan)


def _floor(q: Tensor) -> Tensor:
    """R takes a number just below a count for that count."""
    return where(q < 0, -1.0, (q.detach() + 1e-7).floor())


def pgeom(q: Tensor, prob: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    (has_q, trials), (has_prob, p) = restricted(_floor(q) + 1), restricted(prob, 0, 1)
    value = tail_or_rest(trials * (-p).log1p(), not lower_tail, log_p)
    return _probability(has_q & has_prob, value, (prob > 0) & (prob <= 1) & ~q.isnan(), q >= 0, lower_tail, log_p)


def pgamma(
    q: Tensor,
    shape: Tensor,
    rate: Tensor | None = None,
    scale: Tensor | None = None,
    lower_tail: bool = True,
    log_p: bool = False,
) -> Tensor:
    rate = rate_of("pgamma", rate, scale, q)
    (has_q, x), (has_shape, a), (has_rate, b) = restricted(q), restricted(shape), restricted(rate)
    is_inside, y = restricted(x * b)
    log_tail, is_lower = log_gamma_tail(y, a)
    is_regular, is_valid = has_q & has_shape & has_rate & is_inside, (shape >= 0) & (rate >= 0) & (rate < inf)
    is_above = (q == inf) | (q * rate > shape)
    value = tail_or_rest(log_tail, is_lower == lower_tail, log_p)
    return _probability(is_regular, value, is_valid & ~q.isnan(), is_above, lower_tail, log_p)


def pchisq(q: Tensor, df: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    return pgamma(q, df / 2, q.new_full((), 0.5), lower_tail=lower_tail, log_p=log_p)


def ppois(q: Tensor, lambda_: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    value = pgamma(lambda_, _floor(q) + 1, lower_tail=not lower_tail, log_p=log_p)
    is_valid = (lambda_ >= 0) & ~q.isnan()
    return _probability(is_valid & (q >= 0) & (q < inf), value, is_valid, q >= 0, lower_tail, log_p)


def pbeta(q: Tensor, shape1: Tensor, shape2: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    (has_q, x), (has_a, a), (has_b, b) = restricted(q, 0, 1), restricted(shape1), restricted(shape2)
    log_tail, is_lower = log_beta_tail(x.log(), (-x).log1p(), a, b)
    # Shapes of 0 or Inf leave a point mass, or half of the mass at each end.
    is_split = (shape1 == 0) & (shape2 == 0) & (q >= 0) & (q < 1)
    is_at_zero = (shape1 == 0) | (shape2 == inf) & (shape1 < inf)
    value = tail_or_rest(where(is_split, -math.log(2), log_tail), is_lower == lower_tail, log_p)
    is_above = (q >= 1) | is_at_zero & (q >= 0) | (shape2 == inf) & (q >= 0.5)
    is_valid = (shape1 >= 0) & (shape2 >= 0) & ~q.isnan()
    return _probability(has_q & has_a & has_b | is_split, value, is_valid, is_above, lower_tail, log_p)


def pbinom(q: Tensor, size: Tensor, prob: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    k, (is_whole, n) = _floor(q), nearest_whole(size)
    is_valid = is_whole & (n >= 0) & (prob >= 0) & (prob <= 1) & ~q.isnan()
    value = pbeta(prob, k + 1, n - k, not lower_tail, log_p)
    return _probability(is_valid & (k >= 0) & (k < n), value, is_valid, k >= n, lower_tail, log_p)


def pnbinom(
    q: Tensor,
    size: Tensor,
    prob: Tensor | None = None,
    mu: Tensor | None = None,
    lower_tail: bool = True,
    log_p: bool = False,
) -> Tensor:
    (has_q, b), (has_size, n) = restricted(_floor(q) + 1), restricted(towards_infinity(size))
    if mu is not None and prob is None:
        (has_odds, mean), is_valid = restricted(mu), (mu >= 0) & (mu < inf)
        log_odds = n.log() - mean.log()
        success, failure = log_sigmoid(log_odds), log_sigmoid(-log_odds)
    elif prob is not None and mu is None:
        (has_odds, p), is_valid = restricted(prob, 0, 1), (prob > 0) & (prob <= 1) & (size < inf)
        success, failure = p.log(), (-p).log1p()
    else:
        raise RetorchError("argument", "`pnbinom()` takes exactly one of `prob` and `mu`.")
    log_tail, is_lower = log_beta_tail(success, failure, n, b)
    # A model that is truncated at zero needs all digits of the rest, also as `size` tends to zero.
    value = tail_or_rest(where(b == 1, n * success, log_tail), (is_lower | (b == 1)) == lower_tail, log_p)
    is_valid = is_valid & (size >= 0) & ~q.isnan()
    return _probability(is_valid & has_q & has_size & has_odds, value, is_valid, q >= 0, lower_tail, log_p)


def pf(q: Tensor, df1: Tensor, df2: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    is_atom, (has_q, x) = (df1 == inf) & (df2 == inf), restricted(q)
    (has_a, a), (has_b, b) = (restricted(towards_infinity(where(is_atom, 1.0, each)) / 2) for each in (df1, df2))
    log_odds = x.log() + (a / b).log()
    log_tail, is_lower = log_beta_tail(log_sigmoid(log_odds), log_sigmoid(-log_odds), a, b)
    value, is_valid = tail_or_rest(log_tail, is_lower == lower_tail, log_p), has_a & has_b & ~q.isnan()
    return _probability(is_valid & has_q & (~is_atom | (q == 1)), value, is_valid, q > 1, lower_tail, log_p)


def pt(q: Tensor, df: Tensor, lower_tail: bool = True, log_p: bool = False) -> Tensor:
    (has_q, t), (has_df, nu) = restricted(q if lower_tail else -q, -inf), restricted(towards_infinity(df))
    half, bend = q.new_full((), 0.5), t * t * (1 + 1 / nu)
    # The beta distribution is that of t^2, which has lost the slope at zero. A Taylor series serves there.
    is_central = bend < 1e-6
    slope = (log_rising(nu / 2, half) - 0.5 * (math.pi * nu).log()).exp()
    central = 0.5 + slope * where(is_central, t, 0.0) * (1 - where(is_central, bend, 0.0) / 6)
    log_odds = nu.log() - 2 * log_abs(where(is_central, 1.0, t))
    log_tail, is_lower = log_beta_tail(log_sigmoid(log_odds), log_sigmoid(-log_odds), nu / 2, half)
    outer = tail_or_rest(tail_or_rest(log_tail, is_lower, True) - math.log(2), t < 0, log_p)
    value = where(is_central, central.log() if log_p else central, outer)
    return _probability(has_q & has_df, value, has_df & ~q.isnan(), q > 0, lower_tail, log_p)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **by_name(pnorm, plnorm, plogis, pcauchy, pexp, pweibull, punif, pgamma, pchisq, pbeta, pf, pt),
    **by_name(pgeom, ppois, pbinom, pnbinom),
    **by_name(qnorm, qlnorm, qlogis, qcauchy, qexp, qweibull, qunif),
}
