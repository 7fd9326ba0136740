"""Chooses how inputs and numeric outcomes are standardised, by the training rows alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.training.config import Note
from retorch.training.data.batches import Batch, along_rows, parts_of
from retorch.training.data.sources import Table
from retorch.training.data.sparse import SparseRows
from retorch.training.pipeline import Scaling
from retorch.training.planning.channels import Shape
from retorch.training.planning.outcomes import Head

# Past this, a network that starts near 0 and takes small steps does not get there.
LARGE = 100

Block = tuple[Tensor, Tensor | None]  # columns of doubles, and the weights of their rows


def measured_inputs(table: Table, is_frame: bool, has_embedding: bool) -> list[int]:
    """The places of the inputs that get a scale. Codes for an embedding, masks and graphs have to stay as they are."""
    parts = [part.values if isinstance(part, SparseRows) else part for part in parts_of(table.sample.inputs)]

    def is_measured(part: Tensor) -> bool:
        if is_frame or not part.is_floating_point():
            return is_frame or (len(parts) == 1 and not has_embedding and not part.is_complex())
        return not (has_embedding and torch.equal(part, part.round()))

    return [place for place, part in enumerate(parts) if part.layout == torch.strided and is_measured(part)]


def of_input(table: Table, index: int, shape: Shape | None, is_centred: bool) -> Scaling:
    """`shape` says which dimensions of an array are its channels."""
    part = parts_of(table.sample.inputs)[index]
    if not isinstance(part, SparseRows):
        blocks = ((_columns(parts_of(each.inputs)[index], shape), each.weights) for each in table.blocks())
        return replace(_of_predictors(blocks, is_centred), shape=shape)
    found = [_of_predictors([(_columns(each), table.sample.weights)], is_centred) for each in part.column_blocks()]
    return Scaling([x for each in found for x in each.center], [x for each in found for x in each.scale])


def _of_predictors(blocks: Iterable[Block], is_centred: bool) -> Scaling:
    center, spread, is_binary = _moments(blocks)
    if not is_centred:
        center, spread = torch.zeros_like(center), center.hypot(spread)
    # Nothing is learnt of a constant predictor, so any other value of it has to count as that constant.
    scale = spread.masked_fill(spread == 0, torch.inf)
    # A rare level's indicator is better left as 0 and 1 than made huge.
    is_indicator = is_binary & (spread > 0)
    return Scaling(center.masked_fill(is_indicator, 0).tolist(), scale.masked_fill(is_indicator, 1).tolist())


def of_outcome(blocks: Iterable[Batch], index: int, shape: Shape | None = None) -> Scaling:
    center, spread, _ = _moments((_less_offset(each, index, shape), each.weights) for each in blocks)
    return Scaling(center.tolist(), spread.masked_fill(spread == 0, 1).tolist(), shape)


def robust_of_outcome(sample: Batch, index: int, shape: Shape | None) -> Scaling:
    """The median, and the distance between the quartiles in standard deviations of a normal distribution."""
    columns = _less_offset(sample, index, shape)
    weights = torch.ones(1, dtype=torch.float64, device=CPU) if sample.weights is None else sample.weights.to(CPU)
    weights = weights.repeat_interleave(len(columns) // len(weights))
    center, scale = [], []
    for values in columns.T:
        lower, median, upper = _quartiles(values, weights)
        distances = (values - median).abs()
        # Where most values are the same, as when they are 0, the others have to give the scale.
        spread = (upper - lower) / 1.349 or _quartiles(distances, weights * (distances > 0))[1]
        center.append(median)
        scale.append(spread or 1.0)
    return Scaling(center, scale, shape)


def _quartiles(values: Tensor, weights: Tensor) -> list[float]:
    """A weight counts as so many rows."""
    values, order = values.sort()
    masses = weights[order].cumsum(0)
    places = torch.searchsorted(masses, masses[-1] * masses.new_tensor([0.25, 0.5, 0.75]))
    return values[places].tolist()


def _less_offset(rows: Batch, index: int, shape: Shape | None) -> Tensor:
    values = parts_of(rows.target)[index].to(CPU).double()
    return _columns(values if rows.offset is None else values - along_rows(rows.offset.to(CPU), values), shape)


def uncentred(scaling: Scaling) -> Scaling:
    sizes = [math.hypot(*pair) for pair in zip(scaling.center, scaling.scale, strict=True)]
    return replace(scaling, center=[0.0] * len(sizes), scale=sizes)


def of_reconstruction(inputs: Scaling | None) -> Scaling | None:
    return inputs and replace(inputs, scale=[1.0 if math.isinf(each) else each for each in inputs.scale])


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
    return uncentred(scaling) if is_half_line else None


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


def _columns(values: Tensor, shape: Shape | None = None) -> Tensor:
    """A column for each channel of an array, with the values of each row together. Without `shape` it has one."""
    values = values.to(CPU).double()
    if not shape:
        return values if values.dim() == 2 else values.reshape(-1, 1)
    channels = [dim for dim, size in enumerate(shape, 1) if size > 1]
    return values.movedim(channels, list(range(-len(channels), 0))).reshape(-1, math.prod(shape))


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
