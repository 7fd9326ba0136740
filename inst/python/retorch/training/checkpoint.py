"""All that a fit needs to go on as if it had not stopped, in one file that is replaced whole."""

from __future__ import annotations

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.storage import files
from retorch.training import identity
from retorch.training.distributed import World
from retorch.training.loop import Loop

FILE = "checkpoint.pt"


class Checkpoint:
    def __init__(self, folder: str, world: World, r_random_state: Callable[..., Any]) -> None:
        """`r_random_state` gives R's as text, or sets it."""
        self._path, self._world, self._r_random_state = Path(folder, FILE), world, r_random_state
        # Rank 0 alone has the file, so the ranks need no shared disk.
        self.found = world.broadcast(self._read)
        self.identity: dict[str, Any] = {}

    def _read(self) -> dict[str, Any] | None:
        files.remove_drafts(self._path)
        if not self._path.exists():
            return None
        found = files.read(str(self._path), CPU, trust=False)
        if files.format_of(found, str(self._path)) != "checkpoint":
            raise RetorchError("file", f"{self._path} is not a checkpoint of `pt_fit()`.", "Choose another folder.")
        return dict(found)

    def save(self, loop: Loop) -> None:
        stepper = loop.stepper
        random_states = self._world.all_gather(self._random_state(loop))
        if self._world.rank:
            return
        parts = {name: part.state_dict() for name, part in _stateful(loop).items()}
        objective = stepper.objective
        content = {
            **parts,
            **{"identity": self.identity, "seed": loop.seed, "history": loop.history, "best": loop.best_weights},
            **{"random": random_states, "most_rows": stepper.most_rows, "outcome": [objective.kind, objective.classes]},
        }
        files.write(files.with_format("checkpoint", content), str(self._path))

    def resume(self, loop: Loop) -> None:
        if self.found is None:
            return
        found, self.found = self.found, None
        for what, now in self.identity.items():
            if (shown := identity.difference(found["identity"].get(what, now), now)) is not None:
                load = f'pt_load("{self._path.as_posix()}", into = model)'
                raise RetorchError(
                    "file",
                    f"The checkpoint in {self._path.parent} is of another {what}{shown}.",
                    f"Choose another folder. To start from its weights, use `{load}`.",
                )
        for name, part in _stateful(loop).items():
            part.load_state_dict(found[name])
        loop.history, loop.best_weights, loop.stepper.most_rows = found["history"], found["best"], found["most_rows"]
        loop.stepper.objective.settle_as(*found["outcome"])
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


def _stateful(loop: Loop) -> dict[str, Any]:
    stepper = loop.stepper
    parts = {
        "weights": stepper.model,
        "optimizer": stepper.optimizer,
        "scheduler": loop.scheduler,
        "scaler": stepper.scaler,
    }
    return {name: part for name, part in parts.items() if part is not None}


def _generators(loop: Loop) -> dict[str, torch.Generator]:
    device = loop.stepper.device
    generators = {"cpu": torch.default_generator, "loader": getattr(loop.training.data, "generator", None)}
    if device.type in ("cuda", "xpu"):
        generators[device.type] = getattr(torch, device.type).default_generators[device.index]
    elif device.type == "mps":
        generators["mps"] = torch.mps._get_default_mps_generator()
    return {name: generator for name, generator in generators.items() if isinstance(generator, torch.Generator)}
