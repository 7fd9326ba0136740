"""The limits of profile-likelihood intervals."""

from __future__ import annotations

import numpy as np

from retorch.entry_points import entry_point
from retorch.inference.likelihood import Likelihood
from retorch.inference.newton import ENOUGH_GAIN, Quadratic, minimise
from retorch.inference.objective import quietly
from retorch.rvalues import RVector

_MOST_REFITS = 100


@entry_point()
@quietly
def limit(likelihood: Likelihood, x: RVector, restart: RVector, place: int, step: float, rise: float) -> float:
    """Where the profile of one parameter has risen by `rise`, on the side of `step`. NaN if the refits fail.

    `restart` is NaN but for parameters that are no proper estimates. Those could stay stuck where `x` has them.
    """
    j, side, point, rows = place - 1, np.sign(step), x.values.copy(), np.zeros(2, np.int64)
    least, bound = likelihood.value(point[None], rows[:1])[0], (likelihood.upper if side > 0 else likelihood.lower)[j]
    lower, upper, room = likelihood.lower.copy(), likelihood.upper.copy(), abs(bound - x.values[j])
    near, far, distance, last, is_level = 0.0, np.inf, min(abs(step), room), 0.0, False
    for _ in range(_MOST_REFITS):
        lower[j] = upper[j] = x.values[j] + side * distance
        restarted = np.where(np.isnan(restart.values), point, restart.values)
        starts = np.unique(np.clip([point, restarted], lower, upper), axis=0)
        at = minimise(likelihood, starts, rows[: len(starts)], lower, upper)
        model = Quadratic(at, likelihood)
        heights = np.where(model.gain < 100 * ENOUGH_GAIN + model.noise, at.value - least, np.inf)
        best, stride = heights.argmin(), distance - near
        height = max(heights[best], 0)
        if heights[best] < -1e-3 - model.noise[best]:
            break
        if abs(height - rise) < ENOUGH_GAIN + model.noise[best] or far - near < 1e-6 * near:
            return float(lower[j])
        if height < rise:
            is_level = abs(height - last) < 1e-4 and near > 5 * abs(step)
            near, point, last = distance, at.x[best], height
        elif np.isfinite(height):
            far = distance
        has_ended = np.isinf(height) and stride <= 1e-4 * distance
        if near == room or (is_level and (has_ended or near > 1e4 * abs(step))) or (has_ended and near > 0.99 * room):
            return float(bound)
        if has_ended:
            break
        # Newton's step for the root of the height, which is nearly a line. After a failure, a shorter stride.
        guess = distance + 2 * (np.sqrt(rise * height) - height) / (side * at.gradient[best, j])
        most = min(far, near + (3 * stride if np.isfinite(height) else stride / 4), room)
        distance = guess if near < guess < most else (near + far) / 2 if most == far else most
    return np.nan
