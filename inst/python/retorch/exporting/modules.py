"""A module as it stands, with no scaling and no link."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from retorch.compat import tree_leaves
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.exporting import formats, refusals, writing
from retorch.storage import provenance
from retorch.training import calling
from retorch.training.data.datasets import Examples
from retorch.training.planning.on_cpu import on_cpu


class Flat(nn.Module):
    """Tensors by position in, and tensors out, as both formats have it."""

    def __init__(self, model: nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.model, self._keywords = model, keywords

    def forward(self, *inputs: Tensor) -> Any:
        results = tuple(self.named(inputs).values())
        return results[0] if len(results) == 1 else results

    def named(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        keywords = dict(zip(self._keywords, inputs, strict=False))
        output = self.model(**keywords) if keywords else self.model(*inputs)
        if isinstance(output, Mapping) and all(isinstance(each, Tensor) for each in output.values()):
            return {str(name): part for name, part in output.items()}
        parts = [each for each in tree_leaves(output) if each is not None]
        if not parts or not all(isinstance(each, Tensor) for each in parts):
            raise refusals.refusal("outputs", "the module must return a tensor, or a list of tensors")
        return dict(zip(_numbered("output", len(parts)), parts, strict=True))


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}{number}" for number in range(1, count + 1)]


def _made_up(model: nn.Module) -> tuple[Tensor]:
    if type(layer := calling.first_layer(model)) is not nn.Linear:
        hint = "Give a few rows as `example`: a tensor or an array, or a list with one for each argument."
        raise RetorchError("argument", "The shape of the module's input is not known.", hint, argument="example")
    return (torch.randn(32, layer.in_features, generator=torch.Generator(CPU).manual_seed(1)),)


@entry_point()
def export(model: nn.Module, example: Examples | None, path: str) -> bool:
    """Says whether pt_fit() has trained the module."""
    form = formats.of_path(path)
    with on_cpu(model):
        inputs = _made_up(model) if example is None else example.take(slice(0, writing.MOST_ROWS)).inputs
        given, named = calling.Caller(model, device=CPU).arguments(inputs)
        parts, graph = [*given, *named.values()], Flat(model, list(named))
        names = list(named) or _numbered("input", len(parts))
        results = graph.named(writing.some_rows(parts, 3))
        outputs = list(results)
        for name in outputs:
            if results[name].shape[:1] != (3,):
                hint = "The first dimension of every input and output counts the rows."
                raise refusals.refusal("outputs", f"the module's `{name}` does not have a row for each row", hint)
        job = writing.Job(
            graph=graph,
            example=parts,
            dtypes=[part.dtype for part in parts],
            inputs=names,
            outputs=outputs,
            metadata={"version": 1, "inputs": names, "outputs": [{"name": name} for name in outputs]},
            expected=lambda batch: [calling.with_rows(each, len(batch[0])) for each in graph.named(batch).values()],
            oracle="the module",
            units=[1.0] * len(outputs),
        )
        writing.write(job, form, path)
    return bool(provenance.marks_of(model))
