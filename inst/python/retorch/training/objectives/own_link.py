"""Asks a loss of the user's own whether it reads a model's raw output as logits, as predict() does."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from retorch.training.config import Note
from retorch.training.data.batches import like, parts_of
from retorch.training.objectives.objective import Objective, Scored

LossAt = Callable[[Tensor, Tensor], float]


def notes_on(objective: Objective, scored: Scored) -> list[Note]:
    notes = []
    outputs, targets = objective.heads(scored.output), parts_of(scored.target)
    for index, criterion in enumerate(objective.criteria):
        output, target, outcome = outputs[index], targets[index], criterion.outcome
        if not (criterion.is_own and outcome.classes and outcome.output == "scores" and output.dim() < 3):
            continue

        def loss_at(values: Tensor, labels: Tensor, index: int = index) -> float:
            changed = [labels if place == index else each for place, each in enumerate(targets)]
            batch = scored._replace(target=like(scored.target, changed), offset=None)
            return objective.mean_loss([objective.with_head(batch, index, values)])

        if _takes_probabilities(loss_at, output, target, criterion.indicators(output, target).reshape(output.shape)):
            layer = "nn$Sigmoid()" if outcome.kind == "two_classes" else "nn$Softmax(dim = -1)"
            text = "The loss reads the model's output as probabilities, but `predict()` reads it as logits."
            notes.append(Note(f"{text} End the model in `{layer}`.", "link"))
        elif outcome.kind == "two_classes" and not _takes_log_odds(loss_at, output, target):
            text = "Under this loss the model's output is not the log of the odds, so the predicted probabilities are"
            notes.append(Note(f"{text} only a ranking. For another link, such as probit, end the model in it."))
    return notes


def _takes_probabilities(loss_at: LossAt, output: Tensor, target: Tensor, ideal: Tensor) -> bool:
    """As a squared error does: it vanishes at 0 and 1, and grows past them."""
    at_half = loss_at(torch.full_like(ideal, 0.5), target)
    if not 0 <= loss_at(ideal, target) < at_half / 100:
        return False
    # Only a loss that has taken values outside 0 to 1 is given more of them.
    return bool(((output >= 0) & (output <= 1)).all()) or loss_at(3 * ideal - 1, target) > at_half / 10


def _takes_log_odds(loss_at: LossAt, output: Tensor, target: Tensor) -> bool:
    """A score is best where the pulls of the two classes on it balance, which gives the odds that it stands for."""

    def pull(score: float, label: int) -> float:
        losses = [
            loss_at(torch.full_like(output, score + step), torch.full_like(target, label)) for step in (-0.1, 0.1)
        ]
        return losses[1] - losses[0]

    pulls = [pull(1, 0), -pull(1, 1), pull(-1, 0), -pull(-1, 1)]
    # Weights on the classes shift the odds, and leave this slope alone.
    return min(pulls) > 0 and abs(math.log(pulls[0] / pulls[1] / (pulls[2] / pulls[3])) / 2 - 1) < 0.25
