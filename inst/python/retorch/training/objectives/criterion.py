"""The loss of one outcome, and the checks that keep a bad label or shape from reaching it."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from retorch.compat import tree_leaves
from retorch.conditions import RetorchError
from retorch.models.cox import CoxLoss
from retorch.rvalues import describe
from retorch.tensors.dtypes import full_precision
from retorch.training.checks import Checks
from retorch.training.data.batches import along_rows
from retorch.training.objectives import losses
from retorch.training.objectives.losses import Loss
from retorch.training.objectives.own_loss import OwnLoss
from retorch.training.pipeline import Link


class Criterion:
    """`loss` is None where one function takes all the outcomes together."""

    def __init__(self, link: Link, loss: Loss | OwnLoss | None, class_weights: Tensor | None, is_soft: bool) -> None:
        """`is_soft` says that the target has a column for each class."""
        self.link, self.outcome, self.loss = link, link.outcome, loss
        self._class_weights, self.is_soft = class_weights, is_soft
        self.is_own = loss is None or isinstance(loss, OwnLoss)
        self.ignored_label: int = getattr(loss, "ignore_index", -100)
        self.has_labels = self.outcome.kind == "classes" and not is_soft
        self._has_ignored = False
        self._unreduced = None if self.is_own or loss is None else losses.unreduced(loss)
        # Weights are divided by their mean over all training rows. By a batch's own, a rare heavy row would count less.
        self.mean_mass = 1.0
        outcome = self.outcome
        is_as_it_is = outcome.output == outcome.training_output == "scores" and outcome.class_dim == 1
        self._is_plain = is_as_it_is and not (self.is_own or self.is_weighted(None) or isinstance(loss, nn.NLLLoss))

    def __call__(self, output: Any, target: Tensor, weights: Tensor | None, offset: Tensor | None, mode: bool) -> Any:
        """`target` is as shaped() gives it, and `mode` says whether the model is training."""
        loss = self.loss
        assert loss is not None
        if isinstance(loss, losses.DISTANCES) and output.dtype in (torch.float16, torch.bfloat16):
            # The target is wider, and torch 2.6 takes no gradient of such a pair.
            output = output.float()
        if self._is_plain and weights is None and offset is None:
            return loss(output, target)
        is_weighted = self.is_weighted(weights)
        target, weights = self.reweighted(target, weights)
        if weights is not None and not losses.is_sum(loss):
            weights = weights / self.mean_mass
        if isinstance(loss, OwnLoss):
            return loss(self.seen(output, offset), target, weights)
        scores = self._taken_by_loss(output, offset, mode)
        if isinstance(loss, CoxLoss):
            return loss(scores, target, weights)
        labels = target
        if self.outcome.class_dim == -1:
            scores, labels = scores.flatten(0, -2), target.flatten(0, -2 if self.is_soft else -1)
        if not is_weighted:
            return loss(scores, labels)
        assert self._unreduced is not None
        each = self._unreduced(scores, labels)
        if not each.dim():
            raise RetorchError("argument", f'For weights, {self.outcome.loss} has to follow `reduction = "none"`.')
        each = each.reshape(target.shape) if self.has_labels else each.reshape(len(target), -1)
        each = each / self.mean_mass if weights is None else each * along_rows(weights, each)
        return each.sum() if losses.is_sum(loss) else each.mean()

    def is_weighted(self, weights: Tensor | None) -> bool:
        return weights is not None or self._class_weights is not None or self.outcome.is_counts

    def _taken_by_loss(self, output: Tensor, offset: Tensor | None, is_training: bool) -> Tensor:
        if isinstance(self.loss, nn.BCELoss):
            return output if offset is None else self.link(output, offset, is_training)
        scores = self.link.scores(output, offset, is_training)
        return scores.log_softmax(self.outcome.class_dim) if isinstance(self.loss, nn.NLLLoss) else scores

    def seen(self, output: Any, offset: Tensor | None) -> Any:
        """The output as a function of the user's gets it."""
        return self.link.in_units(output, offset) if isinstance(output, Tensor) else output

    def in_units(self, target: Tensor) -> Tensor:
        return self.link.standardise.inverse(target) if self.link.standardise and self.standardises_target else target

    @property
    def standardises_target(self) -> bool:
        """A loss of the user's own always sees the outcome's units, and gets the output in them too."""
        return self.outcome.scaling is not None and isinstance(self.loss, losses.DISTANCES)

    def indicators(self, output: Tensor, target: Tensor) -> Tensor:
        """The probabilities of a perfect prediction."""
        if self.has_labels:
            classes = torch.arange(self.outcome.classes, device=target.device)
            target = (target.unsqueeze(-1) == classes).movedim(-1, self.outcome.class_dim)
        return target.to(full_precision(output.dtype))

    def reweighted(self, target: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Folds the classes' weights into those of the rows."""
        if self._class_weights is None:
            return target, weights
        by_class = self._class_weights.to(target.device)
        if self.is_soft:
            return target * by_class[: target.shape[1]], weights
        if self.has_labels:
            own = by_class[target.clamp(0, len(by_class) - 1)]
        else:
            # A proportion is so many rows of each class.
            own = by_class[0] * (1 - target) + by_class[1] * target
            target = by_class[1] * target / own.clamp_min(1e-30)
        own = own.reshape(-1) if own.numel() == len(own) else own
        return target, own if weights is None else own * along_rows(weights, own)

    def masses(self, target: Tensor, weights: Tensor | None) -> Tensor | None:
        """How much each row or label counts in the mean of the loss. None if all count alike."""
        own_weight = getattr(self.loss, "weight", None) if self.has_labels and not self.is_own else None
        if not (self.is_weighted(weights) or own_weight is not None or self._has_ignored):
            return None
        target, weights = self.reweighted(target, weights)
        if self.has_labels:
            masses = (target != self.ignored_label).float()
            masses = masses if own_weight is None else masses * own_weight[target.clamp(0, len(own_weight) - 1)]
        else:
            masses = (
                target.sum(self.outcome.class_dim) if self.is_soft else torch.ones(len(target), device=target.device)
            )
        return masses if weights is None else masses * along_rows(weights, masses)

    def shares(self, target: Tensor, weights: Tensor | None) -> tuple[Tensor | float, Tensor | float]:
        """In the epoch's mean loss: the factor of a batch's loss above the line, and what it adds below."""
        if (masses := self.masses(target, weights)) is None:
            return target.shape[0], target.shape[0]
        mass = masses.sum()
        return masses.numel() * self.mean_mass if self.is_weighted(weights) else mass, mass

    def shaped(self, output: Any, target: Tensor, device: torch.device) -> Tensor:
        """`target` on the device, in the form that the loss takes."""
        if not isinstance(output, Tensor):
            # A data frame's doubles are still doubles while the fit is planned, and a device may have none.
            is_wide = any(getattr(each, "dtype", None) == torch.float64 for each in tree_leaves(output))
            return target.to(device, torch.float32 if target.dtype == torch.float64 and not is_wide else None)
        if self.has_labels:
            is_column = target.dim() == output.dim() == 2 and target.shape[1] == 1
            return (target[:, 0] if is_column else target).to(device, torch.int64)
        kind = self.outcome.kind
        if kind == "quantiles":
            target = target.reshape(-1, self.outcome.columns)
        elif target.shape != output.shape and self.loss is not None and kind != "survival":
            if target.numel() == output.numel() and min(target.dim(), output.dim()) < 2:
                target = target.reshape(output.shape)
            elif not self.is_own:
                raise wrong_shape(output, target)
        wide = full_precision(output.dtype)
        if target.dtype is wide and target.device == device:
            return target
        keeps_integers = self.is_own and not target.is_floating_point() and target.numel() != output.numel()
        return target.to(device, None if keeps_integers else wide)

    def checked(self, target: Tensor, checks: Checks) -> Tensor:
        """A GPU that meets a bad label is lost until R restarts. So one whose check has to wait becomes 0 till then."""
        outcome = self.outcome
        if isinstance(self.loss, CoxLoss):
            self.loss.check(target, checks.verify)
        if not outcome.classes or not target.numel():
            return target
        waits = checks.is_waiting and not target.is_cpu
        values = target.float() if waits else target.cpu().double()
        is_whole = self.has_labels or not target.is_floating_point()
        largest = math.inf if self.is_soft else outcome.classes - 1
        is_bad = ~((values >= 0) & (values <= largest) & ((values == values.round()) | (not is_whole)))
        if self.has_labels:
            is_ignored = values == self.ignored_label
            self._has_ignored |= waits or bool(is_ignored.any()) or target.numel() > len(target)
            is_bad &= ~is_ignored
        has_columns = target.numel() > len(target)

        def judge(label: float) -> None:
            if label != 0:
                raise self._out_of_range(label, has_columns)

        # The first bad label, or else 0, which is never one.
        checks.verify(values.masked_fill(~is_bad, 0).flatten().gather(0, is_bad.flatten().int().argmax()[None]), judge)
        return target.masked_fill(is_bad, 0) if waits else target

    def _out_of_range(self, bad: float, has_columns: bool) -> RetorchError:
        levels, classes = self.outcome.levels, self.outcome.classes
        if self.is_soft:
            return RetorchError(
                "argument", f"The count {describe(bad)} is out of range: none can be below 0.", label=bad
            )
        if levels and 0 <= bad < len(levels):
            outputs = "1 output" if self.outcome.kind == "two_classes" else f"{classes} outputs"
            message = f"The outcome has {len(levels)} levels, but the model has {outputs}: "
            message += f'the label "{levels[int(bad)]}" is out of range.'
            return RetorchError("argument", message, "Give it one output for each level.", label=bad)
        message = f"The label {describe(float(bad))} is out of range: this model takes labels from 0 to {classes - 1}."
        hint = "Labels count from 0. Pass a factor, or subtract 1."
        if not self.has_labels and has_columns:
            hint = 'For counts of successes and failures, use `loss = "cross_entropy"`.'
        return RetorchError("argument", message, hint, label=bad)


def wrong_shape(output: Tensor, target: Tensor, hint: str = "") -> RetorchError:
    shapes = [" x ".join(map(str, each.shape)) for each in (output, target)]
    message = f"The model gives {shapes[0]} for a batch whose outcome is {shapes[1]}."
    return RetorchError(
        "shape", message, hint or "Give it one output for each column of numbers. Classes go in a factor."
    )
