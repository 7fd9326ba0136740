"""Newton's method within bounds, for many fits in step. No step depends on the units of the parameters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from retorch.inference.likelihood import Likelihood
from retorch.inference.objective import Array, Rows

_MOST_STEPS, _MOST_CUTS = 200, 30
# Twice the fall that is left. The estimates are then within its square root of the minimum, in standard errors.
_LEAST_GAIN, ENOUGH_GAIN = 1e-11, 1e-6


@dataclass
class Points:
    """A row for each fit."""

    x: Array
    value: Array
    gradient: Array
    hessian: Array
    lower: Array
    upper: Array

    def __getitem__(self, rows: Rows) -> Points:
        return Points(**{name: each[rows] for name, each in vars(self).items()})


class Quadratic:
    """The function near each point, in the parameters that no bound holds. Negative curvature counts as positive."""

    def __init__(self, at: Points, likelihood: Likelihood) -> None:
        diagonal, gradient = at.hessian.diagonal(0, 1, 2), at.gradient
        # Along a line, a parameter moves by its own size.
        self.scales = np.sqrt(np.where(diagonal != 0, abs(diagonal), abs(gradient) / (abs(at.x) + 1)))
        self.scales[~(self.scales > 0) | np.isinf(self.scales)] = 1
        alone = at.x - gradient / self.scales**2
        self.is_held: NDArray[np.bool_] = (alone < at.lower) | (alone > at.upper) | (at.lower == at.upper)
        is_free = ~self.is_held[:, None] & ~self.is_held[:, :, None]
        matrix = np.where(is_free, at.hessian / self.scales[:, None] / self.scales[:, :, None], 0)
        matrix += np.eye(at.x.shape[1]) * (self.is_held | ((diagonal == 0) & (gradient != 0)))[:, None]
        self.is_finite = np.isfinite(matrix).all((1, 2)) & np.isfinite(at.value)
        self.eigenvalues, vectors = np.linalg.eigh(np.where(self.is_finite[:, None, None], matrix, 0))
        floor = likelihood.epsilon * 50
        self.root = vectors / self.scales[:, :, None] / np.sqrt(np.maximum(abs(self.eigenvalues), floor))[:, None]
        self.root[self.is_held] = 0
        whitened = np.where(self.is_held, 0, gradient)[:, None] @ self.root
        to_bound = np.where(self.is_held & (at.lower < at.upper), alone.clip(at.lower, at.upper) - at.x, 0)
        self.step = to_bound - (self.root @ whitened.swapaxes(1, 2))[..., 0]
        self.gain = np.where(self.is_finite, -_along(gradient, self.step), np.nan)
        sizes = abs(at.value) + np.linalg.norm(np.where(self.is_held, 0, self.scales * at.x), axis=1)
        self.noise = 4 * likelihood.epsilon * sizes + likelihood.noise


def minimise(likelihood: Likelihood, x: Array, rows: Rows, lower: Array, upper: Array) -> Points:
    at = Points(x.copy(), *likelihood.hessian(x, rows), *(np.broadcast_to(each, x.shape) for each in (lower, upper)))
    going, last = np.arange(len(x)), np.full(len(x), np.inf)
    for _ in range(_MOST_STEPS):
        here = at[going]
        model = Quadratic(here, likelihood)
        is_stalled = (model.gain < ENOUGH_GAIN + model.noise) & (model.gain > 0.7 * last[going])
        is_short, last[going] = (model.gain > _LEAST_GAIN) & ~is_stalled, model.gain
        # A saddle is left downhill, by up to one standard error, to the side where the bounds leave more room.
        is_saddle = ~is_short & (model.eigenvalues[:, 0] < -1e-4)
        away = model.root[..., 0]
        room = [
            (abs((here.x + side * away).clip(here.lower, here.upper) - here.x) * model.scales).sum(1)
            for side in (1, -1)
        ]
        step = np.where(is_saddle[:, None], away * np.where(room[0] < room[1], -1, 1)[:, None], model.step)
        slack = np.where(is_saddle, -ENOUGH_GAIN - model.noise, model.noise)
        trying, moved = np.flatnonzero(is_short | is_saddle), []
        likelihood.objective.is_wild = bool((model.gain > 10).any())
        for cut in range(_MOST_CUTS):
            if not len(trying):
                break
            base = here[trying]
            trial = (base.x + step[trying] / (2 if cut < 3 else 4) ** cut).clip(base.lower, base.upper)
            values = likelihood.value(trial, rows[going[trying]])
            wanted = np.minimum(_along(base.gradient, trial - base.x), 0) / 5 + slack[trying]
            is_same = (trial == base.x).all(1)
            is_good = (values <= base.value + wanted) & ~is_same
            at.x[going[trying[is_good]]] = trial[is_good]
            moved.append(going[trying[is_good]])
            trying = trying[~is_good & ~is_same]
        likelihood.objective.is_wild = False
        if not sum(map(len, moved)):
            break
        going = np.sort(np.concatenate(moved))
        before = at.value[going]
        at.value[going], at.gradient[going], at.hessian[going] = likelihood.hessian(at.x[going], rows[going])
        # On a kink, the steps shrink to nothing while much is still promised.
        going = going[(last[going] < 1e-3) | (before - at.value[going] > 1e-7 * np.minimum(last[going], 1))]
        if not len(going):
            break
    return at


def _along(gradient: Array, step: Array) -> Array:
    """A slope may be infinite on a bound, where the parameter does not move."""
    return np.where(step == 0, 0, gradient * step).sum(1)
