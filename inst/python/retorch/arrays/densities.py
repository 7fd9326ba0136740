"""The densities of stats' distributions.

Each computes its logarithm from arguments that are restricted to the interior, and then fills in the edges, where the
derivatives are zero. Each argument is restricted in its own shape, so that a scalar parameter stays cheap. Counts have
no derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan

import torch
from torch import Tensor

from retorch.arrays.special import (
    LOG_2PI,
    Case,
    any_nan,
    by_name,
    default,
    log_abs,
    log_beta_density,
    log_gamma_density,
    log_rising,
    log_sigmoid,
    rate_of,
    restricted,
    standardised,
    stirling_error,
    stirling_from,
    towards_infinity,
    with_derivatives,
    with_edges,
)
from retorch.conditions import RetorchError
from retorch.graphs.assumptions import is_all, is_between, where


def _density(log: bool, is_regular: Tensor, value: Tensor, is_valid: Tensor, *cases: Case) -> Tensor:
    """From logarithms. The density is zero where it is not regular and no case holds."""
    return _plain(log, with_edges(is_regular, value, (~is_valid, nan), *cases))


def _at_origin(is_origin: Tensor, shape: Tensor, exponential: Tensor | float) -> tuple[Case, Case]:
    """The cases of a density that starts like x^(shape - 1)."""
    return (is_origin & (shape < 1), inf), (is_origin & (shape == 1), exponential)


def _log1p_square(z: Tensor) -> Tensor:
    is_huge = z.detach().abs() > 1e9
    moderate = where(is_huge, 0.0, z)
    return where(is_huge, 2 * log_abs(where(is_huge, z, 1.0)), (moderate * moderate).log1p())


def _count(x: Tensor) -> tuple[Tensor, Tensor]:
    """Whether `x` is a count, and a count that is near it."""
    x = x.detach()
    count = x.nan_to_num(0, 0, 0).clamp(min=0).round()
    return ((x - count).abs() <= 1e-9 * count.clamp(min=1)) & (x >= 0), count


def _plain_below(like: Tensor) -> float:
    """Up to this count, the terms of a plain formula cancel only in digits that do not matter."""
    return 2000.0 if like.dtype == torch.float64 else 16.0


def _are_small_counts(x: Tensor) -> bool:
    x = x.detach()
    return is_between(x, -1, _plain_below(x)) and is_all(x == x.round())


def _plain(log: bool, value: Tensor) -> Tensor:
    return value if log else value.exp()


def _power_at_zero(base: Tensor, count: Tensor) -> Tensor:
    """base^count at a base of zero, to second order. A logarithm cannot carry these derivatives."""
    return where(count == 1, base, where(count == 2, base * base, 0.0))


def dnorm(x: Tensor, mean: Tensor | None = None, sd: Tensor | None = None, log: bool = False) -> Tensor:
    is_regular, z, scale, distance = standardised(x, mean, sd)
    sd = default(sd, 1, x)
    value = z * z * -0.5 - (scale.log() + LOG_2PI / 2)
    return _density(log, is_regular, value, (sd >= 0) & ~distance.isnan(), ((sd == 0) & (distance == 0), inf))


def dlnorm(x: Tensor, meanlog: Tensor | None = None, sdlog: Tensor | None = None, log: bool = False) -> Tensor:
    has_x, safe = restricted(x)
    log_x = safe.log()
    value = dnorm(log_x, meanlog, sdlog, log=True)
    return _density(log, has_x, value - log_x, ~any_nan(x, value))


def dlogis(x: Tensor, location: Tensor | None = None, scale: Tensor | None = None, log: bool = False) -> Tensor:
    is_regular, z, safe, distance = standardised(x, location, scale)
    value = log_sigmoid(z) + log_sigmoid(-z) - safe.log()
    return _density(log, is_regular, value, (default(scale, 1, x) > 0) & ~distance.isnan())


def dcauchy(x: Tensor, location: Tensor | None = None, scale: Tensor | None = None, log: bool = False) -> Tensor:
    is_regular, z, safe, distance = standardised(x, location, scale)
    value = -(math.pi * safe).log() - _log1p_square(z)
    return _density(log, is_regular, value, (default(scale, 1, x) > 0) & ~distance.isnan())


def dt(x: Tensor, df: Tensor, log: bool = False) -> Tensor:
    (has_x, z), (has_df, nu) = restricted(x, -inf), restricted(towards_infinity(df))
    constant = log_rising(nu / 2, x.new_full((), 0.5)) - 0.5 * (math.pi * nu).log()
    value = constant - (nu + 1) / 2 * _log1p_square(z / nu.sqrt())
    return _density(log, has_x & has_df, value, has_df & ~x.isnan())


def dgamma(
    x: Tensor, shape: Tensor, rate: Tensor | None = None, scale: Tensor | None = None, log: bool = False
) -> Tensor:
    rate = rate_of("dgamma", rate, scale, x)
    (has_x, safe), (has_shape, a), (has_rate, b) = restricted(x, -inf), restricted(shape), restricted(rate)
    is_inside, y = restricted(safe * b)
    value = log_gamma_density(y, a) + b.log()
    is_valid = (shape >= 0) & (rate >= 0) & (rate < inf) & ~x.isnan()
    origin = _at_origin(x == 0, shape, where(has_rate, b.log() - safe * b, -inf))
    return _density(log, has_x & is_inside & has_shape & has_rate, value, is_valid, *origin)


def dchisq(x: Tensor, df: Tensor, log: bool = False) -> Tensor:
    return dgamma(x, df / 2, x.new_full((), 0.5), log=log)


def dexp(x: Tensor, rate: Tensor | None = None, log: bool = False) -> Tensor:
    rate = default(rate, 1, x)
    (has_x, safe), (has_rate, b) = restricted(x, -inf), restricted(rate)
    is_valid = (rate >= 0) & (rate < inf) & ~x.isnan()
    return _density(log, has_x & (x >= 0) & has_rate, b.log() - b * safe, is_valid)


def dweibull(x: Tensor, shape: Tensor, scale: Tensor | None = None, log: bool = False) -> Tensor:
    scale = default(scale, 1, x)
    (has_x, safe), (has_shape, k), (has_scale, s) = restricted(x), restricted(shape), restricted(scale)
    log_z, log_scale = (safe / s).log(), s.log()
    # The density has underflowed long before the cumulative hazard overflows.
    hazard = (k * log_z if log else (k * log_z).clamp(max=40)).exp()
    value = k.log() - log_scale + (k - 1) * log_z - hazard
    origin = _at_origin(x == 0, shape, where(has_scale, -log_scale - where(x == 0, x, 0.0) / s, -inf))
    return _density(log, has_x & has_shape & has_scale, value, (shape > 0) & (scale > 0) & ~x.isnan(), *origin)


def dbeta(x: Tensor, shape1: Tensor, shape2: Tensor, log: bool = False) -> Tensor:
    (has_x, p), (has_a, a), (has_b, b) = restricted(x, 0, 1), restricted(shape1), restricted(shape2)
    value = log_beta_density(p.log(), (-p).log1p(), a, b)
    has_shapes, is_zero, is_one = has_a & has_b, x == 0, x == 1
    # A shape of 0 or Inf leaves point masses.
    is_atom = is_zero & ((shape1 == 0) | (shape2 == inf) & (shape1 < inf))
    is_atom = is_atom | is_one & ((shape2 == 0) | (shape1 == inf) & (shape2 < inf))
    is_atom = is_atom | (x == 0.5) & (shape1 == inf) & (shape2 == inf)
    left = _at_origin(is_zero & has_shapes, shape1, b.log() + (b - 1) * where(is_zero, -x, 0.0).log1p())
    right = _at_origin(is_one & has_shapes, shape2, a.log() + (a - 1) * where(is_one, x, 1.0).log())
    is_valid = (shape1 >= 0) & (shape2 >= 0) & ~x.isnan()
    return _density(log, has_x & has_shapes, value, is_valid, (is_atom, inf), *left, *right)


def df(x: Tensor, df1: Tensor, df2: Tensor, log: bool = False) -> Tensor:
    has_x, safe = restricted(x)
    (has_a, a), (has_b, b) = restricted(towards_infinity(df1) / 2), restricted(towards_infinity(df2) / 2)
    log_x = safe.log()
    log_odds = log_x + (a / b).log()
    log_p, log_q = log_sigmoid(log_odds), log_sigmoid(-log_odds)
    value = log_beta_density(log_p, log_q, a, b) + log_p + log_q - log_x
    is_atom = (df1 == inf) & (df2 == inf)
    cases = (is_atom & (x == 1), inf), *_at_origin(x == 0, a, -(b + 1) * (where(x == 0, x, 0.0) / b).log1p())
    return _density(log, has_x & has_a & has_b & ~is_atom, value, has_a & has_b & ~x.isnan(), *cases)


def dunif(x: Tensor, min: Tensor | None = None, max: Tensor | None = None, log: bool = False) -> Tensor:
    low, high = default(min, 0, x), default(max, 1, x)
    has_width, width = restricted(high - low)
    return _density(log, has_width & (x >= low) & (x <= high), -width.log(), (high > low) & ~x.isnan())


def _log_poisson(count: Tensor, mean: Tensor) -> Tensor:
    """The saddle-point form for a positive count, without derivatives."""
    # A table of k times Stirling's error, which tends to 1/12, costs a fraction of lgamma().
    k = torch.arange(1, 1025, dtype=count.dtype, device=count.device)
    direct = k.lgamma() - (k - 0.5) * k.log() + k - LOG_2PI / 2
    table = k * where(k < stirling_from(k), direct, stirling_error(k))
    error = table.index_select(0, count.clamp(max=1024).int().flatten() - 1).view(count.shape)
    ratio = mean.detach() / count
    return (ratio.log() - (ratio - 1)) * count + ((count.log() + LOG_2PI) * -0.5 - error / count)


def dpois(x: Tensor, lambda_: Tensor, log: bool = False) -> Tensor:
    if _are_small_counts(x) and is_between(lambda_):
        return _plain(log, x.detach() * lambda_.log() - lambda_ - (x.detach() + 1).lgamma())
    (is_count, k), (has_mean, mean) = _count(x), restricted(lambda_)
    is_zero, is_first = is_count & (lambda_ == 0), k == 0
    kernel = k * mean.log() - mean
    value = with_derivatives(where(is_first, kernel.detach(), _log_poisson(k.clamp(min=1), mean)), kernel)
    density = _density(log, is_count & has_mean, value, (lambda_ >= 0) & ~x.isnan(), (is_zero & is_first, -lambda_))
    if log:
        return density
    zero = where(is_zero, lambda_, 0.0)
    return density + _power_at_zero(zero, k) * (1 - zero) / k.clamp(min=1)


def _log_binomial(successes: Tensor, size: Tensor, prob: Tensor) -> Tensor:
    """For counts and a probability under which they are possible."""
    failures = size - successes
    # Where a logarithm would be infinite its count is zero, so any finite number will do.
    p, minus_p = prob + (1 - prob.detach().ceil()), prob.detach().floor() - prob
    kernel = (successes * p.log()).addcmul(failures, minus_p.log1p())
    # Poisson counts, given their total. That does not cancel as lchoose() and the kernel would.
    x, y, n = successes.clamp(min=1), failures.clamp(min=1), size.clamp(min=1)
    value = _log_poisson(x, n * p) + _log_poisson(y, n * (1 + minus_p)) - _log_poisson(n, n)
    # With a count of zero the kernel is all. On a mask without pattern, lerp() is much faster than where().
    return with_derivatives(kernel.detach().lerp(value, (successes * failures).clamp(0, 1)), kernel)


def dbinom(x: Tensor, size: Tensor, prob: Tensor, log: bool = False) -> Tensor:
    if _are_small_counts(x) and _are_small_counts(size) and is_all(x <= size) and is_between(prob, 0, 1):
        k, rest = x.detach(), (size - x).detach()
        ways = (k + rest + 1).lgamma() - (k + 1).lgamma() - (rest + 1).lgamma()
        return _plain(log, k * prob.log() + rest * (-prob).log1p() + ways)
    (is_count, k), (has_size, n) = _count(x), _count(size)
    has_prob = (prob >= 0) & (prob <= 1)
    p = where(has_prob, prob, 0.5)
    is_inside = is_count & (k <= n) & has_size & has_prob
    is_zero, is_one = ~p.bool(), p == 1
    is_possible = ~(is_zero & k.bool() | is_one & (k < n))
    is_valid = (has_size | (size == inf)) & has_prob & ~x.isnan()
    is_certain = (size == inf) & is_zero & ~x.bool()
    density = _density(log, is_inside & is_possible, _log_binomial(k, n, p), is_valid, (is_certain, 0.0))
    if log:
        return density
    zero, count = where(is_inside & ~is_possible, where(is_one, 1 - p, p), 0.0), where(is_one, n - k, k)
    return density + _power_at_zero(zero, count) * n * where(count == 1, 1 - (n - 1) * zero, (n - 1) / 2)


def dbernoulli(x: Tensor, prob: Tensor, log: bool = False) -> Tensor:
    """dbinom() with a size of 1, which is the commonest and needs none of its care for large counts."""
    if is_all((x == 0) | (x == 1)) and is_between(prob, 0, 1):
        k = x.detach()
        return k * prob.log() + (1 - k) * (-prob).log1p() if log else k * prob + (1 - k) * (1 - prob)
    is_count, k = _count(x)
    is_one, is_zero = is_count & (k == 1), is_count & (k == 0)
    if log:
        value = where(is_one, prob, 1.0).log() + where(is_zero, -prob, 0.0).log1p()
    else:
        value = where(is_one, prob, 1 - prob)
    outside = where(x.isnan(), x, -inf if log else 0.0)
    return where((prob >= 0) & (prob <= 1), where(is_one | is_zero, value, outside), nan)


def dgeom(x: Tensor, prob: Tensor, log: bool = False) -> Tensor:
    is_count, k = _count(x)
    has_prob = (prob > 0) & (prob <= 1)
    p = where(has_prob, prob, 0.5)
    is_one = p == 1
    value = p.log() + k * where(is_one, 0.0, -p).log1p()
    density = _density(log, is_count & has_prob & ~(is_one & (k > 0)), value, has_prob & ~x.isnan())
    return density if log else density + p * _power_at_zero(where(is_one, 1 - p, 0.0), k)


def _log_ways(k: Tensor, size: Tensor) -> Tensor:
    """lchoose(k + size - 1, k). Where counts share one size, a table of running sums is far quicker than lgamma()."""
    for length in (16, 128, 512, int(_plain_below(k))) if size.numel() == 1 else ():
        if length <= 4 * k.numel() and is_between(k, -1, length):
            counts = torch.arange(1, length, dtype=k.dtype, device=k.device)
            sums = ((size.reshape(1) + (counts - 1)) / counts).log().cumsum(0)
            return torch.cat([sums.new_zeros(1), sums]).index_select(0, k.flatten().long()).view(k.shape)
    return (k + size).lgamma() - size.lgamma() - (k + 1).lgamma()


def dnbinom(x: Tensor, size: Tensor, prob: Tensor | None = None, mu: Tensor | None = None, log: bool = False) -> Tensor:
    is_plain = mu is not None and prob is None and _are_small_counts(x) and is_between(size, 1e-15, _plain_below(x))
    if mu is not None and is_plain and is_between(mu, 1e-15, 1e15):
        k, odds = x.detach(), mu * size.reciprocal()
        return _plain(log, _log_ways(k, size) + k * odds.log() - (k + size) * odds.log1p())
    (is_count, k), (has_size, n) = _count(x), restricted(towards_infinity(size))
    # `zero` is the odds of a failure, where there can be none.
    if mu is not None and prob is None:
        has_odds, mean = restricted(mu)
        is_valid, is_sure = mu >= 0, mu == 0
        log_odds, zero = mean.log() - n.log(), where(is_sure, mu, 0.0) / n
        log_p, log_q = log_sigmoid(-log_odds), log_sigmoid(log_odds)
    elif prob is not None and mu is None:
        has_odds, p = restricted(prob, 0, 1)
        is_valid, is_sure = (prob > 0) & (prob <= 1), prob == 1
        has_odds, zero = has_odds & (size < inf), 1 / where(is_sure, prob, 1.0) - 1
        log_p, log_q = p.log(), (-p).log1p()
    else:
        raise RetorchError("argument", "`dnbinom()` takes exactly one of `prob` and `mu`.")
    value = where(k == 0, n * log_p, log_beta_density(log_p, log_q, n, k + 1) + log_p - (n + k).log())
    is_first = is_count & (k == 0)
    cases = (is_first & (size == 0), 0.0), (is_first & is_sure, -n * zero.log1p())
    density = _density(log, is_count & has_size & has_odds, value, is_valid & (size >= 0) & ~x.isnan(), *cases)
    if log:
        return density
    return density + _power_at_zero(zero, k) * has_size * n * where(k == 1, 1 - (n + 1) * zero, (n + 1) / 2)


def dhyper(x: Tensor, m: Tensor, n: Tensor, k: Tensor, log: bool = False) -> Tensor:
    (is_count, drawn), (has_m, white), (has_n, black), (has_k, draws) = _count(x), _count(m), _count(n), _count(k)
    total = white + black
    # Binomial counts, given their total. Any probability would do, and this one cancels least.
    p = draws / total.clamp(min=1)
    value = _log_binomial(drawn, white, p) + _log_binomial(draws - drawn, black, p) - _log_binomial(draws, total, p)
    is_valid = has_m & has_n & has_k & (draws <= total) & ~x.isnan()
    is_inside = is_count & (drawn <= white) & (drawn <= draws) & (draws - drawn <= black)
    return _density(log, is_valid & is_inside, value, is_valid)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **by_name(dnorm, dlnorm, dlogis, dcauchy, dt, dchisq, df, dexp, dgamma, dbeta, dweibull, dunif),
    **by_name(dbinom, dpois, dnbinom, dgeom, dhyper),
}
