"""Decides how to train where the user has left that open. A run that resumes goes on as it began."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from retorch.training.config import Config, Note
from retorch.training.loop.solver import Solver
from retorch.training.pipeline import Outcome
from retorch.training.planning.intercept import only_linear

ALL_ROWS = "all rows"


def layer_to_solve(
    model: nn.Module, outcomes: list[Outcome], config: Config, checkpoint: dict[str, Any] | None
) -> nn.Linear | None:
    """None unless the model is one linear layer, and nobody has chosen the optimizer or the epochs."""
    if "optimizer" not in config.left_out or len(outcomes) > 1:
        return None
    if checkpoint:
        is_wanted = checkpoint["identity"]["optimizer"]["kind"] == Solver.__name__
    else:
        is_wanted = "epochs" in config.left_out and config.scheduler is None and config.patience is None
    layer = only_linear(model, outcomes[0]) if is_wanted else None
    # Dropout is a penalty that only random steps apply.
    has_dropout = any(isinstance(each, nn.Dropout) and each.p for each in model.modules())
    is_plain = layer and isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad and not has_dropout
    return layer if is_plain else None


def notes_on_solving(config: Config, is_mixed: bool, is_trained_further: bool) -> list[Note]:
    given = {
        "lr": config.lr,
        "batch_size": "batch_size" not in config.left_out,
        "accumulate": config.accumulate > 1,
        "clip": config.clip,
        "precision": is_mixed,
    }
    notes = []
    if names := " or ".join(f"`{name}`" for name, is_given in given.items() if is_given):
        text = f"One linear layer is solved to convergence on all the rows, without regard to {names}."
        notes.append(Note(f"{text} To train it in steps, give `epochs` or `optimizer`."))
    if is_trained_further:
        text = "A linear model is solved anew, so only the rows of this call count. To add rows to the earlier ones,"
        notes.append(Note(f"{text} give them all together, or as a function of chunks."))
    return notes


def batches_a_step(optimizer: torch.optim.Optimizer, config: Config, checkpoint: dict[str, Any] | None) -> int | None:
    """None for all of them, which L-BFGS takes unless it is told otherwise."""
    is_open = "batch_size" in config.left_out and config.accumulate == 1
    is_open = is_open and (not checkpoint or checkpoint["identity"]["`accumulate`"] == ALL_ROWS)
    takes_all = isinstance(optimizer, Solver) or (isinstance(optimizer, torch.optim.LBFGS) and is_open)
    return None if takes_all else config.accumulate
