"""Weights that a module has under several names. A file may hold each of them once, as Hugging Face's do."""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from retorch.devices.selection import CPU


def completed(module: torch.nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    """`state`, with each tied weight under all of its names."""
    whole = copy.copy(state)
    for group in _groups(module):
        given = next((name for name in group if _fits(state.get(name), group[name])), None)
        for name in group.keys() - state.keys() if given else ():
            assert given
            whole[name] = _in_memory(state[given], group[given]).as_strided(group[name].shape, group[name].stride())
    return whole


def conflict(module: torch.nn.Module, state: dict[str, Any]) -> tuple[str, str] | None:
    """Two names of one weight for which `state` differs, so that loading would keep only the later."""
    for group in _groups(module):
        (first, kept), *others = ((name, _in_memory(state[name], own).view(torch.uint8)) for name, own in group.items())
        for name, values in others:
            if not torch.equal(kept, values):
                return first, name
    return None


def _groups(module: torch.nn.Module) -> list[dict[str, Tensor]]:
    """Those that fill the same memory: the same tensor, or views of it such as its transpose."""
    groups: dict[object, dict[str, Tensor]] = defaultdict(dict)
    for name, own in module.state_dict(keep_vars=True).items():
        if _is_dense(own):
            # A tensor on the meta device, or of a subclass, may have no address.
            address = own.data_ptr() if type(own) in (Tensor, torch.nn.Parameter) else 0
            groups[own.device, own.dtype, own.numel(), address or id(own)][name] = own
    return [group for group in groups.values() if len(group) > 1]


def _is_dense(own: object) -> bool:
    if not isinstance(own, Tensor) or torch.nn.parameter.is_lazy(own) or own.layout != torch.strided:
        return False
    span = 1 + sum((size - 1) * step for size, step in zip(own.shape, own.stride(), strict=True))
    return not own.is_quantized and own.numel() == span


def _fits(value: object, own: Tensor) -> bool:
    return isinstance(value, Tensor) and value.shape == own.shape


def _in_memory(value: Tensor, own: Tensor) -> Tensor:
    """What the memory of `own` would hold after loading `value`."""
    laid_out = torch.empty_strided(own.shape, own.stride(), dtype=own.dtype, device=CPU).copy_(value.detach().cpu())
    return laid_out.as_strided([own.numel()], [1])
