"""Checkpoints of earlier releases, in the terms of this one. R/fit-versions.R does the same for their columns.

A run keeps `reads_as`, the version under which it began, since it has to go on with its data read as it was then.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from retorch.training.config import Config, Data
from retorch.training.objectives import losses
from retorch.training.pipeline import Outcome, Pipeline, Scaling
from retorch.training.planning import scaling

READS_AS = 3


def migrated(found: dict[str, Any]) -> dict[str, Any]:
    if found["version"] > 2:
        return dict(found)
    known = found["identity"]
    # Before `accumulate`, each batch was a step, and the kind of a scheduler said what it counts.
    is_cyclic = known.get("scheduler") in ("OneCycleLR", "CyclicLR")
    known |= {"`accumulate`": 1, "unit of the schedule": "steps" if is_cyclic else "epochs"}
    if found["version"] == 2:
        return dict(found)
    # It has no pipeline, and it knew no weights or offsets.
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


def data_as_read(data: Data, reads_as: int) -> Data:
    """Version 1 took no integers for labels, and version 2 had a plainer network for pt_mlp()."""
    if reads_as < 3 and data.design:
        data = replace(data, design=replace(data.design, is_plain=True))
    return replace(data, has_labels=False) if reads_as == 1 else data


def pipeline_of_version_1(data: Data, config: Config) -> Pipeline:
    """It standardised a data frame alone, and its outcome only under a distance."""
    loss = losses.resolve(config.loss, [])
    is_distance = not data.targets[0].levels and (loss is None or isinstance(loss, losses.DISTANCES))
    standard = scaling.of_outcome(data.training.blocks(), 0) if data.is_frame and is_distance else None
    inputs: list[Scaling | None] = [scaling.of_input(data.training, 0, None, is_centred=True)] if data.is_frame else []
    return Pipeline(inputs, [Outcome("numbers", "", "identity", scaling=standard)])


def mixes_risk_sets(reads_as: int) -> bool:
    """Up to version 2, a Cox model took its rows in their order, and each piece of a batch had its own risk sets."""
    return reads_as > 2


def add_loss_parameters(state: dict[str, Any], optimizer: torch.optim.Optimizer) -> None:
    """Version 1 did not train them. They start with no state, and L-BFGS forgets what it had for fewer."""
    stored, count = state["param_groups"][0]["params"], sum(len(group["params"]) for group in state["param_groups"])
    added = range(count, count + len(optimizer.param_groups[0]["params"]) - len(stored))
    stored.extend(added)
    if added and isinstance(optimizer, torch.optim.LBFGS):
        state["state"] = {}
