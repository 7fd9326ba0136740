"""Decides a fit's pipeline and its objective, once, before the first step."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from retorch.compat import tree_flatten, tree_unflatten
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.models.cox import CoxLoss
from retorch.tensors.creation import place_of
from retorch.tensors.dtypes import full_precision
from retorch.training import calling
from retorch.training.config import Config, Data, Note, Target
from retorch.training.data.batches import Batch, like, parts_of, split
from retorch.training.data.sources import Source, Table, Weighted
from retorch.training.data.sparse import SparseRows
from retorch.training.objectives import class_weights, losses
from retorch.training.objectives.criterion import Criterion
from retorch.training.objectives.losses import Loss
from retorch.training.objectives.objective import Objective
from retorch.training.objectives.own_loss import OwnLoss
from retorch.training.pipeline import Link, Outcome, Pipeline, Scaling, StandardiseInputs
from retorch.training.planning import activations, channels, intercept, mixing, outcomes, scaling
from retorch.training.planning.channels import Shape
from retorch.training.planning.outcomes import Head
from retorch.training.planning.probe import Probe, copied, in_mode, without_effect
from retorch.training.planning.snapshot import Snapshot


def losses_for(config: Config, targets: list[Target]) -> tuple[list[Loss | None], Loss | None]:
    """One for each outcome, None for its default; and the one function that takes them all, if that is what it is."""
    names = [each.name for each in targets]
    if isinstance(config.loss, dict):
        if unknown := [name for name in config.loss if name not in names]:
            hint = (
                f"The outcomes are {losses.quoted(names)}." if any(names) else "There is one outcome, so give one loss."
            )
            raise RetorchError("argument", f"`loss` names {losses.quoted(unknown)}, which is no outcome.", hint)
        chosen, joint = [losses.resolve(config.loss.get(name), config.quantiles) for name in names], None
    else:
        loss = losses.resolve(config.loss, config.quantiles)
        chosen, joint = [loss] * len(names), loss if any(names) and losses.is_own(loss) else None
    # It is the one default that does not depend on the model's output.
    pairs = zip(chosen, targets, strict=True)
    return [CoxLoss() if loss is None and target.is_survival else loss for loss, target in pairs], joint


class Planner:
    """Standardises the data of `sources` as it goes, so that no step has to."""

    def __init__(self, config: Config, data: Data, sources: list[Source], model: nn.Module) -> None:
        self._config, self._data, self._sources, self._model = config, data, sources, model
        place = place_of(model)
        self._device = place.device or CPU
        self._precision = place.precision or torch.get_default_dtype()
        self._call = calling.Caller(model)
        self._training = sources[0]
        self.notes: list[Note] = []

    def plan(self, resumed: Pipeline | None) -> tuple[Pipeline, Objective]:
        data, model = self._data, self._model
        self._losses, self._joint = losses_for(self._config, data.targets)
        self._has_intercept = resumed.has_intercept if resumed else self._wants_intercept()
        batch = split(self._training.first_batch())
        if any(map(nn.parameter.is_lazy, model.parameters())):
            self._build(batch)
        scalings = self._standardise_inputs(resumed.scalings if resumed else data.scalings, batch)
        batch = split(self._training.first_batch()) if any(scalings) else batch
        pipeline = Pipeline(scalings or [None] * len(batch.inputs), [], has_intercept=self._has_intercept)
        pipeline.shapes = [list(each.shape[1:]) if torch.is_tensor(each) else None for each in parts_of(batch.inputs)]
        with without_effect(model), torch.enable_grad():
            self._probe = Probe(model, batch, [each.name for each in data.targets])
            self._heads = self._probe.heads(table.sample if (table := self._training.table) else None)
            pipeline.outcomes = self._decide_outcomes()
            # Only now are the losses on the device.
            with without_effect(nn.Module(), self._losses):
                objective = self._plan_losses(pipeline, resumed, batch)
        batch = self._probe.batch
        # They hold the graph of a whole batch.
        del self._probe, self._heads
        if resumed:
            pipeline.mixes_rows = resumed.mixes_rows
        else:
            pipeline.mixes_rows = mixing.takes_rows_together(model, self._training, batch)
            self._check_offset_size(pipeline.outcomes[0])
        if not self._has_intercept:
            intercept.remove(model, batch.inputs, pipeline.outcomes)
        self._prepare_targets(objective)
        return pipeline, objective

    def _plan_losses(self, pipeline: Pipeline, resumed: Pipeline | None, batch: Batch) -> Objective:
        if not self._data.is_reconstruction:
            self._scale_outcomes(pipeline, resumed.outcomes if resumed else self._data.outcomes)
        objective = self._objective(pipeline.outcomes)
        self._check_labels(objective)
        self._check_link(objective, batch)
        objective.loss_scale = pipeline.loss_scale = resumed.loss_scale if resumed else self._loss_scale(objective)
        if self._data.is_reconstruction:
            # Only now, since every loss works on the standardised columns, and only predictions have their units.
            units, part = scaling.of_reconstruction(pipeline.scalings[0]), self._reconstructed_part(objective)
            pipeline.outcomes = [replace(pipeline.outcomes[0], scaling=units, part=part)]
        return objective

    def _check_offset_size(self, outcome: Outcome) -> None:
        offset = table.sample.offset if (table := self._training.table) else None
        if offset is None or not outcome.scaling or self._precision == torch.float64:
            return
        if offset.abs().max() > 1e5 * min(outcome.scaling.scale):
            message = "The offset is so large that float32 would round away what is left of the outcome."
            raise RetorchError("argument", message, 'Set `precision = "float64"`, or write `I(y - offset) ~ x`.')

    def _wants_intercept(self) -> bool:
        """A Cox model has none to lose, and the centring of an earlier fit is one."""
        data = self._data
        is_cox = all(isinstance(loss, CoxLoss) for loss in self._losses)
        kept = [*(data.scalings or ()), *(each.scaling for each in data.outcomes or ())]
        return data.has_intercept or is_cox or any(any(each.center) for each in kept if each)

    @torch.no_grad()
    def _build(self, batch: Batch) -> None:
        """A lazy layer gets its size, which a checkpoint and the other ranks need, from its first input."""
        snapshot = Snapshot(self._model)
        with in_mode(self._model, is_training=False):
            self._call(self._model, copied(batch.inputs))
        snapshot.restore()

    def _reconstructed_part(self, objective: Objective) -> int | None:
        """Of several results, as a variational autoencoder gives: the one that the loss most wants to be the input."""
        output, target = self._heads[0].output, self._heads[0].target
        if isinstance(output, Tensor):
            return None
        parts, structure = tree_flatten(output)

        def loss_if_exact(place: int) -> float:
            exact = [target.to(part) if at == place else part for at, part in enumerate(parts)]
            try:
                loss = self._loss_with(objective, {0: tree_unflatten(exact, structure)})
            except Exception:
                # That part may be a scale, which cannot be negative.
                return math.inf
            return math.inf if math.isnan(loss) else loss

        places = [at for at, part in enumerate(parts) if isinstance(part, Tensor) and part.shape == target.shape]
        return min(places, key=loss_if_exact, default=None)

    def _input_scalings(self, table: Table, batch: Batch) -> list[Scaling | None]:
        places = scaling.measured_inputs(table, self._data.is_frame, self._call.has_embedding)
        parts = parts_of(table.sample.inputs)
        arrays = [at for at in places if isinstance(parts[at], Tensor) and parts[at].dim() > 2]
        shapes: dict[int, Shape | None] = {}
        if arrays:
            found = channels.of_inputs(self._model, batch.inputs, arrays)
            shapes = {at: self._channels(found[at], parts[at], "an input") for at in arrays}
        return [
            scaling.of_input(table, at, shapes.get(at), self._has_intercept) if at in places else None
            for at in range(len(parts))
        ]

    def _channels(self, found: Shape | None, values: Tensor, what: str) -> Shape | None:
        """None for one channel."""
        if found is None:
            found = list(values.shape[1:])
            text = f"No layer shows which dimension of {what} has its channels, so each of the"
            self.notes.append(Note(f"{text} {' x '.join(map(str, found))} elements of a row gets a scale of its own."))
        return found if math.prod(found) > 1 else None

    def _standardise_inputs(self, scalings: list[Scaling | None] | None, batch: Batch) -> list[Scaling | None]:
        if scalings is None and self._data.standardise_inputs:
            scalings = self._input_scalings(self._tables()[0], batch)
        if scalings and any(scalings):
            steps = StandardiseInputs(scalings).steps

            def standardised(rows: Batch) -> Batch:
                parts = [
                    replace(part, standardise=step) if isinstance(part, SparseRows) else step(part)
                    for step, part in zip(steps, parts_of(rows.inputs), strict=True)
                ]
                target = parts[0] if self._data.is_reconstruction else rows.target
                return rows._replace(inputs=like(rows.inputs, parts), target=target)

            self._change_rows(standardised)
        return scalings or []

    def _prepare_targets(self, objective: Objective) -> None:
        def step_for(criterion: Criterion) -> Callable[[Tensor], Tensor] | None:
            if isinstance(criterion.loss, CoxLoss) and objective.is_checked:
                return partial(criterion.loss.fitted_into, precision=self._precision)
            return Link(criterion.outcome).standardise if criterion.standardises_target else None

        steps = [step_for(each) for each in objective.criteria]

        def prepared(rows: Batch) -> Batch:
            parts = [step(part) if step else part for step, part in zip(steps, parts_of(rows.target), strict=True)]
            return rows._replace(target=like(rows.target, parts))

        if any(steps):
            self._change_rows(prepared)

    def _change_rows(self, step: Callable[[Batch], Batch]) -> None:
        for source, _ in zip(self._sources, self._tables(), strict=True):
            source.change(step)

    def _tables(self) -> list[Table]:
        tables = [source.table for source in self._sources if source.table]
        if len(tables) < len(self._sources):
            hint = "Pass arrays, a data frame or chunks of one, or standardise the data in the data set."
            raise RetorchError("argument", "A data set that is not in memory cannot be standardised.", hint)
        return tables

    def _decide_outcomes(self) -> list[Outcome]:
        decided = []
        for index, (target, head) in enumerate(zip(self._data.targets, self._heads, strict=True)):
            outcome, loss = outcomes.decide(target, self._losses[index], head, self.notes)
            is_multi_label = outcome.kind == "two_classes" and head.target.numel() > len(head.target)
            if is_multi_label and self._config.class_weights:
                hint = "Use `loss = nn$BCEWithLogitsLoss(pos_weight = )`."
                raise RetorchError("argument", "`class_weights` is for one label a row, and there are several.", hint)
            if outcome.classes:
                names = target.columns if is_multi_label else class_weights.class_names(outcome)
                loss = class_weights.in_order(loss, names)
            self._losses[index] = loss.to(self._device, self._precision) if isinstance(loss, nn.Module) else loss
            decided.append(outcome)
        return decided

    def _scale_outcomes(self, pipeline: Pipeline, earlier: list[Outcome] | None) -> None:
        kept = {(each.name, each.kind, each.link, *each.quantiles): each for each in earlier or ()}
        for index, (outcome, target) in enumerate(zip(pipeline.outcomes, self._data.targets, strict=True)):
            if before := kept.get((outcome.name, outcome.kind, outcome.link, *outcome.quantiles)):
                outcome.scaling = before.scaling
            elif self._data.original is not None and earlier:
                before = earlier[index]
                message = f"This fit predicts {_described(before)}, and this call would make it {_described(outcome)}."
                raise RetorchError("argument", message, "Leave out `loss` and `quantiles`, or start a new fit.")
            elif outcome.kind in ("numbers", "quantiles") and not (target.is_survival or target.levels):
                outcome.scaling = self._scaling(index, pipeline.outcomes)
            self.notes += scaling.threshold_notes(self._losses[index], outcome.scaling)

    def _scaling(self, index: int, decided: list[Outcome]) -> Scaling | None:
        choice, head, loss = self._data.standardise_outcome, self._heads[index], self._losses[index]
        is_own = losses.is_own(loss)
        if choice is False or not (is_own or isinstance(loss, losses.DISTANCES)):
            return None
        table, shape = self._tables()[0], None
        if head.target.dim() > 2 and getattr(head.output, "shape", None) == head.target.shape:
            found = channels.of_output(self._model, self._probe.batch.inputs, [each.name for each in decided], index)
            shape = self._channels(found, head.target, "the outcome")
        if isinstance(loss, losses.ROBUST):
            standard = scaling.robust_of_outcome(table.sample, index, shape)
        else:
            standard = scaling.of_outcome(table.blocks(), index, shape)
        standard = standard if self._has_intercept else scaling.uncentred(standard)
        if is_own and not choice and not self._wants_units(index, standard, decided):
            return None
        calling.as_tensor(head.output)
        return scaling.within_reach(standard, head, self.notes)

    def _wants_units(self, index: int, standard: Scaling, decided: list[Outcome]) -> bool:
        """Whether a loss of the user's own compares the output with an outcome that is far out of its reach."""
        head, size = self._heads[index], scaling.size_of(standard)
        is_tensor = isinstance(head.output, Tensor)
        # A model may apply a scale of its own.
        if size <= scaling.LARGE or (is_tensor and head.output.abs().max() > size / 10):
            return False
        if not is_tensor or head.output.numel() != head.target.numel():
            text = (
                f"The outcome is in large units, about {size:,.0f}, and is not standardised under a loss of your own."
            )
            cure = "If each output is in those units, set `standardise = TRUE`. Otherwise divide the outcome."
            self.notes.append(Note(f"{text} {cure}", "scale"))
            return False
        objective = self._objective(decided)
        ideal = head.target.reshape(head.output.shape).to(head.output)
        return scaling.is_least_at(lambda values: self._loss_with(objective, {index: values}), ideal)

    @torch.no_grad()
    def _loss_with(self, objective: Objective, heads: dict[int, Any]) -> float:
        """The loss of the first batch, with other outputs for some heads."""
        output, target, weights, _ = objective.pair(self._probe.output, self._probe.batch)
        own = [heads.get(index, head) for index, head in enumerate(objective.heads(output))]
        return float(objective(objective.with_heads(output, own), target, weights, None, False))

    def _loss_scale(self, objective: Objective) -> float:
        """How much a standard deviation of error costs, so that SGD and `clip` work as on a standardised outcome."""
        exact = {
            index: criterion.link.standardise(head.target).reshape(head.output.shape).to(head.output)
            if head.output.numel() == head.target.numel()
            else torch.zeros_like(head.output)
            for index, (criterion, head) in enumerate(zip(objective.criteria, self._heads, strict=True))
            if criterion.is_own and criterion.link.standardise
        }
        if not exact:
            return 1.0
        cost = self._loss_with(objective, {k: v + 1 for k, v in exact.items()}) - self._loss_with(objective, exact)
        return max(abs(cost), 1.0) if math.isfinite(cost) else 1.0

    def _objective(self, decided: list[Outcome]) -> Objective:
        config = self._config
        by_class = class_weights.by_outcome(config.class_weights, decided)
        if self._joint and config.class_weights:
            hint = "Give `loss` a list, with a loss for each outcome."
            raise RetorchError("argument", "`class_weights` cannot reach into one loss of all the outcomes.", hint)

        def own(loss: Loss, name: str, classes: list[str], has_class_weights: bool) -> OwnLoss:
            takes_weights = bool({name, ""} & set(config.takes_weights)) or "weights" in calling.parameters_of(loss)
            return OwnLoss(loss, takes_weights, self._probe.batch.weights is not None or has_class_weights, classes)

        criteria = []
        for outcome, loss, head, weights in zip(decided, self._losses, self._heads, by_class, strict=True):
            if losses.is_own(loss):
                names = class_weights.class_names(outcome)
                loss = None if self._joint else own(loss, outcome.name, names, weights is not None)
            link = Link(outcome).to(self._device, full_precision(self._precision))
            weights = None if weights is None else weights.to(self._device, full_precision(self._precision))
            criteria.append(Criterion(link, loss, weights, outcomes.is_soft(outcome, head)))
        classes = [class_weights.class_names(each) for each in decided if each.classes]
        joint = self._joint and own(self._joint, "", classes[0] if len(classes) == 1 else [], False)
        return Objective(criteria, joint or None, self._device)

    def _check_labels(self, objective: Objective) -> None:
        tables = [source.table for source in self._sources if source.table]
        for rows in (rows for table in tables for rows in table.blocks()) if tables else [self._probe.batch]:
            objective.checked(rows)
        objective.is_checked = len(tables) == len(self._sources)
        table, data = self._training.table, self._training.data
        for index, criterion in enumerate(objective.criteria):
            if table:
                criterion.mean_mass = _mean_mass(criterion, index, table, self._device, full_precision(self._precision))
            elif isinstance(data, Weighted):
                criterion.mean_mass = float(data.weights.mean())
            if not criterion.mean_mass > 0:
                raise RetorchError("argument", "Every training row has the weight 0, so nothing can be learnt.")

    def _check_link(self, objective: Objective, batch: Batch) -> None:
        scored = objective.pair(self._probe.output, self._probe.batch)
        for index, criterion in enumerate(objective.criteria):
            outcome, heads = criterion.outcome, objective.heads(scored.output)
            if batch.offset is not None:
                _check_offset(criterion, self._heads[index])
            if outcome.output == "scores" or isinstance(criterion.loss, nn.BCELoss):
                continue
            link = "sigmoid" if outcome.kind == "two_classes" else "softmax"
            if not criterion.is_own:
                self.notes.append(Note(f"The model ends in probabilities, so no {link} is applied on top of them."))
                continue
            leaf = heads[index] = heads[index].detach().requires_grad_()
            loss = objective(objective.with_heads(scored.output, heads), *scored[1:], False)
            if outcome.training_output == "probs" and activations.is_squashed(leaf, loss):
                text = f"The model ends in probabilities, and the loss applies a second {link}, so the predictions"
                cure = f"Take the last {link} out of the model, or use a loss on probabilities."
                self.notes.append(Note(f"{text} will be wrong. {cure}", "link"))


def _check_offset(criterion: Criterion, head: Head) -> None:
    outcome, output = criterion.outcome, head.output
    if outcome.classes > 2 or outcome.name or not isinstance(output, Tensor):
        message = "An offset needs one linear predictor: numbers, two classes, or survival."
        raise RetorchError("argument", message, "Make it a predictor.")
    is_one_score = outcome.output == "scores" and (outcome.classes or output.numel() == len(output))
    takes_rates = isinstance(criterion.loss, nn.PoissonNLLLoss) and not criterion.loss.log_input
    if takes_rates or (criterion.is_own and not (is_one_score and math.isinf(head.range.low))):
        hint = 'End the model in a linear layer of one output, and use a loss on that scale, such as "poisson".'
        raise RetorchError(
            "argument", "An offset is added to a linear predictor, and this loss does not get one.", hint
        )


def _mean_mass(criterion: Criterion, index: int, table: Table, device: torch.device, precision: torch.dtype) -> float:
    if not criterion.is_weighted(table.sample.weights):
        return 1.0
    total = 0.0
    for rows in table.blocks():
        target = parts_of(rows.target)[index]
        target = target.reshape(-1) if criterion.outcome.classes and target.numel() == len(target) else target
        weights = None if rows.weights is None else rows.weights.to(device, precision)
        masses = criterion.masses(target.to(device, torch.int64 if criterion.has_labels else precision), weights)
        total += (1.0 if masses is None else float(masses.mean())) * (len(target) / len(table))
    return total


def _described(outcome: Outcome) -> str:
    if outcome.quantiles:
        return "the quantiles " + ", ".join(f"{each:g}" for each in outcome.quantiles)
    return f"{outcome.kind.replace('_', ' ')} through the link {outcome.link}"
