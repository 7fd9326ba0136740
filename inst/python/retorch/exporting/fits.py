"""A whole fit as one graph: from the rows of model.matrix(), or from its several inputs, to what predict() gives."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.exporting import formats, refusals, writing
from retorch.rvalues import RNamedList
from retorch.tensors.creation import place_of
from retorch.training import calling, records, shapes
from retorch.training.checks import Checks, Judge
from retorch.training.data import batches
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.pipeline import Link, Outcome, Pipeline, Scaling, StandardiseInputs
from retorch.training.planning.on_cpu import on_cpu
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
        self._like = batches.like(like, [None] * len(like))
        self._is_whole = len(like) == 1 and not batches.parts_of(like)[0].is_floating_point()
        self._call, self._dtype = calling.Caller(model, Unchecked(), CPU), getattr(torch, layout.dtype)

    def forward(self, *inputs: Tensor) -> Any:
        # NaN does not pass through every layer of every runtime, so its rows are set apart.
        floats = [] if self._takes_missing else [part for part in inputs if part.is_floating_point()]
        gaps = [part.isnan().unsqueeze(-1).flatten(1).any(1) for part in floats]
        batch = self.batch_of([x.masked_fill(x.isnan(), 0) if floats and x.is_floating_point() else x for x in inputs])
        output = calling.part_of(self._call(self.model, self.standardise(batch.inputs)), self._outcomes[0].part)
        heads, results = calling.heads_of(output, self.names, rows=2), []
        for outcome, link, head in zip(self._outcomes, self.links, heads, strict=True):
            for values in as_in_r(link(head.to(self._dtype), batch.offset), outcome):
                for is_missing in gaps:
                    values = values.masked_fill(batches.along_rows(is_missing, values), math.nan)
                results.append(values)
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def names(self) -> list[str]:
        return [outcome.name for outcome in self._outcomes]

    def batch_of(self, inputs: Sequence[Tensor]) -> Batch:
        first, *others = inputs
        values, offset = (first[:, :-1], first[:, -1]) if self._has_offset else (first, None)
        return Batch(batches.like(self._like, [values.long() if self._is_whole else values, *others]), offset=offset)


def as_in_r(values: Tensor, outcome: Outcome) -> list[Tensor]:
    """In the shapes that R's as_prediction() gives: a vector for one number a row, and a column for each class."""
    if outcome.kind == "two_classes" and math.prod(values.shape[1:]) == 1:
        values = torch.cat([1 - values.reshape(-1, 1), values.reshape(-1, 1)], 1)
    elif outcome.kind != "classes":
        parts = values.split(len(outcome.quantiles), 1) if outcome.columns > 1 else [values]
        return [part.squeeze(1) if part.dim() == 2 and part.shape[1] == 1 else part for part in parts]
    # A level that the data never had may have no output.
    absent = len(outcome.levels) - values.shape[1] if values.dim() == 2 else 0
    return [torch.cat([values, *[values[:, :1] * 0] * absent], 1) if absent > 0 else values]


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


def _output_scalings(pipeline: Pipeline) -> list[Scaling | None]:
    """One for each output of the file."""
    return [
        Scaling([own.center[column]], [own.scale[column]]) if (own := each.scaling) and each.columns > 1 else own
        for each in pipeline.outcomes
        for column in range(each.columns)
    ]


def _too_large(pipeline: Pipeline, layout: Layout, inputs: list[str], outputs: list[str]) -> list[str]:
    """The columns, inputs and outcomes, such as times, whose differences float32 would round away."""

    def are_far(scaling: Scaling | None) -> list[bool]:
        pairs = zip(scaling.center, scaling.scale, strict=True) if scaling else ()
        return [abs(center) > _FARTHEST * scale for center, scale in pairs]

    wholes = list(zip(outputs, _output_scalings(pipeline), strict=True))
    if len(inputs) > 1:
        return [name for name, each in [*zip(inputs, pipeline.scalings, strict=True), *wholes] if any(are_far(each))]
    columns = are_far(pipeline.scalings[0])
    names = layout.columns if len(layout.columns) >= len(columns) else [f"x{i + 1}" for i in range(len(columns))]
    far = [name for name, is_far in zip(names, columns, strict=False) if is_far]
    return far + [name for name, each in wholes if any(are_far(each))]


def _expected(model: nn.Module, pipeline: Pipeline, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    values = predict(model, Stages(pipeline), Examples(graph.batch_of(inputs)), len(inputs[0]), "prob")
    if graph.names == [""] and isinstance(values, dict | list | tuple):
        hint = "Name an outcome for each result, or export the module alone, as `fit$model`."
        raise refusals.refusal("outputs", "the model gives several results for one outcome", hint)
    parts = [torch.from_numpy(values[name] if name else values) for name in graph.names]
    return [each for pair in zip(parts, pipeline.outcomes, strict=True) for each in as_in_r(*pair)]


def _with_gap(parts: list[Tensor], like: batches.Inputs) -> list[Tensor]:
    """With one more row, which lacks a value if it can."""
    parts = [torch.cat([part, part[:1]]).contiguous() for part in parts]
    floats = [part for part, own in zip(parts, batches.parts_of(like), strict=True) if own.is_floating_point()]
    if floats:
        floats[-1][-1:].view(-1)[0] = math.nan
    return parts


def _input_names(example: Examples | None) -> list[str]:
    inputs = () if example is None else example.whole.inputs
    if len(inputs) < 2:
        return ["input"]
    names = list(inputs) if isinstance(inputs, dict) else [".."] * len(inputs)
    return [f"input{number}" if name.startswith("..") else name for number, name in enumerate(names, 1)]


def _example(model: nn.Module, pipeline: Pipeline, layout: Layout, given: Examples | None) -> tuple[list[Tensor], Any]:
    """Rows as the file takes them, and as the fit does."""
    if given is None:
        matrix = _made_up(pipeline.scalings[0], layout, calling.Caller(model).has_embedding)
        return [matrix], (matrix,)
    # The last place is for a row with a gap.
    inputs, _, _, offset = given.take(slice(0, writing.MOST_ROWS - 1)).map(lambda part: part.cpu().to_dense())
    with shapes.as_trained(inputs, pipeline) as inputs:
        parts = batches.parts_of(inputs)
    # A lone input is a matrix of numbers, as model.matrix() gives, even if it holds codes.
    parts = [part.double() if part.is_floating_point() or len(parts) == 1 else part for part in parts]
    parts = [part if part.dtype in (torch.float64, torch.bool) else part.long() for part in parts]
    return parts if offset is None else [torch.cat([parts[0], offset.reshape(-1, 1)], 1)], inputs


@entry_point()
def export(
    model: nn.Module, record: RNamedList, given: RNamedList, example: Examples | None, path: str
) -> Sequence[str]:
    """Gives the names of the columns for whose sake it chose float64."""
    form, pipeline, layout = formats.of_path(path), records.read(Pipeline, record), records.read(Layout, given)
    if pipeline.mixes_rows:
        hint = "Keep the fit with `pt_save()`."
        raise refusals.refusal("rows", "the model needs all its rows together, and a file takes any number", hint)
    if example is None and not layout.columns:
        hint = "Give a few rows of data as `example`, in the form that `predict()` takes."
        raise RetorchError("argument", "The shape of the fit's input is not known.", hint, argument="example")
    metadata = json.loads(layout.metadata)
    inputs, outputs = _input_names(example), [each["name"] for each in metadata["outputs"]]
    large = _too_large(pipeline, layout, inputs, outputs)
    if large and layout.dtype == "float32":
        text = f"float32 has too few digits for `{large[0]}`, whose values are large and differ little"
        raise refusals.refusal("precision", text, 'Use `dtype = "float64"`.', column=large)
    is_double = bool(large) or place_of(model).precision == torch.float64
    dtype = layout.dtype or ("float64" if is_double else "float32")
    with on_cpu(model):
        parts, like = _example(model, pipeline, layout, example)
        dtypes = [getattr(torch, dtype) if part.is_floating_point() else part.dtype for part in parts]
        for described, name, part, own in zip(metadata.get("inputs", ()), inputs, parts, dtypes, strict=False):
            described |= {"name": name, "dtype": str(own).removeprefix("torch."), "shape": list(part.shape[1:])}
        graph = Graph(model, pipeline, like, replace(layout, dtype=dtype))
        job = writing.Job(
            graph=graph,
            example=_with_gap(parts, like),
            dtypes=dtypes,
            inputs=inputs,
            outputs=outputs,
            metadata={"version": 1, "dtype": dtype, **metadata},
            expected=lambda batch: _expected(model, pipeline, graph, batch),
            oracle="predict()",
            units=[max(each.scale) if each else 1.0 for each in _output_scalings(pipeline)],
        )
        writing.write(job, form, path)
    return () if layout.dtype else tuple(large)
