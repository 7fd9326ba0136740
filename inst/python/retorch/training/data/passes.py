"""pt_batches(): one pass over the data, from which R asks for a batch by its number."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from retorch.devices import selection
from retorch.entry_points import entry_point
from retorch.memory.files import unshared
from retorch.training.data.batches import moved
from retorch.training.data.random_state import RandomStreams
from retorch.training.data.sources import Source

_END = object()


@entry_point()
class Pass:
    def __init__(self, data: object, batch_size: int, shuffle: bool, device: object) -> None:
        self._source, self._device = Source(data, batch_size), selection.resolve(device)
        self._stream: _Stream | None = None
        self._order = None
        if self._source.is_indexed:
            self._order = self._source.order(int(torch.randint(2**31, (), device=selection.CPU)) if shuffle else None)
        else:
            self._stream = _Stream(self._source.loader(), self.count())

    def count(self) -> int | None:
        return self._source.count()

    def batch(self, number: int) -> Any:
        """Batch `number`, from 1, or None past the end. Asking again gives the same rows."""
        if self._stream:
            return moved(self._stream.batch(number), self._device)
        start = (number - 1) * self._source.batch_size
        rows = slice(start, start + self._source.batch_size)
        return moved(self._source.fetch(rows, self._order) if start < len(self._source.data) else None, self._device)


class _Stream:
    """A pass over a DataLoader. It draws the random numbers that Python's `for` does, and none to go back."""

    def __init__(self, loader: DataLoader[Any], count: int | None) -> None:
        self._loader, self._count = loader, count
        # R puts back its own.
        self._streams = RandomStreams(selection.CPU, [loader])
        self._at_start = self._streams.get()
        self._is_repeat, self._in_repeat = False, self._at_start
        self._batches: Iterator[Any] = iter(loader)
        self._taken = 0
        # A sampler draws its order with the first batch.
        self._latest = self._advance_to(1)

    def batch(self, number: int) -> Any:
        if number == self._taken:
            return self._latest
        if number > self._taken and not self._is_repeat:
            return self._advance_to(number)
        now = self._streams.get()
        try:
            self._streams.set(self._at_start if number < self._taken else self._in_repeat)
            if number < self._taken:
                self._batches, self._taken, self._is_repeat = iter(self._loader), 0, True
            return self._advance_to(number)
        finally:
            self._in_repeat = self._streams.get()
            self._streams.set(now)

    def _advance_to(self, number: int) -> Any:
        while self._taken < number:
            self._latest, self._taken = next(self._batches, _END), self._taken + 1
        if self._loader.num_workers:
            self._latest = unshared(dict(self._latest) if isinstance(self._latest, Mapping) else self._latest)
        # As `for` does after the last, which lets the sampler finish its draws and closes the workers' pipes.
        is_last = number == self._count and not isinstance(self._loader.dataset, IterableDataset)
        if is_last:
            next(self._batches, None)
        if is_last or self._latest is _END:
            self._batches = iter(())
        if self._latest is _END:
            self._latest = None
        return self._latest
