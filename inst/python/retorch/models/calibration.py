"""Moves predicted quantiles so that each has its share of the held-out rows below it: conformal quantile regression."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from retorch.devices.selection import CPU

# Of the median spread. Quantiles that nearly meet would else give their row a huge score.
_FLOOR = 0.1


class Calibration(nn.Module):
    """Each quantile moves by a multiple of its row's spread, so that narrow intervals stay narrow. Zeros move none."""

    shifts: Tensor
    floors: Tensor

    def __init__(self, outcomes: int, quantiles: int) -> None:
        super().__init__()
        self.register_buffer("shifts", torch.zeros(outcomes, quantiles, device=CPU))
        self.register_buffer("floors", torch.zeros(outcomes, 1, device=CPU))

    def forward(self, outputs: Tensor) -> Tensor:
        """Members x rows x outputs. All members move alike, by what their mean needs."""
        mean = torch.unflatten(outputs.mean(0), 1, self.shifts.shape)
        # By rank, since a prediction sorts quantiles that have crossed.
        places = torch.arange(mean.shape[2], device=mean.device)
        own, other = mean.unsqueeze(3), mean.unsqueeze(2)
        ranks = ((other < own) | ((other == own) & (places < places[:, None]))).sum(3, keepdim=True)
        shifts = ((ranks == places) * self.shifts.unsqueeze(1)).sum(3)
        return outputs + (shifts * (_spread(mean) + self.floors)).flatten(1)

    def fit(self, outputs: Tensor, noise: Tensor, target: Tensor, weights: Tensor, probabilities: list[float]) -> None:
        """`outputs` are rows x outputs, for rows that they were not trained on. All are doubles on the CPU.

        If each is a single member's, `noise` has draws x rows x outputs of how a member differs from the mean of all.
        """

        def sorted_by_outcome(values: Tensor) -> Tensor:
            return torch.unflatten(values, -1, self.shifts.shape).sort(-1).values

        typical = _spread(sorted_by_outcome(outputs)).median(0).values
        # A lone quantile has no spread.
        floors = torch.where(typical > 0, _FLOOR * typical, 1)

        def scores_of(values: Tensor) -> Tensor:
            quantiles = sorted_by_outcome(values)
            return (target.reshape(len(target), len(floors), -1) - quantiles) / (_spread(quantiles) + floors)

        wanted = outputs.new_tensor(sorted(probabilities)).expand(self.shifts.shape)
        scores = scores_of(outputs)
        if len(noise):
            # The mean errs less than a member, and so would cover too much. By how much shows when a member's noise is
            # added once more (simulation and extrapolation).
            is_below = scores_of(outputs + noise) <= _quantiles(scores, weights, wanted)
            wanted = (is_below * weights[:, None, None]).sum(1).mean(0) / weights.sum()
        self.floors.copy_(floors.to(self.floors.dtype))
        self.shifts.copy_(_quantiles(scores, weights, wanted).to(self.shifts.dtype))

    def extra_repr(self) -> str:
        return "outcomes={}, quantiles={}".format(*self.shifts.shape)


def _spread(quantiles: Tensor) -> Tensor:
    return quantiles.amax(-1, keepdim=True) - quantiles.amin(-1, keepdim=True)


def _quantiles(scores: Tensor, weights: Tensor, probabilities: Tensor) -> Tensor:
    """Over the rows. Of n equal weights, the i-th score stands at i / (n + 1), as often as a new one is below it."""
    scores, order = scores.movedim(0, -1).sort(-1)
    shares, count = weights[order] / weights.mean(), len(weights)
    places = (shares.cumsum(-1) + (1 - shares) / 2) / (count + 1)
    # The score at either end may be an outlier's, and so never counts.
    scores, places = scores[..., 1:-1], places[..., 1:-1].contiguous()
    wanted = probabilities.unsqueeze(2).contiguous()
    above = torch.searchsorted(places, wanted).clamp(1, count - 3)
    share = (wanted - places.gather(2, above - 1)) / (places.gather(2, above) - places.gather(2, above - 1))
    return scores.gather(2, above - 1).lerp(scores.gather(2, above), share.nan_to_num(0).clamp(0, 1)).squeeze(2)
