"""Minimises the loss of one linear layer: L-BFGS in whitened coordinates, where the scale of the columns is no matter.

torch.optim.LBFGS has no preconditioner, and judges a step by the loss alone, which in float32 leaves three digits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from retorch.devices.selection import CPU
from retorch.models.cox import CoxLoss
from retorch.training import calling
from retorch.training.config import Note
from retorch.training.data import batches
from retorch.training.data.sources import Source
from retorch.training.distributed.world import World
from retorch.training.loop.steps import piece_rows
from retorch.training.loop.whitening import whitening
from retorch.training.objectives.objective import Objective

ITERATIONS_AN_EPOCH = 50
_STALL = 10  # iterations without a gain that rounding could not explain
_MOST_PAIRS, _MOST_VALUES = 100, 2**23
_FLAT = 1e-5  # as a share of the first curvature


class _Point(NamedTuple):
    values: Tensor  # of the parameters
    loss: float
    gradient: Tensor  # in whitened coordinates


@dataclass
class _Progress:
    """What one epoch leaves to the next."""

    moves: list[Tensor] = field(default_factory=list)
    changes: list[Tensor] = field(default_factory=list)  # of the gradient, by each move
    losses: list[float] = field(default_factory=list)
    size: float = 0.0  # of the longest move
    curvatures: list[float] = field(default_factory=list)  # along each move that was not short
    is_separable: bool = False  # whether some weights get the class of every row right
    is_converged: bool = False


class Solver(torch.optim.LBFGS):
    def __init__(self, layer: nn.Linear, objective: Objective, training: Source, world: World, is_new: bool) -> None:
        """The parameters of the loss may be added to the group. `is_new` says that the layer was never trained."""
        super().__init__([each for each in (layer.weight, layer.bias) if each is not None and each.requires_grad])
        self.param_groups[0]["line_search_fn"] = "weak_wolfe"
        self._layer, self._criterion, self._is_new = layer, objective.criteria[0], is_new
        self._has_bias = layer.bias is not None and layer.bias.requires_grad
        self._rounding = max(torch.finfo(layer.weight.dtype).eps, 1e-14)
        # A loss of the user's own may have a penalty, to which weights matter that change no output.
        self._white = world.broadcast(
            lambda: whitening(_inputs_of(layer, training), self._has_bias, not self._criterion.is_own)
        )
        self._progress = _Progress()

    @property
    def is_converged(self) -> bool:
        return self._progress.is_converged

    def state_dict(self) -> dict[str, Any]:
        return {"state": vars(self._progress), "param_groups": []}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._progress = _Progress(**state_dict["state"])
        if self._progress.is_separable:
            self._white.basis = None

    def notes(self) -> list[Note]:
        curvatures, notes = self._progress.curvatures, []
        can_separate = self._criterion.outcome.link != "identity" or isinstance(self._criterion.loss, CoxLoss)
        runs_off = can_separate and curvatures and min(curvatures) < _FLAT * min(curvatures[0], 1)
        if runs_off or self._progress.is_separable:
            text = (
                "Some coefficients have no finite estimate, since the predictors separate the outcomes of some rows "
                "perfectly. Those rows are predicted with near certainty. To stop earlier, set `validation` and "
                "`patience`."
            )
            notes.append(Note(text, "separation", is_warning=False))
        if self._white.is_blurred and self._layer.weight.dtype != torch.float64:
            text = "The predictors are so nearly collinear that float32 leaves the coefficients few digits."
            notes.append(Note(f'{text} Set `precision = "float64"`, or centre them before taking powers.', "collinear"))
        return notes

    def step(self, closure: Callable[[], float]) -> None:  # type: ignore[override]
        here = self._start(closure)
        try:
            for _ in range(ITERATIONS_AN_EPOCH if math.isfinite(here.loss) else 0):
                self._progress.losses.append(here.loss)
                here, is_short = self._iterate(here, closure)
                is_certain = self._is_certain(here.loss)
                if is_certain and not self._progress.is_separable and self._white.basis is not None:
                    # Whitening favours the directions in which the inputs hardly vary, so of all the weights that
                    # separate the classes it finds some that predict badly. Without it the margin is wide.
                    self._progress, self._white.basis = _Progress(is_separable=True), None
                    here = self._at(self._zeroed(here.values), closure)
                elif is_certain or is_short or self._has_stalled():
                    self._progress.is_separable |= is_certain
                    self._progress.is_converged = True
                    break
        finally:
            # Also after a Ctrl-C, which finds the weights at a trial point.
            self._put(here.values)

    def _start(self, closure: Callable[[], float]) -> _Point:
        """From 0 the result needs no seed, and is the least of equally good ones. An own loss may be flat there."""
        given = _flat(self.param_groups[0]["params"])
        is_fresh = self._is_new and not self._progress.losses and not self._criterion.is_own
        point = self._at(self._zeroed(given) if is_fresh else given, closure)
        return point if math.isfinite(point.loss) or self._progress.losses else self._at(self._zeroed(given), closure)

    def _zeroed(self, values: Tensor) -> Tensor:
        slopes, bias, others = self._parts(values)
        return torch.cat([others.new_zeros(slopes.numel() + len(bias)), others])

    def _is_certain(self, loss: float) -> bool:
        """Whether all rows together have so little loss that each has its own class with a probability near 1."""
        is_likelihood = self._criterion.outcome.classes > 0 and not self._criterion.is_own
        return is_likelihood and loss * self._white.rows * self._layer.out_features < 0.1

    def _noise(self) -> float:
        first, last = self._progress.losses[0], self._progress.losses[-1]
        return self._rounding * max(abs(last), min(abs(first - last), 1e-2))

    def _has_stalled(self) -> bool:
        losses = self._progress.losses
        return len(losses) > _STALL and min(losses[:-_STALL]) - min(losses[-_STALL:]) <= self._noise()

    def _iterate(self, here: _Point, closure: Callable[[], float]) -> tuple[_Point, bool]:
        """The next point, and whether no step is left to take."""
        progress = self._progress
        if not here.gradient.any():
            return here, True
        direction = self._direction(here.gradient)
        length, slope = float(direction.norm()), float(direction @ here.gradient)
        resolution = self._rounding * progress.size
        share, there = self._search(here, direction, slope, resolution / length, closure)
        move, change = share * direction, there.gradient - here.gradient
        if (product := float(move @ change)) > 0:
            most = max(min(_MOST_PAIRS, _MOST_VALUES // len(move)), 5)
            progress.moves, progress.changes = [*progress.moves, move][-most:], [*progress.changes, change][-most:]
            if share * length > 1e-3:
                progress.curvatures.append(product / (share * length) ** 2)
        if not there.loss <= here.loss + 4 * self._noise():
            return here, False
        progress.size = max(progress.size, share * length)
        # At a kink the steps are short long before the gradient is small.
        is_level = float(there.gradient.norm()) <= 100 * resolution * min(progress.curvatures or [0])
        return there, is_level and share * length <= 100 * resolution

    def _direction(self, gradient: Tensor) -> Tensor:
        """Nocedal's two loops."""
        pairs = [(s, y, float(s @ y)) for s, y in zip(self._progress.moves, self._progress.changes, strict=True)]
        if not pairs:
            return gradient.div(-gradient.norm())
        direction, shares = gradient.neg(), []
        for move, change, product in reversed(pairs):
            shares.append(float(move @ direction) / product)
            direction.sub_(change, alpha=shares[-1])
        # The flattest of the recent moves, since one across a kink would shrink the steps in all directions.
        direction *= max(product / float(change @ change) for _, change, product in pairs[-_STALL:])
        for move, change, product in pairs:
            direction.add_(move, alpha=shares.pop() - float(change @ direction) / product)
        return direction

    def _search(
        self, here: _Point, direction: Tensor, slope: float, shortest: float, closure: Callable[[], float]
    ) -> tuple[float, _Point]:
        """For the weak Wolfe conditions, which suit kinks. Where rounding hides the gain, the slope decides alone."""
        change = self._as_parameters(direction)
        low, high, share = 0.0, math.inf, 1.0
        for _ in range(30):
            tried, there = share, self._at(here.values + share * change, closure)
            gain, new_slope = here.loss - there.loss, float(direction @ there.gradient)
            if not (gain >= -1e-4 * share * slope or (gain >= -4 * self._noise() and new_slope <= -0.8 * slope)):
                high = share
            elif new_slope < 0.9 * slope:
                low = share
            else:
                break
            if high - low < shortest:
                break
            share = 4 * low if math.isinf(high) else (low + high) / 2 if low else high / 4
        return tried, there

    def _at(self, values: Tensor, closure: Callable[[], float]) -> _Point:
        self._put(values)
        with torch.enable_grad():
            loss = closure()
        held = self.param_groups[0]["params"]
        gradient = _flat([torch.zeros_like(each) if each.grad is None else each.grad for each in held])
        slopes, bias, others = self._parts(gradient)
        slopes = self._white.gradient(slopes - bias.outer(self._white.center) if self._has_bias else slopes)
        gradient = self._joined(slopes, bias, others)
        return _Point(values, loss if gradient.isfinite().all() else math.inf, gradient.nan_to_num(0, 0, 0))

    def _as_parameters(self, direction: Tensor) -> Tensor:
        white, bias, others = self._parts(direction)
        slopes = self._white.slopes(white)
        return torch.cat([slopes.flatten(), bias - slopes @ self._white.center if self._has_bias else bias, others])

    def _parts(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight = self._layer.weight
        slopes, bias, others = values.tensor_split([weight.numel(), weight.numel() + self._has_bias * len(weight)])
        return slopes.view(weight.shape), bias, others

    def _joined(self, slopes: Tensor, bias: Tensor, others: Tensor) -> Tensor:
        """Without what the loss cannot see, where the gradient is only rounding, and a search would run off."""
        criterion = self._criterion
        if isinstance(criterion.loss, CoxLoss):
            bias = torch.zeros_like(bias)
        elif criterion.outcome.kind == "classes" and not criterion.is_own:
            slopes, bias = slopes - slopes.mean(0), bias - bias.mean()
        return torch.cat([slopes.flatten(), bias, others])

    def _put(self, values: Tensor) -> None:
        held = self.param_groups[0]["params"]
        for each, own in zip(held, values.split([each.numel() for each in held]), strict=True):
            each.detach().copy_(own.view(each.shape).to(each.dtype))


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([each.detach().to(CPU).double().flatten() for each in tensors])


def _inputs_of(layer: nn.Linear, training: Source) -> Iterator[tuple[Tensor, Tensor | None]]:
    call = calling.Caller(layer, device=CPU)
    for share in Source(training.data, piece_rows(training)).shares(None):
        batch = batches.split(share.batch)
        given, _ = call.arguments(batch.inputs)
        yield given[0].to_dense(), batch.weights
