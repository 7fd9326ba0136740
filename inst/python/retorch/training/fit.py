"""pt_fit(): from R's arguments to a loop, and from the loop to what R keeps."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import torch

from retorch.bridge import arguments, callbacks
from retorch.conditions import RetorchError
from retorch.devices import selection
from retorch.rvalues import RFunction, RNamedList, describe
from retorch.tensors.creation import place_of
from retorch.tensors.transfer import move_part
from retorch.training import (
    checkpoint,
    coding,
    distributed,
    identity,
    metrics,
    objective,
    optimizers,
    preparation,
    stepper,
)
from retorch.training.loop import Loop
from retorch.training.sources import codings_of

# How often pt_fit() has trained each module, by which an earlier fit knows that the module is no longer its own.
_times_trained: WeakKeyDictionary[torch.nn.Module, int] = WeakKeyDictionary()


class Fit:
    """R calls start(), run() and result() one by one, so that it still has a result after Ctrl-C."""

    def __init__(self, data: object, validation: object, given: RNamedList) -> None:
        self._wishes = wishes = _as_dict(given)
        self.world, self._device = distributed.join(wishes["device"])
        folder = wishes["checkpoint"]
        self._checkpoint = checkpoint.Checkpoint(folder, self.world, wishes["r_random_state"]) if folder else None
        found = self._checkpoint.found if self._checkpoint else None
        self._seed = (
            found["seed"] if found and not wishes["is_seeded"] else self.world.broadcast(lambda: wishes["seed"])
        )
        self._loss = objective.resolve(wishes["loss"])
        self._metrics = metrics.check(_as_dict(wishes["metrics"]))
        self._data = preparation.prepare(data, validation, wishes["batch_size"], self._seed, self.world)
        if folder or self.world.world_size > 1:
            sources = (self._data.training, self._data.validation)
            self._digests = [identity.of_data(source and source.data) for source in sources]
            self.world.check_same_data(self._digests)
        if wishes["standardise"]:
            preparation.standardise(self._data, self._loss)
        self._inputs, self.input_size, self.output_size = preparation.sizes(self._data, self._loss)
        self.dropped = self._data.dropped

    def start(self, model: object) -> dict[str, Any]:
        if not isinstance(model, torch.nn.Module):
            raise RetorchError("argument", f"`model` must be or give a module, not {describe(model)}.")
        wishes, data = self._wishes, self._data
        _times_trained[model] = times_trained(model) + 1
        model.to(self._device, {"float32": torch.float32, "float64": torch.float64}.get(wishes["precision"]))
        sources = [source for source in (data.training, data.validation) if source]
        goal = objective.Objective(move_part(self._loss, self._device, place_of(model).precision), data.levels)
        targets = [target for source in sources for target in preparation.all_targets(source)]
        goal.all_targets = targets if len(targets) == len(sources) else []
        for source in sources:
            source.settle_on(self._device, place_of(model).precision or torch.get_default_dtype())
        data.training.avoids_lone_row = any(
            isinstance(m, torch.nn.modules.batchnorm._BatchNorm) for m in model.modules()
        )
        preparation.materialise(model, self._inputs, self._device)

        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        default_lr = 0.01 if wishes["standardise"] else 0.001
        optimizer = optimizers.optimizer_for(wishes["optimizer"], parameters, wishes["lr"], default_lr)
        move_part(optimizer, self._device, None)
        autocast = stepper.autocast_for(wishes["precision"], self._device)
        is_main_process = self.world.rank == 0
        make_stepper = _stepper_class(wishes["compile"])
        self._loop = Loop(
            make_stepper(model, goal, optimizer, self.world, autocast, wishes["clip"], wishes["inform"]),
            optimizers.scheduler_for(wishes["scheduler"], optimizer, wishes["epochs"]),
            data.training, data.validation, self.world, wishes["epochs"], self._seed, wishes["shuffle"],
            wishes["patience"], self._metrics, data.outcome, wishes["after_epoch"],
            wishes["progress"] if is_main_process else None, wishes["page"],
        )  # fmt: skip
        if not is_main_process:
            # Else every rank would drop out the same units.
            torch.manual_seed(self._seed + self.world.rank)
        if self._checkpoint:
            self._resume(self._checkpoint)
        return {
            "device": selection.label(self._device),
            "done": len(self._loop.history),
            "processes": self.world.world_size,
        }

    def _resume(self, saved: checkpoint.Checkpoint) -> None:
        loop, wishes = self._loop, self._wishes
        saved.identity = {
            "model": identity.of_model(loop.stepper.model),
            "seed": self._seed,
            "set of training rows": self._digests[0],
            "loss": identity.of_settings(self._loss) | {"code": [wishes["loss_digest"]]},
            "optimizer": identity.of_optimizer(loop.stepper.optimizer),
            "scheduler": type(loop.scheduler).__name__ if loop.scheduler else "none",
            "batch size": wishes["batch_size"],
            "use of `shuffle`": wishes["shuffle"],
            "`clip`": wishes["clip"],
            "precision": wishes["precision"],
            "use of `validation`": loop.validation is not None,
            "set of validation rows": self._digests[1],
            "use of `patience`": loop.patience is not None,
        }
        saved.resume(loop)
        loop.save = saved.save

    def run(self) -> None:
        self._loop.run()

    def result(self) -> dict[str, Any]:
        loop, data = self._loop, self._data
        model, goal = loop.stepper.model, loop.stepper.objective
        if loop.best_weights is not None:
            model.load_state_dict(loop.best_weights)
        model.zero_grad()
        model.eval()
        return {
            "model": model,
            "history": loop.columns(),
            "ending": loop.ending,
            "best_epoch": loop.best_epoch() if loop.best_weights is not None else None,
            "loss": goal.name,
            "device": selection.label(self._device),
            "rank": self.world.rank,
            "levels": data.levels,
            "outcome": goal.kind,
            "link": goal.link,
            "codings": coding.write(codings_of(data.training.data)),
            "inputs": len(self._inputs),
            "batch_size": loop.stepper.most_rows or self._wishes["batch_size"],
            "predictor_scaling": data.predictors and asdict(data.predictors),
            "outcome_scaling": data.outcome and asdict(data.outcome),
        }


def _stepper_class(is_compiled: bool) -> type[stepper.Stepper]:
    if not is_compiled:
        return stepper.Stepper
    # Only now, since make_fx takes a second to import.
    from retorch.training.whole_step import CompiledStepper

    return CompiledStepper


def _as_dict(named: RNamedList | list[Any]) -> dict[str, Any]:
    def callable_in_python(value: object) -> object:
        return callbacks.wrap(value, False, arguments.convert_returned) if isinstance(value, RFunction) else value

    return (
        dict(zip(named.names, map(callable_in_python, named.values), strict=True))
        if isinstance(named, RNamedList)
        else {}
    )


def start(fit: Fit, model: object) -> dict[str, Any]:
    """Takes `model` as R gave it, where a call of the method would convert it."""
    return fit.start(model)


def times_trained(model: torch.nn.Module) -> int:
    return _times_trained.get(model, 0)


def holds_doubles(model: torch.nn.Module) -> bool:
    return place_of(model).precision == torch.float64
