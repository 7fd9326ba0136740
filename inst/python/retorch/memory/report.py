"""pt_memory(), pt_gc(), and the amounts in an out-of-memory condition."""

from __future__ import annotations

import math

import torch

from retorch.conditions import RetorchError, format_bytes
from retorch.devices import inventory, selection
from retorch.entry_points import entry_point
from retorch.memory import collector, gauges


@entry_point()
def table(device: object) -> dict[str, list[str] | list[float]]:
    """The columns of pt_memory(). An unknown number is NaN."""
    allocated = _allocated()
    devices = list(allocated) if device is None else [selection.resolve(device)]
    rows = []
    for each in devices:
        used = allocated.get(each, 0)
        reserved = gauges.from_allocator(each, "reserved")
        amounts = (used, 0 if reserved is None else reserved - used, *inventory.memory(each))
        rows.append([math.nan if amount is None else float(amount) for amount in amounts])
    names = ("allocated_bytes", "cached_bytes", "free_bytes", "total_bytes")
    columns = {name: [row[index] for row in rows] for index, name in enumerate(names)}
    return {"device": [selection.label(each) for each in devices], **columns}


@entry_point()
def collect() -> dict[str, float]:
    before = _allocated()
    collector.collect_everything()
    after = _allocated()
    return {selection.label(device): float(max(used - after.get(device, 0), 0)) for device, used in before.items()}


def add_amounts(error: RetorchError) -> None:
    """Says what is free, where PyTorch's message did not."""
    collector.tighten()
    device_type = error.fields.pop("device_type", None)
    device = next((each for each in collector.devices_in_use() if each.type == device_type), None)
    if device is None or error.fields.get("free_bytes") is not None:
        return
    if (free := inventory.memory(device)[0]) is not None:
        error.fields["free_bytes"] = float(free)
        error.message = f"{error.message[:-1]}, and {format_bytes(free)} is free."


def _allocated() -> dict[torch.device, int]:
    counted = gauges.count_all_tensors()
    devices = dict.fromkeys([*(device for device in counted if device.type != "cpu"), *collector.devices_in_use()])
    known = {device: gauges.from_allocator(device, "allocated") for device in devices}
    return {device: counted[device] if used is None else used for device, used in known.items()}
