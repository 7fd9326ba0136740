"""Cox's partial likelihood, with Efron's handling of ties as in survival::coxph()."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from retorch.conditions import RetorchError
from retorch.tensors.dtypes import full_precision
from retorch.tensors.fallback import with_cpu_fallback


class CoxLoss(nn.Module):
    """The negative log of it, divided by the rows. The risk sets are those of the rows that it is given.

    The target's columns are time and status, or start, stop and status. A stratum may follow, as a number from 0.
    """

    def __init__(self, has_strata: bool = False) -> None:
        super().__init__()
        self.has_strata = has_strata

    def check(self, target: Tensor, verify: Callable[[Tensor, Callable[[float], None]], None]) -> None:
        """`verify` reads a number from the device, now or later, and has it judged."""

        def judge(is_bad: float) -> None:
            if is_bad:
                hint = "Write the outcome as `Surv(time, status)`."
                raise RetorchError("argument", "A Cox model needs a time, and a status of 0 or 1.", hint)

        judge(not (target.dim() == 2 and target.shape[1] - self.has_strata in (2, 3)))
        status = target[:, -1 - self.has_strata]
        verify(((status != 0) & (status != 1)).any(), judge)

    def fitted_into(self, target: Tensor, precision: torch.dtype) -> Tensor:
        """With ranks for the times, if `precision` would tie some that differ, as it does Unix times."""
        times = target[:, : -1 - self.has_strata]
        distinct, ranks = times.unique(return_inverse=True)
        if len(distinct.to(precision).unique()) == len(distinct):
            return target
        return torch.cat([ranks.to(target), target[:, times.shape[1] :]], 1)

    def forward(self, output: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        return self._loss(output, target, weights)

    @with_cpu_fallback
    def _loss(self, output: Tensor, target: Tensor, weights: Tensor | None) -> Tensor:
        # Sums of risks are differences of running totals, which need the digits.
        wide = torch.float64
        scores = output.reshape(len(target)).to(wide)
        weights = torch.ones_like(scores) if weights is None else weights.to(wide)
        starts, stops = self._keys(target)
        stops, order = stops.sort()
        events = (target[:, -1 - self.has_strata] * (weights > 0)).to(wide)[order]
        scores = scores - scores.detach().max()
        risks = weights * scores.exp()
        first, last = (torch.searchsorted(stops, stops, right=side) for side in (False, True))

        def over_ties(values: Tensor) -> Tensor:
            sums = _sums_from(values)
            return sums[first] - sums[last]

        starts, by_start = starts.sort()
        at_risk = _sums_from(risks[order])[first] - _sums_from(risks[by_start])[torch.searchsorted(starts, stops)]
        tied = over_ties(events).clamp_min(1)
        earlier = _sums_from(events)[first] - _sums_from(events)[:-1]
        remaining = at_risk - earlier / tied * over_ties(events * risks[order])
        # Rounding must not take a risk set below the share of the row itself.
        remaining = torch.maximum(remaining, (risks[order] / tied).detach() / 2).clamp_min(torch.finfo(wide).tiny)
        mean_weight = over_ties(events * weights[order]) / tied
        terms = events * ((weights * scores)[order] - mean_weight * remaining.log())
        return (-terms.sum() / len(target)).to(full_precision(output.dtype))

    def _keys(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """Ranks of the times, with each stratum after the one before, so that one sort serves all."""
        times = target[:, : -1 - self.has_strata].contiguous()
        ranks = torch.searchsorted(times.flatten().sort().values, times) + 1
        base = target[:, -1].long() * (times.numel() + 1) if self.has_strata else torch.zeros_like(ranks[:, 0])
        return base + (ranks[:, 0] if times.shape[1] == 2 else 0), base + ranks[:, -1]


def _sums_from(values: Tensor) -> Tensor:
    """Element i is the sum of values[i:]. It is one longer, and ends in 0."""
    return torch.cat([values.flip(0).cumsum(0).flip(0), values.new_zeros(1)])
