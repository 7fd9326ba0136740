"""A batch in its parts: the model's inputs, the outcome, and the rows' weights and offsets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from retorch.compat import tree_leaves, tree_map, tree_map_only
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.rvalues import describe

T = TypeVar("T")

TARGET_NAMES = ("y", "labels", "label", "target", "targets")

Inputs = tuple[Any, ...] | dict[str, Any]


class Batch(NamedTuple):
    inputs: Inputs
    target: Any = None  # a tensor, or a dict of them for a model of several heads
    weights: Tensor | None = None
    offset: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        """For a batch whose parts are all tensors."""
        inputs, target, weights, offset = self
        if isinstance(target, dict):
            target = {name: change(part) for name, part in target.items()}
        elif target is not None:
            target = change(target)
        return Batch(
            like(inputs, [change(part) for part in parts_of(inputs)]),
            target,
            None if weights is None else change(weights),
            None if offset is None else change(offset),
        )

    def parts(self) -> list[Any]:
        return [part for part in tree_leaves(self) if part is not None]

    def is_dense(self) -> bool:
        return all(isinstance(part, Tensor) and part.layout == torch.strided for part in self.parts())


def parts_of(value: Any) -> list[Any]:
    """Of the inputs, or of the target."""
    return list(value.values() if isinstance(value, dict) else value) if isinstance(value, dict | tuple) else [value]


def like(value: Any, parts: Sequence[Any]) -> Any:
    """The reverse of parts_of()."""
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    return tuple(parts) if isinstance(value, tuple) else parts[0]


def split(batch: Any) -> Batch:
    """The target is the part that is named as one, or else the last."""
    inputs: Inputs
    if type(batch) is Batch:
        return batch
    if not isinstance(batch, Mapping | list | tuple) or len(batch) < 2:
        hint = "Give `y`, or a data set whose batches end in the outcome. For an autoencoder, `y` is `x`."
        raise RetorchError("argument", "The data has no outcome to learn.", hint)
    if isinstance(batch, Mapping):
        name = next((name for name in TARGET_NAMES if name in batch), list(batch)[-1])
        inputs, target = {key: part for key, part in batch.items() if key != name}, batch[name]
    else:
        inputs, target = tuple(batch[:-1]), batch[-1]
    target = dict(target) if isinstance(target, Mapping) else target
    for part in target.values() if isinstance(target, dict) else [target]:
        if not isinstance(part, Tensor):
            raise RetorchError("dtype", f"The outcome in a batch is {describe(part)}, not a tensor.")
    return Batch(inputs, target)


def without_target(batch: Any, count: int) -> Batch:
    """For a batch of `count` inputs, which may or may not hold the outcome too."""
    if type(batch) is Batch:
        return batch
    if not isinstance(batch, Mapping | list | tuple):
        return Batch((batch,))
    if len(batch) > count:
        return Batch(split(batch).inputs)
    return Batch(dict(batch) if isinstance(batch, Mapping) else tuple(batch))


def rows_of(batch: Any) -> int:
    leaves = tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch)
    return next((len(leaf) for leaf in leaves if isinstance(leaf, Tensor) and leaf.dim()), 1)


def some_rows(batch: Any, rows: slice | Tensor) -> Any:
    batch = dict(batch) if isinstance(batch, Mapping) else batch
    return tree_map_only(Tensor, lambda part: tensor_rows(part, rows) if part.dim() else part, batch)


def tensor_rows(part: Tensor, rows: slice | Tensor) -> Tensor:
    """A sparse tensor has no slices."""
    if part.layout == torch.strided:
        return part[rows]
    places = torch.arange(len(part), device=CPU)[rows] if isinstance(rows, slice) else rows
    taken = part.to_sparse().index_select(0, places.to(part.device)).coalesce()
    return taken.to_sparse(layout=part.layout)


def along_rows(weights: Tensor, values: Tensor) -> Tensor:
    return weights.reshape(*weights.shape, *[1] * (values.dim() - weights.dim()))


def joined(pieces: Sequence[T]) -> T:
    """Along the rows. A single number for each piece, such as a penalty, becomes their mean."""
    whole: T = pieces[0] if len(pieces) == 1 else tree_map(_joined_part, *pieces)
    return whole


def _joined_part(*parts: Tensor) -> Tensor | None:
    if parts[0] is None:
        return None
    return torch.cat(parts) if parts[0].dim() else torch.stack(parts).float().mean()


def moved(value: Any, device: torch.device, precision: torch.dtype | None = None) -> Any:
    """Floats take `precision`."""
    if not isinstance(value, Tensor):
        value = dict(value) if isinstance(value, Mapping) else value
        return value if value is None else tree_map_only(Tensor, lambda part: moved(part, device, precision), value)
    if precision is not None and value.dtype != precision and value.is_floating_point():
        value = value.to(precision)
    if value.device == device:
        return value
    # From pinned memory the copy is queued behind the GPU's work, and the CPU goes on.
    is_queued = device.type == "cuda" and value.device == CPU and value.layout == torch.strided
    return value.pin_memory().to(device, non_blocking=True) if is_queued else value.to(device)
