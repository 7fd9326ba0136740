"""R's order of elements: by column."""

from __future__ import annotations

from collections.abc import Sequence

import torch


def reverse_dims(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(tuple(reversed(range(tensor.dim()))))


def flat(tensor: torch.Tensor) -> torch.Tensor:
    """The elements in the order of as.vector(). May be a view."""
    return reverse_dims(tensor).reshape(-1)


def unflat(vector: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Fills `shape` by column. May be a view."""
    return reverse_dims(vector.reshape(tuple(reversed(shape)))).contiguous()


def recycled(vector: torch.Tensor, length: int) -> torch.Tensor:
    if len(vector) == length:
        return vector
    return vector.repeat(-(-length // len(vector)))[:length] if len(vector) else vector
