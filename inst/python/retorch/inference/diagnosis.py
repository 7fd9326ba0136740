"""Whether the end of a search is an estimate.

A standard error claims that the function rises in a certain way as its parameter moves and the others follow. That is
tried on the function's values, a small fraction of a standard error to each side.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from retorch.inference.likelihood import Likelihood
from retorch.inference.newton import ENOUGH_GAIN, Points, Quadratic
from retorch.inference.objective import Array, Rows

# R/mle.R has the same order. From `UNCONVERGED` on, the whole fit has failed.
OK, FIXED, BOUND, UNIDENTIFIED, INFINITE, UNCONVERGED, UNBOUNDED, NOT_FINITE = range(8)


def diagnose(likelihood: Likelihood, at: Points, rows: Rows, start: Array) -> dict[str, object]:
    """The status of each parameter, the covariance, and the number of directions that are determined."""
    # A minimum that lies on a bound and is level there is only ever approached.
    gaps = np.minimum(at.x - at.lower, at.upper - at.x)
    is_near = (gaps * abs(at.hessian.diagonal(0, 1, 2)) ** 0.5 < 1e-3) & (gaps <= 1e-3 * abs(at.x - start))
    pinned = (np.where(is_near, at.x, each) for each in (at.lower, at.upper))
    model = Quadratic(Points(at.x, at.value, at.gradient, at.hessian, *pinned), likelihood)
    covariance, slack = model.root @ model.root.swapaxes(1, 2), ENOUGH_GAIN + model.noise
    is_sharp = (~model.is_held & (model.scales * abs(at.x) * likelihood.epsilon > 0.03)).any(1)
    is_level = (model.gain < slack) & ~is_sharp

    places, fits = np.nonzero(is_level & ~model.is_held.T)
    # A parameter that fails is tried further out too, in case the function is noisier than its size suggests.
    for least in (1e-3, 3e-2):
        length = np.sqrt(200 * model.noise[fits]).clip(least, 1)
        moves = covariance[fits, places] * (length / np.sqrt(covariance[fits, places, places]))[:, None]
        rises, is_outside = _rises(likelihood, at[fits], rows[fits], moves)
        slopes = (np.where(model.is_held, 0, at.gradient)[fits] * moves).sum(1)
        ratios = (rises - [slopes, -slopes]) / (length**2 / 2)
        ratios = np.where(is_outside, np.where(is_outside[::-1], np.nan, ratios[::-1]), ratios)
        is_right = (abs(np.log2(ratios)) < 1).all(0) & (abs(ratios.mean(0) - 1) < 0.05 + length / 2)
        is_level[fits[np.fmin(*rises) < -1e3 * slack[fits]]] = False
        fits, places, moves = fits[~is_right], places[~is_right], moves[~is_right]

    # Such a parameter has run off if the function is level further out, and rises on the way back.
    journeys = (at.x - start)[fits, places] / moves[np.arange(len(fits)), places]
    onward, back = _rises(likelihood, at[fits], rows[fits], moves * journeys[:, None])[0]
    status = np.where(at.lower == at.upper, FIXED, np.where(model.is_held, BOUND, OK))
    status[fits, places] = np.where(~(onward > 1e3 * slack[fits]) & (back > 1e3 * slack[fits]), INFINITE, UNIDENTIFIED)
    is_flat = (abs(model.eigenvalues) < 1e-6) & (status == UNIDENTIFIED).any(1, keepdims=True)

    is_far = (abs(at.x) > 1e12 * (abs(start) + 1)).any(1) | (at.value < -1e30)
    is_unbounded = is_sharp | is_far | (~model.is_finite & (at.x != start).any(1))
    failure = np.where(is_unbounded, UNBOUNDED, np.where(model.is_finite, UNCONVERGED, NOT_FINITE))
    shares = np.nan_to_num(abs(at.gradient) * (abs(at.x - start) + 1 / model.scales), nan=np.inf) * ~model.is_held
    is_blamed = ~(shares < shares.max(1, keepdims=True) / 100)
    return {
        "estimates": at.x,
        "value": at.value,
        "covariance": covariance,
        "status": np.where(is_level[:, None], status, np.where(is_blamed, failure[:, None], OK)).astype(float),
        "df": ((at.lower < at.upper).sum(1) - is_flat.sum(1)).astype(float),
    }


def _rises(likelihood: Likelihood, at: Points, rows: Rows, moves: Array) -> tuple[Array, NDArray[np.bool_]]:
    """After each move and after its opposite, and whether a bound has cut that short."""
    wanted = np.array([at.x + moves, at.x - moves])
    sides = wanted.clip(at.lower, at.upper)
    values = np.array([likelihood.value(each, rows) if len(rows) else [] for each in sides])
    return values - at.value, (sides != wanted).any(2)
