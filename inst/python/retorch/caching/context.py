"""What a chunk depends on and may change, apart from objects: PyTorch's settings and the random numbers."""

from __future__ import annotations

import hashlib
import pickle
import random
from typing import Any

import numpy as np
import torch

from retorch.devices import inventory
from retorch.entry_points import entry_point
from retorch.graphs import ambient
from retorch.rvalues import RVector
from retorch.storage import placing

# PyTorch seeds itself with 53 or 64 random bits.
_LARGEST_CHOSEN_SEED = 2**32


@entry_point()
def settings() -> str:
    modes = (torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision())
    return repr((torch.__version__, ambient.current(), modes))


@entry_point()
def streams() -> dict[str, str]:
    """A digest of the state of each generator."""
    return {name: hashlib.sha256(pickle.dumps(state)).hexdigest() for name, state in _states().items()}


@entry_point()
def seed() -> str | None:
    """None if nobody has set one, and any numbers are as good as those of the last knit."""
    number = torch.initial_seed()
    return str(number) if min(number, 2**64 - number) <= _LARGEST_CHOSEN_SEED else None


@entry_point()
def pack(names: list[str]) -> bytearray:
    return bytearray(pickle.dumps({name: state for name, state in _states().items() if name in names}))


@entry_point()
def restore(raw: RVector) -> None:
    states = pickle.loads(raw.values.tobytes())
    if isinstance(states, tuple):  # as beside a bundle
        states = {"cpu": states[0], **states[1], "numpy": states[2]}
    for name, state in states.items():
        if name == "python":
            random.setstate(state)
        elif name == "numpy":
            np.random.set_state(state)
        elif name == "cpu":
            torch.set_rng_state(torch.as_tensor(state, device="cpu"))
        elif (device := placing.if_present(name)).type != "cpu":
            getattr(torch, device.type).set_rng_state(torch.as_tensor(state, device="cpu"), device)


def _states() -> dict[str, Any]:
    gpus = {str(device): getattr(torch, device.type) for device in inventory.in_use()}
    states = {name: backend.get_rng_state(name) for name, backend in gpus.items() if hasattr(backend, "get_rng_state")}
    in_torch = {name: state.numpy() for name, state in {"cpu": torch.get_rng_state(), **states}.items()}
    return {"python": random.getstate(), "numpy": np.random.get_state(), **in_torch}
