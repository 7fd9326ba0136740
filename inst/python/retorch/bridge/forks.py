"""Makes PyTorch usable on the CPU in a child of parallel::mclapply(), and refuses a GPU there."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np
import torch

from retorch.conditions import RetorchError
from retorch.errors.advice import FRESH_PROCESSES
from retorch.tensors.transfer import held_tensors

# Set when the bridge starts.
seed_from_r: Callable[[], int] = int
first_pid = _prepared_pid = os.getpid()


def check_child(values: list[object]) -> None:
    global _prepared_pid
    if _prepared_pid != os.getpid():
        _prepared_pid = os.getpid()
        # The parent's pool of threads is not here, and OpenMP would wait for it forever.
        torch.set_num_threads(1)
        # R gives each child its own random numbers. Without this, all would draw the parent's next ones.
        seed = seed_from_r()
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
    for tensor in held_tensors(values):
        if tensor.device.type not in ("cpu", "meta"):
            raise RetorchError("forked", f"A forked child cannot use its parent's {tensor.device}.", FRESH_PROCESSES)


def _after_pythons_own_fork() -> None:
    """A DataLoader sets up its workers itself."""
    global _prepared_pid
    _prepared_pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_pythons_own_fork)
