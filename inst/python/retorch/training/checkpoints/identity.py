"""What tells one fit from another, so that a checkpoint of something else is refused."""

from __future__ import annotations

import inspect
import zlib
from typing import Any

import torch

from retorch.entry_points import entry_point
from retorch.tensors.to_r import dense
from retorch.training.config import Config
from retorch.training.data.batches import Batch, parts_of
from retorch.training.data.datasets import Examples
from retorch.training.data.sources import Weighted
from retorch.training.data.sparse import SparseRows
from retorch.training.data.spool import Spool
from retorch.training.loop.epochs import Loop
from retorch.training.loop.method import ALL_ROWS
from retorch.training.objectives import losses

# These say how an optimizer computes, and not what.
_IMPLEMENTATION = ("foreach", "fused", "capturable", "differentiable", "initial_lr")
# Those of a scheduler's settings that do not follow from `epochs`.
_DECAY = ("gamma", "step_size", "factor", "patience")
_SUM = " sum "
_ROUNDING = 1e-13  # for each value, as a share of the largest in its column


def _is_number(owner: object, name: str) -> bool:
    return isinstance(getattr(owner, name, None), int | float)


def _functions_of(model: torch.nn.Module) -> list[str]:
    """An activation that is kept in a field is no layer."""
    return [
        f"{name} {value.__name__}"
        for layer in model.modules()
        for name, value in vars(layer).items()
        if inspect.isroutine(value) and hasattr(value, "__name__")
    ]


def of_model(model: torch.nn.Module) -> list[str]:
    layers = [
        f"{name} {type(layer).__name__}({layer.extra_repr()}) {getattr(layer, 'r_source', '')}"
        for name, layer in model.named_modules()
    ]
    weights = model.state_dict().items()
    return layers + [f"{name} {list(value.shape)}" for name, value in weights if isinstance(value, torch.Tensor)]


@entry_point()
def of_objects(objects: list[Any]) -> str:
    """Of those that R code reads from outside. What training changes in them cannot count."""

    def described(value: Any) -> object:
        if isinstance(value, torch.nn.Module):
            return of_model(value)
        if isinstance(value, torch.Tensor):
            return list(value.shape) if value.requires_grad else _checksum(dense(value))
        return getattr(value, "__name__", type(value).__name__)

    return str(list(map(described, objects)))


def of_data(sets: list[object]) -> dict[str, Any]:
    """Of the training rows, and the validation rows. fingerprints.py knows those of a data set."""
    wholes = [
        each.whole if isinstance(each, Examples) else each.checksums() if isinstance(each, Spool) else None
        for each in (*sets, None)[:2]
    ]
    parts = [{role: _fingerprint(part) for role, part in _by_role(each).items()} if each else {} for each in wholes]
    sums = [sorted(each.values()) for each in parts]
    weights = [each.weights for each in sets if isinstance(each, Weighted)] + [each.weights for each in wholes if each]
    return {
        "use of `validation`": len(sets) > 1,
        "set of training rows": sums[0],
        "set of validation rows": sums[1],
        "set of weights": [_fingerprint(each) for each in weights if each is not None],
        "offset": [_fingerprint(each.offset) for each in wholes if each and each.offset is not None],
        # The same parts may have changed places.
        **{f"training {role}": [each] for role, each in parts[0].items()},
        **{f"validation {role}": [each] for role, each in parts[1].items()},
    }


def _by_role(whole: Batch) -> dict[str, Any]:
    return {
        f"{side} {name}": part
        for side, value in (("input", whole.inputs), ("outcome", whole.target))
        for name, part in (value.items() if isinstance(value, dict) else enumerate(parts_of(value), 1))
    }


def of_run(config: Config, loop: Loop, r_code: str | None, original: torch.nn.Module | None) -> dict[str, Any]:
    named = config.loss if isinstance(config.loss, dict) else {"": config.loss}
    settings = {name: of_settings(losses.resolve(loss, config.quantiles)) for name, loss in named.items()}
    scheduler = loop.schedule.scheduler
    return {
        "model": of_model(loop.stepper.model),
        "model's code": [r_code, *_functions_of(loop.stepper.model)],
        "starting fit": [_checksum(each.detach()) for each in original.parameters()] if original is not None else [],
        "loss": settings.get("", settings) | {"code": [config.loss_digest], "constants": [config.loss_constants]},
        "optimizer": of_optimizer(loop.stepper.optimizer),
        "scheduler": type(scheduler).__name__ if scheduler else "none",
        "schedule": {name: getattr(scheduler, name) for name in _DECAY if _is_number(scheduler, name)},
        "unit of the schedule": "steps" if loop.schedule.counts_steps else "epochs",
        "batch size": config.batch_size,
        "`accumulate`": loop.steps.accumulate or ALL_ROWS,
        "use of `shuffle`": config.shuffle,
        "`clip`": config.clip,
        "precision": config.precision,
        "use of `patience`": config.patience is not None,
        "`standardise`": config.standardise,
        "`monitor`": config.monitor and [config.monitor, loop.monitor.is_maximised],
        "set of class weights": [f"{name} {weight}" for name, weight in sorted(config.class_weights.items())],
    }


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
    if then == now or _are_close(then, now):
        return None
    return "" if isinstance(now, list) or isinstance(then, list) else f": it was {_in_r(then)}, and is now {_in_r(now)}"


def _in_r(value: object) -> object:
    return "NULL" if value is None else str(value).upper() if isinstance(value, bool) else value


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    def is_plain(value: object) -> bool:
        return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)

    return {name: value for name, value in settings.items() if is_plain(value) and not name.startswith("_")}


def _checksum(tensor: torch.Tensor) -> str:
    raw = tensor.cpu().contiguous().flatten().view(torch.uint8).numpy()
    return f"{list(tensor.shape)} {zlib.crc32(raw.data)}"


def _fingerprint(tensor: torch.Tensor | SparseRows | str) -> str:
    """Doubles also get a weighted sum, since the last bits of poly() and its kin differ between processors."""
    if isinstance(tensor, str):
        return tensor
    if isinstance(tensor, SparseRows):
        return " ".join(map(_checksum, (tensor.starts, tensor.columns, tensor.values)))
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse().coalesce()
        return f"{_checksum(entries.indices())} {_checksum(entries.values())}"
    if tensor.dtype != torch.float64 or not tensor.numel():
        return _checksum(tensor)
    rows = tensor.cpu().reshape(len(tensor), -1)
    scales = torch.maximum(rows.amax(0), -rows.amin(0)).clamp(min=1e-300)
    by_row, by_column = (2 + torch.arange(size, dtype=torch.float64).square().sin() for size in rows.shape)
    total = (by_row @ rows / scales + scales.log()) @ by_column
    return f"{_checksum(tensor)}{_SUM}{total.item()!r} {tensor.numel() * _ROUNDING!r}"


def _are_close(then: object, now: object) -> bool:
    """For two lists of fingerprints, in any order. An older checkpoint has their checksums alone."""
    if not (isinstance(then, list) and isinstance(now, list) and any(_SUM in str(each) for each in now)):
        return False
    left = list(then)
    for each in now:
        if (match := next((other for other in left if _is_close(other, each)), None)) is None:
            return False
        left.remove(match)
    return not left


def _is_close(then: str, now: str) -> bool:
    (old, _, old_sum), (new, _, new_sum) = then.partition(_SUM), now.partition(_SUM)
    if not (old_sum and new_sum and old.rpartition(" ")[0] == new.rpartition(" ")[0]):
        return old == new
    total, tolerance = map(float, new_sum.split())
    return old == new or abs(float(old_sum.split()[0]) - total) <= tolerance
