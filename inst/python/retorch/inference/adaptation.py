"""What the warm-up of Hamiltonian Monte Carlo learns from its chains."""

from __future__ import annotations

import numpy as np

from retorch.inference.objective import Array

_MOST_POINTS, _LARGEST_DENSE = 4_000, 500
# Where the density is flat, this keeps the metric within twice the spread of the chains.
_LEAST_PULL = 1 / 16
# The worth of a path is divided by this power of its length. At 1, a few slow directions would be neglected.
_COST = 0.25


def metric_from(places: Array, forces: Array, before: Array) -> Array:
    """A matrix R, or a diagonal as a vector, for which R R' is the density's covariance as far as can be told.

    It makes the covariances of the places and of the forces equal. For a normal density that is exact from any points,
    even those of chains that have yet to arrive.
    """
    stride = len(places) // _MOST_POINTS + 1
    # Whole chains would be left out by a stride that divides their number.
    rows = np.random.default_rng(0).permutation(len(places))[::stride]
    places, forces = (each[rows] - each[rows].mean(0) for each in (places, forces))
    spread = places.std(0)
    scales = np.sqrt(spread / np.sqrt(forces.var(0) + _LEAST_PULL / spread**2))
    is_known, (count, size) = np.isfinite(scales) & (scales > 0), places.shape
    if size > _LARGEST_DENSE or count < 4 * size + 10 or not is_known.all():
        return np.where(is_known, scales, before if before.ndim == 1 else np.linalg.norm(before, axis=1))
    outer, inner = (each.T @ each / count for each in (places / scales, forces * scales))
    half = _power(outer, 0.5)
    metric = half @ _power(half @ inner @ half + _LEAST_PULL * np.eye(size), -0.5) @ half
    return scales[:, None] * _power(metric, 0.5)


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-15 * values[-1]) ** exponent @ vectors.T  # type: ignore[no-any-return]


def slope_of_criterion(places: Array, momenta: Array, root: Array, times: Array, acceptance: Array) -> float:
    """How the worth of a path changes with its length, both as logarithms. `places` are the centred starts and ends.

    Variances gain by ChEES, the mean square of the change in a chain's squared distance from the centre, and means by
    the squared jump. Both distances are taken as logarithms here, or a heavy tail would rule.
    """
    starts, ends = places / root if root.ndim == 1 else places @ np.linalg.inv(root).T
    before, after, jumps = ((each**2).sum(2) / each.shape[2] + 1 for each in (starts, ends, ends - starts))
    outward, onward = ((each * momenta).mean(2) * 2 * times for each in (ends, ends - starts))
    changes = np.log(after / before)
    terms = acceptance * np.array([2 * changes * outward / after, changes**2, onward / jumps, np.log(jumps)])
    sums = terms[:, np.isfinite(terms).all(0)].sum(1)
    slope = np.nan_to_num(sums[::2] / sums[1::2]).mean() - _COST
    # A longer path leaves the support more often.
    return float(np.clip(slope + np.log(np.isfinite(acceptance).mean()) / 2, -2, 2))
