"""Standardises the columns of a data frame's matrix, in doubles."""

from __future__ import annotations

from dataclasses import dataclass

import torch


@dataclass
class Scaling:
    center: list[float]
    scale: list[float]

    @classmethod
    def of(cls, values: torch.Tensor, are_predictors: bool) -> Scaling:
        columns = values.reshape(len(values), -1)
        center = columns.mean(0)
        spread = torch.linalg.vector_norm(columns - center, dim=0) / max(len(columns) - 1, 1) ** 0.5
        # The mean of a constant is not exact, so its spread is not quite 0.
        is_constant = spread <= 1e-14 * center.abs()
        # Nothing is learnt of a constant predictor, so any other value of it has to count as that constant.
        scale = spread.masked_fill(is_constant, torch.inf if are_predictors else 1)
        if are_predictors:
            # A rare level's indicator is better left as 0 and 1 than made huge.
            is_indicator = ((columns == 0) | (columns == 1)).all(0) & ~is_constant
            center, scale = center.masked_fill(is_indicator, 0), scale.masked_fill(is_indicator, 1)
        return cls(center.tolist(), scale.tolist())

    def apply(self, values: torch.Tensor) -> torch.Tensor:
        return (values - values.new_tensor(self.center)).div_(values.new_tensor(self.scale))

    def undo(self, values: torch.Tensor) -> torch.Tensor:
        values = values if values.dtype == torch.float64 else values.float()
        center, scale = (torch.tensor(each, dtype=values.dtype, device="cpu") for each in (self.center, self.scale))
        return values * scale.to(values.device) + center.to(values.device)
