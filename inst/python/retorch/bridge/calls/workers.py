"""Gives R its own random numbers in each worker of a DataLoader, which would otherwise all repeat their parent's."""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable

import torch
from torch.utils.data import DataLoader, get_worker_info

from retorch.bridge.calls import forks
from retorch.memory import collector

# Set when the bridge starts.
set_r_seed: Callable[[int], object] = int

_unseeded = torch.initial_seed()
_r_seed: int | None = None
_is_due = False


def seed_r_once() -> None:
    """From the worker's own seed, as PyTorch does for Python and NumPy; but from R's stream if PyTorch has no seed."""
    global _is_due
    if _is_due and (worker := get_worker_info()) is not None:
        _is_due = False
        set_r_seed(worker.seed % 2**31 if _r_seed is None else _r_seed)


def _before_fork() -> None:
    global _r_seed
    may_run_r = collector.has_r_holders() and threading.current_thread() is threading.main_thread()
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    is_asked = may_run_r and torch.initial_seed() == _unseeded and DataLoader.__module__ in callers
    _r_seed = forks.seed_from_r() if is_asked else None


def _in_child() -> None:
    global _is_due
    _is_due = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
