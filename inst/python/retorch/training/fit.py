"""pt_fit(): from a configuration and the data to a loop, and from the loop to a result."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from retorch import compat
from retorch.conditions import RetorchError
from retorch.devices import determinism, selection
from retorch.errors.classify import essence
from retorch.graphs import updates
from retorch.models.cox import CoxLoss
from retorch.models.tabular import TabularMLP
from retorch.rvalues import RFunction, describe
from retorch.storage import provenance
from retorch.tensors.creation import place_of
from retorch.tensors.dtypes import converted
from retorch.tensors.transfer import held_tensors, move_part
from retorch.training import lineage
from retorch.training.checkpoints import identity, versions
from retorch.training.checkpoints.checkpoint import Checkpoint
from retorch.training.checkpoints.fields import Fields
from retorch.training.config import Config, Data, Note, Result
from retorch.training.data.random_state import RandomStreams
from retorch.training.data.sources import Source
from retorch.training.distributed.world import join
from retorch.training.loop import method, monitor, optimizers, schedules, stepper, steps
from retorch.training.loop.epochs import Loop
from retorch.training.loop.review import Review
from retorch.training.loop.solver import Solver
from retorch.training.loop.whole_step import CompiledStepper
from retorch.training.mlp.ensemble import Ensemble, new_network
from retorch.training.objectives import metrics
from retorch.training.pipeline import Scaling
from retorch.training.planning import sizes
from retorch.training.planning.planner import Planner, losses_for
from retorch.training.planning.probe import without_effect


class Fit:
    """R calls load(), start(), run() and result() one by one, so that it still has a result after Ctrl-C."""

    def __init__(self, config: Config, until: contextlib.ExitStack | None = None) -> None:
        """Closing `until` ends the fit, and undoes its settings of PyTorch. Without one, it makes none."""
        self._config = config
        metrics.check(config.metrics)
        self.world, self._device = join(config.device)
        folder = config.checkpoint
        self._checkpoint = Checkpoint(folder, self.world, config.r_random_state) if folder else None
        found = self._checkpoint.found if self._checkpoint else None
        self.seed = found["seed"] if found and not config.is_seeded else self.world.broadcast(lambda: config.seed)
        self.reads_as: int = found["reads_as"] if found else versions.READS_AS
        self._notes: list[Note] = []
        self._loop: Loop | None = None
        self._beats_constant: bool | None = None
        if until is not None:
            until.callback(self.close)
            if config.is_seeded:
                determinism.request(until)

    def load(self, data: Data) -> None:
        self._data = versions.data_as_read(data, self.reads_as)
        given = (data.training, data.validation)
        self._sources = [Source(each, self._config.batch_size, self.world) for each in given if each is not None]
        if self._checkpoint or self.world.world_size > 1:
            self._identity = {"seed": self.seed} | identity.of_data([source.data for source in self._sources])
            if data.design:
                self._identity["use of folds"] = data.design.has_folds
            self.world.check_same_data(self._identity, identity.difference)

    def sizes(self) -> tuple[Any, Any]:
        chosen, _ = losses_for(self._config, self._data.targets)
        return sizes.sizes_of(self._data, self._sources[0], chosen, self._notes)

    def tabular_model(self) -> TabularMLP:
        model, scaling = new_network(self._data, self.sizes()[1])
        self._data = replace(self._data, scalings=[scaling])
        return model

    def start(
        self,
        model: object,
        r_code: str | None = None,
        former_digests: Sequence[str | None] = (),
        r_values: Sequence[str] = (),
        for_fields: Sequence[RFunction] = (),
    ) -> Loop:
        """For a checkpoint, `r_code` and `r_values` are digests of the R code and of the large values that it reads.

        The checkpoint may have its digests in their former spelling.
        """
        if not isinstance(model, nn.Module):
            raise RetorchError("argument", f"`model` must be or give a module, not {describe(model)}.")
        config, data, (training, *held_out) = self._config, self._data, self._sources
        optimizers.trainable(model)
        ensemble = Ensemble(model, config, data, self.world) if isinstance(model, TabularMLP) else None
        dtype = {"float32": torch.float32, "float64": torch.float64}.get(config.precision or "")
        if (dtype or place_of(model).precision) == torch.float64:
            self._device = selection.for_float64(self._device, "this fit", 'For the GPU, set `precision = "float32"`.')
        if dtype or any(each.device != self._device for each in held_tensors(model)):
            converted(model, self._device, dtype)
        autocast = stepper.autocast_for(config.precision, self._device)
        found = self._checkpoint.found if self._checkpoint else None
        if self._checkpoint:
            self._checkpoint.check(self._identity)

        planner = Planner(config, data, self._sources, model)
        self._pipeline, objective = planner.plan(self._checkpoint.pipeline(data, config) if self._checkpoint else None)
        self._notes += planner.notes
        is_cox = any(isinstance(each.loss, CoxLoss) for each in objective.criteria)
        is_cox = is_cox and versions.mixes_risk_sets(self.reads_as)
        # One batch has all the risk sets in any order, and its model may rely on the order, as on a graph's.
        needs_mixing = is_cox and training.count() != 1
        if self._pipeline.mixes_rows:
            config = replace(config, shuffle=False)
        for source in self._sources:
            source.settle_on(self._device, place_of(model).precision or torch.get_default_dtype())
            if needs_mixing and (source is training or source.whole):
                steps.forget_order(source)
        training.avoids_lone_row = any(map(compat.is_batch_norm, model.modules()))
        validation, kind = held_out[0] if held_out else None, config.optimizer
        if ensemble:
            (training, validation), kind = ensemble.begin(objective, training, validation), ensemble.optimizer

        optimizer: torch.optim.Optimizer
        if layer := method.layer_to_solve(model, self._pipeline.outcomes, config, found):
            is_new_data = data.original is not None and not data.is_same_data
            self._notes += method.notes_on_solving(config, autocast is not None, is_new_data)
            config, autocast = replace(config, clip=None), None
            optimizer = Solver(layer, objective, training, self.world, is_new=not lineage.times_trained(model))
        else:
            default_lr = 0.01 if data.is_frame else 0.001
            optimizer = optimizers.optimizer_for(kind, optimizers.trainable(model), config.lr, default_lr)
        if added := optimizers.add_parameters(optimizer, objective.modules, model):
            self._notes.append(Note(f"The loss has parameters of its own, {added:,} in all, and they are trained too."))
        move_part(optimizer, self._device, None)
        columns = metrics.columns_for(monitor.with_monitored(config.metrics, config.monitor), objective.criteria)
        accumulate, streams = method.batches_a_step(optimizer, config, found), None
        if accumulate is None:
            steps.enlarge_batches(training, validation)
            streams = RandomStreams(self._device, [training.data], config.r_random_state)
        # A loader keeps its own order, and the seed only has all ranks draw the same.
        seed = self.seed if config.shuffle or not training.is_indexed else 0 if needs_mixing else None
        epoch_steps = steps.Steps(training, accumulate, seed, streams)
        loop = Loop(
            config,
            (ensemble.stepper if ensemble else (CompiledStepper if config.compile else stepper.Stepper))(
                model, objective, optimizer, self.world, autocast, config.clip, config.inform
            ),
            schedules.schedule_for(config, optimizer, epoch_steps.count),
            epoch_steps,
            training,
            validation,
            self.world,
            self.seed,
            columns,
            monitor.monitor_for(config.monitor, config.monitor_mode, columns, validation is not None),
        )
        loop.stepper.joins_rows = is_cox
        if not self.world.is_main_process:
            # Else every rank would drop out the same units.
            torch.manual_seed(self.seed + self.world.rank)
        if self._checkpoint:
            digests = (config.loss_digest, config.loss_constants, r_code)
            self._checkpoint.respell(dict(zip(former_digests, digests, strict=False)))
            known = self._identity | identity.of_run(config, loop, r_code, data.original)
            known["value of a variable that the model or the loss reads"] = list(r_values)
            self._checkpoint.resume(loop, known, self._pipeline, Fields(model, *for_fields))
        self._marks = provenance.marks_of(model)
        self._notes += lineage.begin(model, self._pipeline, data.coding, is_checked=not found)
        self._loop = loop
        return loop

    def take_notes(self) -> list[Note]:
        notes, self._notes = self._notes, []
        return self._to_tell(notes)

    def _to_tell(self, notes: list[Note]) -> list[Note]:
        return list(dict.fromkeys(notes)) if self.world.is_main_process else []

    def run(self) -> None:
        loop = self._loop
        assert loop
        loop.run()
        loop.keep_best()
        review = Review(loop.stepper, self._sources, self._config)
        with without_effect(loop.stepper.model, loop.stepper.objective.modules), torch.no_grad():
            self._center_risks(review)
            try:
                # A constant is no rival of a model that may not have one.
                if self._pipeline.has_intercept:
                    self._beats_constant = review.beats_constant()
            except Exception as error:
                # A second opinion is not worth the fit.
                reason = essence(str(error)).partition("\n")[0].rstrip(".")
                review.notes.append(Note(f"The fit could not be compared with a constant prediction: {reason}."))
        # A fit that is worse than a constant has been told to train for longer.
        if self._beats_constant is not False or isinstance(loop.stepper.optimizer, Solver):
            review.check_ending(loop.ending, loop.columns(), loop.monitor.best_epoch or None)
        self._notes += review.notes

    def _center_risks(self, review: Review) -> None:
        """Cox's likelihood leaves the level of the scores open. It is set so that the training rows average 0."""
        outcomes = self._pipeline.outcomes
        due = [each.kind == "survival" and (self._data.is_same_data or not each.scaling) for each in outcomes]
        for outcome, is_due, mean in zip(outcomes, due, review.mean_score() if any(due) else (), strict=False):
            if is_due:
                outcome.scaling = Scaling([-mean], [1.0])

    def result(self) -> Result:
        loop = self._loop
        assert loop
        loop.keep_best()
        step = loop.stepper
        updates.drop_gradients(step.optimizer)
        step.model.zero_grad()
        # They are not taken, since R asks again after a Ctrl-C.
        notes = self._notes + step.notes + loop.notes() + lineage.check_original(self._data.original)
        notes += self._checkpoint.notes() if self._checkpoint else []
        return Result(
            model=step.model,
            history=loop.columns(),
            ending=loop.ending,
            is_solved=isinstance(step.optimizer, Solver),
            best_epoch=loop.monitor.best_epoch if loop.best_weights is not None else None,
            monitor=loop.monitor.column,
            device=selection.label(self._device),
            rank=self.world.rank,
            inputs=len(self._pipeline.scalings),
            batch_size=step.most_rows or self._config.batch_size,
            scalings=self._pipeline.scalings,
            outcomes=self._pipeline.outcomes,
            shapes=self._pipeline.shapes,
            mixes_rows=self._pipeline.mixes_rows,
            captured=step.capture_problem is None if self._config.compile else None,
            capture_problem=step.capture_problem,
            beats_constant=self._beats_constant,
            notes=self._to_tell(notes),
        )

    def close(self) -> None:
        """Lets go of the data, the optimizer and R's functions now, and not when R next collects."""
        if self._loop and not self._loop.has_begun:
            provenance.set_marks(self._loop.stepper.model, self._marks)
        if self._checkpoint:
            self._checkpoint.close()
        vars(self).clear()
