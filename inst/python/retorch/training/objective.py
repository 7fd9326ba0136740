"""The loss, and the checks that keep a bad label or shape from reaching it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from retorch.conditions import RetorchError
from retorch.rvalues import describe
from retorch.training import calling

LOSSES: dict[str, Callable[[], nn.Module]] = {
    "cross_entropy": nn.CrossEntropyLoss,
    "nll": nn.NLLLoss,
    "bce": nn.BCEWithLogitsLoss,
    "mse": nn.MSELoss,
    "mae": nn.L1Loss,
    "huber": nn.HuberLoss,
    "poisson": nn.PoissonNLLLoss,
}
_AS_MODULE: dict[object, Callable[[], nn.Module]] = {
    functional.cross_entropy: nn.CrossEntropyLoss,
    functional.nll_loss: nn.NLLLoss,
    functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
    functional.binary_cross_entropy: nn.BCELoss,
    functional.mse_loss: nn.MSELoss,
    functional.l1_loss: nn.L1Loss,
    functional.poisson_nll_loss: nn.PoissonNLLLoss,
}
_FOR_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
_FOR_TWO_CLASSES = (nn.BCEWithLogitsLoss, nn.BCELoss)
_FOR_NUMBERS = (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)
_ELEMENTWISE = (*_FOR_NUMBERS, *_FOR_TWO_CLASSES, nn.PoissonNLLLoss)


def resolve(loss: object) -> Callable[..., Any] | None:
    if isinstance(loss, str):
        if loss.lower() not in LOSSES:
            raise RetorchError("argument", f'There is no loss "{loss}".', f"Use {quoted(LOSSES)}, or a function.")
        return LOSSES[loss.lower()]()
    if loss is not None and not callable(loss):
        raise RetorchError("argument", f"`loss` must be a name or a function, not {describe(loss)}.")
    if isinstance(loss, type) or loss in _AS_MODULE:
        made: Callable[..., Any] = (loss if isinstance(loss, type) else _AS_MODULE[loss])()
        return made
    return loss


def quoted(names: Any) -> str:
    return ", ".join(f'"{name}"' for name in names)


def allows_scaling(loss: object) -> bool:
    """Whether a numeric outcome may be standardised. Any other loss may read it as counts, labels or chances."""
    return loss is None or isinstance(loss, _FOR_NUMBERS)


def wants_labels(loss: object) -> bool:
    return isinstance(loss, _FOR_CLASSES)


class Objective:
    """What the outcome is, and so the default loss, is settled when the model's first output is seen."""

    def __init__(self, loss: Callable[..., Any] | None, levels: list[str]) -> None:
        self.loss, self.levels = loss, levels
        self.kind = ""  # classes, two_classes or numbers
        self.classes = 0
        # Set when all labels are known at the start, which spares a look at each batch.
        self.all_targets: list[torch.Tensor] = []
        self._is_checked = False
        self._row_shape: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        named = (name for name, cls in LOSSES.items() if type(self.loss) is cls)
        return next(named, type(self.loss).__name__ if isinstance(self.loss, nn.Module) else "custom")

    @property
    def link(self) -> str:
        """What turns the model's output into a prediction."""
        if self.kind == "two_classes":
            return "identity" if isinstance(self.loss, nn.BCELoss) else "sigmoid"
        is_log_rate = isinstance(self.loss, nn.PoissonNLLLoss) and self.loss.log_input
        return "softmax" if self.kind == "classes" else "exp" if is_log_rate else "identity"

    @property
    def is_sum(self) -> bool:
        return isinstance(self.loss, nn.Module) and vars(self.loss).get("reduction") == "sum"

    def target_for(self, output: Any, target: torch.Tensor, device: torch.device) -> torch.Tensor:
        """`target`, checked where it is, and then on the device in the form that the loss takes."""
        if not self.kind:
            self._settle(output, target)
        if not self._is_checked:
            self._row_shape = getattr(output, "shape", ())[1:]
            self.check(target)
        return self.shaped_for(output, target, device)

    def check(self, target: torch.Tensor) -> None:
        if not self._is_checked:
            for each in self.all_targets or [target]:
                self._check(each)
            self._is_checked = bool(self.all_targets)

    def shaped_for(self, output: Any, target: torch.Tensor, device: torch.device) -> torch.Tensor:
        if not isinstance(output, torch.Tensor):
            return target.to(device)
        if self.kind == "classes" and not (target.is_floating_point() and target.shape == output.shape):
            is_column = target.dim() == output.dim() and target.shape[1:] == (1,)
            return (target[:, 0] if is_column else target).to(device, torch.int64)
        if target.shape != output.shape and target.numel() == output.numel() and min(target.dim(), output.dim()) < 2:
            target = target.reshape(output.shape)
        if target.shape != output.shape and isinstance(self.loss, _ELEMENTWISE):
            shapes = [" x ".join(map(str, each.shape)) for each in (output, target)]
            message = f"The model gives {shapes[0]} for a batch whose outcome is {shapes[1]}."
            raise RetorchError(
                "shape", message, "Give it one output for each column of numbers. Classes go in a factor."
            )
        keeps_integers = not target.is_floating_point() and target.shape != output.shape
        wide = torch.float64 if output.dtype == torch.float64 else torch.float32
        is_ready = target.dtype is wide and target.device == device
        return target if is_ready else target.to(device, None if keeps_integers else wide)

    def __call__(self, output: Any, target: torch.Tensor) -> torch.Tensor:
        assert self.loss is not None
        value = self.loss(output, target)
        if not isinstance(value, torch.Tensor) or value.numel() != 1:
            shown = f"{value.numel()} values" if isinstance(value, torch.Tensor) else describe(value)
            raise RetorchError("argument", f"`loss` must give a tensor of one value, not {shown}.")
        return value

    def _settle(self, output: Any, target: torch.Tensor) -> None:
        if not isinstance(output, torch.Tensor) and self.loss is not None and not isinstance(self.loss, nn.Module):
            self.kind = "numbers"
            return
        output = calling.as_tensor(output)
        has_scores = output.numel() > target.numel() and output.dim() > 1
        is_discrete = bool(self.levels) or not target.is_floating_point()
        if isinstance(self.loss, _FOR_NUMBERS) and self.levels:
            raise RetorchError("argument", f"The outcome is a factor, and the loss {self.name} is for numbers.")
        if isinstance(self.loss, _FOR_CLASSES) or (
            is_discrete and has_scores and not isinstance(self.loss, _ELEMENTWISE)
        ):
            self.settle_as("classes", output.shape[1] if output.dim() > 1 else 1)
        elif isinstance(self.loss, _FOR_TWO_CLASSES) or self.levels or target.dtype == torch.bool:
            self.settle_as("two_classes", 2)
        else:
            self.settle_as("numbers", 0)

    def settle_as(self, kind: str, classes: int) -> None:
        self.kind, self.classes = kind, classes
        if self.loss is None:
            self.loss = LOSSES[{"classes": "cross_entropy", "two_classes": "bce", "numbers": "mse"}[self.kind]]()
        if self.levels and self.classes > len(self.levels):
            message = f"The model has {self.classes} outputs, but the outcome has {len(self.levels)} levels."
            raise RetorchError("shape", message, "Give it one output for each level.")

    def _check(self, target: torch.Tensor) -> None:
        if self.kind == "numbers" or not target.numel():
            return
        holds_chances = target.is_floating_point() and (
            self.kind == "two_classes" or target.shape[1:] == self._row_shape
        )
        values = target.cpu().double()
        values = values if holds_chances else values[values != getattr(self.loss, "ignore_index", -100)]
        largest = 1 if holds_chances else self.classes - 1
        is_bad = ~((values >= 0) & (values <= largest) & ((values == values.round()) | holds_chances))
        if not is_bad.any():
            return
        bad = values[is_bad].flatten()[0].item()
        if self.levels and 0 <= bad < len(self.levels):
            outputs = "1 output" if self.kind == "two_classes" else f"{self.classes} outputs"
            message = f"The outcome has {len(self.levels)} levels, but the model has {outputs}: "
            message += f'the label "{self.levels[int(bad)]}" is out of range.'
            raise RetorchError("argument", message, "Give it one output for each level.", label=bad)
        message = f"The label {describe(float(bad))} is out of range: this model takes labels from 0 to {largest}."
        raise RetorchError("argument", message, "Labels count from 0. Pass a factor, or subtract 1.", label=bad)
