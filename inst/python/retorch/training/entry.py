"""What R calls for a fit. These take R's values as they are, where a call of a method would convert them."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from retorch.entry_points import entry_point
from retorch.rvalues import RFunction, RNamedList
from retorch.tensors.creation import place_of
from retorch.training import records
from retorch.training.config import Config, Data
from retorch.training.fit import Fit


@entry_point()
def new_scope() -> contextlib.ExitStack:
    """R has it before the fit begins, so that no Ctrl-C can come between taking a thing and arranging its return."""
    return contextlib.ExitStack()


@entry_point()
def begin(config: RNamedList, scope: contextlib.ExitStack) -> dict[str, Any]:
    fit = Fit(records.read(Config, config), scope)
    return {"fit": fit, "seed": fit.seed, "reads_as": fit.reads_as, "is_main": fit.world.is_main_process}


@entry_point()
def load(fit: Fit, data: RNamedList) -> None:
    fit.load(records.read(Data, data))


@entry_point()
def start(
    fit: Fit,
    model: object,
    r_code: str | None,
    former_digests: list[str | None],
    r_values: list[str],
    *for_fields: RFunction,
) -> dict[str, Any]:
    loop = fit.start(model, r_code, former_digests, r_values, for_fields)
    return {
        "device": loop.device_label,
        "history": loop.columns(),
        "processes": fit.world.world_size,
        "notes": records.write(fit.take_notes()),
    }


@entry_point()
def result(fit: Fit) -> Any:
    return records.write(fit.result())


@entry_point()
def holds_doubles(model: torch.nn.Module) -> bool:
    return place_of(model).precision == torch.float64
