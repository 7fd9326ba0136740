"""What R asks of a likelihood for pt_mle() and its methods."""

from __future__ import annotations

import numpy as np

from retorch.entry_points import entry_point
from retorch.inference.blocks import Blocks
from retorch.inference.diagnosis import diagnose
from retorch.inference.laplace import Laplace
from retorch.inference.likelihood import Likelihood
from retorch.inference.newton import ENOUGH_GAIN, Quadratic, minimise
from retorch.inference.objective import Array, Objective, quietly
from retorch.rvalues import RVector

_ONE = np.zeros(1, np.int64)
_MOST_PROFILE_STEPS = 60


@entry_point(makes_object=True)
@quietly
def likelihood_of(
    objective: Objective, start: RVector, lower: RVector, upper: RVector, is_random: RVector, count: int
) -> Likelihood:
    random = is_random.values.astype(bool)
    bounds = lower.values[~random], upper.values[~random]
    return Laplace(objective, *bounds, start.values, random, count) if random.any() else Likelihood(objective, *bounds)


@entry_point()
def batch_of(objective: Objective, start: RVector, count: int) -> dict[str, object]:
    """Which of the members that are loaded can be fitted together, and how many to load at a time."""
    strays = objective.strays(objective.tensor(np.tile(start.values, (count, 1))), np.arange(count))
    return {"is_alike": ~strays, "size": objective.batch_size()}


@entry_point()
@quietly
def derivatives(likelihood: Likelihood, x: RVector, has_hessian: bool) -> tuple[Array, ...]:
    """For nlminb(), which steps back from a value of Inf."""
    found = (likelihood.hessian if has_hessian else likelihood.gradient)(x.values[None], _ONE)
    is_finite = np.isfinite(found[0]).all() and np.isfinite(found[1]).all()
    return found[0] if is_finite else np.array([np.inf]), *(
        np.nan_to_num(each[0], False, 0, 0, 0) for each in found[1:]
    )


@entry_point()
@quietly
def scales(likelihood: Likelihood, x: RVector) -> Array:
    """For nlminb(), whose first step has a length of 1 in these units."""
    sizes = np.sqrt(abs(likelihood.curvatures(x.values[None], _ONE)[0]))
    sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1 / (abs(x.values) + 1))
    distance = np.linalg.norm(np.nan_to_num(likelihood.gradient(x.values[None], _ONE)[1] / sizes, posinf=0, neginf=0))
    return sizes / max(distance / 10, 1)


@entry_point()
@quietly
def fit(likelihood: Likelihood, x: RVector, start: RVector, count: int) -> dict[str, object]:
    """Searches on from `x`, for the members that are loaded. Each result has a row for each."""
    rows = np.arange(count)
    at = minimise(likelihood, np.tile(x.values, (len(rows), 1)), rows, likelihood.lower, likelihood.upper)
    while isinstance(likelihood, Laplace) and likelihood.has_changed_at(at.x, rows):
        at = minimise(likelihood, at.x, rows, likelihood.lower, likelihood.upper)
    found = diagnose(likelihood, at, rows, start.values)
    if isinstance(likelihood, Laplace):
        found |= dict(zip(("modes", "inverse", "slopes"), likelihood.effects(at.x, rows), strict=True))
        found["blocks"] = np.tile(likelihood.blocks.labels.astype(float), (len(rows), 1))
    return found


@entry_point()
@quietly
def profile(likelihood: Likelihood, x: RVector, place: int, error: float, rise: float) -> Array:
    """Where the profile of one parameter has risen by `rise`, below the estimate and above it. NaN if a refit fails."""
    j, rows, sides = place - 1, np.zeros(2, np.int64), np.array([-1.0, 1.0])
    centre, least = x.values[j], likelihood.value(x.values[None], _ONE)[0]
    points, lower, upper = (np.tile(each, (2, 1)) for each in (x.values, likelihood.lower, likelihood.upper))
    room = abs(np.array([likelihood.lower[j], likelihood.upper[j]]) - centre)
    unit = error * np.sqrt(2 * rise) if error > 0 else (abs(centre) + 1) / 10
    near, far, distance = np.zeros(2), np.full(2, np.inf), np.minimum(unit, room)
    limits, is_open, has_failed = np.full(2, np.nan), np.ones(2, bool), np.zeros(2, bool)
    for _ in range(_MOST_PROFILE_STEPS):
        going = np.flatnonzero(is_open)
        lower[:, j] = upper[:, j] = centre + sides * distance
        at = minimise(likelihood, points.clip(lower, upper)[going], rows[going], lower[going], upper[going])
        model = Quadratic(at, likelihood)
        is_sound = (model.gain < ENOUGH_GAIN + model.noise) & (at.value > least - 1e-3 - model.noise)
        for row, i in enumerate(going):
            height = max(at.value[row] - least, 0) if is_sound[row] else np.nan
            if height < rise:
                near[i], points[i] = distance[i], at.x[row]
            else:
                far[i], has_failed[i] = distance[i], not is_sound[row]
            if abs(height - rise) < 1e-6 + model.noise[row] or near[i] == room[i]:
                limits[i], is_open[i] = centre + sides[i] * distance[i], False
            elif near[i] > 1e6 * unit or far[i] - near[i] < 1e-6 * near[i]:
                # It is level as far as it can be computed, or it jumps.
                is_level = np.isinf(far[i]) or (has_failed[i] and near[i] > 10 * unit)
                limits[i] = centre + sides[i] * room[i] if is_level else np.nan if has_failed[i] else at.x[row, j]
                is_open[i] = False
            # Newton's step for the root of the height, which is nearly a line.
            guess = distance[i] + 2 * (np.sqrt(rise * height) - height) / (sides[i] * at.gradient[row, j])
            is_usable = near[i] < guess < min(far[i], 4 * distance[i])
            distance[i] = min(guess if is_usable else min((near[i] + far[i]) / 2, 4 * distance[i]), room[i])
        if not is_open.any():
            break
    return limits


@entry_point()
def conditional_variances(jacobian: RVector, inverse: RVector, labels: RVector) -> Array:
    """Of functions of the random effects, given the other parameters. With no Jacobian, of the effects themselves."""
    blocks = Blocks(labels.values.astype(np.int64))
    if not jacobian.values.size:
        return inverse.values[blocks.positions, np.arange(len(blocks.positions))]
    return np.array([row @ blocks.times(inverse.values, row) for row in jacobian.values])
