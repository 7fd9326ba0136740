"""R's order of elements: by column."""

from __future__ import annotations

from collections.abc import Sequence

import torch


def reverse_dims(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(tuple(reversed(range(tensor.dim()))))


def flat(tensor: torch.Tensor) -> torch.Tensor:
    """The elements in the order of as.vector(). May be a view."""
    return (reverse_dims(tensor) if tensor.ndim > 1 else tensor).reshape(-1)


def shaped(vector: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Fills `shape` by column. May be a view."""
    return reverse_dims(vector.reshape(tuple(reversed(shape))))


def copied(tensor: torch.Tensor) -> torch.Tensor:
    """As a user's tensor: in memory of its own, and in PyTorch's order there."""
    return tensor.clone(memory_format=torch.contiguous_format)


def recycled(vector: torch.Tensor, length: int) -> torch.Tensor:
    if len(vector) == length:
        return vector
    return vector.repeat(-(-length // len(vector)))[:length] if len(vector) else vector
