"""What training minimises: the sum of the outcomes' losses, or one function of them all."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from retorch.tensors.dtypes import full_precision
from retorch.training import calling
from retorch.training.checks import AT_ONCE, Checks, read
from retorch.training.data.batches import Batch, like, moved, parts_of
from retorch.training.objectives import losses
from retorch.training.objectives.criterion import Criterion
from retorch.training.objectives.own_loss import OwnLoss, mark_columns


class Scored(NamedTuple):
    """A batch that has been through the model. All of it is on the device."""

    output: Any  # like the target: a dict, if the model has several heads
    target: Any
    weights: Tensor | None
    offset: Tensor | None


class Objective:
    def __init__(self, criteria: list[Criterion], joint: OwnLoss | None, device: torch.device) -> None:
        self.criteria, self._joint, self.device = criteria, joint, device
        self._names = [each.outcome.name for each in criteria]
        self._only = criteria[0] if self._names == [""] else None
        functions = [
            each.function if isinstance(each, OwnLoss) else each for each in (joint, *(c.loss for c in criteria))
        ]
        self.modules = nn.ModuleList(each for each in functions if isinstance(each, nn.Module))
        self.is_sum = all(losses.is_sum(each) for each in functions if each is not None)
        self.loss_scale = 1.0
        self.is_checked = False  # when all labels were known at the start, which spares a look at each batch

    def checked(self, batch: Batch, checks: Checks = AT_ONCE) -> Batch:
        if self.is_checked:
            return batch
        parts = zip(self.criteria, parts_of(batch.target), strict=True)
        return batch._replace(target=like(batch.target, [criterion.checked(part, checks) for criterion, part in parts]))

    def pair(self, output: Any, batch: Batch) -> Scored:
        """Lines the model's result up with the batch's outcomes."""
        _, target, weights, offset = batch
        if self._only:
            output = calling.with_rows(output, target.shape[0])
            target = self._only.shaped(output, target, self.device)
        else:
            parts = [target[name] for name in self._names]
            heads = calling.heads_of(output, self._names, len(parts[0]))
            shaped = [c.shaped(h, part, self.device) for c, h, part in zip(self.criteria, heads, parts, strict=True)]
            # A joint loss may read parts of the result that are no outcome's.
            others = output if self._joint and isinstance(output, dict) else {}
            output, target = dict(zip(self._names, heads, strict=True)), dict(zip(self._names, shaped, strict=True))
            output |= {name: part for name, part in others.items() if name not in output}
        if weights is None and offset is None:
            return Scored(output, target, None, None)
        precision = full_precision(getattr(self.heads(output)[0], "dtype", None))
        return Scored(output, target, *moved((weights, offset), self.device, precision))

    def heads(self, output: Any) -> list[Any]:
        return [output] if self._only else [output[name] for name in self._names]

    def with_heads(self, output: Any, heads: list[Any]) -> Any:
        return heads[0] if self._only else output | dict(zip(self._names, heads, strict=True))

    def with_head(self, scored: Scored, index: int, head: Any) -> Scored:
        heads = self.heads(scored.output)
        heads[index] = head
        return scored._replace(output=self.with_heads(scored.output, heads))

    def mean_loss(self, pieces: list[Scored]) -> float:
        """In evaluation mode."""
        triples = [(self(*each, False), *self.shares(len(parts_of(each.target)[0]), each)) for each in pieces]
        values = read([number for triple in triples for number in triple])
        totals = [values[start : start + 3] for start in range(0, len(values), 3)]
        below = sum(mass for _, _, mass in totals)
        return sum(loss * factor for loss, factor, mass in totals if mass) / below if below else math.nan

    def __call__(self, output: Any, target: Any, weights: Any, offset: Any, is_training: bool) -> Tensor:
        if self._only:
            return self._only(output, target, weights, offset, is_training)  # type: ignore[no-any-return]
        if self._joint:
            seen, _ = self.as_seen(Scored(output, target, weights, offset))
            return self._joint(seen, target, None if weights is None else weights / self.criteria[0].mean_mass)
        parts = zip(self.criteria, self.heads(output), target.values(), strict=True)
        return torch.stack([each(head, part, weights, offset, is_training) for each, head, part in parts]).sum()

    def as_seen(self, scored: Scored) -> tuple[Any, Any]:
        """The output and the target for a function of the user's: in the outcome's units, and with the offset."""
        heads = [c.seen(head, scored.offset) for c, head in zip(self.criteria, self.heads(scored.output), strict=True)]
        targets = [c.in_units(part) for c, part in zip(self.criteria, parts_of(scored.target), strict=True)]
        mark_columns(heads, targets)
        return self.with_heads(scored.output, heads), like(scored.target, targets)

    def shares(self, rows: int, scored: Scored) -> tuple[Tensor | float, Tensor | float]:
        """In the epoch's mean loss: the factor of a batch's loss above the line, and what it adds below."""
        if self.is_sum or not rows:
            return float(bool(rows)), rows
        return self._only.shares(scored.target, scored.weights) if self._only else (rows, rows)
