"""Chooses how inputs and numeric outcomes are standardised, by the training rows alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.training.config import Note
from retorch.training.data.batches import Batch, parts_of
from retorch.training.data.sources import Table
from retorch.training.data.sparse import SparseRows
from retorch.training.pipeline import Scaling
from retorch.training.planning.outcomes import Head

# Past this, a network that starts near 0 and takes small steps does not get there.
LARGE = 100

Block = tuple[Tensor, Tensor | None]  # columns of doubles, and the weights of their rows


def of_inputs(table: Table, is_frame: bool, has_embedding: bool) -> list[Scaling | None]:
    parts = parts_of(table.sample.inputs)

    def is_measured(part: Tensor) -> bool:
        """Codes for an embedding and masks have to stay as they are."""
        if is_frame or not part.is_floating_point():
            return is_frame or (len(parts) == 1 and not has_embedding and not part.is_complex())
        return not (has_embedding and torch.equal(part, part.round()))

    def of_part(index: int, part: Tensor | SparseRows) -> Scaling | None:
        if not is_measured(part.values if isinstance(part, SparseRows) else part):
            return None
        if not isinstance(part, SparseRows):
            return _of_predictors((_columns(parts_of(each.inputs)[index]), each.weights) for each in table.blocks())
        blocks = [_of_predictors([(_columns(block), table.sample.weights)]) for block in part.column_blocks()]
        return Scaling([x for each in blocks for x in each.center], [x for each in blocks for x in each.scale])

    return [of_part(*each) for each in enumerate(parts)]


def _of_predictors(blocks: Iterable[Block]) -> Scaling:
    center, spread, is_binary = _moments(blocks)
    # Nothing is learnt of a constant predictor, so any other value of it has to count as that constant.
    scale = spread.masked_fill(spread == 0, torch.inf)
    # A rare level's indicator is better left as 0 and 1 than made huge.
    is_indicator = is_binary & (spread > 0)
    return Scaling(center.masked_fill(is_indicator, 0).tolist(), scale.masked_fill(is_indicator, 1).tolist())


def of_outcome(blocks: Iterable[Batch], index: int) -> Scaling:
    def less_offset(rows: Batch) -> Tensor:
        columns = _columns(parts_of(rows.target)[index])
        return columns if rows.offset is None else columns - rows.offset[:, None]

    center, spread, _ = _moments((less_offset(each), each.weights) for each in blocks)
    return Scaling(center.tolist(), spread.masked_fill(spread == 0, 1).tolist())


def of_reconstruction(inputs: Scaling | None) -> Scaling | None:
    return inputs and Scaling(inputs.center, [1.0 if math.isinf(each) else each for each in inputs.scale])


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


def _moments(blocks: Iterable[Block]) -> tuple[Tensor, Tensor, Tensor]:
    """Each column's mean and standard deviation, and whether it holds only 0 and 1. Blocks join by Chan's formula."""
    rows, mass = 0, 0.0
    center = squares = torch.zeros((), dtype=torch.float64, device=CPU)
    is_binary = torch.tensor(True, device=CPU)
    for columns, weights in blocks:
        rows, is_binary = rows + len(columns), is_binary & ((columns == 0) | (columns == 1)).all(0)
        shares = None if weights is None else weights.repeat_interleave(len(columns) // len(weights))[:, None]
        own_mass = len(columns) if shares is None else float(shares.sum())
        if not own_mass:
            continue
        mean = columns.mean(0) if shares is None else (columns * shares).sum(0) / own_mass
        deviations = columns - mean if shares is None else (columns - mean) * shares.sqrt()
        step, mass = mean - center, mass + own_mass
        squares = squares + deviations.square_().sum(0) + step.square() * (own_mass * (1 - own_mass / mass))
        center = center + step * (own_mass / mass)
    if not mass:
        raise RetorchError("argument", "Every training row has the weight 0, so nothing can be learnt.")
    spread = (squares * (rows / mass / max(rows - 1, 1))).sqrt()
    # The mean of a constant is not exact, so its spread is not quite 0.
    return center, spread.masked_fill(spread <= 1e-14 * center.abs(), 0), is_binary
