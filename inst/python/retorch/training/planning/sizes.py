"""The sizes for a function that builds the model, which have to be known before there is one."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from retorch.conditions import RetorchError
from retorch.models.cox import CoxLoss
from retorch.training.config import Data, Note, Target
from retorch.training.data.batches import Batch, parts_of, split
from retorch.training.data.rows import holds_labels
from retorch.training.data.sources import Source, Weighted, innermost
from retorch.training.objectives import losses
from retorch.training.objectives.losses import Loss, QuantileLoss


def sizes_of(data: Data, source: Source, chosen: list[Loss | None], notes: list[Note]) -> tuple[Any, Any]:
    """The shape of a row of the first input, and the number of outputs: by name, if there are several heads."""
    batch = split(source.first_batch(2))
    first = parts_of(batch.inputs)[0]
    shape = list(first.shape[1:]) or [1] if isinstance(first, Tensor) else None
    outputs = {
        target.name: _outputs(target, loss, batch, index, data.has_labels, source, notes)
        for index, (target, loss) in enumerate(zip(data.targets, chosen, strict=True))
    }
    return shape, outputs.get("", outputs)


def _outputs(
    target: Target, loss: Loss | None, batch: Batch, index: int, has_labels: bool, source: Source, notes: list[Note]
) -> int:
    values, first = parts_of(batch.target)[index], parts_of(batch.inputs)[0]
    columns = int(values[0].numel())
    if isinstance(loss, CoxLoss):
        return 1
    if isinstance(loss, QuantileLoss):
        return columns * len(loss.probabilities)
    if isinstance(loss, (*losses.FOR_TWO_CLASSES, *losses.FOR_NUMBERS)):
        return columns
    if target.levels:
        return len(target.levels)
    # Integers that are shaped like integer inputs are a label for each position, and not counts.
    is_sequence = isinstance(first, Tensor) and first.shape == values.shape and not first.is_floating_point()
    if isinstance(loss, losses.FOR_CLASSES) and (columns == 1 or (is_sequence and not values.is_floating_point())):
        return int(_distinct_labels(source, index).max()) + 1
    if not (has_labels and loss is None and holds_labels(values)):
        return columns
    labels = _distinct_labels(source, index)
    labels = labels[labels != -100]
    if len(labels) > 1 and labels[0] == 0 and len(labels) > math.ceil(labels[-1] / 2):
        classes = int(labels[-1]) + 1
        notes.append(Note(f'The integer labels are read as {classes} classes. For numbers, set `loss = "mse"`.'))
        return classes
    notes.append(Note("The integer outcome is read as numbers, since it is not labels from 0. Classes go in a factor."))
    return columns


def _distinct_labels(source: Source, index: int) -> Tensor:
    if table := source.table:
        labels: Tensor = torch.cat([parts_of(rows.target)[index].cpu().unique() for rows in table.blocks()]).unique()
        return labels
    data = source.data.data if isinstance(source.data, Weighted) else source.data
    inner = innermost(data)
    # torchvision's data sets list them, which spares reading every image.
    listed = getattr(inner, "targets", None)
    if isinstance(listed, list | Tensor) and getattr(inner, "target_transform", None) is None:
        return torch.as_tensor(listed).cpu().unique()  # type: ignore[no-any-return]
    if source.count() is None:
        hint = "Pass a module that is already built, or make the outcome a factor."
        raise RetorchError("argument", "The number of classes is not known before the data is read.", hint)
    with torch.random.fork_rng(devices=[]):
        alone = Source(source.data, source.batch_size)
        found = [parts_of(split(share.batch).target)[index].cpu().unique() for share in alone.shares(None)]
    return torch.cat(found).unique()  # type: ignore[no-any-return]
