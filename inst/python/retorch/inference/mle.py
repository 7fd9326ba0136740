"""What R asks of a likelihood for pt_mle() and its methods."""

from __future__ import annotations

import numpy as np

from retorch.entry_points import entry_point
from retorch.inference.blocks import Blocks
from retorch.inference.diagnosis import diagnose
from retorch.inference.laplace import Laplace
from retorch.inference.likelihood import Likelihood
from retorch.inference.newton import minimise
from retorch.inference.objective import Array, Objective, quietly
from retorch.rvalues import RVector

_ONE = np.zeros(1, np.int64)


@entry_point(makes_object=True)
@quietly
def likelihood_of(objective: Objective, start: RVector, lower: RVector, upper: RVector, random: RVector) -> Likelihood:
    is_random = random.values.astype(bool)
    bounds = lower.values[~is_random], upper.values[~is_random]
    return Laplace(objective, *bounds, start.values, is_random) if is_random.any() else Likelihood(objective, *bounds)


@entry_point()
def batch_of(objective: Objective, start: RVector) -> dict[str, object]:
    """Which of the members that are loaded can be fitted together, and how many to load at a time."""
    return {"is_alike": ~objective.strays(start.values), "size": objective.batch_size()}


@entry_point()
@quietly
def derivatives(likelihood: Likelihood, x: RVector, has_hessian: bool) -> tuple[Array, ...]:
    """For nlminb(), which steps back from a value of Inf."""
    found = (likelihood.hessian if has_hessian else likelihood.gradient)(x.values[None], _ONE)
    is_finite = np.isfinite(found[0]).all() and np.isfinite(found[1]).all()
    value = found[0] if is_finite else np.array([np.inf])
    return value, *(np.nan_to_num(each[0], False, 0, 0, 0) for each in found[1:])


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
def fit(likelihood: Likelihood, x: RVector, start: RVector) -> dict[str, object]:
    """Searches on from `x`, for the members that are loaded. Each result has a row for each."""
    rows = np.arange(len(likelihood.objective.members))
    at = minimise(likelihood, np.tile(x.values, (len(rows), 1)), rows, likelihood.lower, likelihood.upper)
    while isinstance(likelihood, Laplace) and likelihood.has_changed_at(at.x, rows):
        at = minimise(likelihood, at.x, rows, likelihood.lower, likelihood.upper)
    found = diagnose(likelihood, at, rows, start.values)
    if isinstance(likelihood, Laplace):
        found |= dict(zip(("modes", "inverse", "slopes"), likelihood.effects(at.x, rows), strict=True))
        found["blocks"] = np.tile(likelihood.blocks.labels.astype(float), (len(rows), 1))
    return found


@entry_point()
def conditional_variances(jacobian: RVector, inverse: RVector, labels: RVector) -> Array:
    """Of functions of the random effects, given the other parameters. With no Jacobian, of the effects themselves."""
    blocks = Blocks(labels.values.astype(np.int64))
    if not jacobian.values.size:
        return np.array(blocks.diagonal(inverse.values))
    return np.array([row @ blocks.times(inverse.values, row) for row in jacobian.values])
