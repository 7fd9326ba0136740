"""The losses that have a name, and what is known of each."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional

from retorch.conditions import RetorchError
from retorch.models.cox import CoxLoss
from retorch.rvalues import describe
from retorch.training import calling

Loss = Callable[..., Any]


class QuantileLoss(nn.Module):
    """The pinball loss, with one output for each quantile of each column of the outcome."""

    quantiles: Tensor

    def __init__(self, quantiles: Iterable[float] = (0.05, 0.5, 0.95)) -> None:
        super().__init__()
        self.probabilities, self.reduction = tuple(quantiles), "mean"
        self.register_buffer("quantiles", torch.tensor(self.probabilities, dtype=torch.float64, device="cpu"))

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        errors = target.reshape(len(target), -1, 1) - output.reshape(len(target), -1, len(self.probabilities))
        losses = torch.maximum(self.quantiles * errors, (self.quantiles - 1) * errors).flatten(1)
        return losses if self.reduction == "none" else losses.mean()


NAMED: dict[str, type[nn.Module]] = {
    "cross_entropy": nn.CrossEntropyLoss,
    "nll": nn.NLLLoss,
    "bce": nn.BCEWithLogitsLoss,
    "mse": nn.MSELoss,
    "mae": nn.L1Loss,
    "huber": nn.HuberLoss,
    "poisson": nn.PoissonNLLLoss,
    "quantile": QuantileLoss,
    "cox": CoxLoss,
}
DEFAULTS = {"classes": "cross_entropy", "two_classes": "bce", "numbers": "mse"}
_AS_MODULE: dict[object, type[nn.Module]] = {
    functional.cross_entropy: nn.CrossEntropyLoss,
    functional.nll_loss: nn.NLLLoss,
    functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
    functional.binary_cross_entropy: nn.BCELoss,
    functional.mse_loss: nn.MSELoss,
    functional.l1_loss: nn.L1Loss,
    functional.poisson_nll_loss: nn.PoissonNLLLoss,
}
FOR_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
FOR_TWO_CLASSES = (nn.BCEWithLogitsLoss, nn.BCELoss)
# These measure a distance, so they mean the same on a standardised outcome.
DISTANCES = (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss, QuantileLoss)
# An outlier does not move what these estimate, so it must not move the scale either.
ROBUST = (nn.L1Loss, QuantileLoss)
FOR_NUMBERS = (*DISTANCES, nn.PoissonNLLLoss, CoxLoss)


def resolve(loss: object, quantiles: list[float]) -> Loss | None:
    if isinstance(loss, str):
        if loss.lower() not in NAMED:
            raise RetorchError("argument", f'There is no loss "{loss}".', f"Use {quoted(NAMED)}, or a function.")
        return QuantileLoss(quantiles) if loss.lower() == "quantile" and quantiles else NAMED[loss.lower()]()
    if loss is not None and not callable(loss):
        raise RetorchError("argument", f"`loss` must be a name or a function, not {describe(loss)}.")
    if isinstance(loss, type) or loss in _AS_MODULE:
        made: Loss = (loss if isinstance(loss, type) else _AS_MODULE[loss])()
        return made
    return loss


def name_of(loss: Loss) -> str:
    named = (name for name, cls in NAMED.items() if type(loss) is cls)
    return next(named, type(loss).__name__ if isinstance(loss, nn.Module) else "custom")


def is_own(loss: Loss | None) -> TypeGuard[Loss]:
    """Whether nothing is known of what the loss makes of the output."""
    return loss is not None and not isinstance(loss, (*FOR_CLASSES, *FOR_TWO_CLASSES, *FOR_NUMBERS))


def is_sum(loss: Loss | None) -> bool:
    return isinstance(loss, nn.Module) and vars(loss).get("reduction") == "sum"


def unreduced(loss: Loss) -> Loss:
    """A twin that gives a value for each element, if `loss` has PyTorch's switch for that."""
    if not isinstance(loss, nn.Module):
        return partial(loss, reduction="none") if "reduction" in calling.parameters_of(loss) else loss
    if not isinstance(vars(loss).get("reduction"), str):
        return loss
    twin = copy.copy(loss)
    vars(twin)["reduction"] = "none"
    return twin


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
