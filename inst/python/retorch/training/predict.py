"""predict() for a fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from retorch.compat import tree_flatten, tree_map, tree_map_only, tree_unflatten
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.memory import collector, retry
from retorch.models.tabular import TabularMLP, takes_missing
from retorch.rvalues import RNamedList, describe
from retorch.tensors.creation import place_of
from retorch.training import calling, records, shapes
from retorch.training.data import batches
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.data.rows import examples, missing_rows
from retorch.training.data.sources import Source
from retorch.training.layers import LayerOutput
from retorch.training.pipeline import Link, Pipeline, StandardiseInputs
from retorch.training.planning.probe import in_mode


class Stages:
    """The modules before and after the model. R keeps them with the fit, since they cost more than a small batch."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.standardise = StandardiseInputs(pipeline.scalings)
        self.links = [Link(each) for each in pipeline.outcomes]


class Predictor:
    """A whole fit: from unscaled inputs to predictions, as doubles on the CPU. Several outcomes give a dict."""

    def __init__(self, model: nn.Module, stages: Stages, kind: str, layer: str | None) -> None:
        """`kind` is "raw", "members", "prob", or "class" for labels in place of a sequence's probabilities."""
        self.model, self._stages, self._kind = model, stages, kind
        self._call = calling.Caller(model)
        self._layer = None if layer is None else LayerOutput(model, layer, stages.pipeline.mixes_rows)

    def __call__(self, inputs: batches.Inputs, offset: Tensor | None) -> Any:
        with shapes.as_trained(inputs, self._stages.pipeline) as shaped:
            output = self._output(self._stages.standardise(shaped))
        output, rows = _each_tensor(lambda part: part.to(CPU).double(), output), batches.rows_of(inputs)
        if self._kind == "members":
            return torch.stack([self._stages.links[0](member, offset) for member in output], 1)
        outcomes = self._stages.pipeline.outcomes
        names = [each.name for each in outcomes]
        if self._layer or self._kind == "raw":
            return _with_rows(output, rows)
        output = calling.part_of(output, outcomes[0].part)
        if names == [""] and not isinstance(output, Tensor):
            return _with_rows(output, rows)
        predictions = {}
        for link, head in zip(self._stages.links, calling.heads_of(output, names, rows), strict=True):
            outcome, values = link.outcome, link(_with_rows(head, rows), offset)
            wants_labels = self._kind == "class" and outcome.kind == "classes" and values.dim() > 2
            predictions[outcome.name] = (
                {"labels": values.argmax(outcome.class_dim).double()} if wants_labels else values
            )
        return predictions.get("", predictions)

    def _output(self, inputs: batches.Inputs) -> Any:
        if self._layer:
            return self._layer(inputs)
        if self._kind != "members":
            return self._call(self.model, inputs)
        if not isinstance(self.model, TabularMLP):
            hint = "For the output of a part of another model, use `layer`."
            raise RetorchError("argument", "Only a fit of `pt_mlp()` has members.", hint, argument="type")
        return self.model.each(*self._call.arguments(inputs)[0])


def _each_tensor(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    return change(value) if isinstance(value, Tensor) else tree_map_only(Tensor, change, value)


def _with_rows(output: Any, rows: int) -> Any:
    """Of several results, one that has no rows, such as a penalty, becomes NULL."""
    if isinstance(output, Tensor):
        output = calling.with_rows(output, rows)
        if output.shape[:1] != (rows,):
            raise RetorchError("shape", f"The model gave {len(output) if output.dim() else 1} results for {rows} rows.")
        return output
    leaves, structure = tree_flatten(output)
    leaves = [calling.with_rows(each, rows) if isinstance(each, Tensor) else None for each in leaves]
    leaves = [each if each is not None and each.shape[:1] == (rows,) else None for each in leaves]
    if all(each is None for each in leaves):
        hint = "Let `forward` end in a tensor, or in a list of tensors."
        raise RetorchError("argument", f"The model returned {describe(output)}, with no tensor of one row a row.", hint)
    return tree_unflatten(leaves, structure)


@entry_point()
def stages_of(record: RNamedList) -> Stages:
    return Stages(records.read(Pipeline, record))


@entry_point()
def predict_arrays(
    model: nn.Module,
    stages: Stages,
    inputs: Any,
    names: object,
    offset: object,
    batch_size: int,
    kind: str,
    layer: str | None = None,
) -> Any:
    """For data in memory, in a single call."""
    is_double = any(stages.pipeline.scalings) or place_of(model).precision == torch.float64
    return predict(model, stages, examples(inputs, names, None, None, offset, is_double), batch_size, kind, layer)


@entry_point()
def predict(
    model: nn.Module, stages: Stages, data: object, batch_size: int, kind: str, layer: str | None = None
) -> Any:
    """A row of doubles for each row of `data`, NaN where it has one."""
    predictor, source = Predictor(model, stages, kind, layer), Source(data, batch_size)
    if (is_whole := stages.pipeline.mixes_rows) and source.is_indexed:
        source.batch_size = max(len(source.data), 1)
    pieces, most_rows = [], math.inf
    with in_mode(model, is_training=False), torch.no_grad():
        for whole, rows in _batches(source):
            batch, start = batches.without_target(whole, len(stages.pipeline.scalings)), 0
            while True:
                count = int(min(most_rows, rows - start))
                part = batch if count == rows else batches.some_rows(batch, slice(start, start + count))
                if (piece := _predicted(predictor, part, count, is_whole)) is None:
                    collector.collect_everything()
                    most_rows = count // 2
                    continue
                pieces.append(piece)
                if (start := start + count) >= rows:
                    break
    return _joined(*pieces) if isinstance(pieces[0], Tensor) else tree_map(_joined, *pieces)


def _joined(*parts: Tensor) -> Any:
    if any(part is None for part in parts):
        return None
    if len({part.shape[1:] for part in parts}) > 1:
        hint = "Pad all rows to one length, or predict for one batch at a time."
        raise RetorchError("shape", "The model's results differ in shape between batches.", hint)
    return torch.cat(parts).numpy()


def _predicted(predictor: Predictor, batch: Batch, rows: int, is_whole: bool) -> Any:
    """None if the memory does not hold the batch. `rows` is 0 for one that only shows the result's shape."""
    parts = [part for part in batches.parts_of(batch.inputs) if torch.is_tensor(part) and part.layout == torch.strided]
    # R has taken them out of data in memory, but cannot see into a data set.
    has_missing = any(part.is_floating_point() and math.isnan(part.sum()) for part in parts)
    has_missing = has_missing and not takes_missing(predictor.model)
    is_missing = missing_rows(parts) if has_missing else torch.zeros(max(rows, 1), dtype=torch.bool, device=CPU)
    inputs = tree_map_only(Tensor, _without_nan, batch.inputs) if has_missing else batch.inputs

    def masked(values: Tensor) -> Tensor:
        return values.masked_fill(batches.along_rows(is_missing, values), math.nan)[: None if rows else 0]

    try:
        output = predictor(inputs, batch.offset)
        return _each_tensor(masked, output) if has_missing or not rows else output
    except Exception as error:
        if rows < 2 or is_whole or not retry.is_out_of_memory(error):
            raise
    return None


def _without_nan(part: Tensor) -> Tensor:
    return part.masked_fill(part.isnan(), 0) if part.is_floating_point() and part.layout == torch.strided else part


def _batches(source: Source) -> Iterator[tuple[Any, int]]:
    if source.count() != 0:
        yield from ((share.batch, share.rows) for share in source.shares(None))
    elif isinstance(source.data, Examples):
        # A row of zeros shows how many columns an empty result has.
        yield source.data.take(slice(0, 0)).map(lambda part: part.new_zeros(1, *part.shape[1:])), 0
    else:
        raise RetorchError("argument", "The data has no rows.")
