"""A loss of the user's own, of which nothing is known but what it returns."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor

from retorch.compat import tree_leaves
from retorch.conditions import RetorchError
from retorch.rvalues import describe
from retorch.tensors import readings
from retorch.training.calling import as_tensor_again
from retorch.training.data.batches import parts_of
from retorch.training.objectives import losses
from retorch.training.objectives.class_weights import names_checked
from retorch.training.objectives.losses import Loss


def mark_columns(*values: Any) -> None:
    """For a function of the user's, in which one column and a vector of its length must not make a square."""
    for part in tree_leaves(values):
        readings.from_r(part, vector=None)


class OwnLoss:
    def __init__(self, function: Loss, takes_weights: bool, is_weighted: bool, classes: list[str]) -> None:
        """`is_weighted` is said of the fit: its validation rows may have no weights even so."""
        self.function, self._takes_weights, self._is_weighted = function, takes_weights, is_weighted
        self._unreduced = losses.unreduced(function) if is_weighted and not takes_weights else function
        self._unchecked_classes = classes

    def __call__(self, output: Any, target: Any, weights: Tensor | None = None) -> Tensor:
        first = parts_of(target)[0]
        rows = len(first)
        mark_columns(output, target)
        with names_checked(self._unchecked_classes) if self._unchecked_classes else contextlib.nullcontext():
            if self._takes_weights and self._is_weighted:
                given = torch.ones(rows, device=first.device) if weights is None else weights
                value, weights = self.function(output, target, weights=given), None
            else:
                value = self._unreduced(output, target)
        self._unchecked_classes = []
        value = as_tensor_again(value, first.device, None)
        is_tensor = isinstance(value, Tensor)
        if is_tensor and value.numel() == 1 and (weights is None or rows == 1):
            return value.reshape(()) if weights is None else value.reshape(()) * weights.mean()  # type: ignore[no-any-return]
        if is_tensor and value.shape[:1] == (rows,) and (self._is_weighted or value.numel() == rows):
            each: Tensor = value.reshape(rows, -1)
            each = each if weights is None else each * weights.reshape(rows, -1)
            return each.sum() if losses.is_sum(self.function) else each.mean()
        if is_tensor and value.numel() == 1:
            hint = "Leave out its `mean()`, or give it a third argument, `weights`."
            raise RetorchError(
                "argument", "To be weighted, `loss` has to give a value for each row, not one in all.", hint
            )
        shown = f"{value.numel()} values" if is_tensor else describe(value)
        raise RetorchError("argument", f"`loss` must give a tensor of one value, or of one for each row, not {shown}.")
