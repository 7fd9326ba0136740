"""Finds which argument or parameter of a failed call is on which device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch

from retorch.rvalues import RNamedList

_DEPTH = 3
_ITEMS = 1000


@dataclass
class Placement:
    slot: int  # the place among the R call's arguments, from 1; 0 is the object that was called
    role: str  # model, parameter, attribute, state, generator or input
    device: str
    part: str = ""  # the path from the argument to the tensor, or the parameter's name
    movable: bool = True  # a CPU scalar mixes with any device, so it is not at fault


def mismatch_facts(owner: object, arguments: list[Any]) -> dict[str, object]:
    """The devices in play, the one to gather on, and the placements that R puts into words."""
    found = [place for slot, value in enumerate([owner, *arguments]) for place in _places(slot, value, "", _DEPTH)]
    if len({place.device for place in found if place.movable}) > 1:
        found = [place for place in found if place.movable]
    devices = list(dict.fromkeys(place.device for place in found))
    if len(devices) < 2:
        return {}
    # An optimizer's state follows its parameters. Anything else goes to the GPU, which is why it was there.
    follows_parameters = any(place.role == "state" for place in found)
    target = devices[0] if follows_parameters else next(device for device in devices if device != "cpu")
    distinct = {(place.slot, place.role, place.device): place for place in reversed(found)}
    placements = [asdict(place) for place in sorted(distinct.values(), key=found.index)]
    return {"devices": devices, "target_device": target, "placements": placements}


def _places(slot: int, value: object, path: str, depth: int) -> Iterator[Placement]:
    if isinstance(value, torch.Tensor):
        yield Placement(slot, "input", str(value.device), path, value.dim() > 0 or value.device.type != "cpu")
    elif isinstance(value, torch.Generator):
        yield Placement(slot, "generator", str(value.device), path)
    elif isinstance(value, torch.nn.Module):
        yield from _module_places(slot, value)
    elif isinstance(value, torch.optim.Optimizer):
        for parameter, state in value.state.items():
            for name, held in state.items():
                if isinstance(held, torch.Tensor) and name != "step" and held.device != parameter.device:
                    yield Placement(slot, "parameter", str(parameter.device))
                    yield Placement(slot, "state", str(held.device), name)
    elif isinstance(value, RNamedList):
        yield from _places(slot, dict(zip(value.names, value.values, strict=True)), path, depth)
    elif depth and isinstance(value, Mapping):
        for key in list(value)[:_ITEMS]:
            yield from _places(slot, value[key], f"{path}${key}", depth - 1)
    elif depth and isinstance(value, list | tuple):
        for index, item in enumerate(value[:_ITEMS], 1):
            yield from _places(slot, item, f"{path}[[{index}]]", depth - 1)


def _module_places(slot: int, module: torch.nn.Module) -> Iterator[Placement]:
    held = {name: str(tensor.device) for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    if len(set(held.values())) == 1:
        yield Placement(slot, "model", next(iter(held.values())))
    else:
        yield from (Placement(slot, "parameter", device, name) for name, device in held.items())
    for prefix, layer in module.named_modules():
        for name, value in vars(layer).items():
            if isinstance(value, torch.Tensor) and value.dim() > 0 and str(value.device) not in held.values():
                yield Placement(slot, "attribute", str(value.device), f"{prefix}.{name}".lstrip("."))
