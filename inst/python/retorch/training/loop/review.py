"""Looks at the finished fit, for what would otherwise be wrong in silence."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from retorch.compat import tree_leaves, tree_map, tree_map_only
from retorch.devices.selection import CPU
from retorch.training.config import Config, Note
from retorch.training.data.batches import along_rows, joined, parts_of
from retorch.training.data.sources import Source
from retorch.training.loop.solver import Solver
from retorch.training.loop.stepper import Stepper
from retorch.training.loop.tally import Kept
from retorch.training.objectives import own_link
from retorch.training.objectives.criterion import Criterion
from retorch.training.objectives.objective import Objective, Scored

# A few rows clear most fits. One that they do not clear is judged by many.
_ROWS = (1_000, 100_000)
_MARGIN = 0.01


class Review:
    def __init__(self, stepper: Stepper, sources: list[Source], config: Config) -> None:
        self._stepper, self._objective, self._config = stepper, stepper.objective, config
        self._sources = dict(zip(("training", "validation"), sources, strict=False))
        self.notes: list[Note] = []

    def check_ending(self, ending: str, history: dict[str, list[float]], best_epoch: int | None) -> None:
        solver, epochs = self._stepper.optimizer, len(history["loss"])
        if isinstance(solver, Solver):
            self.notes += solver.notes()
            if ending == "epochs":
                text = f"The linear model has not converged in {epochs} epochs, so its coefficients may be far off."
                cure = "Go on with `pt_fit(fit, data)`, or leave out predictors that nearly repeat others."
                self.notes.append(Note(f"{text} {cure}", "unconverged"))
        elif ending == "epochs" and best_epoch in (None, epochs):
            curves = [history[name] for name in ("loss", "valid_loss") if name in history]
            if all(map(is_still_falling, curves)):
                what = "validation loss" if len(curves) > 1 else "loss"
                text = f"The {what} was still improving when training ended at epoch {epochs}. Train for more `epochs`."
                self.notes.append(Note(text, "unconverged", is_warning=False))

    def beats_constant(self) -> bool | None:
        """None if the rows that can be held at once do not stand for the rest."""
        for most in _ROWS:
            samples = {name: self._sample(source, most) for name, source in self._sources.items()}
            if most == _ROWS[0]:
                self._check_repeats(samples["training"][0][0])
                self.notes += own_link.notes_on(self._objective, samples["training"][0][0])
            found = self._find_better_constant({name: pieces for name, (pieces, _) in samples.items()})
            if found is None:
                return True
            if all(is_whole for _, is_whole in samples.values()):
                break
        assert found
        rows, name, loss, constant = found
        if not (samples[rows][1] or self._sources[rows].is_indexed):
            return None
        what = f"The fit of `{name}`" if name else "The fit"
        text = f"{what} is worse than a constant prediction: on the {rows} rows its loss is {loss:.4g}, against"
        self.notes.append(Note(f"{text} {constant:.4g}. {self._cure(rows)}", "worse_than_constant"))
        return False

    def _cure(self, rows: str) -> str:
        config, is_solved = self._config, isinstance(self._stepper.optimizer, Solver)
        if rows == "validation":
            cure = "set `patience`" if config.patience is None else "train on more rows"
            return (
                f"It has probably overfitted: {cure}, or use {'fewer predictors' if is_solved else 'a smaller model'}."
            )
        if is_solved:
            return "Check that the model has an intercept, and that the loss suits the outcome."
        cure = "Train for more `epochs`, or change `lr`."
        if config.standardise != "TRUE" and could_standardise(self._sources["training"], self._objective):
            cure += " For data in large units, set `standardise = TRUE`."
        return cure

    def mean_score(self) -> list[float]:
        """Of each head over all training rows, where it is a Cox model's."""
        totals, rows = [0.0] * len(self._objective.criteria), 0
        for scored in self._scored(self._sources["training"]):
            rows += len(parts_of(scored.target)[0])
            totals = [
                total + float(head.sum())
                for total, head in zip(totals, self._objective.heads(scored.output), strict=True)
            ]
        return [total / rows for total in totals]

    def _scored(self, source: Source) -> Iterator[Scored]:
        alone = Source(source.data, source.batch_size)
        for share in alone.shares(0 if alone.is_indexed and alone.count() != 1 else None):
            yield from self._stepper.outputs(share)

    def _sample(self, source: Source, most: int) -> tuple[list[Scored], bool]:
        """Some of the rows, and whether they are all."""
        kept, rows = Kept(), 0
        for scored in self._scored(source):
            if rows >= most or not kept.takes(scored):
                return kept.pieces, False
            kept.add(scored)
            rows += len(parts_of(scored.target)[0])
        return kept.pieces, True

    def _find_better_constant(self, samples: dict[str, list[Scored]]) -> tuple[str, str, float, float] | None:
        objective, whole = self._objective, joined(samples["training"])
        parts = zip(objective.criteria, objective.heads(whole.output), parts_of(whole.target), strict=True)
        constants = [constants_for(criterion, output, target, whole) for criterion, output, target in parts]
        for rows, pieces in samples.items():
            loss = objective.mean_loss(pieces)
            for index, candidates in enumerate(constants):
                best = min((self._constant_loss(pieces, index, each) for each in candidates), default=math.inf)
                if loss - best > _MARGIN * abs(best) + 1e-6 and math.isfinite(best):
                    return rows, objective.criteria[index].outcome.name, loss, best
        return None

    def _constant_loss(self, pieces: list[Scored], index: int, constant: Any) -> float:
        def filled(output: Any) -> Any:
            if isinstance(output, Tensor):
                return constant.to(output).expand_as(output).contiguous()
            return tree_map(lambda own, each: each.expand_as(own).contiguous(), output, constant)

        try:
            changed = [
                self._objective.with_head(each, index, filled(self._objective.heads(each.output)[index]))
                for each in pieces
            ]
            loss = self._objective.mean_loss(changed)
        except Exception:
            # A loss of the user's own need not be defined for a constant, which then is no rival.
            return math.inf
        return math.inf if math.isnan(loss) else loss

    def _check_repeats(self, first: Scored) -> None:
        training = self._sources["training"]
        if not training.table:
            return
        pairs = zip(tree_leaves(first.output), tree_leaves(next(self._scored(training)).output), strict=True)
        if not all(torch.allclose(a, b, 1e-2, 1e-3, equal_nan=True) for a, b in pairs if isinstance(a, Tensor)):
            text = "The model draws random numbers in evaluation mode too, so each prediction will differ."
            self.notes.append(Note(f"{text} For dropout, use `nn$Dropout()`, or pass `training = self$training`."))


def is_still_falling(losses: list[float]) -> bool:
    """Whether the last third of the epochs gained much, and more than their scatter explains."""
    last = losses[-max(len(losses) // 3 + 1, 3) :]
    if len(last) < 2 or not all(map(math.isfinite, losses)):
        return False
    slope, start = statistics.linear_regression(range(len(last)), last)
    scatter = statistics.stdev(loss - start - slope * i for i, loss in enumerate(last))
    gain, total, level = -slope * (len(last) - 1), losses[0] - min(losses), abs(last[-1])
    # A loss may fall by a steady factor once it is next to 0, and a likelihood has an arbitrary constant in it.
    is_much = (gain > 0.1 * level and gain > 0.03 * total) or (gain > 0.01 * level and gain > 0.1 * total)
    # A few epochs tell little of the scatter.
    return is_much and gain > 4 * scatter and (len(last) > 3 or gain > 0.05 * level)


def could_standardise(training: Source, objective: Objective) -> bool:
    """Whether some of the data is large, and reached the model as it is."""
    if not (table := training.table):
        return False
    whole = table.sample
    targets = zip(parts_of(whole.target), (each.outcome for each in objective.criteria), strict=True)
    parts = [part for part in parts_of(whole.inputs) if torch.is_tensor(part) and part.is_floating_point()]
    parts += [
        part
        for part, each in targets
        if each.kind in ("numbers", "quantiles") and each.link == "identity" and not each.scaling
    ]
    return any(part[:1000].to_dense().float().abs().mean() > 5 for part in parts)


def constants_for(criterion: Criterion, output: Any, target: Tensor, whole: Scored) -> list[Any]:
    """Outputs that are the same for every row. Any that does better proves the point, so none has to be the best."""
    outcome = criterion.outcome
    own_mean = tree_map_only(Tensor, lambda part: part.float().mean(0) if part.dim() else part, output)
    if not isinstance(output, Tensor) or outcome.kind == "survival":
        return [own_mean]
    target, weights = criterion.reweighted(target, whole.weights)
    if outcome.classes:
        probs = _mean(criterion.indicators(output, target), weights if weights is None or weights.dim() == 1 else None)
        if outcome.kind == "classes" and output.dim() > 2:
            others = [dim for dim in range(probs.dim()) if dim != (0 if outcome.class_dim == 1 else probs.dim() - 1)]
            probs = probs.mean(others, keepdim=True)
        probs = (probs / probs.sum() if outcome.kind == "classes" else probs).clamp(1e-6, 1 - 1e-6)
        is_logit = outcome.kind == "two_classes" and outcome.output == "scores"
        return [probs if outcome.output == "probs" else probs.logit() if is_logit else probs.log()]
    if len(target) != len(output) or target[0].numel() not in (outcome.columns, output[0].numel()):
        return [own_mean]
    values = criterion.in_units(target).to(CPU).double()
    offset = 0 if whole.offset is None else along_rows(whole.offset.to(CPU), values)
    if outcome.link == "exp":
        return [
            (_mean(values, weights) / _mean((torch.zeros_like(values) + offset).exp(), weights)).clamp_min(1e-12).log()
        ]
    values = criterion.link.standardise(values - offset) if criterion.link.standardise else values - offset
    if outcome.quantiles:
        return [values.quantile(values.new_tensor(outcome.quantiles), 0).T.flatten()]
    return [_mean(values, weights), values.median(0).values, *([own_mean] if criterion.is_own else [])]


def _mean(values: Tensor, weights: Tensor | None) -> Tensor:
    values = values.to(CPU).double()
    if weights is None:
        return values.mean(0)
    weights = along_rows(weights.to(CPU), values)
    return (values * weights).sum(0) / weights.sum()
