"""A whole fit as one graph: from the rows of model.matrix() to what predict() gives."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.exporting import formats, refusals, writing
from retorch.exporting.on_cpu import on_cpu
from retorch.rvalues import RNamedList
from retorch.tensors.creation import place_of
from retorch.training import calling, records
from retorch.training.checks import Checks, Judge
from retorch.training.data import batches
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.pipeline import Link, Outcome, Pipeline, Scaling, StandardiseInputs
from retorch.training.predict import Stages, predict

# With a mean this many standard deviations from 0, float32 rounds a value by up to 0.0003 of one.
_FARTHEST = 5000


@dataclass
class Layout:
    """What R knows of the matrix."""

    columns: list[str]
    has_offset: bool  # as the last column
    metadata: str  # JSON
    dtype: str
    # From pt_mlp(), which takes NaN and level codes: for each column, the number of its levels, or 0.
    level_counts: list[int]


class Unchecked(Checks):
    """A file cannot raise an error about its input's values."""

    def verify(self, number: Tensor, judge: Judge) -> None:
        pass


class Graph(nn.Module):
    """Predictor's steps, without what a file cannot hold: a count of rows, moves between devices, and float64."""

    def __init__(self, model: nn.Module, pipeline: Pipeline, like: batches.Inputs, layout: Layout) -> None:
        super().__init__()
        self.model, self.standardise = model, StandardiseInputs(pipeline.scalings)
        self.links = nn.ModuleList(map(Link, pipeline.outcomes))
        self._outcomes, self._has_offset = pipeline.outcomes, layout.has_offset
        self._takes_missing = bool(layout.level_counts)
        self._name = next(iter(like)) if isinstance(like, dict) else ""
        self._is_whole = not batches.parts_of(like)[0].is_floating_point()
        self._call = calling.Caller(model, CPU, Unchecked())

    def forward(self, *inputs: Tensor) -> Any:
        (matrix,) = inputs
        # NaN does not pass through every layer of every runtime, so its rows are set apart.
        is_missing = matrix.isnan().unsqueeze(-1).flatten(1).any(1)
        batch = self.batch_of(matrix if self._takes_missing else matrix.masked_fill(matrix.isnan(), 0))
        heads = calling.heads_of(self._call(self.model, self.standardise(batch.inputs)), self.names, rows=2)
        results = []
        for outcome, link, head in zip(self._outcomes, self.links, heads, strict=True):
            values = as_in_r(link(head.to(matrix.dtype), batch.offset), outcome)
            if not self._takes_missing:
                values = values.masked_fill(is_missing.reshape(-1, *[1] * (values.dim() - 1)), math.nan)
            results.append(values)
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def names(self) -> list[str]:
        return [outcome.name for outcome in self._outcomes]

    def batch_of(self, matrix: Tensor) -> Batch:
        values, offset = (matrix[:, :-1], matrix[:, -1]) if self._has_offset else (matrix, None)
        values = values.long() if self._is_whole else values
        return Batch({self._name: values} if self._name else (values,), offset=offset)


def as_in_r(values: Tensor, outcome: Outcome) -> Tensor:
    """In the shape that R's as_prediction() gives: a vector for one number a row, and a column for each class."""
    if outcome.kind == "two_classes" and math.prod(values.shape[1:]) == 1:
        values = torch.cat([1 - values.reshape(-1, 1), values.reshape(-1, 1)], 1)
    elif outcome.kind != "classes":
        return values.squeeze(1) if values.dim() == 2 and values.shape[1] == 1 else values
    # A level that the data never had may have no output.
    absent = len(outcome.levels) - values.shape[1] if values.dim() == 2 else 0
    return torch.cat([values, *[values[:, :1] * 0] * absent], 1) if absent > 0 else values


def _made_up(scaling: Scaling | None, layout: Layout, has_codes: bool) -> Tensor:
    """A fit does not keep its data, so these rows are drawn around its means."""
    shape, generator = (64, len(layout.columns)), torch.Generator(CPU).manual_seed(1)
    rows = torch.randn(shape, dtype=torch.float64, generator=generator)
    width = shape[1] - layout.has_offset
    center, scale = torch.tensor(
        [scaling.center, scaling.scale] if scaling else [[0.0], [1.0]], dtype=torch.float64
    ).expand(2, width)
    drawn = center + rows[:, :width] * scale.nan_to_num(posinf=0)
    is_indicator = (center == 0) & (scale == 1) & (has_codes or scaling is not None)
    rows[:, :width] = torch.where(is_indicator, (drawn > 0).double(), drawn)
    for column, count in enumerate(layout.level_counts):
        if count:
            rows[:, column] = torch.randint(1, count + 1, shape[:1], generator=generator)
    return rows


def _too_large(pipeline: Pipeline, layout: Layout, outputs: list[str]) -> list[str]:
    """The columns and outcomes, such as times, whose differences float32 would round away."""

    def are_far(scaling: Scaling | None) -> list[bool]:
        pairs = zip(scaling.center, scaling.scale, strict=True) if scaling else ()
        return [abs(center) > _FARTHEST * scale for center, scale in pairs]

    inputs = are_far(pipeline.scalings[0])
    names = layout.columns if len(layout.columns) >= len(inputs) else [f"x{i + 1}" for i in range(len(inputs))]
    far = [name for name, is_far in zip(names, inputs, strict=False) if is_far]
    return far + [name for name, each in zip(outputs, pipeline.outcomes, strict=True) if any(are_far(each.scaling))]


def _expected(model: nn.Module, pipeline: Pipeline, graph: Graph, matrix: Tensor) -> list[Tensor]:
    values = predict(model, Stages(pipeline), Examples(graph.batch_of(matrix)), len(matrix), "prob")
    if graph.names == [""] and isinstance(values, dict | list | tuple):
        hint = "Name an outcome for each result, or export the module alone, as `fit$model`."
        raise refusals.refusal("outputs", "the model gives several results for one outcome", hint)
    parts = [values[name] if name else values for name in graph.names]
    return [as_in_r(torch.from_numpy(part), outcome) for part, outcome in zip(parts, pipeline.outcomes, strict=True)]


def _with_gap(matrix: Tensor) -> Tensor:
    """With one more row, which lacks a value."""
    gap = matrix[:1].clone().contiguous()
    gap.view(-1)[0] = math.nan
    return torch.cat([matrix, gap])


@entry_point()
def export(
    model: nn.Module, record: RNamedList, given: RNamedList, example: Examples | None, path: str
) -> Sequence[str]:
    """Gives the names of the columns for whose sake it chose float64."""
    form, pipeline, layout = formats.of_path(path), records.read(Pipeline, record), records.read(Layout, given)
    metadata = json.loads(layout.metadata)
    outputs = [each["name"] for each in metadata["outputs"]]
    large = _too_large(pipeline, layout, outputs)
    if large and layout.dtype == "float32":
        text = f"float32 has too few digits for `{large[0]}`, whose values are large and differ little"
        raise refusals.refusal("precision", text, 'Use `dtype = "float64"`.', column=large)
    is_double = bool(large) or place_of(model).precision == torch.float64
    dtype = layout.dtype or ("float64" if is_double else "float32")
    with on_cpu(model):
        has_codes = calling.Caller(model, CPU).has_embedding
        if example is not None:
            # The last place is for a row with a gap.
            inputs, _, _, offset = example.take(slice(0, writing.MOST_ROWS - 1)).map(Tensor.cpu)
            matrix = batches.parts_of(inputs)[0].double()
            matrix = matrix if offset is None else torch.cat([matrix, offset.reshape(-1, 1)], 1)
        elif layout.columns:
            matrix = _made_up(pipeline.scalings[0], layout, has_codes)
            inputs = (matrix,)
        else:
            hint = "Give a few rows of data as `example`, in the form that `predict()` takes."
            raise RetorchError("argument", "The shape of the fit's input is not known.", hint, argument="example")
        graph = Graph(model, pipeline, inputs, layout)
        job = writing.Job(
            graph=graph,
            example=[_with_gap(matrix) if batches.parts_of(inputs)[0].is_floating_point() else matrix],
            dtypes=[getattr(torch, dtype)],
            inputs=["input"],
            outputs=outputs,
            metadata={"version": 1, "dtype": dtype, **metadata},
            expected=lambda batch: _expected(model, pipeline, graph, batch[0]),
            oracle="predict()",
            units=[max(each.scaling.scale) if each.scaling else 1.0 for each in pipeline.outcomes],
        )
        writing.write(job, form, path)
    return () if layout.dtype else tuple(large)
