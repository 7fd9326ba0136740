"""Knows data that is not in memory by all that it gives, in one pass with fixed random numbers."""

from __future__ import annotations

import hashlib
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from retorch.training.data.random_state import RandomStreams
from retorch.training.data.sources import Source, held_by


class UnknowableError(Exception):
    """Says why the data cannot be told from other data."""


def of_source(source: Source, streams: RandomStreams) -> str:
    """Stored checkpoints rely on this very digest."""
    if not source.is_indexed and any(map(_holds_iterator, held_by(source.data))):
        raise UnknowableError("it holds an iterator, which can be read only once")
    # One batch shows whether a pass repeats, before a whole one takes rows that the fit would miss.
    with streams.fixed():
        first = [_digest(batch) for batch in itertools.islice(_batches(source), 1)]
    with streams.fixed():
        digests = map(_digest, _batches(source))
        if not first or list(itertools.islice(digests, 1)) != first:
            raise UnknowableError("it gives other rows each time that it is read, even with the same random numbers")
        return _digest([*first, *digests])


def _holds_iterator(data: object) -> bool:
    """A data set that is an iterator itself may start anew, and one with a file may go back in it."""
    if not isinstance(data, IterableDataset) or isinstance(data, Iterator):
        return False
    return any(isinstance(each, Iterator) and not isinstance(each, io.IOBase) for each in vars(data).values())


def _batches(source: Source) -> Iterable[Any]:
    if source.is_indexed:
        size = source.batch_size
        return (source.fetch(slice(start, start + size), None) for start in range(0, len(source.data), size))
    # A new loader, since workers that persist have random numbers of their own.
    loader = source.loader()
    names = ("collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context", "timeout")
    same = {name: getattr(loader, name) for name in names}
    if isinstance(loader.dataset, IterableDataset):
        return DataLoader(loader.dataset, loader.batch_size, **same)
    if loader.batch_sampler is None:
        keys = _drawn(loader.sampler)
        return DataLoader(loader.dataset, None, sampler=keys + _left_out(loader.dataset, keys), **same)
    batches = [list(each) for each in _drawn(loader.batch_sampler)]
    left = _left_out(loader.dataset, [row for each in batches for row in each])
    size = loader.batch_size or max(map(len, batches), default=1)
    batches += [left[start : start + size] for start in range(0, len(left), size)]
    return DataLoader(loader.dataset, batch_sampler=batches, **same)


def _drawn(sampler: Iterable[Any]) -> list[Any]:
    """A rank's share says nothing of the data, and depends on the epoch."""
    return [] if any(isinstance(each, DistributedSampler) for each in held_by(sampler)) else list(sampler)


def _left_out(data: object, keys: list[Any]) -> list[int]:
    """The rows that one pass has not taken, and another may."""
    rows = [row for key in keys for row in (key if isinstance(key, list) else [key])]
    if not (isinstance(data, Sized) and all(isinstance(row, Integral) for row in rows)):
        return []
    return sorted(set(range(len(data))).difference(rows))


def _digest(value: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        if value.is_nested:
            yield from _pieces(value.unbind())
        elif value.layout != torch.strided:
            entries = value.detach().to_sparse_coo().coalesce()
            yield from _pieces([*value.shape, entries.indices(), entries.values()])
        else:
            yield f"{value.dtype}{list(value.shape)}"
            flat = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            yield flat.view(torch.uint8).numpy().data
    elif isinstance(value, np.ndarray | np.generic):
        yield from _pieces(value.tolist() if value.dtype.hasobject else [value.dtype.str, value.shape, value.tobytes()])
    elif value is None or isinstance(value, str | bytes | int | float | complex):
        yield f"{value!r},"
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}"
        for each in value:
            yield from _pieces(each)
    elif isinstance(value, Mapping):
        yield from _pieces(sorted(value.items(), key=lambda item: str(item[0])))
    else:
        yield from _pieces([type(value).__name__, getattr(value, "__dict__", None) or str(value)])
