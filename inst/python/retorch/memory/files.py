"""Frees the open files of a loader's passes that R has dropped: the workers' pipes, and the batches' shared memory."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from retorch import host
from retorch.compat import tree_map_only

# Far below the usual limits, of 256 files on macOS and 1024 on Linux.
_ALLOWANCE = 64
# How many were open when a loader last started workers, and after the last collection within a pass.
_floor: int | None = None
_mark = 0


def watch_loaders(steps: Iterable[Callable[[], object]]) -> None:
    """Before a loader starts workers, those of abandoned passes are let go. Every way to iterate comes by here."""
    start = DataLoader.__iter__

    @functools.wraps(start)
    def iterate(loader: DataLoader[Any]) -> Any:
        if loader.num_workers and threading.current_thread() is threading.main_thread():
            _collect_above(count() if _floor is None else _floor, steps)
        return start(loader)

    DataLoader.__iter__ = iterate  # type: ignore[method-assign]


def collect_if_due(steps: Iterable[Callable[[], object]]) -> None:
    """Within a pass. Files that are in use raise the mark, so that they do not cause one collection after another."""
    global _mark
    if _floor is not None and count() > (limit := max(_floor, _mark) + _ALLOWANCE):
        for step in steps:
            step()
            _mark = count()
            if _mark < limit - _ALLOWANCE / 2:
                break


def _collect_above(limit: int, steps: Iterable[Callable[[], object]]) -> None:
    global _floor
    for step in steps:
        if count() > limit:
            step()
    _floor = count()


def count() -> int:
    if sys.platform == "win32":
        return int(host.psutil().Process().num_handles()) if host.psutil() else 0
    return sum(1 for _ in Path("/proc/self/fd" if sys.platform == "linux" else "/dev/fd").iterdir())


def unshared(batch: Any) -> Any:
    """A tensor from a worker lies in shared memory, and keeps a file open for as long as it lives."""
    return tree_map_only(torch.Tensor, lambda part: part.clone() if _is_shared(part) else part, batch)


def _is_shared(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and tensor.is_shared()
