"""pt_batches(): one pass over the data, from which R asks for a batch by its number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from retorch.devices import selection
from retorch.training.batches import moved
from retorch.training.sources import Source, seeded_pass


class Pass:
    def __init__(self, data: object, batch_size: int, shuffle: bool, device: object) -> None:
        self._source, self._device = Source(data, batch_size), selection.resolve(device)
        is_random = shuffle or not self._source.is_indexed
        self._seed = int(torch.randint(2**31, (), device=selection.CPU)) if is_random else None
        self._order = self._source.order(self._seed) if self._source.is_indexed else None
        self._generator = getattr(self._source.data, "generator", None)
        self._generator_state = self._generator.get_state() if self._generator else None
        self._stream: Iterator[Any] | None = None
        self._taken = 0

    def count(self) -> int | None:
        return self._source.count()

    def batch(self, number: int) -> Any:
        """Batch `number`, from 1, or None past the end. Asking again gives the same rows."""
        if self._source.is_indexed:
            start = (number - 1) * self._source.batch_size
            rows = slice(start, start + self._source.batch_size)
            batch = self._source.fetch(rows, self._order) if start < len(self._source.data) else None
        else:
            batch = self._advance_to(number)
        return moved(batch, self._device)

    def _advance_to(self, number: int) -> Any:
        if self._stream is None or number <= self._taken:
            if self._generator:
                self._generator.set_state(self._generator_state)
            data = self._source.data
            loader = data if isinstance(data, DataLoader) else DataLoader(data, self._source.batch_size)
            self._stream, self._taken = seeded_pass(loader, self._seed or 0), 0
        batch = None
        while self._taken < number:
            batch, self._taken = next(self._stream, None), self._taken + 1
        return batch
