"""All that a fit needs to go on as if it had not stopped, in one file that is replaced whole."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch

from retorch import compat, notices, shells
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.storage import drafts, files, provenance
from retorch.training import identity, records
from retorch.training.distributed import World
from retorch.training.loop import Loop
from retorch.training.pipeline import Pipeline

FILE = "checkpoint.pt"
_LOCK = ".checkpoint.lock"


class Checkpoint:
    def __init__(self, folder: str, world: World, r_random_state: Callable[..., Any]) -> None:
        """`r_random_state` gives R's as text, or sets it."""
        self._path, self._world, self._r_random_state = Path(folder, FILE), world, r_random_state
        self._lock = filelock.FileLock(Path(folder, _LOCK), timeout=0, thread_local=False)
        # Rank 0 alone has the file, so the ranks need no shared disk.
        try:
            self.found = world.broadcast(self._read)
        except BaseException:
            self.close()
            raise
        self._constant: dict[str, Any] = {"reads_as": self.found["reads_as"] if self.found else 2}

    def close(self) -> None:
        if self._lock.is_locked:
            with contextlib.suppress(OSError):
                Path(self._lock.lock_file).unlink()
            self._lock.release()

    def _become_the_writer(self) -> None:
        """The system holds the lock for this process, and so lifts it however the process ends."""
        folder = self._path.parent
        try:
            self._lock.acquire()
        except filelock.Timeout:
            message = f"Another fit is writing its checkpoints to {folder}."
            raise RetorchError("file", message, "Wait until it has ended, or choose another folder.") from None
        except (NotImplementedError, OSError):
            notices.say_once(f"The folder {folder} cannot be locked, so take care that no other fit writes to it.")
        else:
            drafts.remove_numbered(self._path)

    def _read(self) -> dict[str, Any] | None:
        self._become_the_writer()
        if not self._path.exists():
            return None
        found = files.read(str(self._path), CPU, trust=False)
        if files.format_of(found, str(self._path)) != "checkpoint":
            raise RetorchError("file", f"{self._path} is not a checkpoint of `pt_fit()`.", "Choose another folder.")
        return _from_version_1(found) if found["version"] == 1 else dict(found)

    def pipeline(self) -> Pipeline | None:
        return records.read(Pipeline, self.found["pipeline"]) if self.found and self.found["pipeline"] else None

    def respell(self, digests: dict[str | None, str | None]) -> None:
        """An older checkpoint has its digests of R code as R's options OutDec and scipen made them."""
        known = self.found["identity"] if self.found else {}
        for stored in (known.get("model's code"), *map(known.get("loss", {}).get, ("code", "constants"))):
            if stored:
                stored[0] = digests.get(stored[0], stored[0])

    def check(self, known: dict[str, Any]) -> None:
        for what, now in known.items() if self.found else ():
            assert self.found
            if (shown := identity.difference(self.found["identity"].get(what, now), now)) is not None:
                load = f"pt_load({shells.r_text(self._path.as_posix())}, into = model)"
                raise RetorchError(
                    "file",
                    f"The checkpoint in {self._path.parent} is of another {what}{shown}.",
                    f"Choose another folder. To start from its weights, use `{load}`.",
                )

    def save(self, loop: Loop) -> None:
        random_states = self._world.all_gather(self._random_state(loop))
        if not self._world.is_main_process:
            return
        content = {
            **self._constant,
            **{name: part.state_dict() for name, part in _stateful(loop).items()},
            "weights": provenance.state_dict(loop.stepper.model),
            "seed": loop.seed,
            "history": loop.history,
            "best": loop.best_weights,
            "best_of_loss": loop.best_loss_weights,
            "random": random_states,
            "most_rows": loop.stepper.most_rows,
        }
        files.write(files.with_format("checkpoint", content), str(self._path))

    def resume(self, loop: Loop, known: dict[str, Any], pipeline: Pipeline) -> None:
        """Takes up the run that was found, if any, and has `loop` save from now on."""
        self.check(known)
        self._constant |= {"identity": known, "pipeline": records.write(pipeline)}
        found, self.found, loop.save = self.found, None, self.save
        if found is None:
            return
        if "loss" not in found:
            _add_loss_parameters(found["optimizer"], loop.stepper.optimizer)
        loop.stepper.model.load_state_dict(found["weights"])
        for name, part in _stateful(loop).items():
            if name in found:
                part.load_state_dict(found[name])
        loop.history, loop.stepper.most_rows = found["history"], found["most_rows"]
        loop.best_weights, loop.best_loss_weights = found["best"], found["best_of_loss"]
        for row in loop.history:
            loop.monitor.is_best(row)
        if self._world.rank < len(found["random"]):
            self._restore_random_state(found["random"][self._world.rank], loop)

    def _random_state(self, loop: Loop) -> dict[str, Any]:
        name, keys, *rest = np.random.get_state()
        return {
            "torch": {name: generator.get_state() for name, generator in _generators(loop).items()},
            "numpy": [name, np.asarray(keys).tolist(), *rest],
            "python": random.getstate(),
            "r": self._r_random_state(),
        }

    def _restore_random_state(self, state: dict[str, Any], loop: Loop) -> None:
        for name, generator in _generators(loop).items():
            if name in state["torch"]:
                generator.set_state(state["torch"][name])
        np.random.set_state(tuple(state["numpy"]))
        random.setstate(state["python"])
        self._r_random_state(state["r"])


def _from_version_1(found: dict[str, Any]) -> dict[str, Any]:
    """It has no pipeline, which is decided again by that version's rules, and it knew no weights or offsets."""
    known = found["identity"]
    known |= {name: sorted(known[name]) for name in ("set of training rows", "set of validation rows") if name in known}
    known |= {
        "starting fit": [],
        "set of weights": [],
        "offset": [],
        "set of class weights": [],
        "`monitor`": None,
        "`standardise`": None,
    }
    return {**found, "reads_as": 1, "pipeline": None, "best_of_loss": None}


def _add_loss_parameters(state: dict[str, Any], optimizer: torch.optim.Optimizer) -> None:
    """Version 1 did not train them. They start with no state, and L-BFGS forgets what it had for fewer."""
    stored, count = state["param_groups"][0]["params"], sum(len(group["params"]) for group in state["param_groups"])
    added = range(count, count + len(optimizer.param_groups[0]["params"]) - len(stored))
    stored.extend(added)
    if added and isinstance(optimizer, torch.optim.LBFGS):
        state["state"] = {}


def _stateful(loop: Loop) -> dict[str, Any]:
    stepper = loop.stepper
    parts = {
        "loss": stepper.objective.modules,
        "optimizer": stepper.optimizer,
        "scheduler": loop.scheduler,
        "scaler": stepper.scaler,
        "average": stepper.average,
    }
    return {name: part for name, part in parts.items() if part is not None}


def _generators(loop: Loop) -> dict[str, torch.Generator]:
    device = loop.stepper.device
    generators = {"cpu": torch.default_generator, "loader": getattr(loop.training.data, "generator", None)}
    if device.type in ("cuda", "xpu"):
        generators[device.type] = getattr(torch, device.type).default_generators[device.index]
    elif device.type == "mps":
        generators["mps"] = compat.mps_generator()
    return {name: generator for name, generator in generators.items() if isinstance(generator, torch.Generator)}
