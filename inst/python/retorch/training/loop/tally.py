"""The loss and the metrics of one whole pass over the data."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from retorch.compat import tree_flatten, tree_map_only
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.training.checks import read
from retorch.training.data.batches import joined, moved, parts_of
from retorch.training.distributed.world import World
from retorch.training.objectives import metrics
from retorch.training.objectives.metrics import BuiltIn, Metrics
from retorch.training.objectives.objective import Objective, Scored

MOST_BYTES = 2**29


class Tally:
    """A mean is summed as the batches come. Any other metric, and Cox's likelihood, gets all the rows at the end."""

    def __init__(self, columns: Metrics, objective: Objective, is_training: bool, inform: Callable[[str], object]):
        self._columns, self._objective, self._is_training, self._inform = columns, objective, is_training, inform
        means = [name for name, each in columns.items() if isinstance(each, BuiltIn) and each.name != "auc"]
        self._sums = {name: [0.0, 0.0] for name in ("loss", *means)}
        # For each batch in turn: two numbers whose product goes above the line, and one that goes below.
        self._unread: dict[str, list[Tensor | float]] = {name: [] for name in self._sums}
        self._of_whole = [name for name in columns if name not in means]
        if [each.outcome.kind for each in objective.criteria] == ["survival"]:
            self._of_whole.append("loss")
        self._rows = 0
        self._kept = Kept()
        self._parts: list[tuple[int, dict[str, float]]] = []

    def add(self, rows: int, loss: Tensor | float, scored: Scored) -> None:
        factor, below = self._objective.shares(rows, scored)
        if type(loss) is float and not isinstance(below, Tensor):
            total = self._sums["loss"]
            total[0] += loss * float(factor)
            total[1] += below
        else:
            self._unread["loss"] += (loss, factor, below)
        self._rows += rows
        if not rows or not (self._columns or self._of_whole):
            return
        with torch.no_grad():
            for name, metric in self._columns.items():
                if isinstance(metric, BuiltIn) and name in self._sums:
                    self._unread[name] += (1.0, *metrics.sums(metric.name, *self._head(metric, scored)))
            if self._of_whole:
                self._keep(tree_map_only(Tensor, Tensor.detach, scored))

    def catch_up(self) -> None:
        """Reads what has waited on the device."""
        if not any(self._unread.values()):
            return
        values = iter(read([each for numbers in self._unread.values() for each in numbers]))
        for name, numbers in self._unread.items():
            total = self._sums[name]
            for _ in range(len(numbers) // 3):
                total[0] += next(values) * next(values)
                total[1] += next(values)
            numbers.clear()

    def loss_so_far(self) -> float:
        """Up to the last catch_up()."""
        return _ratio(*self._sums["loss"])

    def results(self, world: World, prefix: str = "") -> dict[str, float]:
        self.catch_up()
        rows, *sums = world.all_reduce([self._rows, *(each for pair in self._sums.values() for each in pair)])
        if not rows:
            raise RetorchError("argument", f"The {'validation ' if prefix else ''}data gave no rows.")
        results = {name: _ratio(*sums[2 * index : 2 * index + 2]) for index, name in enumerate(self._sums)}
        for name, metric in self._columns.items():
            if isinstance(metric, BuiltIn) and metric.name == "rmse":
                results[name] = math.sqrt(results[name])
        if self._of_whole:
            with torch.no_grad():
                results |= self._results_of_whole(world)
        return {prefix + name: value for name, value in results.items()}

    def _head(self, metric: BuiltIn, scored: Scored) -> tuple[Any, ...]:
        output, target = self._objective.heads(scored.output)[metric.head], parts_of(scored.target)[metric.head]
        return self._objective.criteria[metric.head], output, target, scored[2:], self._is_training

    def _keep(self, scored: Scored) -> None:
        if not self._kept.takes(scored):
            self._close_part()
        self._kept.add(scored)

    def _close_part(self) -> None:
        if self._kept.pieces:
            whole, self._kept = joined(self._kept.pieces), Kept()
            self._parts.append(
                (len(parts_of(whole.target)[0]), {name: self._value(name, whole) for name in self._of_whole})
            )

    def _results_of_whole(self, world: World) -> dict[str, float]:
        if world.world_size > 1:
            gathered = world.all_gather((moved(self._kept.pieces, CPU), self._parts))
            self._kept, self._parts = Kept(), [part for _, parts in gathered for part in parts]
            for piece in (piece for pieces, _ in gathered for piece in pieces):
                self._keep(moved(piece, self._objective.device))
        self._close_part()
        if len(self._parts) == 1:
            return self._parts[0][1]
        self._inform(
            f"An epoch's outputs differ in shape or take over {MOST_BYTES >> 20} MiB, "
            f"so {', '.join(f'`{name}`' for name in self._of_whole)} is computed in parts, and averaged."
        )
        rows = sum(count for count, _ in self._parts)
        return {name: sum(count * part[name] for count, part in self._parts) / rows for name in self._of_whole}

    def _value(self, name: str, whole: Scored) -> float:
        if name == "loss":
            return self._objective.mean_loss([whole])
        metric = self._columns[name]
        if isinstance(metric, BuiltIn):
            return metrics.auc(*self._head(metric, whole))
        value = metric(*self._objective.as_seen(whole))
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if not isinstance(value, int | float) and not (isinstance(value, Tensor) and value.numel() == 1):
            raise RetorchError("argument", f"The metric `{name}` must give one number.")
        return float(value)


class Kept:
    """Batches that can be joined along their rows."""

    def __init__(self) -> None:
        self.pieces: list[Scored] = []
        self._form: object = None
        self._bytes = 0

    def takes(self, scored: Scored) -> bool:
        form = _form_of(scored)
        return not self.pieces or (form is not None and form == self._form and self._bytes < MOST_BYTES)

    def add(self, scored: Scored) -> None:
        self._form = self._form if self.pieces else _form_of(scored)
        self._bytes += sum(each.nbytes for each in tree_flatten(scored)[0] if isinstance(each, Tensor))
        self.pieces.append(scored)


def _form_of(scored: Scored) -> object:
    """None if it holds something that has no rows."""
    leaves, structure = tree_flatten(scored)
    rows = len(parts_of(scored.target)[0])
    if all(each is None or (isinstance(each, Tensor) and each.shape[:1] in ((), (rows,))) for each in leaves):
        return structure, [each if each is None else (each.dim(), each.shape[1:]) for each in leaves]
    return None


def _ratio(above: float, below: float) -> float:
    return above / below if below else math.nan
