"""What R has to know of tensors and data sets in order to code and split them, and the rows that it then hands over."""

from __future__ import annotations

import contextlib
import tempfile
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from retorch.bridge.wire.results import Reference
from retorch.classes.fields import Field
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.rvalues import RNamedList, RSparse, as_vector
from retorch.training import records
from retorch.training.data import batches
from retorch.training.data.batches import Batch
from retorch.training.data.coding import Coding
from retorch.training.data.datasets import Arrays, Examples, FromR, as_tensor
from retorch.training.data.sources import Source, Weighted, innermost, simplified
from retorch.training.data.sparse import SparseRows
from retorch.training.data.spool import Spool


@entry_point()
def unpack(data: object) -> dict[str, Any]:
    """The `parts` of a data set that is in memory, their `codings`, and the number of `rows` if it has an index."""
    source, inner = Source(data, 2), innermost(data)
    parts = source.data.parts if isinstance(source.data, Arrays) else []
    codings = (inner.codings if isinstance(inner, Arrays | FromR) else []) or [Coding() for _ in parts]
    described = [records.write(each) for each in codings]
    return {"parts": tuple(parts), "codings": tuple(described), "rows": len(source.data) if source.is_indexed else None}


@entry_point()
def targets_of(data: object) -> tuple[dict[str, Any], ...]:
    """The outcomes of a data set that is not in memory, as its first batch shows them."""
    target, inner = batches.split(Source(data, 2).first_batch()).target, innermost(data)
    if isinstance(target, dict):
        return tuple({"name": str(name)} for name in target)
    if isinstance(inner, Arrays):
        return (records.write(_target_among(inner)) | {"name": ""},)
    if isinstance(inner, FromR):
        own = _target_among(inner)
        return ({"name": "", "levels": own.levels, "is_ordered": own.is_ordered, "is_survival": own.is_survival},)
    names = _class_names(inner) if holds_labels(target) else []
    return ({"name": "", "levels": names, "are_levels_inferred": True},)


def _target_among(data: Arrays | FromR) -> Coding:
    """As split() finds it in a batch, which has names only if each part has its own."""
    named = {each.name: each for each in data.codings if each.name}
    known = named if len(named) == len(data.codings) else {}
    return next((known[name] for name in batches.TARGET_NAMES if name in known), data.codings[-1])


def holds_labels(target: torch.Tensor) -> bool:
    return not target.is_floating_point() and target.dtype != torch.bool and target.numel() == len(target)


def _class_names(data: object) -> list[str]:
    """Where torchvision's data sets keep them."""
    if isinstance(data, ConcatDataset):
        first, *others = (_class_names(innermost(each)) for each in data.datasets)
        if any(first and other and other != first for other in others):
            hint = "Each numbers its own classes from 0, so give them all the same class folders."
            raise RetorchError("argument", "The data sets that are joined have different classes.", hint)
        return first
    names = getattr(data, "classes", None)
    is_usable = isinstance(names, list | tuple | Field) and getattr(data, "target_transform", None) is None
    return [str(name) for name in names or ()] if is_usable else []


@entry_point()
def missing_rows(parts: list[torch.Tensor]) -> torch.Tensor:
    is_missing = torch.zeros(len(parts[0]), dtype=torch.bool, device=CPU)
    for part in parts:
        if part.is_floating_point() and part.numel() and part.sum().isnan():
            is_missing |= part.isnan().reshape(len(part), -1).any(1).cpu()
    return is_missing


@entry_point()
def held_out(rows: int, share: float, seed: int) -> Any:
    """The validation rows, from 1. Stored checkpoints rely on this very draw."""
    rows = int(rows)
    order = torch.randperm(rows, generator=torch.Generator(CPU).manual_seed(int(seed) % 2**32), device=CPU)
    return order[: min(max(round(rows * share), 1), rows - 1)].sort().values.numpy() + 1.0


@entry_point()
def fingerprints(parts: list[Any]) -> Any:
    """A number for each row, by which it is known again in other data. Equal rows are told apart by their order."""
    keys = hashes(parts)
    order = np.argsort(keys, kind="stable")
    keys[order] += np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return keys


def hashes(parts: list[Any]) -> Any:
    """A whole number for each row, which is the same for equal rows."""
    keys = np.zeros(1, np.uint64)
    for number, part in enumerate(parts):
        table = part if isinstance(part, SparseRows) else _as_input(part, "the data", torch.float64)
        if isinstance(table, torch.Tensor) and table.layout != torch.strided and table.dim() == 2:
            table = SparseRows.of(table.to_sparse().coalesce().cpu())
        if isinstance(table, SparseRows):
            width, blocks = table.width, table.row_blocks()
        else:
            table = table.reshape(len(table), -1)
            width, blocks = table.shape[1], iter(table.split(max(2**22 // max(table.shape[1], 1), 1)))
        odd = np.random.RandomState(number).randint(2**62, size=width, dtype=np.uint64) * 2 + 1
        sums = []
        for block in blocks:
            # In float32, so that R's doubles and a tensor of them agree. Adding 1 drops rounding errors around 0.
            bits = (block.to(CPU, torch.float32) + 1).contiguous().numpy().view(np.uint32) * odd
            sums.append(((bits ^ (bits >> np.uint64(29))) * odd).sum(1, dtype=np.uint64))
        keys = keys + np.concatenate(sums)
    # A double holds 53 bits.
    return (keys >> np.uint64(12)).astype(np.float64)


@entry_point()
def examples(inputs: Any, names: object, targets: Any, weights: object, offset: object, is_double: bool) -> Examples:
    """`names` are those of the inputs, "" for one that goes by position."""
    precision, labels = torch.float64 if is_double else None, records.items(names)
    parts = [_as_input(part, label or "x", precision) for part, label in zip(inputs, labels, strict=True)]
    keys = [label or f"..{number}" for number, label in enumerate(labels, 1)]
    target: Any = None
    if isinstance(targets, RNamedList):
        target = {k: as_tensor(part, k, precision) for k, part in zip(targets.names, targets.values, strict=True)}
    elif targets:
        target = as_tensor(targets[0], "y", precision)
    is_named = any(labels) and len(set(keys)) == len(keys)
    given = dict(zip(keys, parts, strict=True)) if is_named else tuple(parts)
    return Examples(Batch(given, target, _doubles(weights), _doubles(offset)))


@entry_point()
def new_spool(scope: contextlib.ExitStack, parent: str, rows: float, seed: float | None) -> Reference:
    """Its files go when `scope` closes."""
    folder = scope.enter_context(tempfile.TemporaryDirectory(prefix="rows-", dir=parent, ignore_cleanup_errors=True))
    return Reference(Spool(folder, int(rows), None if seed is None else int(seed)))


@entry_point()
def add_to_spool(spool: Spool, inputs: Any, targets: Any, weights: object, offset: object) -> None:
    spool.add(examples(inputs, "", targets, weights, offset, is_double=True).whole)


@entry_point()
def subset(data: Any, rows: object, weights: object) -> object:
    """Of a data set that is not in memory. `rows` count from 1."""
    if (vector := as_vector(rows)) is not None:
        data = Subset(data, [int(row) - 1 for row in vector.values])
    row_weights = _doubles(weights)
    return simplified(data) if row_weights is None else Weighted(data, row_weights)


def _as_input(part: object, label: str, precision: torch.dtype | None) -> torch.Tensor | SparseRows:
    tensor = as_tensor(part, label, precision)
    return SparseRows.of(tensor) if isinstance(part, RSparse) else tensor


def _doubles(values: object) -> torch.Tensor | None:
    return None if values is None else as_tensor(values, "the data", torch.float64)
