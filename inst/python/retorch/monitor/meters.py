"""One reading of how busy and how full each device is."""

from __future__ import annotations

import contextlib
import math
import os
import time
from typing import NamedTuple

import torch

from retorch import host
from retorch.devices import availability, inventory, nvidia, selection
from retorch.memory import gauges


class Sample(NamedTuple):
    """An unknown number is NaN."""

    seconds: float
    device: str
    utilisation: float  # percent
    used_bytes: float
    tensor_bytes: float
    total_bytes: float


class Meters:
    def __init__(self, devices: list[torch.device]) -> None:
        self.devices = devices
        self._start = time.perf_counter()
        self._last_clocks = (self._start, time.process_time())

    def read(self) -> list[Sample]:
        report = nvidia.read(5) if any(device.type == "cuda" for device in self.devices) else None
        seconds = time.perf_counter() - self._start
        return [Sample(seconds, selection.label(each), *self._amounts(each, report)) for each in self.devices]

    def _amounts(self, device: torch.device, report: nvidia.Report | None) -> tuple[float, float, float, float]:
        if device.type == "cpu":
            return self._cpu_share(), _number(host.resident_bytes()), math.nan, _number(inventory.memory(device)[1])
        tensors = _number(gauges.from_allocator(device, "allocated"))
        if device.type == "cuda" and (card := inventory.reading(device, report)):
            return card.utilisation, card.used_bytes, tensors, card.total_bytes
        busy = math.nan
        # ROCm has it through a library that may not be installed, and most others not at all.
        with contextlib.suppress(Exception):
            busy = float(availability.backend(device.type).utilization(device))
        free, total = map(_number, inventory.memory(device))
        return busy, total - free, tensors, total

    def _cpu_share(self) -> float:
        """This process's share of all the cores that it may use, since the last reading."""
        before, self._last_clocks = self._last_clocks, (time.perf_counter(), time.process_time())
        passed, used = (now - then for now, then in zip(self._last_clocks, before, strict=True))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(100 * used / passed / cores, 100.0) if passed > 0.005 else math.nan


def _number(amount: int | None) -> float:
    return math.nan if amount is None else float(amount)
