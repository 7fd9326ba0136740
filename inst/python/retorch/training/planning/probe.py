"""Runs the model outside training, and leaves no trace of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from retorch.compat import tree_map_only
from retorch.devices import availability
from retorch.memory import collector, retry
from retorch.training import calling
from retorch.training.data.batches import Batch, parts_of, rows_of, some_rows
from retorch.training.planning.outcomes import Head


@contextlib.contextmanager
def without_effect(model: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """A model draws random numbers, and may change its buffers."""
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    devices = [device] if device.type != "cpu" and hasattr(availability.backend(device.type), "get_rng_state") else []
    try:
        with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
            yield
    finally:
        for buffer, before in buffers:
            buffer.detach().copy_(before)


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

    def __init__(self, model: torch.nn.Module, call: calling.Caller, batch: Batch, names: list[str]) -> None:
        self._model, self._call, self._names, self.batch = model, call, names, batch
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
        # Copies, since a layer may work in place.
        inputs = tree_map_only(torch.Tensor, torch.clone, self.batch.inputs)
        with in_mode(self._model, is_training or self._is_training):
            return self._call(self._model, inputs)

    def _heads_of(self, output: Any) -> list[Any]:
        return calling.heads_of(output, self._names, len(parts_of(self.batch.target)[0]))

    def _head(self, index: int, is_training: bool) -> Any:
        return self._heads_of(self._run(is_training))[index]
