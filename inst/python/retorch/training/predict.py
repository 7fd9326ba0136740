"""predict() for a fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.memory import collector, retry
from retorch.rvalues import RNamedList, as_vector
from retorch.tensors.creation import place_of
from retorch.training import calling, coding, sources
from retorch.training.coding import Coding
from retorch.training.datasets import Arrays
from retorch.training.preparation import missing_rows
from retorch.training.scaling import Scaling


def predict(
    model: torch.nn.Module,
    data: object,
    count: int,
    batch_size: int,
    link: str,
    predictors: RNamedList | None,
    outcome: RNamedList | None,
    codings: str,
) -> Any:
    """A row of doubles for each row of `data`, NaN where it has one. `count` is the number of the model's inputs."""
    data = sources.simplified(data)
    if predictors and isinstance(data, Arrays):
        data = data.with_parts([_scaling(predictors).apply(data.parts[0])])
    elif isinstance(data, Arrays):
        # The outcome may be there, with any levels.
        data = data.coded_as([each if i < count else Coding(each.name) for i, each in enumerate(coding.read(codings))])
    was_training = {layer: layer.training for layer in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            output = torch.cat(list(_outputs(model, sources.Source(data, batch_size), count)))
    finally:
        for layer, training in was_training.items():
            layer.training = training
    if outcome:
        output = _scaling(outcome).undo(output)
    if link == "softmax":
        output = output.softmax(1)
    elif link != "identity":
        output = getattr(output, link)()
    return output.numpy()


def _outputs(model: torch.nn.Module, source: sources.Source, count: int) -> Iterator[torch.Tensor]:
    call = calling.Caller(model, place_of(model).device or CPU)

    def run(inputs: calling.Inputs, rows: int) -> torch.Tensor:
        try:
            output = calling.as_tensor(call(model, inputs)).to(CPU).double()
        except Exception as error:
            if rows < 2 or not retry.is_out_of_memory(error):
                raise
        else:
            # A model that ends in squeeze() drops the rows' dimension when there is one row.
            output = output.unsqueeze(0) if rows == 1 and output.shape[:1] != (1,) else output
            if len(output) != rows:
                raise RetorchError("shape", f"The model gave {len(output)} results for {rows} rows.")
            return output
        collector.collect_everything()
        halves = (slice(0, rows // 2), slice(rows // 2, rows))
        return torch.cat([run(sources.some_rows(inputs, half), half.stop - half.start) for half in halves])

    for batch, rows in _batches(source):
        inputs = calling.inputs_of(batch, count)
        parts = [part for part in (inputs.values() if isinstance(inputs, dict) else inputs) if torch.is_tensor(part)]
        is_missing = missing_rows(parts) if parts else torch.zeros(rows, dtype=torch.bool, device=CPU)
        if is_missing.any():
            inputs = tree_map_only(torch.Tensor, _without_nan, inputs)
        output = run(inputs, len(is_missing))
        yield output.masked_fill(is_missing.reshape(-1, *[1] * (output.dim() - 1)), math.nan)[:rows]


def _without_nan(part: torch.Tensor) -> torch.Tensor:
    return part.masked_fill(part.isnan(), 0) if part.is_floating_point() else part


def _batches(source: sources.Source) -> Iterator[tuple[Any, int]]:
    if source.count() != 0:
        yield from ((share.batch, share.rows) for share in source.shares(None))
    elif isinstance(source.data, Arrays):
        # A row of zeros shows how many columns an empty result has.
        yield source.data.as_batch([part.new_zeros(1, *part.shape[1:]) for part in source.data.parts]), 0
    else:
        raise RetorchError("argument", "The data has no rows.")


def _scaling(stored: RNamedList) -> Scaling:
    center, scale = (np.ravel(vector.values).tolist() for vector in map(as_vector, stored.values) if vector)
    return Scaling(center, scale)
