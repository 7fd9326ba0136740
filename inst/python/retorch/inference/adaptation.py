"""What the warm-up of Hamiltonian Monte Carlo learns from its chains."""

from __future__ import annotations

import math

import numpy as np

from retorch.inference.objective import Array

_MOST_POINTS, _LARGEST_DENSE = 4_000, 500


def metric_from(places: Array, forces: Array, before: Array) -> Array:
    """A matrix R, or a diagonal as a vector, for which R R' is the density's covariance as far as can be told.

    It makes the covariances of the places and of the forces equal. For a normal density that is exact from any points,
    even those of chains that have yet to arrive.
    """
    stride = len(places) // _MOST_POINTS + 1
    # Whole chains would be left out by a stride that divides their number.
    rows = np.random.default_rng(0).permutation(len(places))[::stride]
    places, forces = (each[rows] - each[rows].mean(0) for each in (places, forces))
    spread, pull = places.std(0), forces.std(0)
    scales = np.where(pull > 0, np.sqrt(spread / np.where(pull > 0, pull, 1)), spread)
    scales = np.where(
        np.isfinite(scales) & (scales > 0), scales, before if before.ndim == 1 else np.linalg.norm(before, axis=1)
    )
    count, size = places.shape
    if size > _LARGEST_DENSE or count < 4 * size + 10 or not (np.isfinite(spread * pull) & (spread * pull > 0)).all():
        return scales
    outer, inner = (each.T @ each / count for each in (places / scales, forces * scales))
    outer, inner = (each + 1e-12 * np.diag(each.diagonal()) for each in (outer, inner))
    half = _power(inner, 0.5)
    inverse = np.linalg.inv(half)
    return scales[:, None] * _power(inverse @ _power(half @ outer @ half, 0.5) @ inverse, 0.5)  # type: ignore[no-any-return]


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-16 * values[-1]) ** exponent @ vectors.T  # type: ignore[no-any-return]


class PathLength:
    """Climbs the criterion ChEES: the mean square of the change in a chain's squared distance from the centre."""

    def __init__(self) -> None:
        self.length, self._square, self._rounds = 1.5, 0.0, 0

    def adapt(self, starts: Array, ends: Array, momenta: Array, weights: Array, root: Array, share: float) -> None:
        starts, ends = (each / root if root.ndim == 1 else each @ np.linalg.inv(root).T for each in (starts, ends))
        terms = weights * ((ends**2).sum(2) - (starts**2).sum(2)) * (ends * momenta).sum(2)
        slope = float(np.where((weights > 0) & np.isfinite(terms), terms, 0).mean())
        # Steps of a steady size, whatever that of the slope. The first slopes are huge, so they are soon forgotten.
        self._square = slope * slope if share < 0.2 else 0.7 * self._square + 0.3 * slope * slope
        if 0 < self._square < math.inf:
            self.length *= math.exp(0.15 * (1.1 - share) * slope / math.sqrt(self._square))
