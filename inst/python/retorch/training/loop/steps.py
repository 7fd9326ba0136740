"""Groups the batches of an epoch into the optimizer's steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, SequentialSampler

from retorch.bridge.wire import interrupts
from retorch.compat import tree_leaves
from retorch.training.data import batches
from retorch.training.data.random_state import RandomStreams
from retorch.training.data.rows import fingerprints
from retorch.training.data.sources import Share, Source

# For a piece of a step over all rows: enough that Python's overhead is small, and few enough for a network's layers.
PIECE_VALUES, PIECE_ROWS = 2**20, 2**14


@dataclass(slots=True)
class Step:
    """The batches whose gradients are added up for one step. `shares` can be gone through again and again."""

    shares: Iterable[Share]
    count: int
    all_rows: int  # over all batches and ranks
    most_rows: int  # in one share
    is_whole: bool = False  # all the rows, which are too many to keep anything of
    # Takes a batch's place in the step, from 1, and this rank's part of its loss.
    after_batch: Callable[[int, Any], None] | None = None

    @classmethod
    def of(cls, shares: list[Share]) -> Step:
        return cls(shares, len(shares), sum(each.all_rows for each in shares), max(each.rows for each in shares))


class Steps:
    def __init__(self, source: Source, accumulate: int | None, seed: int | None, streams: RandomStreams | None) -> None:
        """`accumulate` is None for all the batches, which needs `streams`. Rows are shuffled if there is a seed."""
        self._source, self.accumulate, self._seed, self._streams = source, accumulate, seed, streams
        self._sizes: tuple[int, int, int] | None = None

    def count(self) -> int | None:
        """In an epoch, if that is known."""
        if self.accumulate is None:
            return 1
        count = self._source.count()
        return count and math.ceil(count / self.accumulate)

    def of_epoch(self, epoch: int) -> Iterator[Step]:
        if self.accumulate is None:
            yield from self._all_rows(epoch)
            return
        shares = self._source.shares(self._seed, epoch)
        if self.accumulate == 1:
            yield from (Step((each,), 1, each.all_rows, each.rows) for each in shares)
        else:
            yield from map(Step.of, iter(lambda: list(itertools.islice(shares, self.accumulate)), []))

    def _all_rows(self, epoch: int) -> Iterator[Step]:
        assert self._streams
        source = self._source
        # The order only decides which rows meet in a piece.
        seed = self._seed if source.count() != 1 or not source.is_indexed else None
        shares = _SamePass(lambda: source.shares(seed, epoch), self._streams)
        if self._sizes is None or not source.is_indexed:
            rows = [(each.all_rows, each.rows) for each in shares]
            self._sizes = len(rows), sum(each for each, _ in rows), max((own for _, own in rows), default=0)
        if self._sizes[0]:
            yield Step(shares, *self._sizes, is_whole=True)


class _SamePass:
    """A line search needs one function, so each pass draws the same random numbers, in the data and in the model."""

    def __init__(self, start: Callable[[], Iterator[Share]], streams: RandomStreams) -> None:
        self._start, self._streams, self._state = start, streams, streams.get()

    def __iter__(self) -> Iterator[Share]:
        self._streams.set(self._state)
        for share in self._start():
            yield share
            interrupts.raise_if_swallowed()


def enlarge_batches(training: Source, validation: Source | None) -> None:
    rows = piece_rows(training)
    for source in filter(None, (training, validation)):
        source.batch_size = max(rows, source.batch_size)


def piece_rows(source: Source) -> int:
    """The batch size for a step over all rows."""
    first = source.first_batch()
    values = sum(part.numel() for part in tree_leaves(batches.split(first)) if isinstance(part, torch.Tensor))
    return max(min(PIECE_VALUES * batches.rows_of(first) // values, PIECE_ROWS), source.batch_size)


def forget_order(source: Source) -> None:
    """For Cox's loss, whose risk sets are those of a step: rows that come sorted would meet only their neighbours.

    Rows in memory are sorted by a hash of their values, so that the same rows in any order make the same batches.
    """
    data = source.data
    if (whole := source.whole) and whole.is_dense():
        order = torch.from_numpy(np.argsort(fingerprints(whole.parts())))
        source.change(lambda rows: rows.map(lambda part: part[order.to(part.device)]))
    elif type(data) is DataLoader and isinstance(data.sampler, SequentialSampler) and data.batch_size:
        kept = ("batch_size", "num_workers", "collate_fn", "pin_memory", "drop_last", "worker_init_fn", "generator")
        source.data = DataLoader(data.dataset, shuffle=True, **{name: getattr(data, name) for name in kept})
