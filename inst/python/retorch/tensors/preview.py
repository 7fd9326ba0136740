"""What print() shows of a tensor. Only that part leaves the device."""

from __future__ import annotations

from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.devices.selection import label
from retorch.entry_points import entry_point
from retorch.tensors import dtypes, missing, to_r

_LINE_SHOWN = 5
_VECTOR_SHOWN = 100
_MATRIX_SHOWN = (20, 10)
_SLICE_SHOWN = (6, 6)
_SLICES_SHOWN = 4


def header(tensor: torch.Tensor) -> str:
    if torch.nn.parameter.is_lazy(tensor):
        return "<tensor: not yet initialized>"
    shape = "nested" if tensor.is_nested else " x ".join(map(str, tensor.shape)) or "scalar"
    facts = [shape, dtypes.name(tensor.dtype), label(tensor.device)]
    if tensor.layout != torch.strided:
        facts.append(str(tensor.layout).removeprefix("torch."))
    if tensor.requires_grad:
        facts.append("requires_grad" if tensor.grad_fn is None else f"grad_fn = {tensor.grad_fn.name()}")
    return f"<tensor: {', '.join(facts)}>"


@entry_point(repeatable=True)
def first_values(tensor: torch.Tensor) -> dict[str, Any]:
    """For str(): the start of the first column."""
    return corner(tensor, in_one_line=True)


@entry_point(repeatable=True)
def corner(tensor: torch.Tensor, in_one_line: bool = False) -> dict[str, Any]:
    """The header, the leading values, and how many there are in all."""
    if torch.nn.parameter.is_lazy(tensor) or not to_r.has_values(tensor) or tensor.is_nested or tensor.numel() == 0:
        return {"header": header(tensor), "values": None, "total": 0}
    limits = [_LINE_SHOWN, *[1] * tensor.dim()][: tensor.dim()] if in_one_line else _limits(tensor.shape)
    shown = missing.moved(lambda parts: leading(parts[0].detach(), limits), [tensor])
    try:
        values = to_r.array_or_order(shown)
    except RetorchError:
        values = to_r.values(shown).astype(str)
    return {"header": header(tensor), "values": values, "total": tensor.numel()}


def leading(tensor: torch.Tensor, limits: list[int]) -> torch.Tensor:
    if tensor.layout not in (torch.strided, torch.sparse_coo):
        tensor = tensor.to_dense() if tensor.is_mkldnn else tensor.to_sparse_coo()
    for dim, limit in enumerate(limits):
        if limit < tensor.shape[dim]:
            tensor = tensor.narrow_copy(dim, 0, limit) if tensor.is_sparse else tensor.narrow(dim, 0, limit)
    return tensor


def _limits(shape: torch.Size) -> list[int]:
    if len(shape) < 3:
        return [[], [_VECTOR_SHOWN], list(_MATRIX_SHOWN)][len(shape)]
    limits, slices = list(_SLICE_SHOWN), _SLICES_SHOWN
    for extent in shape[2:]:
        limits.append(min(extent, slices))
        slices //= limits[-1]
    return limits
