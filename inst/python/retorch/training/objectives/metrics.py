"""The built-in metrics, and the columns of the history that they and the user's own fill."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.tensors.dtypes import full_precision
from retorch.training.data.batches import along_rows
from retorch.training.objectives.criterion import Criterion
from retorch.training.objectives.losses import quoted

_FOR_CLASSES = ("accuracy", "auc", "log_loss")
NAMES = (*_FOR_CLASSES, "mae", "rmse")
HIGHER_IS_BETTER = ("accuracy", "auc")
_TAKEN = ("epoch", "loss", "lr")


@dataclass(frozen=True)
class BuiltIn:
    name: str
    head: int


Metrics = dict[str, Callable[..., Any] | BuiltIn]


def check(metrics: dict[str, Any]) -> None:
    for name, metric in metrics.items():
        if isinstance(metric, str) and metric not in NAMES:
            raise RetorchError("argument", f'There is no metric "{metric}".', f"Use {quoted(NAMES)}, or a function.")
        if not name or name in _TAKEN or name.startswith("valid_") or not (isinstance(metric, str) or callable(metric)):
            raise RetorchError("argument", "Each function in `metrics` needs a name of its own.")


def columns_for(metrics: dict[str, Any], criteria: list[Criterion]) -> Metrics:
    """With several heads, a built-in metric has a column for each outcome that it suits."""
    columns: Metrics = {}
    for label, metric in metrics.items():
        if not isinstance(metric, str):
            columns[label] = metric
            continue
        kinds = ("classes", "two_classes") if metric in _FOR_CLASSES else ("numbers",)
        suited = {index: each.outcome.name for index, each in enumerate(criteria) if each.outcome.kind in kinds}
        if not suited:
            kind = criteria[0].outcome.kind.replace("_", " ")
            raise RetorchError("argument", f'The metric "{metric}" does not suit an outcome of {kind}.')
        columns |= {f"{head}_{label}" if head else label: BuiltIn(metric, index) for index, head in suited.items()}
    return columns


def sums(name: str, criterion: Criterion, output: Any, target: Tensor, extras: Any, is_training: bool) -> list[Tensor]:
    """What a batch adds above and below the line of a metric that is a mean. `extras` is its weights and offset."""
    weights, offset = extras
    if not isinstance(output, Tensor) or (name in ("mae", "rmse") and output.numel() != target.numel()):
        raise RetorchError("argument", f'The metric "{name}" needs one output for each value of the outcome.')
    counts: Tensor | None = None
    if name in ("mae", "rmse"):
        errors = criterion.link(output, offset, is_training).reshape(target.shape) - criterion.in_units(target)
        values = errors.abs() if name == "mae" else errors.square()
    else:
        scores = criterion.link.scores(output, offset, is_training)
        scores = scores.to(full_precision(scores.dtype))
        values, counts = _of_classes(name, criterion, scores, target, weights is not None)
    counts = torch.ones_like(values) if counts is None else counts
    if weights is not None:
        values, counts = values * along_rows(weights, values), counts * along_rows(weights, counts)
    return [values.sum(), counts.sum()]


def _of_classes(
    name: str, criterion: Criterion, scores: Tensor, target: Tensor, is_weighted: bool
) -> tuple[Tensor, Tensor | None]:
    dim = criterion.outcome.class_dim
    if criterion.outcome.kind == "two_classes":
        scores = scores.reshape(target.shape)
        if name == "accuracy":
            # With weights, a proportion is so many rows of each class.
            hits = (target if is_weighted else target > 0.5).to(scores)
            return torch.where(scores > 0, hits, 1 - hits), None
        return functional.binary_cross_entropy_with_logits(scores, target.to(scores), reduction="none"), None
    if criterion.has_labels:
        counted = (target != criterion.ignored_label).to(scores)
        if name == "accuracy":
            return (scores.argmax(dim) == target) * counted, counted
        chosen = target.clamp(0, scores.shape[dim] - 1).unsqueeze(dim)
        return -scores.log_softmax(dim).gather(dim, chosen).squeeze(dim) * counted, counted
    if name == "log_loss":
        return -(scores.log_softmax(dim) * target).sum(dim), target.sum(dim)
    if criterion.outcome.is_counts:
        return target.gather(dim, scores.argmax(dim, keepdim=True)).squeeze(dim), target.sum(dim)
    return (scores.argmax(dim) == target.argmax(dim)).to(scores), None


def auc(criterion: Criterion, output: Tensor, target: Tensor, extras: Any, is_training: bool) -> float:
    """For more than two classes, the mean over the classes that occur of each against the rest."""
    weights, offset = extras
    outcome = criterion.outcome
    scores, target = criterion.link.scores(output, offset, is_training).to(CPU).double(), target.to(CPU)
    weights = torch.ones(len(scores), dtype=torch.float64, device=CPU) if weights is None else weights.to(CPU).double()
    if outcome.kind == "two_classes":
        scores, positives = scores.reshape(len(scores), -1), target.reshape(len(scores), -1).double()
        totals = weights
    else:
        scores = _log_odds(scores.movedim(outcome.class_dim, -1).reshape(-1, outcome.classes))
        weights = weights.repeat_interleave(len(scores) // len(weights))
        if criterion.has_labels:
            positives = (target.reshape(-1, 1) == torch.arange(outcome.classes, device=CPU)).double()
        else:
            positives = target.movedim(outcome.class_dim, -1).reshape(scores.shape).double()
        totals = weights * positives.sum(1)
    positives = positives * weights[:, None]
    areas = [_area(own, hits, totals - hits) for own, hits in zip(scores.T, positives.T, strict=True)]
    areas = [each for each in areas if not math.isnan(each)]
    return sum(areas) / len(areas) if areas else math.nan


def _log_odds(scores: Tensor) -> Tensor:
    """Of each class against the rest. Probabilities would tie where they round to 1."""
    top = scores.argmax(1, keepdim=True)
    log_probs = scores.log_softmax(1)
    of_top = log_probs.gather(1, top) - log_probs.scatter(1, top, -math.inf).logsumexp(1, keepdim=True)
    return (log_probs - (-log_probs.exp()).log1p()).scatter(1, top, of_top)


def _area(scores: Tensor, positives: Tensor, negatives: Tensor) -> float:
    """The chance that a positive scores above a negative, with half for a tie."""
    distinct, group = scores.unique(return_inverse=True)
    hits, misses = (torch.zeros_like(distinct).index_add_(0, group, each) for each in (positives, negatives))
    return float((hits * (misses.cumsum(0) - misses / 2)).sum() / (hits.sum() * misses.sum()))
