"""Hamiltonian Monte Carlo with many chains in step.

The chains run in rounds, and the device is read once after each. Between the rounds of the warm-up, the metric and the
length of the path are adapted from all chains.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from retorch import host
from retorch.conditions import RetorchError, format_bytes
from retorch.entry_points import entry_point
from retorch.inference.adaptation import metric_from, slope_of_criterion
from retorch.inference.objective import Array, Kind, Objective, quietly, to_array
from retorch.rvalues import RVector

_WARMUP_ROUNDS, _SAMPLING_ROUNDS = 100, 25
# Chains beyond this number share their starts, as nested R-hat needs.
STARTS = 16
_MOST_STEPS, _DIVERGENT = 250, 1000
# Shares of the warm-up. Up to the first, each chain has its own step, so that none stays stuck. From the second on, the
# metric is kept.
_APART, _SETTLED = 0.3, 0.8


class Bounds:
    """Maps all numbers into the bounds, by exp() for one bound and by the logistic function for two."""

    def __init__(self, lower: Array, upper: Array, objective: Objective) -> None:
        self._lower, self._upper = lower, upper
        self.is_bounded, is_between = np.isfinite(lower) | np.isfinite(upper), np.isfinite(lower) & np.isfinite(upper)
        origins, tensor = np.where(lower > -np.inf, lower, upper), objective.tensor
        widths = np.where(is_between, upper - lower, np.where(lower > -np.inf, 1.0, -1.0))
        masks = {False: self.is_bounded & ~is_between, True: is_between}
        self._kinds = [
            (tensor(np.flatnonzero(mask)), tensor(origins[mask]), tensor(widths[mask]), kind)
            for kind, mask in masks.items()
            if mask.any()
        ]

    def __call__(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The parameters, and the logarithm of the Jacobian up to a constant."""
        x, total = z, z.new_zeros(len(z))
        for places, origin, width, is_between in self._kinds:
            part = z.index_select(1, places)
            x = x.index_copy(1, places, origin + width * (part.sigmoid() if is_between else part.exp()))
            total = total + ((part.sigmoid() * (-part).sigmoid()).log() if is_between else part).sum(1)
        return x, total

    def inverse(self, x: Array) -> Array:
        above, below = (np.log(np.where(np.isinf(each), 1, each)) for each in (x - self._lower, self._upper - x))
        return np.where(self.is_bounded, np.where(self._lower > -np.inf, above - below, below), x)


@entry_point(makes_object=True)
class Sampler:
    @quietly
    def __init__(
        self, objective: Objective, start: RVector, lower: RVector, upper: RVector, sizes: RVector, seed: int
    ) -> None:
        chains, self._warmup, draws = sizes.values.astype(int).tolist()
        needed, free = 32 * chains * (draws + self._warmup) * start.values.size, host.memory()[0]
        if free is not None and needed > free:
            message = f"These draws need {format_bytes(needed)} with their copies, and {format_bytes(free)} is free."
            raise RetorchError("out_of_memory", message, "Ask for fewer `chains` or `draws`.")
        self.chains = chains
        self._objective, self._random = objective, np.random.default_rng(seed % 2**32)
        self._bounds = objective.transform = Bounds(lower.values, upper.values, objective)
        objective.mends_nan = False
        ends = np.r_[
            np.linspace(0, self._warmup, _WARMUP_ROUNDS + 1), np.linspace(0, draws, _SAMPLING_ROUNDS + 1) + self._warmup
        ]
        self._ends: list[int] = np.unique(ends.astype(int))[1:].tolist()
        self.start = self._bounds.inverse(start.values)
        self._z = self._dispersed(chains)
        self._density, self._force = self._evaluate("gradient", self._z)
        # The places and the forces of the chains, for each iteration that still counts.
        self._history = to_array(torch.stack([self._z, self._force]))[:, None]
        self._root = metric_from(self._history[0, 0], self._history[1, 0], np.ones(len(self.start)))
        self._steps, self._step, self._length = self._z.new_full((chains,), 0.2), 0.2, 1.5
        self._target, self._last_steps = 0.8, list[float]()
        self.done, self.draws, self.divergences, self.gradients = 0, list[Array](), 0, 0
        self.spreads: list[Array] = []
        # A density that is level up to where numbers end has much of its mass beyond this.
        largest = torch.finfo(self._z.dtype).max
        self._reach = np.where(self._bounds.is_bounded, math.log(largest) * 0.4, largest**0.25)

    def _dispersed(self, chains: int) -> Tensor:
        """Up to 2 from the start, and less where the density would fall out of all proportion."""
        moves = self._random.uniform(-2, 2, (min(chains, STARTS), len(self.start)))[np.arange(chains) % STARTS]
        at_start = to_array(self._evaluate("value", self._objective.tensor(self.start[None]))[0])
        least = at_start - 100 - 10 * len(self.start)
        for _ in range(60):
            z = self._objective.tensor(self.start + moves)
            density = to_array(self._evaluate("value", z)[0])
            if (is_near := np.isfinite(density) & (density > least)).all():
                break
            moves[~is_near] /= -2
        return z

    def _evaluate(self, kind: Kind, z: Tensor) -> tuple[Tensor, Tensor]:
        density, slopes = self._objective(kind, z, None)
        return density, slopes.flatten(1).nan_to_num(0, 0, 0)

    def run_round(self) -> None:
        count, is_warmup, records = self._ends[0] - self.done, self.done < self._warmup, []
        share = self.done / self._warmup if is_warmup else 1
        self._objective.is_wild = share < _APART
        tensor, chains = self._objective.tensor, self.chains
        root, momenta = tensor(self._root), tensor(self._random.normal(size=(count, *self._z.shape)))
        thresholds = tensor(-self._random.exponential(size=(count, chains)))
        # A path of one length could come back to its start, and a step of one size be too long for some region.
        lengths = self._length / self._step * self._random.uniform(0.5, 1.5, count)
        jitter = tensor(self._random.uniform(0.7, 1.3, (count, chains)))
        for i, length in enumerate(lengths):
            steps = min(max(round(length), 1), _MOST_STEPS if share >= _APART else 20)
            sizes = self._steps * jitter[i]
            z, momentum, acceptance, is_divergent = self._transition(momenta[i], thresholds[i], root, sizes, steps)
            self.gradients += steps
            if is_warmup:
                self._adapt_step(acceptance, share)
                numbers = torch.stack([acceptance, is_divergent, sizes * steps, self._steps], 1)
                records.append(torch.cat([self._z, self._force, z, momentum, numbers], 1))
            else:
                records.append(torch.cat([self._z, self._bounds(self._z)[0], is_divergent[:, None]], 1))
        found, size = to_array(torch.stack(records)), len(self.start)
        # Early on, a chain that began far out may swing as far to the other side.
        self.has_overflowed = (~(abs(found[..., :size]) < self._reach)).mean((0, 1)) * (share > _SETTLED) > 1 / 3
        if is_warmup:
            places, forces, ends, last_momenta, others = np.split(found, np.arange(1, 5) * size, 2)
            self._adapt(places, forces, ends, last_momenta, others, self._ends[0] / self._warmup)
        else:
            self.draws.append(found[..., size:-1].copy())
            self.divergences += int(found[..., -1].sum())
        self.done = self._ends.pop(0)

    def _transition(self, momentum: Tensor, threshold: Tensor, root: Tensor, sizes: Tensor, steps: int) -> list[Tensor]:
        """Leapfrog steps, whitened by the metric. A path that leaves the support has an acceptance of NaN."""
        multiply, size = torch.mul if root.ndim == 1 else torch.mm, sizes[:, None]
        z, force, kinetic, back = self._z, self._force, momentum.square().sum(1) / 2, root.t()
        for step in range(steps):
            momentum = momentum.addcmul(size, multiply(force, root), value=1 if step else 0.5)
            z = z.addcmul(size, multiply(momentum, back))
            density, force = self._evaluate("gradient" if step == steps - 1 else "force", z)
        momentum = momentum.addcmul(size, multiply(force, root), value=0.5)
        heating = momentum.square().sum(1) / 2 - kinetic
        is_outside = ~density.isfinite() & (heating < _DIVERGENT)
        change = (density - self._density - heating).nan_to_num(-math.inf, -math.inf)
        is_taken, is_divergent = change > threshold, (change < -_DIVERGENT) & ~is_outside
        self._z, self._force = z.where(is_taken[:, None], self._z), force.where(is_taken[:, None], self._force)
        self._density = density.where(is_taken, self._density)
        return [z, momentum, change.clamp(max=0).exp().masked_fill(is_outside, math.nan), is_divergent.to(z.dtype)]

    def _adapt_step(self, acceptance: Tensor, share: float) -> None:
        misses = (acceptance - self._target).nan_to_num(0)
        change = (1.0 if share < _SETTLED else 0.3) * (misses if share < _APART else misses.mean())
        self._steps = (self._steps * change.exp()).clamp(max=min(self._length, 1.5))

    def _adapt(self, z: Array, force: Array, ends: Array, momenta: Array, numbers: Array, share: float) -> None:
        acceptance, divergences, times, steps = np.moveaxis(numbers, 2, 0)
        before = np.concatenate([self._history[0, -1:], z[:-1]])
        kept = max(round(share * self._warmup / (4 if share < _APART else 2)), 2)
        self._history = np.concatenate([self._history, [z, force]], 1)[:, -kept:]
        places, forces = self._history.reshape(2, -1, len(self.start))
        self.spreads.append(z.std((0, 1)))
        self._step = float(np.median(steps[-1]))
        slope = slope_of_criterion(np.array([before, ends]) - places.mean(0), momenta, self._root, times, acceptance)
        self._length = min(self._length * math.exp(0.3 * (1.1 - share) * slope), _MOST_STEPS * self._step)
        self._length = max(self._length, self._step / 2, 0.05)
        if share > 0.4:
            # Divergences call for shorter steps.
            self._target = min(self._target + (1 - self._target) * min(25 * divergences.mean(), 0.3), 0.95)
        if share > (1 + _SETTLED) / 2:
            self._last_steps.append(self._step)
        if share >= _APART:
            self._step = float(np.mean(self._last_steps)) if share == 1 else self._step
            self._steps = self._steps.new_full(self._steps.shape, self._step)
        if share < _SETTLED and len(self.spreads) % (1 + len(self.start) // 100) == 0:
            self._root = metric_from(places, forces, self._root)


@entry_point()
@quietly
def advance(sampler: Sampler) -> int:
    """Runs one round. Gives the iterations so far, or -1 if there is no point in going on."""
    sampler.run_round()
    return -1 if sampler.has_overflowed.any() else sampler.done


@entry_point()
@quietly
def result(sampler: Sampler) -> dict[str, object]:
    """`is_drifting` marks what kept spreading, or went very far. If that mixes badly too, it has no distribution."""
    shape = (0, sampler.chains, len(sampler.start))
    draws = np.concatenate([np.zeros(shape), *sampler.draws])
    found: dict[str, object] = {"draws": draws, "divergences": sampler.divergences, "gradients": sampler.gradients}
    if sampler.done:
        spreads = sampler.spreads or [np.ones(len(sampler.start))]
        middle, last = spreads[int(0.4 * (len(spreads) - 1))], spreads[-1]
        found["has_overflowed"] = sampler.has_overflowed
        found["is_drifting"] = (last > 100 * middle) | (last > 1e4 * (abs(sampler.start) + 1))
    if len(draws):
        found["disagreement"] = draws.mean(0).var(0) / draws.var((0, 1))
    return found
