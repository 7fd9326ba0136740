"""Makes Python, and PyTorch on the CPU, usable in a child of parallel::mclapply(), and refuses a GPU there."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from retorch import compat, notices
from retorch.conditions import RetorchError
from retorch.devices import availability
from retorch.errors.advice import FRESH_PROCESSES
from retorch.errors.classify import classify_error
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
        availability.disown()
        compat.wrap_autograd_engine(_Engine)
    for tensor in held_tensors(values):
        if tensor.device.type not in ("cpu", "meta"):
            raise availability.forked_error(tensor.device)


class _Engine:
    """On a machine with a GPU, autograd's engine refuses in any child of a process that has taken a gradient.

    Compiled autograd runs the same steps without the engine's threads. With no compiler, it gives the same numbers.
    """

    def __init__(self, engine: Any) -> None:
        self._engine, self._is_refusing, self._is_running = engine, False, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_refusing:
            try:
                return self._engine.run_backward(outputs, *args, **kwargs)
            except RuntimeError as error:
                # It refuses before its first step.
                if classify_error(error) != "forked":
                    raise
            self._is_refusing = True
            notices.say_once("This machine has a GPU, so a forked child takes gradients through compiled autograd.")
        if self._is_running or any(compat.is_transformed(each) for each in held_tensors(outputs)):
            message = "On a machine with a GPU, a forked child cannot take this gradient, which is within a transform "
            raise RetorchError("forked", message + "or within another gradient.", FRESH_PROCESSES)
        self._is_running = True
        try:
            with compat.compiled_autograd(lambda graph: graph):
                return self._engine.run_backward(outputs, *args, **kwargs)
        finally:
            self._is_running = False


def calls_for_r() -> list[Callable[[], None]]:
    """What a program that embeds Python must call before it forks, then in the parent, and in the child.

    They are C's own, since no Python code may run in the child before the last has made the GIL anew.
    """
    names = ("PyOS_BeforeFork", "PyOS_AfterFork_Parent", "PyOS_AfterFork_Child")
    return [ctypes.PYFUNCTYPE(None)((name, ctypes.pythonapi)) for name in names]


def _after_fork() -> None:
    """A DataLoader sets up its workers itself. When R forks, no Python code but R's callbacks has led here."""
    global _prepared_pid
    caller = sys._getframe().f_back
    if caller is not None and caller.f_globals.get("__name__") != "rpytools.call":
        _prepared_pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
