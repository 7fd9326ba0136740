"""pt_to() and pt_device_of()."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.devices import selection
from retorch.entry_points import entry_point
from retorch.rvalues import RFrame, RNamedList, ROther, RSparse, RVector, as_vector, describe
from retorch.tensors import dtypes, readings
from retorch.tensors.from_r import Place, to_tensor

_DEEPEST = 64


@entry_point(repeatable=True)
def move(value: object, device: object, dtype: object) -> object:
    """Moves one thing. A dtype applies to a tensor or to R data whatever their type."""
    target, wanted = _target(device), dtypes.resolve(dtype)
    if isinstance(value, torch.Tensor):
        return readings.copied(dtypes.converted(value, target, wanted), value)
    if as_vector(value) or isinstance(value, str | ROther | RFrame | RSparse):
        return to_tensor(value, "x", Place(target, may_round=wanted is not None), wanted)
    if not isinstance(value, torch.optim.Optimizer | Mapping | list | tuple) and not hasattr(value, "to"):
        hint = "It takes tensors, modules, optimizers, R arrays, and lists of them."
        raise RetorchError("argument", f"Cannot move {describe(value)} to a device.", hint)
    return move_part(value, target, wanted)


@entry_point(repeatable=True)
def move_part(value: Any, device: object, dtype: object, depth: int = 0) -> Any:
    """Moves a part of a collection. As in a module, a float dtype leaves labels and masks as they are."""
    if depth > _DEEPEST:
        raise RetorchError("argument", f"Cannot follow lists nested more than {_DEEPEST} deep.")
    target, wanted = _target(device), dtypes.resolve(dtype)
    if isinstance(value, RVector | RFrame | RSparse):
        precision = dtypes.real_float(wanted) if wanted else None
        value = to_tensor(value, "x", Place(target, precision, wanted is not None), None if precision else wanted)
    if isinstance(value, torch.Tensor):
        keeps_dtype = wanted is not None and dtypes.is_inexact(wanted) and not value.is_floating_point()
        return readings.copied(dtypes.converted(value, target, None if keeps_dtype else wanted), value)
    if isinstance(value, torch.nn.Module):
        return dtypes.converted(value, target, wanted)
    if isinstance(value, torch.optim.Optimizer):
        _move_optimizer(value, target, wanted)
    elif isinstance(value, MutableMapping):
        for key in list(value):
            value[key] = move_part(value[key], target, wanted, depth + 1)
    elif hasattr(value, "to") and not isinstance(value, type):
        for step in (target, wanted):
            value = value if step is None else value.to(step)
    elif type(value) in (list, tuple):
        return type(value)(move_part(item, target, wanted, depth + 1) for item in value)
    return value


@entry_point(repeatable=True)
def devices_of(value: object) -> list[str]:
    found = dict.fromkeys(selection.label(held.device) for held in held_tensors(value))
    return list(found) or ["cpu"]


def held_tensors(value: object, depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield from value.parameters()
        yield from value.buffers()
    elif isinstance(value, torch.optim.Optimizer):
        for group in value.param_groups:
            yield from group["params"]
        for state in value.state.values():
            yield from held_tensors([held for name, held in state.items() if name != "step"])
    elif depth < _DEEPEST:
        items = value.values if isinstance(value, RNamedList) else value
        items = list(items.values()) if isinstance(items, Mapping) else items
        if isinstance(items, list | tuple):
            for item in items:
                yield from held_tensors(item, depth + 1)


def _target(device: object) -> torch.device | None:
    return None if device is None else selection.resolve(device)


def _move_optimizer(optimizer: torch.optim.Optimizer, device: torch.device | None, dtype: torch.dtype | None) -> None:
    for group in optimizer.param_groups:
        # PyTorch wants the step count on the CPU, except in these two modes.
        step_moves = group.get("capturable") or group.get("fused")
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            for name, held in state.items():
                if name != "step":
                    state[name] = move_part(held, device, dtype)
                elif step_moves:
                    state[name] = move_part(held, device, None)
