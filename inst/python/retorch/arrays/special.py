"""beta(), choose() and their kin, and the numerical rules that the distributions share.

No rule waits for a value on a GPU, so every branch may be computed for every element. A branch that `where` drops still
sends back zero times its derivative, which is NaN if that is infinite. Each branch is therefore given harmless inputs
where it does not apply.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from math import inf, nan

import numpy as np
import torch
from torch import Tensor

from retorch.conditions import RetorchError
from retorch.graphs.assumptions import is_all, is_between, where

LOG_2PI = math.log(2 * math.pi)
Case = tuple[Tensor, Tensor | float]
# The Gauss-Legendre rule on [0, 1].
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_QUADRATURE = [((_ROOTS + 1) / 2).tolist(), (_WEIGHTS / 2).tolist()]


def by_name(*functions: Callable[..., Tensor]) -> dict[str, Callable[..., Tensor]]:
    """The table of `functions`, which then report a missing argument by its name in R."""

    def checked(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        needed = [name for name, each in inspect.signature(function).parameters.items() if each.default is each.empty]

        @functools.wraps(function)
        def call(**arguments: object) -> Tensor:
            for name in needed:
                if name not in arguments:
                    raise RetorchError("argument", f"`{function.__name__}()` needs `{name.rstrip('_')}`.")
            return function(**arguments)

        return call

    return {function.__name__: checked(function) for function in functions}


def default(given: Tensor | None, value: float, like: Tensor) -> Tensor:
    return like.new_full((), value) if given is None else given


def any_nan(*values: Tensor) -> Tensor:
    return functools.reduce(operator.or_, (each.isnan() for each in values))


def restricted(x: Tensor, low: float = 0.0, high: float = inf, otherwise: float = 0.5) -> tuple[Tensor, Tensor]:
    """Whether `x` is strictly between the bounds, and `x` with `otherwise` wherever it is not."""
    if is_between(x, low, high):
        return x.new_ones((), dtype=torch.bool), x
    is_inside = (x > low) & (x < high)
    return is_inside, where(is_inside, x, otherwise)


def with_edges(is_regular: Tensor, value: Tensor, *cases: Case, otherwise: float = -inf) -> Tensor:
    """`value` where it is regular, and elsewhere that of the first case that holds."""
    if is_all(is_regular):
        return value.expand(np.broadcast_shapes(value.shape, is_regular.shape, *(each.shape for each, _ in cases)))
    edge = value.new_full((), otherwise)
    for holds, result in reversed(cases):
        edge = where(holds, result, edge)
    return where(is_regular, value, edge)


def with_derivatives(value: Tensor, of: Tensor) -> Tensor:
    """`value`, with the derivatives of a finite expression that equals it but for rounding or a constant."""
    return value.detach() + (of - of.detach())


def nearest_whole(x: Tensor) -> tuple[Tensor, Tensor]:
    """Whether `x` is a finite whole number to R's tolerance, and that number."""
    x = x.detach()
    whole = x.round()
    return (x - whole).abs() <= 1e-9 * whole.abs().clamp(min=1), whole


def towards_infinity(x: Tensor) -> Tensor:
    """Replaces Inf by a number at which a distribution has reached its limit, and whose square is finite."""
    return where(x == inf, torch.finfo(x.dtype).max ** (1 / 3), x)


def rate_of(name: str, rate: Tensor | None, scale: Tensor | None, like: Tensor) -> Tensor:
    if scale is None:
        return default(rate, 1, like)
    if rate is not None:
        raise RetorchError("argument", f"`{name}()` takes `rate` or `scale`, but not both.")
    is_regular, safe = restricted(scale)
    return with_edges(is_regular, 1 / safe, (scale >= 0, 1 / scale.detach()), otherwise=nan)


def standardised(x: Tensor, location: Tensor | None, scale: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Where the z-score is regular, a finite z-score, its scale, and the distance from `location` as it is."""
    distance = x if location is None else x - location
    (is_finite, z), (has_scale, safe) = restricted(distance, -inf, otherwise=0.0), restricted(default(scale, 1, x))
    return is_finite & has_scale, z if scale is None else _divided(z, safe), safe, distance.detach()


def _divided(x: Tensor, scale: Tensor) -> Tensor:
    """By one number, a product is quicker than a quotient, and its derivative far quicker."""
    return x * scale.reciprocal() if scale.numel() == 1 < x.numel() and is_between(scale, 1e-15, 1e15) else x / scale


def log_abs(x: Tensor) -> Tensor:
    # The second derivative of abs() needs an operator that not every device has.
    return (x * x.detach().sign()).log()


def log1mexp(x: Tensor) -> Tensor:
    """log(1 - exp(x)) for x <= 0."""
    is_far, is_zero = x < -math.log(2), x >= 0
    near = where(is_far | is_zero, -1.0, x).expm1().neg().log()
    far = where(is_far, x, -1.0).exp().neg().log1p()
    return where(is_far, far, where(is_zero, -inf, near))


def log_sigmoid(x: Tensor) -> Tensor:
    # The default threshold of 20 would cost seven digits.
    return -torch.nn.functional.softplus(-x, threshold=40)


def stirling_from(like: Tensor) -> float:
    """Where two terms of Stirling's series become more accurate than differences of lgamma()."""
    return 256.0 if like.dtype == torch.float64 else 8.0


def stirling_error(x: Tensor) -> Tensor:
    """lgamma(x) less Stirling's formula, for large x."""
    inverse = x.reciprocal()
    return inverse * (1 / 12 - inverse * inverse / 360)


def log_rising(a: Tensor, b: Tensor) -> Tensor:
    """lgamma(a + b) - lgamma(a), for a > 0 and b >= 0."""
    is_large = a >= stirling_from(a)
    small, large = where(is_large, 1.0, a), where(is_large, a, 1.0)
    total = large + b
    series = (large - 0.5) * (b / large).log1p() + b * (total.log() - 1) + stirling_error(total) - stirling_error(large)
    return where(is_large, series, (small + b).lgamma() - small.lgamma())


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """lbeta() of positive, finite numbers."""
    # minimum() would share the gradient between equal arguments, and get the Hessian wrong.
    is_sorted = a < b
    small, large = where(is_sorted, a, b), where(is_sorted, b, a)
    return small.lgamma() - log_rising(large, small)


def log_gamma_density(x: Tensor, shape: Tensor) -> Tensor:
    """At rate 1, for positive, finite arguments.

    A large shape takes the saddle-point form, in which `x` is relative to the mode and the large terms have cancelled.
    """
    power = shape - 1
    is_large = power >= stirling_from(x)
    unit = where(is_large, power, 1.0)
    constant = where(is_large, 0.5 * (unit.log() + LOG_2PI) + stirling_error(unit), shape.lgamma())
    ratio = x / unit
    return power * ratio.log() - (ratio - is_large.to(x.dtype)) * unit - constant


def log_beta_density(log_p: Tensor, log_q: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """At p = 1 - q, for finite logarithms and positive, finite shapes. Two large shapes take the saddle-point form."""
    direct = (a - 1) * log_p + (b - 1) * log_q - log_beta(a, b)
    is_large = (a >= stirling_from(a)) & (b >= stirling_from(a))
    a, b = where(is_large, a, 1.0), where(is_large, b, 1.0)
    # Both terms come from one excess over the mean, so its rounding cancels between them.
    excess = b * log_p.exp() - a * log_q.exp()

    def term(own: Tensor, other: Tensor, excess: Tensor, log_share: Tensor) -> Tensor:
        relative = excess / own
        is_near = relative > -0.5
        return own * where(is_near, where(is_near, relative, 0.0).log1p(), log_share + (other / own).log1p())

    peak = stirling_error(a + b) - stirling_error(a) - stirling_error(b) - 0.5 * ((1 / a + 1 / b).log() + LOG_2PI)
    return where(is_large, term(a, b, excess, log_p) + term(b, a, -excess, log_q) + peak - log_p - log_q, direct)


def _gamma_series(x: Tensor, shape: Tensor) -> Tensor:
    """The logarithm of the lower tail for x <= 2, by a series that keeps the digits of an upper tail near zero."""
    n, log_x = torch.arange(1, 25, dtype=x.dtype, device=x.device), x.log()
    terms = (n * log_x.unsqueeze(-1) - (n + 1).lgamma()).exp() * _alternating(n) / (shape.unsqueeze(-1) + n)
    # Adding 1 would round a tiny shape away. The coefficients are Euler's constant, and zeta(k) / k.
    is_tiny = shape < torch.finfo(x.dtype).eps ** 0.25
    tiny = where(is_tiny, shape, 0.0)
    taylor = tiny * (tiny * (math.pi**2 / 12 - tiny * 0.4006856343865314) - np.euler_gamma)
    return shape * log_x - where(is_tiny, taylor, (shape + 1).lgamma()) + (shape * terms.sum(-1)).log1p()


def _gamma_quadrature(x: Tensor, shape: Tensor) -> Tensor:
    """The logarithm of the tail that leads away from the mean, for x >= 2.

    With t = x exp(u), the density relative to that at x is exp(-(x - shape) u - x (exp(u) - 1 - u)). That is smooth and
    log-concave, so one rule serves for every shape, where a continued fraction would take sqrt(shape) steps.
    """
    gap, fall = x - shape, 36.0
    # Either term alone has fallen far enough by its bound.
    budget = fall / x.detach()
    reach = budget + (2 * budget).sqrt()
    reach = torch.minimum(where(gap < 0, reach, reach.log1p()), fall / gap.detach().abs())
    nodes, weights = x.new_tensor(_QUADRATURE).unbind()
    u = where(gap < 0, -reach, reach).unsqueeze(-1) * nodes
    relative = (-gap.unsqueeze(-1) * u - x.unsqueeze(-1) * (u.expm1() - u)).exp()
    return log_gamma_density(x, shape) + (x * reach * (relative * weights).sum(-1)).log()


def log_gamma_tail(x: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm of a tail at rate 1, and whether that is the lower one, for positive, finite arguments.

    PyTorch's gammainc() has no derivative in the shape, and underflows.
    """
    is_small = x < 2
    series = _gamma_series(where(is_small, x, 1.0), shape)
    return where(is_small, series, _gamma_quadrature(where(is_small, 2.0, x), shape)), is_small | (x < shape)


def log_beta_tail(log_p: Tensor, log_q: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm of a tail at p = 1 - q, and whether that is the lower one.

    One step of the recurrence in `a` shortens the tail. What is left is integrated over the log-odds, in which it is
    log-concave, by a double-exponential rule.
    """
    is_lower = (b + 1) * log_p.exp() < (a + 1) * log_q.exp()
    first = log_beta_density(log_p, log_q, a, b) + log_p + log_q
    p, q = where(is_lower, log_p, log_q).exp(), where(is_lower, log_q, log_p).exp()
    a, b = where(is_lower, a, b), where(is_lower, b, a)
    total = a + b + 1
    width = ((a + 1) * q - b * p + (total * p * q).sqrt()).detach().reciprocal()
    t = torch.arange(-29, 36, dtype=p.dtype, device=p.device) * 0.12
    nodes = (t - (-t).exp()).exp()
    # The integrand is written in the smaller of p and q, which has not been rounded towards 1.
    is_small = p < q
    u = (where(is_small, -width, width).unsqueeze(-1) * nodes).clamp(max=60)
    own, share = where(is_small, a + 1, b).unsqueeze(-1), where(is_small, p, q).unsqueeze(-1)
    relative = (own * u - total.unsqueeze(-1) * (share * u.expm1()).log1p()).exp()
    rest = width * (relative * (0.12 * nodes * (1 + (-t).exp()))).sum(-1)
    return first - a.log() + ((a + b) * p * rest).log1p(), is_lower


def atan2(y: Tensor, x: Tensor) -> Tensor:
    return torch.atan2(y, x)


def lbeta(a: Tensor, b: Tensor) -> Tensor:
    (has_a, safe_a), (has_b, safe_b) = restricted(a), restricted(b)
    is_valid = (a >= 0) & (b >= 0)
    return with_edges(has_a & has_b, log_beta(safe_a, safe_b), (~is_valid, nan), ((a == 0) | (b == 0), inf))


def beta(a: Tensor, b: Tensor) -> Tensor:
    return lbeta(a, b).exp()


def _alternating(k: Tensor) -> Tensor:
    """(-1)^k."""
    return 1 - 2 * k.remainder(2)


def _choose_parts(n: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """choose(n, k) as exp(first) * second, for finite n and whole k > 0. The second has the sign and the zeros."""
    is_negative = n < 0
    is_reflected = ~is_negative & (n < k - 0.5)
    # choose(n, k) = (-1)^k choose(k - n - 1, k) serves for negative n.
    rest = where(is_negative, -n, where(is_reflected, k - n, n - k + 1))
    size = log_beta(rest, where(is_reflected, n, k) + 1)
    # Euler's reflection formula stands in for the gamma function of a negative n - k + 1.
    whole = n.detach().round()
    sine = _alternating(k - whole) * (math.pi * (whole - n)).sin() / math.pi
    factor = where(is_reflected, sine, where(is_negative, _alternating(k), 1.0))
    return where(is_reflected, size, -size - (rest + k).log()), factor


def lchoose(n: Tensor, k: Tensor) -> Tensor:
    k = k.detach().round()
    (has_n, safe_n), has_k = restricted(n, -inf), (k > 0) & (k < inf)
    size, factor = _choose_parts(safe_n, where(has_k, k, 1.0))
    is_whole, whole = nearest_whole(n)
    is_zero, is_one = is_whole & (n >= 0) & (whole < k), n == k
    value = size + log_abs(where(is_zero | (factor == 0), 1.0, factor))
    value = with_derivatives(where(is_one, 0.0, value), value)
    cases = (any_nan(n, k), nan), (k == 0, 0.0), (~has_n & (k > 0), inf)
    return with_edges(has_n & has_k & ~is_zero, value, *cases)


def choose(n: Tensor, k: Tensor) -> Tensor:
    k = k.detach().round()
    (has_n, safe_n), has_k = restricted(n, -inf), (k > 0) & (k < inf)
    size, factor = _choose_parts(safe_n, where(has_k, k, 1.0))
    value = size.exp() * factor
    # People compare counts with `==`. A short product is exact where exp() is not.
    is_whole, whole = nearest_whole(n)
    count = where(whole >= k, torch.minimum(k, whole - k), k)
    j = torch.arange(1, 31, dtype=n.dtype, device=n.device)
    product = where(j <= count.unsqueeze(-1), (whole.unsqueeze(-1) - j + 1) / j, 1.0).prod(-1)
    exact = with_derivatives(where(count <= 30, product, value).round(), value)
    value = where(is_whole & ((whole != 0) | (n == 0)) & value.isfinite(), exact, value)
    cases = (any_nan(n, k), nan), (k == 0, 1.0), (~has_n & (k > 0), where(n > 0, inf, _alternating(k) * inf))
    return with_edges(has_n & has_k, value, *cases, otherwise=0.0)


def lfactorial(x: Tensor) -> Tensor:
    return (x + 1).lgamma()


def factorial(x: Tensor) -> Tensor:
    floor = x.detach().floor()
    is_whole = x == floor
    value = lfactorial(x).exp() * where(x < -1, -_alternating(floor), 1.0)
    # A product is exact where exp() is not, and float64 holds every factorial up to 22!.
    j = torch.arange(1, 23, dtype=x.dtype, device=x.device)
    product = where(j <= floor.unsqueeze(-1), j, 1.0).prod(-1)
    value = where(is_whole & (x <= 22), with_derivatives(product, value), value)
    return where(is_whole & (x < 0), nan, value)


FUNCTIONS: dict[str, Callable[..., Tensor]] = by_name(atan2, beta, lbeta, choose, lchoose, factorial, lfactorial)
