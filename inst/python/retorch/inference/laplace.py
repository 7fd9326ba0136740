"""Integrates random effects out of a likelihood by the Laplace approximation.

With the effects u at their mode and H their Hessian there, the value is f + log det(H / 2 pi) / 2. The mode moves with
the other parameters, and the implicit function theorem says how.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from retorch.arrays.special import LOG_2PI
from retorch.conditions import RetorchError
from retorch.inference import blocks
from retorch.inference.likelihood import Likelihood
from retorch.inference.objective import Array, Objective, Rows, to_array

LARGEST_BLOCK = 3_000
_MOST_STEPS, _MOST_CUTS = 200, 30
# The numbers that the Hessians of one batch of points may hold.
_MOST_ENTRIES = 2**22


class Mode(NamedTuple):
    value: Array  # of the approximation, or NaN where there is no mode
    x: Tensor  # all the parameters
    gradient: Tensor
    inverse: Tensor  # of H, compressed


class Laplace(Likelihood):
    """`start` has all the parameters, and the bounds are those of the ones that are not random."""

    def __init__(
        self, objective: Objective, lower: Array, upper: Array, start: Array, is_random: NDArray[np.bool_]
    ) -> None:
        super().__init__(objective, lower, upper)
        count = len(objective.members)
        self.noise, self._is_random = self.epsilon**0.5, is_random
        self._fixed, self._random = (objective.tensor(np.flatnonzero(each)) for each in (~is_random, is_random))
        # Each member's search begins at the mode of its best point so far.
        self._starts, self._best = objective.tensor(np.tile(start, (count, 1))), np.full(count, np.inf)
        self._inflation = np.zeros(count)
        self._fixed_colours = self._spread(np.arange(len(lower)), ~is_random)
        self._set_blocks(np.arange(is_random.sum()))
        self._join_blocks(self._starts, np.arange(count))

    def has_changed_at(self, x: Array, rows: Rows) -> bool:
        """A link between effects may have been too weak to see at the start."""
        modes = ((self.mode(x[i], rows[i]), rows[i]) for i in self._batches(len(x)))
        return any(self._join_blocks(mode.x, own, np.isfinite(mode.value)) for mode, own in modes)

    def _join_blocks(self, x: Tensor, rows: Rows, is_counted: NDArray[np.bool_] | bool = True) -> bool:
        """Joins the blocks that depend on each other at these points, and gives whether there are any."""

        def times(vector: Array) -> Array:
            vectors = self._among_all(self.objective.tensor(vector)).expand(len(x), 1, -1)
            found = to_array(self.objective("products", x, rows, vectors)[1][:, 1, self._random])
            return np.where(np.isfinite(found) & np.reshape(is_counted, (-1, 1)), found, 0)

        old = self.blocks.labels
        if blocks.separates(old, times, self.epsilon):
            return False
        new = blocks.find_labels(len(old), lambda vector: abs(times(vector)) + np.bincount(old, vector)[old])
        if (width := np.bincount(new).max()) > LARGEST_BLOCK:
            raise RetorchError(
                "shape",
                f"{width:,} random effects depend on each other, and the limit is {LARGEST_BLOCK:,}.",
                "Effects that fall into independent groups have no limit. For large crossed or serial effects, use "
                "glmmTMB or RTMB, which have sparse factorisations.",
            )
        self._set_blocks(new)
        return bool(new.max() < old.max())

    def _set_blocks(self, labels: Rows) -> None:
        self.blocks = blocks.Blocks(labels, self.objective.tensor)
        self._colours = self._spread(self.blocks.positions, self._is_random)
        self._best[:] = np.inf

    def value(self, x: Array, rows: Rows) -> Array:
        return np.concatenate([self.mode(x[i], rows[i]).value for i in self._batches(len(x))])

    def gradient(self, x: Array, rows: Rows) -> tuple[Array, Array]:
        values, slopes = zip(*(self._gradient(x[i], rows[i]) for i in self._batches(len(x))), strict=True)
        return np.concatenate(values), np.concatenate(slopes)

    def hessian(self, x: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """From central differences of the exact gradient."""
        value, gradient = self.gradient(x, rows)
        steps = np.fmin(abs(self.curvatures(x, rows)) ** -0.5, (abs(x) + 1) / 10)
        steps *= np.fmin(16 * (self.epsilon * (1 + self._inflation[rows, None])) ** 0.25, 0.3)
        moves = steps[:, None] * np.eye(x.shape[1])
        sides = np.stack([x[:, None] + moves, x[:, None] - moves]).clip(self.lower, self.upper)
        slopes = self.gradient(sides.reshape(-1, x.shape[1]), np.tile(rows.repeat(x.shape[1]), 2))[1]
        # In place of a side that is impossible, the point itself serves.
        is_known = np.isfinite(slopes := slopes.reshape(sides.shape)).all(3, keepdims=True)
        widths = np.subtract(*np.where(is_known, sides, x[:, None])).diagonal(0, 1, 2)[..., None]
        hessian = np.subtract(*np.where(is_known, slopes, gradient[:, None])) / np.where(widths > 0, widths, 1)
        return value, gradient, (hessian + hessian.swapaxes(1, 2)) / 2

    def curvatures(self, x: Array, rows: Rows) -> Array:
        """Those of the function itself, with the effects held."""
        columns = self.products(self._point(x, rows), rows, self._fixed_colours, x.shape[1])[1]
        return to_array(columns[:, 1:, self._fixed]).diagonal(0, 1, 2)

    def effects(self, x: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """The modes, their compressed covariance given the other parameters, and their derivatives in those."""
        found = []
        for i in self._batches(len(x)):
            mode = self.mode(x[i], rows[i])
            mixed = self.products(mode.x, rows[i], self._fixed_colours, x.shape[1])[1][:, 1:, self._random]
            slopes = torch.stack([-self.blocks.times(mode.inverse, each) for each in mixed.unbind(1)], 1)
            found.append([to_array(each) for each in (mode.x[:, self._random], mode.inverse, slopes)])
        modes, inverses, slopes_of_modes = map(np.concatenate, zip(*found, strict=True))
        return modes, inverses, slopes_of_modes

    def mode(self, fixed: Array, rows: Rows) -> Mode:
        """By Newton's method. A wide Hessian is kept for as long as it makes good progress."""
        x, last, is_fresh = self._point(fixed, rows), np.full(len(rows), np.inf), True
        is_going, tensor = np.ones(len(rows), bool), self.objective.tensor
        for _ in range(_MOST_STEPS):
            if is_fresh:
                joint, slopes = self.products(x, rows, self._colours, self.blocks.width)
                inverse, logarithm = self.blocks.invert(slopes[:, 1:, self._random])
            else:
                joint, slopes = self.objective("gradient", x, rows)
            step = self._among_all(-self.blocks.times(inverse, slopes[:, 0, self._random]))
            value, gain = to_array(torch.stack([joint, -(step * slopes[:, 0]).sum(1)]))
            rounding = 8 * self.epsilon * (abs(value) + x.shape[1])
            # The determinant follows the mode's error to first order, and in each effect.
            is_short = (gain > self.epsilon / len(self._random)) & np.isfinite(value + gain)
            if is_fresh:
                is_going &= is_short & ((gain > 1e-8 + rounding) | (gain < last / 4))
                if not is_going.any():
                    break
            is_fresh = self.blocks.width < 4 or not (is_short & is_going & (gain < last / 10)).any()
            lengths, last = is_going * 1.0, gain
            for _ in range(_MOST_CUTS + 1):
                moved = torch.where(tensor(lengths > 0)[:, None], x + tensor(lengths)[:, None] * step, x)
                if not (gain[lengths > 0] > 1e-3).any():
                    break
                is_long = ~(to_array(self.objective("value", moved, rows)[0]) <= value - lengths * gain / 10 + rounding)
                if not (is_long & (lengths > 0)).any():
                    break
                lengths = np.where(is_long, lengths / 4 * (lengths > 4.0 ** (1 - _MOST_CUTS)), lengths)
            x, is_going = moved, is_going & (lengths > 0)
        # Near a correlation of 1 the determinant loses its digits. That counts against the point, to keep searches off.
        inflation = (self.blocks.diagonal(inverse) * self.blocks.diagonal(slopes[:, 1:, self._random]) - 1).abs().sum(1)
        self._inflation[rows] = to_array(inflation) / len(self._random)
        value = value + to_array(logarithm / 2 + 50 * self.epsilon * inflation) - len(self._random) * LOG_2PI / 2
        value[is_going | ~(gain < 1e-8 + rounding)] = np.nan
        if len(better := np.flatnonzero(value < self._best[rows])):
            self._best[rows[better]] = value[better]
            self._starts = self._starts.index_put((tensor(rows[better]),), x[tensor(better)])
        return Mode(value, x, slopes[:, 0], inverse)

    def _gradient(self, fixed: Array, rows: Rows) -> tuple[Array, Array]:
        value, x, gradient, inverse = self.mode(fixed, rows)
        # The derivative of log det H is that of its entries, weighted by those of the inverse.
        stacks = self.seeds(x, self._colours, self.blocks.width)
        for seeds, weights in zip(stacks, inverse.split(stacks[0].shape[1], 1), strict=True):
            gradient = gradient + self.objective("third", x, rows, seeds, self._among_all(weights))[1][:, 1] / 2
        pull = self._among_all(self.blocks.times(inverse, gradient[:, self._random]))
        gradient = gradient - self.objective("products", x, rows, pull[:, None])[1][:, 1]
        return value, to_array(gradient[:, self._fixed]) + 0 * value[:, None]

    def _point(self, fixed: Array, rows: Rows) -> Tensor:
        return self._starts[self.objective.tensor(rows)].index_copy(1, self._fixed, self.objective.tensor(fixed))

    def _among_all(self, effects: Tensor) -> Tensor:
        return effects.new_zeros((*effects.shape[:-1], len(self._is_random))).index_copy(-1, self._random, effects)

    def _spread(self, colours: Rows, places: NDArray[np.bool_]) -> Tensor:
        spread = np.full(len(self._is_random), -1)
        spread[places] = colours
        return self.objective.tensor(spread)

    def _batches(self, count: int) -> list[slice]:
        size = min(max(_MOST_ENTRIES // (self.blocks.width * len(self._is_random)), 1), self.objective.batch_size())
        return [slice(first, first + size) for first in range(0, count, size)]
