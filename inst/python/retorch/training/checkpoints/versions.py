"""Checkpoints of earlier releases, in the terms of this one. R/fit-versions.R does the same for their columns.

A run keeps `reads_as`, the version under which it began, since it has to go on with its data read as it was then.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from retorch.training.config import Config, Data
from retorch.training.objectives import losses
from retorch.training.pipeline import Outcome
from retorch.training.planning import scaling

READS_AS = 3


def migrated(found: dict[str, Any]) -> dict[str, Any]:
    if found["version"] > 1:
        return dict(found)
    # It has no pipeline, and it knew no weights or offsets.
    known = found["identity"]
    known |= {name: sorted(known[name]) for name in ("set of training rows", "set of validation rows") if name in known}
    known |= {
        "starting fit": [],
        "set of weights": [],
        "offset": [],
        "set of class weights": [],
        "`monitor`": None,
        "`standardise`": None,
    }
    return {**found, "reads_as": 1, "pipeline": None, "best_of_loss": None}


def data_as_read(data: Data, config: Config, reads_as: int) -> Data:
    """Version 1 took no integers for labels, and standardised a data frame's outcome under a distance alone."""
    if reads_as < 3 and data.design:
        data = replace(data, design=replace(data.design, is_plain=True))
    if reads_as > 1:
        return data
    data, loss = replace(data, has_labels=False), losses.resolve(config.loss, [])
    if data.standardise_outcome is not None:
        return data
    if data.targets[0].levels or not (loss is None or isinstance(loss, losses.DISTANCES)):
        return replace(data, standardise_outcome=False)
    standard = scaling.of_outcome(data.training.blocks(), 0)
    return replace(data, outcomes=[Outcome("numbers", "", "identity", scaling=standard)])


def add_loss_parameters(state: dict[str, Any], optimizer: torch.optim.Optimizer) -> None:
    """Version 1 did not train them. They start with no state, and L-BFGS forgets what it had for fewer."""
    stored, count = state["param_groups"][0]["params"], sum(len(group["params"]) for group in state["param_groups"])
    added = range(count, count + len(optimizer.param_groups[0]["params"]) - len(stored))
    stored.extend(added)
    if added and isinstance(optimizer, torch.optim.LBFGS):
        state["state"] = {}
