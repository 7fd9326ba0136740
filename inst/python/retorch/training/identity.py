"""What tells one fit from another, so that a checkpoint of something else is refused."""

from __future__ import annotations

import zlib
from typing import Any

import torch

from retorch.training.datasets import Arrays

# These say how an optimizer computes, and not what.
_IMPLEMENTATION = ("foreach", "fused", "capturable", "differentiable", "initial_lr")


def of_model(model: torch.nn.Module) -> list[str]:
    layers = [
        f"{name} {type(layer).__name__}({layer.extra_repr()}) {getattr(layer, 'r_source', '')}"
        for name, layer in model.named_modules()
    ]
    weights = model.state_dict().items()
    return layers + [f"{name} {list(value.shape)}" for name, value in weights if isinstance(value, torch.Tensor)]


def of_data(data: object) -> list[str]:
    """Of data that is not in memory, nothing is known without reading it."""
    return [_checksum(part) for part in data.parts] if isinstance(data, Arrays) else []


def of_settings(loss: object) -> dict[str, Any]:
    if not isinstance(loss, torch.nn.Module):
        return {"kind": "the default" if loss is None else "a function"}
    buffers = {name: [_checksum(value.float())] for name, value in loss.named_buffers()}
    settings = {name: value for name, value in _plain(vars(loss)).items() if name != "training"}
    return {"kind": type(loss).__name__, **settings, **buffers}


def of_optimizer(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    described = {"kind": type(optimizer).__name__}
    for number, group in enumerate(optimizer.param_groups, 1):
        settings = _plain({**group, "lr": float(group.get("initial_lr", group["lr"]))})
        where = f" in group {number}" if number > 1 else ""
        described |= {name + where: value for name, value in settings.items() if name not in _IMPLEMENTATION}
    return described


def difference(then: Any, now: Any) -> str | None:
    """None if they are the same, and else what can be said of it. Settings come and go between PyTorch's releases."""
    if isinstance(then, dict):
        name = next((name for name in now if then.get(name, now[name]) != now[name]), None)
        return name and (difference(then[name], now[name]) or "").replace(": it", f": its {name}", 1)
    if then == now:
        return None
    return "" if isinstance(now, list) else f": it was {_in_r(then)}, and is now {_in_r(now)}"


def _in_r(value: object) -> object:
    return "NULL" if value is None else str(value).upper() if isinstance(value, bool) else value


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    def is_plain(value: object) -> bool:
        return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)

    return {name: value for name, value in settings.items() if is_plain(value) and not name.startswith("_")}


def _checksum(tensor: torch.Tensor) -> str:
    raw = tensor.cpu().contiguous().flatten().view(torch.uint8).numpy()
    return f"{list(tensor.shape)} {zlib.crc32(raw.data)}"
