"""Decides what an outcome is, from the data, the loss and the model's output for one batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from retorch.conditions import RetorchError
from retorch.models.cox import CoxLoss
from retorch.training import calling
from retorch.training.config import Note, Target
from retorch.training.objectives import losses
from retorch.training.objectives.criterion import wrong_shape
from retorch.training.objectives.losses import Loss, QuantileLoss
from retorch.training.pipeline import Outcome
from retorch.training.planning import activations
from retorch.training.planning.activations import Range


@dataclass
class Head:
    """One head of the model, tried on one batch in evaluation mode."""

    output: Any
    target: Tensor
    all_targets: Tensor  # those of the table's sample, or else that batch's
    run: Callable[[bool], Tensor]  # gives the output again, in training mode or not

    @cached_property
    def range(self) -> Range:
        return activations.range_of(self.output, lambda: self.run(False))


def decide(target: Target, loss: Loss | None, head: Head, notes: list[Note]) -> tuple[Outcome, Loss]:
    """Everything but the scaling. `loss` is None for the default, which comes back with the outcome."""
    if not isinstance(head.output, Tensor) and losses.is_own(loss):
        return Outcome("numbers", losses.name_of(loss), "identity", target.name), loss
    output = calling.as_tensor(head.output)
    is_cumulative = target.is_ordered and len(target.levels) > max(output[0].numel(), 2)
    if is_cumulative and losses.is_own(loss):
        notes.append(
            Note("The model has fewer outputs than the outcome has levels, so `predict()` gives those outputs.")
        )
        return Outcome("numbers", losses.name_of(loss), "identity", target.name), loss
    levels = [] if target.are_levels_inferred and isinstance(loss, losses.FOR_NUMBERS) else target.levels
    kind = _kind(target, levels, loss, output, head.target)
    if kind == "survival":
        loss = CoxLoss(has_strata=target.columns[-1:] == ["strata"])
    loss = losses.NAMED[losses.DEFAULTS[kind]]() if loss is None else loss
    is_log_rate = isinstance(loss, nn.PoissonNLLLoss) and loss.log_input
    link = {"classes": "softmax", "two_classes": "sigmoid"}.get(kind, "exp" if is_log_rate else "identity")
    outcome = Outcome(kind, losses.name_of(loss), link, target.name, levels=levels)
    if kind in ("classes", "two_classes"):
        _count_classes(outcome, target, head, notes)
        _read_output(outcome, loss, head, notes)
    elif isinstance(loss, QuantileLoss | CoxLoss):
        outcome.quantiles = list(loss.probabilities) if isinstance(loss, QuantileLoss) else []
        if outcome.quantiles and head.target.dim() > 2:
            raise wrong_shape(output, head.target, "For quantiles, make the outcome a matrix.")
        outcome.columns = head.target[0].numel() if outcome.quantiles else 1
        wanted = outcome.columns * len(outcome.quantiles) or 1
        if output.numel() != wanted * len(head.target):
            hint = f"For this outcome, the loss {outcome.loss} takes a model with {wanted} output{'s' * (wanted > 1)}."
            raise wrong_shape(output, head.target, hint)
    elif is_log_rate and head.range.low >= 0:
        text = 'The model\'s output is never negative, and the loss "poisson" reads it as the log of a rate.'
        notes.append(Note(f"{text} No rate below 1 can be predicted: end the model in a linear layer.", "link"))
    if outcome.is_counts and type(loss) is nn.NLLLoss:
        loss = nn.CrossEntropyLoss(loss.weight, reduction=loss.reduction)
    return outcome, loss


def _kind(target: Target, levels: list[str], loss: Loss | None, output: Tensor, values: Tensor) -> str:
    if isinstance(loss, losses.FOR_NUMBERS) and levels:
        raise RetorchError("argument", f"The outcome is a factor, and the loss {losses.name_of(loss)} is for numbers.")
    if isinstance(loss, CoxLoss):
        return "survival"
    if target.is_survival and not losses.is_own(loss):
        hint = "Leave `loss` out for a Cox model, or write a loss that reads the status."
        raise RetorchError(
            "argument", "The outcome is a survival time, and this loss would ignore its censoring.", hint
        )
    if isinstance(loss, losses.FOR_NUMBERS) or target.is_survival:
        return "quantiles" if isinstance(loss, QuantileLoss) else "numbers"
    # R's tokens are doubles as often as not, and a further dimension can only be the vocabulary.
    is_sequence = (
        loss is None and output.dim() == values.dim() + 1 > 2 and torch.equal(values, values.long().to(values))
    )
    is_discrete = bool(levels) or not values.is_floating_point() or is_sequence
    has_scores = output.numel() > values.numel() and output.dim() > 1
    if isinstance(loss, losses.FOR_CLASSES) or (
        is_discrete and has_scores and not isinstance(loss, losses.FOR_TWO_CLASSES)
    ):
        return "classes"
    is_binary = isinstance(loss, losses.FOR_TWO_CLASSES) or levels or values.dtype == torch.bool
    return "two_classes" if is_binary else "numbers"


def is_soft(outcome: Outcome, head: Head) -> bool:
    """Whether the target has a column for each class, of probabilities or of counts."""
    return outcome.kind == "classes" and head.target.shape == head.output.shape and outcome.classes > 1


def _count_classes(outcome: Outcome, target: Target, head: Head, notes: list[Note]) -> None:
    output = head.output
    if outcome.kind == "classes":
        outcome.class_dim = _class_dim(output, head.target, notes)
        outcome.classes = output.shape[outcome.class_dim] if output.dim() > 1 else 1
    else:
        outcome.classes = 2
    if is_soft(outcome, head):
        outcome.is_counts = bool((head.all_targets > 1).any()) or not head.target.is_floating_point()
        outcome.levels = target.columns if len(target.columns) == outcome.classes else []
    elif target.are_levels_inferred and outcome.levels and outcome.classes != len(outcome.levels):
        text = f"The data set names {len(outcome.levels)} classes, but the model has {outcome.classes}."
        notes.append(Note(f"{text} Predictions are labels from 0, without those names.", "levels"))
        outcome.levels = []
    elif outcome.levels and outcome.classes > len(outcome.levels):
        message = f"The model has {outcome.classes} outputs, but the outcome has {len(outcome.levels)} levels."
        raise RetorchError("shape", message, "Give it one output for each level.")


def _class_dim(output: Tensor, target: Tensor, notes: list[Note]) -> int:
    """PyTorch's losses want the classes second, and a sequence model has them last."""
    if output.dim() < 3 or output.shape == target.shape:
        if output.shape != target.shape and target.numel() != len(target):
            raise wrong_shape(output, target, "Give it one output for each column of counts.")
        return 1
    is_second, is_last = output.shape[:1] + output.shape[2:] == target.shape, output.shape[:-1] == target.shape
    if not (is_second or is_last):
        raise wrong_shape(output, target, "Give it a score for each class at each position: batch x time x classes.")
    if not (is_second and is_last):
        return 1 if is_second else -1
    if (found := activations.class_dim_of(output)) is None:
        text = "The second and the last dimension of the output could both be the classes. The second is taken."
        notes.append(Note(f"{text} If it is the last, end `forward` in `$movedim(-1, 1)`.", "link"))
    return found or 1


def _read_output(outcome: Outcome, loss: Loss, head: Head, notes: list[Note]) -> None:
    output = head.output
    form = _form(outcome, output, lambda: head.range)
    if isinstance(loss, nn.BCELoss):
        if not _within(output, 0, 1):
            hint = 'End the model in `nn$Sigmoid()`, or use `loss = "bce"`, which takes logits.'
            raise RetorchError("argument", "BCELoss takes probabilities, and the model gives other numbers.", hint)
        outcome.output = outcome.training_output = "probs"
    elif form != "scores":
        # Some models apply their softmax in evaluation alone.
        again = head.run(True)
        outcome.output = form
        outcome.training_output = _form(outcome, again, lambda: activations.range_of(again, lambda: head.run(True)))
    if outcome.kind == "two_classes" and len(output) > 1 and _within(output, 1, 1) and head.range.low == 1:
        hint = "End it in `nn$Sigmoid()`, or give it two outputs."
        raise RetorchError("argument", "The model always gives 1, as a softmax of one output does.", hint)
    elif outcome.output == "scores" and output.dim() < 3 and not losses.is_own(loss):
        low, high = head.range
        if 0 < high - low < 5 or (outcome.kind == "two_classes" and low >= 0):
            text = f"The model's output stays between {low:.3g} and {high:.3g}, and is read as logits, so some"
            notes.append(Note(f"{text} probabilities cannot be reached. End the model in a linear layer.", "link"))


def _form(outcome: Outcome, output: Any, range_of: Callable[[], Range]) -> str:
    """The logarithms of several classes' probabilities are scores like any others."""
    if not isinstance(output, Tensor):
        return "scores"
    if outcome.kind == "classes" and output.dim() > 1 and activations.sums_to_one(output, outcome.class_dim):
        return "probs"
    if _within(output, 0, 1) and range_of().is_probability:
        return "probs"
    if outcome.kind == "two_classes" and _within(output, -torch.inf, 0):
        low, high = range_of()
        return "log_probs" if low < high <= 0 else "scores"
    return "scores"


def _within(values: Tensor, low: float, high: float) -> bool:
    return bool(((values >= low) & (values <= high)).all())
