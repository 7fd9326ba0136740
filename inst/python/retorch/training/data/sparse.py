"""A sparse matrix as an input of a fit. Only the rows that are asked for are ever dense."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from retorch.devices.selection import CPU

# The most values in a block, for work that goes over the whole matrix.
_BLOCK = 2**22


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed rows on the CPU. It has the few members of a tensor that are used on the data as a whole."""

    starts: Tensor  # where each row begins in `columns` and `values`, and where the last one ends
    columns: Tensor
    values: Tensor
    width: int
    dtype: torch.dtype  # of the dense rows
    # It works value by value. Centring would fill every zero, so it waits until the rows are dense.
    standardise: Callable[[Tensor], Tensor] | None = None
    device = CPU

    @classmethod
    def of(cls, matrix: Tensor) -> SparseRows:
        """From a coalesced COO tensor."""
        rows, columns = matrix.indices()
        starts = torch.searchsorted(rows.contiguous(), torch.arange(len(matrix) + 1, device=CPU))
        return cls(starts, columns.clone(), matrix.values(), matrix.shape[1], matrix.dtype)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def to(self, dtype: torch.dtype) -> SparseRows:
        return replace(self, dtype=dtype)

    def take(self, rows: Tensor | slice) -> Tensor:
        counts, places = self._places(rows)
        zeros, values = self._standardised
        dense = zeros.repeat(len(counts), 1)
        dense[torch.repeat_interleave(counts), self.columns[places]] = values[places]
        return dense

    def zeros(self) -> Tensor:
        """A row that was given as zeros."""
        return self._standardised[0].clone()

    def subset(self, rows: Tensor) -> SparseRows:
        counts, places = self._places(rows)
        starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        return replace(self, starts=starts, columns=self.columns[places], values=self.values[places])

    def _places(self, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        """How many values each row has, and where all those are."""
        numbers = torch.arange(*rows.indices(len(self)), device=CPU) if isinstance(rows, slice) else rows.to(CPU)
        firsts = self.starts[numbers]
        counts = self.starts[numbers + 1] - firsts
        owners = torch.repeat_interleave(counts)
        return counts, torch.arange(len(owners), device=CPU) + (firsts - counts.cumsum(0) + counts)[owners]

    @cached_property
    def _standardised(self) -> tuple[Tensor, Tensor]:
        """What becomes of a row of zeros, and of `values`. Finding that once spares most of the time of a batch."""
        zeros = self.values.new_zeros(1, self.width)
        if not self.standardise:
            return zeros.to(self.dtype), self.values.to(self.dtype)
        given = replace(self, standardise=None, dtype=self.values.dtype)
        values, start = self.values.new_empty(len(self.values), dtype=self.dtype), 0
        for block in given.row_blocks():
            counts, places = self._places(slice(start, start := start + len(block)))
            values[places] = self.standardise(block)[torch.repeat_interleave(counts), self.columns[places]].to(values)
        return self.standardise(zeros).to(self.dtype), values

    def row_blocks(self) -> Iterator[Tensor]:
        step = max(_BLOCK // max(self.width, 1), 1)
        return (self.take(slice(start, start + step)) for start in range(0, len(self), step))

    def column_blocks(self) -> Iterator[Tensor]:
        """Of the values as they were given."""
        columns, order = self.columns.sort(stable=True)
        starts = torch.searchsorted(columns, torch.arange(self.width + 1, device=CPU))
        rows = torch.repeat_interleave(self.starts.diff())[order]
        return (block.T for block in SparseRows(starts, rows, self.values[order], len(self), self.dtype).row_blocks())
