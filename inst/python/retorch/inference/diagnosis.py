"""Whether the end of a search is an estimate.

A standard error claims that the function rises in a certain way as its parameter moves and the others follow. That is
tried on the function's values, a small fraction of a standard error to each side.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from retorch.inference.likelihood import Likelihood
from retorch.inference.newton import ENOUGH_GAIN, Points, Quadratic
from retorch.inference.objective import Array, Rows


def diagnose(likelihood: Likelihood, at: Points, rows: Rows, start: Array) -> dict[str, object]:
    """The status of each parameter, the covariance, and the number of directions that are determined."""
    gaps, journeys = np.minimum(at.x - at.lower, at.upper - at.x), at.x - start
    curvatures = abs(at.hessian.diagonal(0, 1, 2))
    # A minimum that lies on a bound and is level there is only ever approached.
    is_cornered = gaps <= 1e-3 * abs(journeys)
    model = _holding(is_cornered & (gaps * curvatures**0.5 < 1e-3), at, likelihood)
    # Of objects, since an array of text would cut a longer status short.
    status = np.where(at.lower == at.upper, "fixed", np.where(model.is_held, "bound", "ok")).astype(object)
    slack = ENOUGH_GAIN + model.noise
    is_sharp = (
        ~model.is_held & ((curvatures**0.5 * abs(at.x) * likelihood.epsilon > 0.03) | (curvatures > 1e100))
    ).any(1)
    is_level = (model.gain < slack) & ~is_sharp

    def runs_off(fits: Rows, places: Rows, moves: Array) -> NDArray[np.bool_]:
        """Whether the function is level further out, and rises on the way back to the start."""
        moves = moves * (journeys[fits, places] / moves[np.arange(len(fits)), places])[:, None]
        onward, back = _rises(likelihood, at[fits], rows[fits], moves / 8, -moves)[0]
        return np.array(~(onward > np.fmin(1e3 * slack[fits], back / 200)) & (back > 1e3 * slack[fits]))

    places, fits = np.nonzero(is_level & ~model.is_held.T)
    # A parameter that fails is tried again further out, in case of noise, and without those that have run off alone.
    for least in (1e-3, 3e-2):
        covariance, length = model.root @ model.root.swapaxes(1, 2), np.sqrt(200 * model.noise[fits]).clip(least, 1)
        moves = covariance[fits, places] * (length / np.sqrt(covariance[fits, places, places]))[:, None]
        rises, is_outside = _rises(likelihood, at[fits], rows[fits], moves, -moves)
        slopes = (np.where(model.is_held, 0, at.gradient)[fits] * moves).sum(1)
        ratios = (rises - [slopes, -slopes]) / (length**2 / 2)
        ratios = np.where(is_outside, np.where(is_outside[::-1], np.nan, ratios[::-1]), ratios)
        is_right = (abs(np.log2(ratios)) < 1).all(0) & (abs(ratios.mean(0) - 1) < 0.05 + length / 2)
        is_level[fits[np.fmin(*rises) < -1e3 * slack[fits]]] = False
        fits, places, moves = fits[~is_right], places[~is_right], moves[~is_right]
        if (is_off := runs_off(fits, places, 1.0 * (places[:, None] == np.arange(len(start))))).any():
            status[fits[is_off], places[is_off]] = "infinite"
            fits, places, moves = fits[~is_off], places[~is_off], moves[~is_off]
            model = _holding(status != "ok", at, likelihood)
    status[fits, places] = np.where(runs_off(fits, places, moves), "infinite", "unidentified")
    is_flat = (abs(model.eigenvalues) < 1e-6) & (status == "unidentified").any(1, keepdims=True)

    is_far = (abs(at.x) > 1e12 * (abs(start) + 1)).any(1) | (at.value < -1e30)
    has_started = model.is_finite | journeys.any(1)
    failure = np.where(is_sharp | is_far, "unbounded", np.where(has_started, "unconverged", "not finite"))
    shares = np.nan_to_num(abs(at.gradient) * (abs(journeys) + 1 / model.scales), nan=np.inf) * ~model.is_held
    is_blamed = ~(shares < shares.max(1, keepdims=True) / 100)
    status = np.where(is_level[:, None], status, np.where(is_blamed, failure[:, None], "ok"))
    is_improper = (status != "ok") & (status != "fixed")
    return {
        "estimates": at.x,
        "value": at.value,
        "covariance": covariance,
        "status": status.astype(str),
        "df": ((at.lower < at.upper).sum(1) - is_flat.sum(1)).astype(float),
        # Where a search has failed, a parameter at its bound is the likelier cause than those that show the failure.
        "is_astray": np.where(~is_level[:, None] & is_cornered.any(1, keepdims=True), is_cornered, is_improper),
    }


def _holding(is_held: NDArray[np.bool_], at: Points, likelihood: Likelihood) -> Quadratic:
    lower, upper = (np.where(is_held, at.x, each) for each in (at.lower, at.upper))
    return Quadratic(replace(at, lower=lower, upper=upper), likelihood)


def _rises(likelihood: Likelihood, at: Points, rows: Rows, *moves: Array) -> tuple[Array, NDArray[np.bool_]]:
    """After each move, and whether a bound has cut that short."""
    wanted = at.x + np.array(moves)
    sides = wanted.clip(at.lower, at.upper)
    values = np.array([likelihood.value(each, rows) if len(rows) else [] for each in sides])
    return values - at.value, (sides != wanted).any(2)
