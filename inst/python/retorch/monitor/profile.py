"""pt_profile(): torch.profiler's events as time by operator and device."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from retorch import compat
from retorch.conditions import RetorchError
from retorch.devices import inventory, selection
from retorch.entry_points import entry_point

_DIRECTIONS = {"HtoD": "to device", "DtoH": "from device", "PtoP": "between devices"}
# These only group the operators beneath them.
_GROUPS = re.compile(r"autograd::engine|Optimizer\.|enumerate\(|ProfilerStep|.*Backward[0-9]*$|torch::autograd")

Row = tuple[str, str, str]  # operator, device, transfer


@entry_point()
def start() -> torch.profiler.profile:
    if compat.is_profiling():
        raise RetorchError("argument", "PyTorch's profiler is already running.", "Profiles cannot be nested.")
    # Kineto's log lines would go straight to the terminal.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    best = selection.resolve("auto")
    activity = getattr(ProfilerActivity, best.type.upper(), ProfilerActivity.CPU)
    profiler = torch.profiler.profile(activities={ProfilerActivity.CPU, activity})
    selection.synchronize(None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*clears events at the end of each cycle")
        profiler.start()
    return profiler


@entry_point()
def stop(profiler: torch.profiler.profile) -> None:
    try:
        selection.synchronize(None)
    finally:
        profiler.stop()


@entry_point()
def summary(profiler: torch.profiler.profile, elapsed: float) -> dict[str, Any]:
    best = selection.resolve("auto")
    untimed = [selection.label(each) for each in inventory.in_use() if each.type == "mps"]
    return summarise(profiler.events() or [], "xpu" if best.type == "xpu" else "cuda", elapsed, untimed)


def summarise(events: Iterable[Any], gpu_type: str, elapsed: float, untimed: list[str]) -> dict[str, Any]:
    """`untimed` names the devices in use whose own time the profiler cannot see."""
    seconds: dict[Row, float] = {}
    calls: Counter[Row] = Counter()
    for event in events:
        if event.cpu_parent is None and event.device_type.name == "CPU":
            for operator in _operators(event):
                for row, microseconds in _spent(operator, gpu_type, bool(untimed)).items():
                    seconds[row] = seconds.get(row, 0) + microseconds / 1e6
                    calls[row] += 1
    rows = sorted(seconds, key=lambda row: -seconds[row])
    total = sum(seconds.values())
    table = {
        "operator": [row[0] for row in rows],
        "device": [row[1] for row in rows],
        "transfer": [row[2] for row in rows],
        "calls": [calls[row] for row in rows],
        "seconds": [seconds[row] for row in rows],
        "share": [seconds[row] / total if total else 0.0 for row in rows],
    }
    return {"table": table, "verdict": _verdict(seconds, elapsed, untimed)}


def _operators(event: Any) -> Iterator[Any]:
    """The outermost operators: `linear`, and not the `addmm` within it."""
    is_operator = "::" in event.name and not _GROUPS.match(event.name)
    if is_operator or (event.kernels and not event.cpu_children):
        yield event
        return
    for child in event.cpu_children:
        yield from _operators(child)


def _family(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        yield from _family(child)


def _spent(operator: Any, gpu_type: str, is_host_time: bool) -> dict[Row, float]:
    """An operator that launched kernels counts by their time: its own is that of launching and waiting."""
    name = operator.name.removeprefix("aten::")
    spent: dict[Row, float] = {}
    for kernel in (kernel for each in _family(operator) for kernel in each.kernels):
        direction = next((words for sign, words in _DIRECTIONS.items() if f"Memcpy {sign}" in kernel.name), "")
        row = (name, f"{gpu_type}:{kernel.device}", direction)
        spent[row] = spent.get(row, 0) + kernel.duration
    if spent:
        return spent
    # An allocation on a GPU launches nothing, and is no work of the CPU's.
    if any(re.match(r"(cuda|hip)[A-Z]", each.name) for each in _family(operator)):
        return {}
    return {(name, "host" if is_host_time else "cpu", ""): operator.cpu_time_total}


def _verdict(seconds: dict[Row, float], elapsed: float, untimed: list[str]) -> str:
    total = sum(seconds.values())
    if not total:
        return "No PyTorch operator ran."
    if untimed:
        return f"PyTorch's profiler cannot time {untimed[0]}, so these are the host's times, for any device."
    work: dict[str, float] = {}
    for (_, device, transfer), spent in seconds.items():
        place = "in transfers" if transfer else "on the CPU" if device == "cpu" else f"on {device}"
        work[place] = work.get(place, 0) + spent
    shares = [f"{work[place] / total:.0%} {place}" for place in sorted(work, key=lambda place: -work[place])]
    where = "all on the CPU, none on a GPU" if list(work) == ["on the CPU"] else ", ".join(shares)
    return f"Operators took {total:.3g} s of {max(elapsed, total):.3g} s: {where}."
