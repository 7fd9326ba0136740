"""Data that gives a whole batch at once. What pt_dataset() makes is a PyTorch data set too."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from retorch.bridge.calls import callbacks
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction, RNamedList, RVector, as_vector
from retorch.tensors.from_r import Place, to_tensor
from retorch.training.data import coding
from retorch.training.data.batches import Batch, parts_of, tensor_rows
from retorch.training.data.coding import Coding
from retorch.training.data.sparse import SparseRows


class Batched(Dataset[Any]):
    """`names` are those of the parts, if all have one."""

    names: list[str]

    def __len__(self) -> int:
        raise NotImplementedError

    def take(self, rows: torch.Tensor | slice) -> list[torch.Tensor]:
        raise NotImplementedError

    def __getitem__(self, row: int) -> Any:
        if not -len(self) <= row < len(self):
            raise IndexError(f"index {row} is out of range")
        return self.as_batch([part[0] for part in self.take(slice(row % len(self), row % len(self) + 1))])

    def as_batch(self, parts: list[torch.Tensor]) -> Any:
        return dict(zip(self.names, parts, strict=True)) if self.names else tuple(parts)


class Arrays(Batched):
    def __init__(
        self, parts: Sequence[torch.Tensor], names: Sequence[str] = (), codings: Sequence[Coding] = ()
    ) -> None:
        self.parts, self.names, self.codings = list(parts), list(names), list(codings)

    def __len__(self) -> int:
        return self.parts[0].shape[0]

    def __repr__(self) -> str:
        return f"<dataset of {len(self)} rows: {', '.join(' x '.join(map(str, p.shape)) for p in self.parts)}>"

    def take(self, rows: torch.Tensor | slice) -> list[torch.Tensor]:
        return [_rows_of(part, rows) for part in self.parts]


class Examples:
    """The rows of a fit or of a prediction, in memory. An input may be SparseRows, but a batch is all tensors."""

    def __init__(self, whole: Batch) -> None:
        self.whole = whole
        first = parts_of(whole.inputs)[0]
        self.device, self._rows = first.device, len(first)

    def __len__(self) -> int:
        return self._rows

    def take(self, rows: torch.Tensor | slice) -> Batch:
        return self.whole.map(lambda part: _rows_of(part, rows))

    def blocks(self) -> Iterator[Batch]:
        yield self.whole

    @property
    def sample(self) -> Batch:
        return self.whole


def _rows_of(part: torch.Tensor | SparseRows, rows: torch.Tensor | slice) -> torch.Tensor:
    if isinstance(part, SparseRows):
        return part.take(rows)
    if part.layout != torch.strided:
        return tensor_rows(part, rows)
    if not isinstance(rows, slice):
        return part.index_select(0, rows.to(part.device))
    # A copy, since a layer may work in place.
    count = part.shape[0]
    return (part if rows.indices(count) == (0, count, 1) else part[rows]).clone()


class FromR(Batched):
    # The place of a part, and the code that each of its own codes becomes.
    new_codes: tuple[tuple[int, torch.Tensor], ...] = ()

    def __init__(self, rows: int, fetch: Callable[..., Any], describe: Callable[[], str]) -> None:
        self._rows, self._fetch, self._describe = rows, fetch, describe
        self.names = []
        self._dimensions: list[int] = []

    @cached_property
    def codings(self) -> list[Coding]:
        """It takes a batch to know them, which leaves the random numbers alone."""
        with torch.random.fork_rng(devices=[]):
            return coding.read(self._describe())

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"<dataset of {len(self)} rows, from an R function>"

    def __getitems__(self, rows: list[int]) -> list[Any]:
        """For a DataLoader, so that R is called once a batch."""
        if not all(-len(self) <= row < len(self) for row in rows):
            raise IndexError("an index is out of range")
        parts = self.take(torch.tensor(rows, dtype=torch.int64, device=CPU) % len(self))
        return [self.as_batch(list(row)) for row in zip(*parts, strict=True)]

    def take(self, rows: torch.Tensor | slice) -> list[torch.Tensor]:
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows.cpu().numpy()
        self.names, parts = _parts(self._fetch((numbers + 1).tolist()), "the batch")
        for place, codes in self.new_codes:
            parts[place] = codes[parts[place]]
        if len(numbers) == 1:
            parts = [self._with_row_dimension(part, index) for index, part in enumerate(parts)]
        self._dimensions = [part.dim() for part in parts]
        _check_rows(parts, self.names, len(numbers), "`batch` was asked for")
        return parts

    def _with_row_dimension(self, part: torch.Tensor, index: int) -> torch.Tensor:
        """R drops it from `Z[i, ]` when there is one row."""
        known = self._dimensions[index] if index < len(self._dimensions) else None
        is_dropped = part.dim() < known if known else len(part) != 1
        return part.unsqueeze(0) if is_dropped else part


@entry_point()
def from_arrays(given: object, codings: str) -> Arrays:
    names, parts = _parts(given, "the data")
    _check_rows(parts, names, len(parts[0]), "the first has")
    return Arrays(parts, names, coding.read(codings))


@entry_point()
def from_function(rows: int, fetch: RFunction, describe: RFunction) -> FromR:
    def wrapped(function: RFunction) -> Callable[..., Any]:
        return callbacks.wrap(function, lambda value, _: value, is_own=True)

    return FromR(rows, wrapped(fetch), wrapped(describe))


@entry_point()
def recoded(data: FromR, place: int, codes: object) -> FromR:
    other = copy.copy(data)
    other.new_codes += ((place, as_tensor(codes, "the codes", None).long()),)
    return other


def as_tensor(value: object, label: str, precision: torch.dtype | None) -> torch.Tensor:
    if isinstance(value, np.ndarray):
        value = torch.tensor(value, device=CPU)
    if isinstance(value, torch.Tensor):
        return value.detach().reshape(1) if value.dim() == 0 else value.detach()
    if (vector := as_vector(value)) is not None:
        value = RVector(vector.type, vector.values, is_array=True)
    return to_tensor(value, label, Place(CPU, precision, may_round=True))


def _parts(given: object, whole: str) -> tuple[list[str], list[torch.Tensor]]:
    names, values = (given.names, given.values) if isinstance(given, RNamedList) else ([], given)
    if not isinstance(values, list) or not values:
        raise RetorchError("argument", f"There is nothing in {whole}.")
    labels = [name or f"part {i}" for i, name in enumerate(names or [""] * len(values), 1)]
    is_named = all(names) and len(set(names)) == len(names)
    return names if is_named else [], [as_tensor(*each, None) for each in zip(values, labels, strict=True)]


def _check_rows(parts: list[torch.Tensor], names: list[str], rows: int, source: str) -> None:
    for index, part in enumerate(parts):
        if len(part) != rows:
            label = f"`{names[index]}`" if names else f"Part {index + 1}"
            hint = "The first dimension of every part counts its rows."
            raise RetorchError("shape", f"{label} has {len(part)} rows, but {source} {rows}.", hint)
