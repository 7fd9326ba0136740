"""Batches from any data set or DataLoader, and this process's share of each."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    Subset,
    TensorDataset,
    default_collate,
)

from retorch.conditions import RetorchError
from retorch.devices import inventory
from retorch.devices.selection import CPU
from retorch.rvalues import describe
from retorch.training.data.batches import Batch, rows_of, some_rows, split
from retorch.training.data.datasets import Arrays, Batched, Examples
from retorch.training.data.spool import Spool
from retorch.training.distributed.world import SINGLE_PROCESS, World

_SHORT = 100

# Rows that retorch holds, and so can read as a whole and change: block by block, or through a sample.
Table = Examples | Spool


class Share(NamedTuple):
    batch: Any
    rows: int  # 0 if the batch only stands in for a share that is empty
    all_rows: int  # in the whole batch, over all ranks


@dataclass
class Weighted:
    """A data set that is not in memory, with a weight for each row."""

    data: Any
    weights: torch.Tensor

    def __len__(self) -> int:
        return len(self.weights)


class Source:
    def __init__(self, data: object, batch_size: int, world: World = SINGLE_PROCESS) -> None:
        self.data: Any = simplified(data)
        self.batch_size, self.world = batch_size, world
        self.avoids_lone_row = False
        self.is_indexed = not isinstance(self.data, DataLoader | IterableDataset)

    def count(self) -> int | None:
        """How many batches a pass has, if that is known."""
        if self.is_indexed:
            return len(self._starts())
        try:
            return len(self.loader())
        except TypeError:
            return None

    def shares(self, seed: int | None, epoch: int = 0) -> Iterator[Share]:
        """One pass. Rows are shuffled if there is a seed; a DataLoader keeps its own order."""
        if not self.is_indexed:
            yield from self._streamed(seed or 0, epoch)
            return
        if isinstance(self.data, Spool):
            batches = self.data.batches((stop - start for start, stop in self._bounds()), _generator(seed, epoch))
            for batch, (start, stop) in zip(batches, self._bounds(), strict=True):
                yield self._own_share(batch, stop - start)
            return
        order = self.order(seed, epoch)
        rank, size = self.world.rank, self.world.world_size
        for start, stop in self._bounds():
            own = slice(start + rank, stop, size) if start + rank < stop else slice(start, start + 1)
            yield Share(self.fetch(own, order), len(range(start + rank, stop, size)), stop - start)

    def order(self, seed: int | None, epoch: int = 0) -> torch.Tensor | None:
        if seed is None:
            return None
        order = torch.randperm(len(self.data), generator=_generator(seed, epoch), device=CPU)
        return order.to(self.data.device) if isinstance(self.data, Examples) else order

    def fetch(self, positions: slice, order: torch.Tensor | None) -> Any:
        return _take(self.data, positions if order is None else order[positions])

    def first_batch(self, rows: int | None = None) -> Any:
        if isinstance(self.data, Spool):
            return Examples(self.data.sample).take(slice(0, rows or self.batch_size))
        with torch.random.fork_rng(devices=[]):
            if self.is_indexed:
                batch = self.fetch(slice(0, rows or self.batch_size), None) if len(self.data) else None
            else:
                batch = next(iter(self.loader()), None)
        if batch is None:
            raise RetorchError("argument", "The data has no rows.")
        return batch

    @property
    def whole(self) -> Batch | None:
        """All the rows, if they are in memory."""
        return self.data.whole if isinstance(self.data, Examples) else None

    @property
    def table(self) -> Table | None:
        return self.data if isinstance(self.data, Table) else None

    def change(self, step: Callable[[Batch], Batch]) -> None:
        """For a table. `step` works row by row."""
        if isinstance(self.data, Spool):
            self.data.change(step)
        else:
            self.data = Examples(step(self.data.whole))

    def settle_on(self, device: torch.device, precision: torch.dtype) -> None:
        """Moves data that is in memory once and for all, if that leaves the device most of its room."""
        if self.table:
            self.change(lambda rows: rows.map(lambda part: part.to(precision) if part.is_floating_point() else part))
        if (whole := self.whole) and whole.is_dense():
            free = inventory.memory(device)[0]
            if free is not None and sum(part.nbytes for part in whole.parts()) < free / 4:
                self.data = Examples(whole.map(lambda part: part.to(device)))

    def _starts(self) -> range:
        rows = len(self.data)
        is_lone = self.avoids_lone_row and rows > self.batch_size and (rows - 1) % self.batch_size == 0
        return range(0, rows - is_lone, self.batch_size)

    def _bounds(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise(itertools.chain(self._starts(), [len(self.data)]))

    def _own_share(self, batch: Any, count: int) -> Share:
        rank, size = self.world.rank, self.world.world_size
        if size == 1:
            return Share(batch, count, count)
        own = slice(rank, None, size) if rank < count else slice(0, 1)
        return Share(some_rows(batch, own), len(range(rank, count, size)), count)

    def loader(self) -> DataLoader[Any]:
        return self.data if isinstance(self.data, DataLoader) else DataLoader(self.data, self.batch_size)

    def _streamed(self, seed: int, epoch: int) -> Iterator[Share]:
        loader, world = self.loader(), self.world
        if isinstance(loader.sampler, DistributedSampler):
            loader.sampler.set_epoch(epoch)
            yield from (Share(batch, rows_of(batch), rows_of(batch) * world.world_size) for batch in loader)
        else:
            # Every rank draws the same batches, and keeps its own rows.
            batches = loader if world.world_size == 1 else seeded_pass(loader, seed + epoch)
            yield from (self._own_share(batch, rows_of(batch)) for batch in batches)


def _generator(seed: int | None, epoch: int) -> torch.Generator | None:
    return None if seed is None else torch.Generator(CPU).manual_seed((seed + 1_000_003 * epoch) % 2**32)


def seeded_pass(loader: Iterable[Any], seed: int) -> Iterator[Any]:
    """A pass whose order depends on `seed` alone. A sampler draws its own seed by the first batch."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        batches = iter(loader)
        first = list(itertools.islice(batches, 1))
    return itertools.chain(first, batches)


def simplified(data: object) -> object:
    """`data` as Arrays if it is tensors in memory, which are then sliced and not collated."""
    if isinstance(data, Table | Weighted):
        return data
    if type(data) is TensorDataset:
        return Arrays(data.tensors)
    if type(data) is Subset and isinstance(inner := simplified(data.dataset), Arrays):
        parts = inner.take(torch.as_tensor(data.indices, dtype=torch.int64, device=CPU))
        return Arrays(parts, inner.names, inner.codings)
    if not (isinstance(data, Dataset | DataLoader) or (isinstance(data, Sized) and hasattr(data, "__getitem__"))):
        raise RetorchError(
            "argument", f"Cannot take batches from {describe(data)}.", "`pt_dataset()` makes a data set."
        )
    return data


def innermost(data: object) -> object:
    while isinstance(data, DataLoader | Subset):
        data = data.dataset
    return data


def held_by(data: object) -> list[object]:
    """`data`, and the objects that it reaches through fields and short containers, such as samplers and transforms."""
    found, seen = [data], {id(data)}
    for each in found:
        if isinstance(each, list | tuple | dict):
            parts = (each.values() if isinstance(each, dict) else each) if len(each) <= _SHORT else ()
        elif inspect.ismodule(each) or inspect.isclass(each):
            continue
        else:
            parts = getattr(each, "__dict__", {}).values()
        for part in parts:
            # A loader's running pass holds nothing of the user's that the loader does not.
            is_pass = isinstance(each, DataLoader) and isinstance(part, Iterator)
            if id(part) not in seen and not is_pass:
                seen.add(id(part))
                found.append(part)
    return found


def _take(data: Any, rows: torch.Tensor | slice) -> Any:
    if isinstance(data, Examples):
        return data.take(rows)
    if isinstance(data, Weighted):
        return split(_take(data.data, rows))._replace(weights=data.weights[rows])
    if isinstance(data, Batched):
        return data.as_batch(data.take(rows))
    numbers = range(len(data))[rows] if isinstance(rows, slice) else rows.tolist()
    if isinstance(data, Subset):
        return _take(data.dataset, torch.tensor([int(data.indices[i]) for i in numbers], device=CPU))
    return default_collate([data[number] for number in numbers])
