"""Runs the model outside training, and leaves no trace of it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from retorch.compat import tree_map_only
from retorch.devices.selection import CPU
from retorch.graphs.modules import original_of
from retorch.memory import collector, retry
from retorch.tensors.creation import place_of
from retorch.training import calling
from retorch.training.data.batches import Batch, Inputs, parts_of, rows_of, some_rows
from retorch.training.data.random_state import RandomStreams
from retorch.training.planning.outcomes import Head
from retorch.training.planning.snapshot import Snapshot


@contextlib.contextmanager
def without_effect(model: torch.nn.Module, *others: object, unless: Callable[[], object] = bool) -> Iterator[None]:
    """Afterwards the model, any `others` such as its loss, and every stream of random numbers are as they were."""
    snapshot = Snapshot(model, others)
    streams = RandomStreams(place_of(model).device or CPU, [None, *snapshot.generators])
    before = streams.get()
    try:
        yield
    finally:
        if not unless():
            snapshot.restore()
            streams.set(before)


@contextlib.contextmanager
def uncompiled(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Gives the model in a form that calls its layers, which a graph of it does not."""
    # To ask for the stance would import Dynamo, which takes a second.
    with torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext():
        yield original_of(model)


@contextlib.contextmanager
def as_if_trained(model: torch.nn.Module) -> Iterator[None]:
    """In evaluation mode and without effect. A parameter that starts at 0 hides what the model will come to do."""
    with without_effect(model), in_mode(model, is_training=False):
        trained = [each for each in model.parameters() if each.requires_grad]
        counts = [each.count_nonzero().to(trained[0].device) for each in trained]
        generator = torch.Generator(CPU).manual_seed(0)
        for parameter, count in zip(trained, torch.stack(counts).tolist() if counts else (), strict=True):
            if not count:
                parameter.detach().copy_(torch.randn(parameter.shape, generator=generator, device=CPU) / 10)
        yield


def copied(inputs: Inputs) -> Any:
    """Since a layer may work in place."""
    return tree_map_only(torch.Tensor, torch.clone, inputs)


@contextlib.contextmanager
def in_mode(model: torch.nn.Module, is_training: bool) -> Iterator[None]:
    was_training = {layer: layer.training for layer in model.modules()}
    if any(training != is_training for training in was_training.values()):
        model.train(is_training)
    try:
        yield
    finally:
        for layer, training in was_training.items():
            if layer.training != training:
                layer.training = training


class Probe:
    """The model's result for the first batch, or for as much of it as the memory holds."""

    def __init__(self, model: torch.nn.Module, batch: Batch, names: list[str]) -> None:
        self._model, self._call, self._names, self.batch = model, calling.Caller(model), names, batch
        self._is_training = False
        self.output = self._first_output()
        # Some models give labels, or more than the loss takes, once they are not training.
        if names == [""] and not (isinstance(self.output, torch.Tensor) and self.output.requires_grad):
            self._is_training = True
            self.output = self._first_output()

    def _first_output(self) -> Any:
        while True:
            try:
                return self._run(is_training=False)
            except Exception as error:
                if rows_of(self.batch) < 2 or not retry.is_out_of_memory(error):
                    raise
            collector.collect_everything()
            self.batch = some_rows(self.batch, slice(0, rows_of(self.batch) // 2))

    def heads(self, whole: Batch | None) -> list[Head]:
        parts = zip(
            self._heads_of(self.output),
            parts_of(self.batch.target),
            parts_of((whole or self.batch).target),
            strict=True,
        )
        return [Head(*each, partial(self._head, index)) for index, each in enumerate(parts)]

    def _run(self, is_training: bool) -> Any:
        with in_mode(self._model, is_training or self._is_training):
            return self._call(self._model, copied(self.batch.inputs))

    def _heads_of(self, output: Any) -> list[Any]:
        return calling.heads_of(output, self._names, len(parts_of(self.batch.target)[0]))

    def _head(self, index: int, is_training: bool) -> Any:
        return self._heads_of(self._run(is_training))[index]
