"""Chooses how inputs and numeric outcomes are standardised, by the training rows alone."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from retorch.devices.selection import CPU
from retorch.training.config import Note
from retorch.training.data.batches import Batch, parts_of
from retorch.training.data.sparse import SparseRows
from retorch.training.pipeline import Scaling
from retorch.training.planning.outcomes import Head

# Past this, a network that starts near 0 and takes small steps does not get there.
LARGE = 100


def of_inputs(whole: Batch, is_frame: bool, has_embedding: bool) -> list[Scaling | None]:
    parts = parts_of(whole.inputs)

    def is_measured(part: Tensor) -> bool:
        """Codes for an embedding and masks have to stay as they are."""
        if is_frame or not part.is_floating_point():
            return is_frame or (len(parts) == 1 and not has_embedding and not part.is_complex())
        return not (has_embedding and torch.equal(part, part.round()))

    def of_part(part: Tensor | SparseRows) -> Scaling | None:
        if not isinstance(part, SparseRows):
            return _of_predictors(_columns(part), whole.weights) if is_measured(part) else None
        if not is_measured(part.values):
            return None
        blocks = [_of_predictors(_columns(block), whole.weights) for block in part.column_blocks()]
        return Scaling([x for each in blocks for x in each.center], [x for each in blocks for x in each.scale])

    return [of_part(part) for part in parts]


def _of_predictors(columns: Tensor, weights: Tensor | None) -> Scaling:
    center, spread = _moments(columns, weights)
    # Nothing is learnt of a constant predictor, so any other value of it has to count as that constant.
    scale = spread.masked_fill(spread == 0, torch.inf)
    # A rare level's indicator is better left as 0 and 1 than made huge.
    is_indicator = ((columns == 0) | (columns == 1)).all(0) & (spread > 0)
    return Scaling(center.masked_fill(is_indicator, 0).tolist(), scale.masked_fill(is_indicator, 1).tolist())


def of_outcome(values: Tensor, whole: Batch) -> Scaling:
    columns = _columns(values)
    if whole.offset is not None:
        columns = columns - whole.offset[:, None]
    center, spread = _moments(columns, whole.weights)
    return Scaling(center.tolist(), spread.masked_fill(spread == 0, 1).tolist())


def within_reach(scaling: Scaling, head: Head, notes: list[Note]) -> Scaling | None:
    """A model that ends in a sigmoid or a rectifier could not give the negative half of a centred outcome."""
    low, high = head.range
    if math.isinf(low) and math.isinf(high):
        return scaling
    least, most = head.all_targets.min().item(), head.all_targets.max().item()
    slack = 0.01 * (most - least)
    if least < low - slack or most > high + slack:
        text = f"The model's output stays between {low:.3g} and {high:.3g}, but the outcome runs from {least:.3g} to "
        notes.append(Note(f"{text}{most:.3g}. End the model in a linear layer.".replace("inf ", "Inf "), "link"))
        return scaling
    is_half_line = math.isinf(high - low) and min(abs(low), abs(high)) < 1e-3
    sizes = [math.hypot(*pair) for pair in zip(scaling.center, scaling.scale, strict=True)]
    return Scaling([0.0] * len(sizes), sizes) if is_half_line else None


def threshold_notes(loss: object, scaling: Scaling | None) -> list[Note]:
    """Huber's loss is the one distance with a size in it, which the user may have meant in the outcome's units."""
    name = "delta" if isinstance(loss, nn.HuberLoss) else "beta" if isinstance(loss, nn.SmoothL1Loss) else ""
    if not (scaling and name) or (value := getattr(loss, name)) in (0, 1):
        return []
    text = f"The loss's `{name}` of {value:g} is on the standardised scale: {value * scaling.scale[0]:.4g} in the"
    return [Note(f'{text} outcome\'s units. To have it in those, set `standardise = "predictors"`.')]


def size_of(scaling: Scaling) -> float:
    return max(*map(abs, scaling.center), *scaling.scale)


def is_least_at(loss_of: Callable[[Tensor], float], values: Tensor) -> bool:
    """Whether a loss wants `values` themselves as the output, and not their logarithm or the like."""
    at_values = loss_of(values)
    return math.isfinite(at_values) and not any(loss_of(values * factor) <= at_values for factor in (0.5, 2))


def _columns(values: Tensor) -> Tensor:
    """An image or a sequence gets one center and one scale."""
    values = values.to(CPU).double()
    return values if values.dim() == 2 else values.reshape(-1, 1)


def _moments(columns: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    rows = len(columns)
    if weights is None:
        center = columns.mean(0)
        deviations = columns - center
    else:
        shares = (weights / weights.mean()).repeat_interleave(rows // len(weights))[:, None]
        center = (columns * shares).mean(0)
        deviations = (columns - center) * shares.sqrt()
    spread = torch.linalg.vector_norm(deviations, dim=0) / max(rows - 1, 1) ** 0.5
    # The mean of a constant is not exact, so its spread is not quite 0.
    return center, spread.masked_fill(spread <= 1e-14 * center.abs(), 0)
