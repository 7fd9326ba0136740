"""The few numbers of a TabularMLP that its training rows cannot tell, since it has learnt their noise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from retorch.devices.selection import CPU
from retorch.models.tabular import ALL, TabularMLP
from retorch.training.checks import read
from retorch.training.config import Note
from retorch.training.data.batches import Batch, joined, moved, parts_of
from retorch.training.data.sources import Source
from retorch.training.objectives.objective import Objective

# Takes a table and some members, and gives members x rows x outputs.
Part = Callable[[Tensor, slice], Tensor]

_ROWS_EACH_EPOCH, _ROWS_ONCE = 8192, 50_000
_LEAST_TO_CALIBRATE = 20
_STANDARD_ERRORS = 2
_SHARES = [step / 20 for step in range(21)]


def unseen(part: Part, rows: Batch, members: int, device: torch.device) -> tuple[Tensor, Batch]:
    """The output of each row under the member whose fold it is in, or else under all; and the rows in that order."""
    table, *folds = parts_of(rows.inputs)
    table, rows = moved(table, device), rows._replace(inputs=())
    if not folds:
        return part(table, ALL).mean(0), rows
    own = [(folds[0] == member).nonzero()[:, 0] for member in range(members)]
    outputs = [part(table[moved(at, device)], slice(i, i + 1))[0] for i, at in enumerate(own) if len(at)]
    places = moved(torch.cat(own), rows.target.device)
    return torch.cat(outputs), rows.map(lambda each: each[places])


class HeldOut:
    """The model has to be in evaluation mode."""

    def __init__(self, model: TabularMLP, objective: Objective, rows: Source) -> None:
        self._model, self._objective, self._rows = model, objective, rows

    def multiples_of_factors(self, rarities: list[float]) -> list[float]:
        """What to multiply the embedding of each large factor by.

        The loss is taken for a parabola in that number, which its slopes at 1/2 and 1 give. The rarer its levels, from
        0 to 1, the more the members have to agree that a factor helps, or a useless one would often pass.
        """
        at_one = self._slopes(1)
        # Not at 0 itself, where two factors that only work together would both look useless.
        at_zero = 2 * self._slopes(0.5) - at_one
        errors = at_zero.std(0) / math.sqrt(len(at_zero)) if len(at_zero) > 1 else 0
        low, high = at_zero.mean(0), at_one.mean(0)
        multiples = torch.where(
            low < -_STANDARD_ERRORS * errors * low.new_tensor(rarities), low / (low - high.clamp_min(0)), 0
        )
        return [float(each) for each in multiples]

    def _slopes(self, multiple: float) -> Tensor:
        """Members x factors, on the CPU."""
        gains, places = self._model.gains, self._model.gains_of_large_factors()
        before, slopes = gains.detach().clone(), torch.zeros_like(gains)
        try:
            for place in places:
                gains.detach()[:, place] *= multiple
            with torch.enable_grad():
                for rows in self._batches(_ROWS_EACH_EPOCH):
                    scored = self._objective.pair(*self._unseen(self._model.perceptrons, rows))
                    loss = self._objective(*scored, False) * self._objective.shares(len(scored.target), scored)[0]
                    slopes += torch.autograd.grad(loss, gains)[0]
        finally:
            gains.detach().copy_(before)
        return (slopes * before).to(CPU)[:, places, 0]

    @torch.no_grad()
    def best_share(self, first: Part, second: Part) -> float:
        """Of `second`, in a weighted mean of the two."""

        def both(table: Tensor, members: slice) -> Tensor:
            return torch.stack([first(table, members), second(table, members)], 3)

        outputs, rows = self._outputs(both, _ROWS_ONCE)
        mixes = (self._objective.pair(outputs[..., 0].lerp(outputs[..., 1], share), rows) for share in _SHARES)
        losses = read([self._objective(*each, False) for each in mixes])
        return min(
            (math.inf if math.isnan(loss) else loss, share) for loss, share in zip(losses, _SHARES, strict=True)
        )[1]

    @torch.no_grad()
    def calibrate(self) -> list[Note]:
        (criterion,) = self._objective.criteria
        model = self._model

        def with_others(table: Tensor, members: slice) -> Tensor:
            """Along a last dimension: the members that are asked for, and then the others."""
            outputs = model.uncalibrated(table)
            others = [each for each in range(model.members) if each not in range(model.members)[members]]
            return torch.stack([outputs[members].mean(0), *(outputs[each] for each in others)], 2)[None]

        outputs, rows = self._outputs(with_others, _ROWS_ONCE)
        scored = self._objective.pair(outputs[..., 0], rows)
        weights = torch.ones(len(outputs), device=CPU) if scored.weights is None else scored.weights.to(CPU)
        parts = (criterion.link.scores(scored.output, scored.offset), outputs[..., 1:], scored.target, weights)
        own, others, target, weights = (part.to(CPU).double()[weights > 0] for part in parts)
        noise = (others - others.mean(2, keepdim=True)).movedim(2, 0) if others.shape[2] > 1 else others.new_zeros(0)
        if len(weights) >= _LEAST_TO_CALIBRATE:
            model.calibration.fit(own, noise, target, weights, criterion.outcome.quantiles)
        # The outermost row at each end does not count.
        tail = min(min(each, 1 - each) for each in criterion.outcome.quantiles)
        if len(weights) >= (needed := math.ceil(2 / tail - 1.000001)) or tail == 0.5:
            return []
        text = f"These quantiles need {needed:,} held-out rows to be calibrated, and there are {len(weights):,},"
        return [Note(f"{text} so their intervals may cover much less than they claim.", "calibration")]

    def _batches(self, most: int) -> Iterator[Batch]:
        return (each.batch for each in itertools.islice(self._rows.shares(0), math.ceil(most / self._rows.batch_size)))

    def _unseen(self, part: Part, rows: Batch) -> tuple[Tensor, Batch]:
        return unseen(part, rows, self._model.members, self._objective.device)

    def _outputs(self, part: Part, most: int) -> tuple[Tensor, Batch]:
        outputs, rows = zip(*(self._unseen(part, each) for each in self._batches(most)), strict=True)
        return torch.cat(outputs), joined(rows)
