"""The means over an epoch of the loss and of each metric."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.training.distributed import World
from retorch.training.objective import Objective, quoted
from retorch.training.scaling import Scaling

NAMES = ("accuracy", "mae", "rmse")
_TAKEN = ("epoch", "loss", "lr")

Metrics = dict[str, Callable[..., Any] | str]


def check(metrics: Metrics) -> Metrics:
    for name, metric in metrics.items():
        if isinstance(metric, str) and metric not in NAMES:
            raise RetorchError("argument", f'There is no metric "{metric}".', f"Use {quoted(NAMES)}, or a function.")
        if not name or name in _TAKEN or name.startswith("valid_") or not (isinstance(metric, str) or callable(metric)):
            raise RetorchError("argument", "Each function in `metrics` needs a name of its own.")
    return metrics


class Tally:
    def __init__(self, metrics: Metrics, objective: Objective, outcome: Scaling | None) -> None:
        self._metrics, self._objective, self._outcome = metrics, objective, outcome
        self._rows, self._loss = 0, 0.0
        self._sums = dict.fromkeys(metrics, 0.0)

    def add(self, rows: int, loss: float, output: Any, target: torch.Tensor) -> None:
        self._rows += rows
        self._loss += loss * (bool(rows) if self._objective.is_sum else rows)
        if not (self._metrics and rows):
            return
        with torch.no_grad():
            output = output.detach() if isinstance(output, torch.Tensor) else output
            if self._outcome:
                output, target = self._outcome.undo(output), self._outcome.undo(target)
            for name, metric in self._metrics.items():
                value = self._built_in(metric, output, target) if isinstance(metric, str) else metric(output, target)
                if not isinstance(value, int | float) and not (isinstance(value, torch.Tensor) and value.numel() == 1):
                    raise RetorchError("argument", f"The metric `{name}` must give one number.")
                self._sums[name] += float(value) * rows

    def loss_so_far(self) -> float:
        return self._loss / max(self._rows, 1)

    def means(self, world: World, prefix: str = "") -> dict[str, float]:
        if world.world_size == 1 and self._rows and not self._metrics:
            return {prefix + "loss": self._loss / self._rows}
        rows, *sums = world.all_reduce([self._rows, self._loss, *self._sums.values()])
        if not rows:
            raise RetorchError("argument", f"The {'validation ' if prefix else ''}data gave no rows.")
        means = {name: total / rows for name, total in zip(("loss", *self._sums), sums, strict=True)}
        return {prefix + k: math.sqrt(v) if self._metrics.get(k) == "rmse" else v for k, v in means.items()}

    def _built_in(self, name: str, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        kind, link = self._objective.kind, self._objective.link
        if (name == "accuracy") == (kind == "numbers"):
            raise RetorchError("argument", f'The metric "{name}" does not suit an outcome of {kind.replace("_", " ")}.')
        if kind == "classes":
            labels = target.argmax(1) if target.is_floating_point() else target
            counted = labels != getattr(self._objective.loss, "ignore_index", -100)
            return ((output.argmax(1) == labels) & counted).sum() / counted.sum()
        if kind == "two_classes":
            return ((output > (0 if link == "sigmoid" else 0.5)) == (target > 0.5)).float().mean()
        errors = (output.exp() if link == "exp" else output) - target
        return errors.abs().mean() if name == "mae" else errors.square().mean()
