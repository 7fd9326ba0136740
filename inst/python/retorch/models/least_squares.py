"""Penalised least squares for more columns than rows, with all the folds of a cross-validation side by side."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from retorch.devices.selection import CPU

# A path ends after so many steps without a better error.
_PATIENCE = 4
_MOST_DIRECTIONS = 60
_REFIT_DIRECTIONS = 10
_PENALTIES, _PENALTY_STEP = 24, 0.75
_MOST_ITERATIONS, _TOLERANCE = 100, 0.03


@dataclass(frozen=True)
class Solution:
    slopes: Tensor  # columns x folds x outputs
    intercepts: Tensor  # folds x outputs


def cross_validated(matrix: Tensor, targets: Tensor, weights: Tensor, folds: Tensor, count: int) -> Solution:
    """Model `i` is fitted without the rows of fold `i`. Those decide nothing but the one penalty that all models share.

    The candidates are partial least squares, which does what ridge does for many small effects, and the lasso, for a
    few large ones, both as it is and refitted without its shrinkage. `matrix` may be sparse.
    """
    problem = _Problem(matrix, targets, weights, folds, count)
    paths = (problem.directions(_MOST_DIRECTIONS), problem.lasso())
    _, slopes = min((_best_of(problem, path) for path in paths), key=lambda found: found[0])
    slopes = slopes / problem.spreads
    return Solution(slopes, problem.centers - (problem.means * slopes).sum(0))


def _best_of(problem: _Problem, path: Iterator[list[Tensor]]) -> tuple[float, Tensor]:
    best, waited = (math.inf, problem.zeros()), 0
    for candidates in path:
        found = min(((problem.error(each), each) for each in candidates), key=lambda found: found[0])
        best, waited = (found, 0) if found[0] < best[0] else (best, waited + 1)
        if waited == _PATIENCE:
            break
    return best


class _Problem:
    """Columns are centred and scaled within the products, so a sparse matrix stays sparse."""

    def __init__(self, matrix: Tensor, targets: Tensor, weights: Tensor, folds: Tensor, count: int) -> None:
        is_held = (folds[:, None] == torch.arange(count, device=CPU)).unsqueeze(2)
        self._held = weights[:, None, None] * is_held
        self._weights = weights[:, None, None] * ~is_held
        self._weights /= self._weights.sum(0).clamp_min(1e-30)
        self._times, self._transposed_times = _multiplier(matrix), _multiplier(matrix.t())
        self.means = self._transposed_times(self._weights)
        squares = _multiplier((matrix * matrix).t())(self._weights)
        # A column that is seldom anything but 0 must not be blown up.
        self.spreads = (squares - self.means.square()).clamp_min(0.25).sqrt()
        self.centers = (targets.unsqueeze(1) * self._weights).sum(0)
        self._targets = targets.unsqueeze(1) - self.centers

    def zeros(self) -> Tensor:
        return self.means.new_zeros(len(self.means), *self.centers.shape)

    def fitted(self, slopes: Tensor) -> Tensor:
        slopes = slopes / self.spreads
        return self._times(slopes) - (self.means * slopes).sum(0)

    def descent(self, residuals: Tensor) -> Tensor:
        """The columns need no centring here, since the residuals have a mean of 0."""
        return self._transposed_times(residuals * self._weights).div_(self.spreads)

    def error(self, slopes: Tensor) -> float:
        """On the held-out rows, once the predictions are stretched as suits them best."""
        fitted = self.fitted(slopes)
        cross, square = (self._held * fitted * self._targets).sum(), (self._held * fitted.square()).sum()
        return -float(cross.clamp_min(0).square() / square.clamp_min(1e-30))

    def directions(self, count: int, start: Tensor | None = None) -> Iterator[list[Tensor]]:
        """Conjugate gradients, whose steps are those of partial least squares. From a `start`, its zeros stay."""
        slopes, is_free = (self.zeros(), True) if start is None else (start, start != 0)
        residuals = self._targets - self.fitted(slopes)
        direction, before, least = self.zeros(), self.centers.new_ones(()), None
        for _ in range(count):
            descent = self.descent(residuals) * is_free
            size = descent.square().sum(0)
            # Past an exact fit, only rounding errors are left to follow.
            least = 1e-12 * size if least is None else least
            direction, before = descent + direction * (size / before.clamp_min(1e-30)), size
            change = self.fitted(direction)
            step = size * (size > least) / (self._weights * change.square()).sum(0).clamp_min(1e-30)
            slopes, residuals = slopes + step * direction, residuals - step * change
            yield [slopes]

    def lasso(self) -> Iterator[list[Tensor]]:
        """FISTA, along falling penalties."""
        slopes, step = self.zeros(), 1.0
        penalty = float(self.descent(self._targets).abs().amax((0, 2)).mean())
        for _ in range(_PENALTIES):
            penalty *= _PENALTY_STEP
            slopes, step = self._solved(slopes, penalty, 2 * step)
            yield [slopes, *deque(self.directions(_REFIT_DIRECTIONS, slopes), maxlen=1)[0]]

    def _solved(self, slopes: Tensor, penalty: float, step: float) -> tuple[Tensor, float]:
        fitted = self.fitted(slopes)
        ahead, fitted_ahead = slopes, fitted
        for iteration in range(_MOST_ITERATIONS):
            descent = self.descent(self._targets - fitted_ahead)
            # The few columns in use allow a far longer step than the whole matrix would.
            while True:
                new = functional.softshrink(ahead.add(descent, alpha=step), step * penalty)
                fitted_new, moved = self.fitted(new), float(torch.dist(new, ahead))
                if not step * float((self._weights * (fitted_new - fitted_ahead).square()).sum()) > moved**2 + 1e-12:
                    break
                step /= 2
            momentum = 1 + iteration / (iteration + 3)
            ahead, fitted_ahead = slopes.lerp(new, momentum), fitted.lerp(fitted_new, momentum)
            slopes, fitted = new, fitted_new
            # The gradient is then small beside the penalty's.
            if moved <= _TOLERANCE * step * penalty * math.sqrt(slopes.count_nonzero()):
                break
        return slopes, step


def _multiplier(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """Multiplies `matrix` with values that have a row for each of its columns."""
    if not matrix.is_sparse:
        return lambda values: torch.unflatten(matrix @ values.flatten(1), 1, values.shape[1:])
    matrix = matrix.coalesce()
    (rows, columns), entries = matrix.indices().contiguous(), matrix.values()
    starts = torch.searchsorted(rows, torch.arange(len(matrix), device=CPU))

    def multiply(values: Tensor) -> Tensor:
        # This is several times as fast as PyTorch's sparse product.
        sums = functional.embedding_bag(columns, values.flatten(1), starts, mode="sum", per_sample_weights=entries)
        return torch.unflatten(sums, 1, values.shape[1:])

    return multiply
