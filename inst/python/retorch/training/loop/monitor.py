"""Which column of the history says what the best epoch is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from retorch.conditions import RetorchError
from retorch.training.objectives import metrics
from retorch.training.objectives.losses import quoted
from retorch.training.objectives.metrics import BuiltIn, Metrics


@dataclass
class Monitor:
    column: str
    is_maximised: bool
    best_epoch: int = 0
    best: float = math.inf

    def is_best(self, row: dict[str, float]) -> bool:
        value = -row[self.column] if self.is_maximised else row[self.column]
        is_best = value < self.best or not self.best_epoch
        if is_best:
            self.best_epoch, self.best = int(row["epoch"]), math.inf if math.isnan(value) else value
        return is_best


def with_monitored(asked: dict[str, Any], column: str | None) -> dict[str, Any]:
    """A built-in metric need not be asked for twice."""
    name = (column or "").removeprefix("valid_")
    return asked | {name: name} if name in metrics.NAMES and name not in asked else asked


def monitor_for(column: str | None, mode: str | None, columns: Metrics, has_validation: bool) -> Monitor:
    known = [prefix + name for prefix in ("", "valid_")[: 1 + has_validation] for name in ("loss", *columns)]
    column = column or ("valid_loss" if has_validation else "loss")
    if column not in known:
        hint = "Give `validation`." if column.removeprefix("valid_") in known else f"Use one of {quoted(known)}."
        raise RetorchError("argument", f'`monitor` is "{column}", which the history will not have.', hint)
    name = column.removeprefix("valid_")
    metric = columns.get(name)
    name = metric.name if isinstance(metric, BuiltIn) else name
    if mode is None and name not in ("loss", *metrics.NAMES):
        hint = f'Write `monitor = c({column} = "max")`, or `"min"`.'
        raise RetorchError("argument", f"It is not known whether a high or a low `{name}` is better.", hint)
    return Monitor(column, mode == "max" if mode else name in metrics.HIGHER_IS_BETTER)
