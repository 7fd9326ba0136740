"""Rows that do not fit in memory, coded once and kept in temporary files.

Each row is dealt to a block at random, so every block is a fair sample however the data was sorted. A pass then needs
no R, and a thread reads the next block while the model works on this one.
"""

from __future__ import annotations

import math
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.training.data.batches import Batch, joined, rows_of

BLOCK_BYTES = 2**25


class Spool:
    def __init__(self, folder: str, rows: int, seed: int | None) -> None:
        """`rows` is how many will be added at most. Without a seed they keep their order, and it may be 0."""
        self._folder, self._most_rows = Path(folder), rows
        self._dealer = None if seed is None else np.random.default_rng(seed % 2**32)
        self._form = Batch(())  # the parts of a block, with no rows
        self._counts: list[int] = []
        self._checksums: list[int] = []
        self._block_rows = 1
        self._given = self._form

    def __len__(self) -> int:
        return sum(self._counts)

    def add(self, batch: Batch) -> None:
        """The blocks come out the same however the rows are cut into batches."""
        if not self._counts:
            self._begin(batch)
        rows = rows_of(batch)
        self._checksums = [
            zlib.crc32(_bytes_of(part.contiguous()), sum_)
            for part, sum_ in zip(batch.parts(), self._checksums, strict=True)
        ]
        if self._dealer:
            owners = (self._dealer.random(rows) * len(self._counts)).astype(np.int64)
        else:
            owners = np.arange(len(self), len(self) + rows) // self._block_rows
            self._counts += [0] * (int(owners[-1]) + 1 - len(self._counts))
        order = torch.from_numpy(np.argsort(owners, kind="stable"))
        for block, own in enumerate(order.split(np.bincount(owners).tolist())):
            if len(own):
                self._write(block, enumerate(_rows_at(batch, own).parts()), "ab")
                self._counts[block] += len(own)

    def _begin(self, batch: Batch) -> None:
        row_bytes = sum(part[:1].nbytes for part in batch.parts())
        self._block_rows, size = max(BLOCK_BYTES // row_bytes, 1), self._most_rows * row_bytes
        if size > (free := shutil.disk_usage(self._folder).free):
            raise self._no_room(f"take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free")
        self._given = self._form = _without_rows(batch)
        self._counts = [0] * max(math.ceil(self._most_rows / self._block_rows), 1)
        self._checksums = [0] * len(batch.parts())

    def _no_room(self, problem: str) -> RetorchError:
        hint = "Set the variable TMPDIR to a larger disk before R starts. `pt_mlp()` needs one column for a factor."
        return RetorchError("file", f"The coded rows are kept in {self._folder}, where they {problem}.", hint)

    def checksums(self) -> Batch:
        """In place of each part, a text that tells its rows, as they were added, from any others."""
        sums = iter(self._checksums)
        return self._given.map(lambda part: f"{[len(self), *part.shape[1:]]} {next(sums)}")  # type: ignore[arg-type,return-value]

    def blocks(self, generator: torch.Generator | None = None) -> Iterator[Batch]:
        """With a generator, the blocks and the rows of each come in random order."""
        numbers = [number for number, count in enumerate(self._counts) if count]
        if generator and len(numbers) > 1:
            numbers = [numbers[i] for i in torch.randperm(len(numbers), generator=generator, device=CPU)]
        with ThreadPoolExecutor(1, "retorch-spool") as reader:
            ahead = [reader.submit(self._read, number, generator) for number in numbers[:1]]
            for number in numbers[1:]:
                block = ahead.pop().result()
                ahead.append(reader.submit(self._read, number, generator))
                yield block
            yield from (each.result() for each in ahead)

    def batches(self, sizes: Iterable[int], generator: torch.Generator | None) -> Iterator[Batch]:
        """A batch may span blocks. Its tensors are views that no later batch shares."""
        blocks, block, start, left = self.blocks(generator), self._form, 0, 0
        for size in sizes:
            pieces = []
            while size:
                if not left:
                    block, start = next(blocks), 0
                    left = rows_of(block)
                taken = min(size, left)
                pieces.append(_rows_at(block, slice(start, start + taken)))
                start, left, size = start + taken, left - taken, size - taken
            yield joined(pieces)

    @cached_property
    def sample(self) -> Batch:
        """About one block's worth of rows, which are all of them if there is one block."""
        if self._dealer or len(self._counts) == 1:
            return self._read(next(number for number, count in enumerate(self._counts) if count), None)
        generator, count = torch.Generator(CPU).manual_seed(0), len(self._counts)
        blocks = (
            block.map(lambda part: part[: math.ceil(len(part) / count)].clone()) for block in self.blocks(generator)
        )
        return joined(list(blocks))

    def change(self, step: Callable[[Batch], Batch]) -> None:
        """`step` works row by row, keeps the rows, and changes no tensor in place."""
        form = self._form
        for number in (number for number, count in enumerate(self._counts) if count):
            before = self._read(number, None)
            block, old = step(before), dict(enumerate(before.parts()))
            self._write(number, [(i, part) for i, part in enumerate(block.parts()) if part is not old.get(i)], "wb")
            form = _without_rows(block)
        self._form = form
        vars(self).pop("sample", None)

    def _path(self, block: int, part: int) -> Path:
        return self._folder / f"{block}-{part}"

    def _write(self, block: int, parts: Iterable[tuple[int, Tensor]], mode: str) -> None:
        try:
            for number, part in parts:
                with self._path(block, number).open(mode) as file:
                    file.write(_bytes_of(part.contiguous()))
        except OSError as error:
            raise self._no_room(f"cannot be written ({error.strerror})") from None

    def _read(self, block: int, generator: torch.Generator | None) -> Batch:
        count = self._counts[block]
        batch = self._form.map(lambda part: part.new_empty(count, *part.shape[1:]))
        for number, part in enumerate(batch.parts()):
            with self._path(block, number).open("rb") as file:
                if file.readinto(_bytes_of(part)) != part.nbytes:
                    raise RetorchError("file", f"The coded rows in {self._folder} were changed during the fit.")
        return _rows_at(batch, torch.randperm(count, generator=generator, device=CPU)) if generator else batch


def _without_rows(batch: Batch) -> Batch:
    return batch.map(lambda part: part[:0].clone())


def _rows_at(batch: Batch, rows: Tensor | slice) -> Batch:
    return batch.map(lambda part: part[rows] if isinstance(rows, slice) else part.index_select(0, rows))


def _bytes_of(part: Tensor) -> memoryview:
    """They share its memory."""
    return part.view(-1).view(torch.uint8).numpy().data
