"""The devices of this machine and their memory."""

from __future__ import annotations

import contextlib
import math
import os
import platform
import re
from pathlib import Path

import torch

from retorch.devices import availability, nvidia


def table() -> dict[str, list[str] | list[float]]:
    """The columns of pt_devices(). An unknown number is NaN and an unknown text is empty."""
    types = dict.fromkeys(filter(None, [*availability.GPU_TYPES, availability.plugin_type()]))
    devices = [torch.device(name, index) for name in types for index in range(availability.count(name))]
    devices.append(torch.device("cpu"))
    amounts = [[math.nan if amount is None else float(amount) for amount in memory(device)] for device in devices]
    return {
        "device": ["mps" if device.type == "mps" else str(device) for device in devices],
        "type": [device.type for device in devices],
        "name": [_name(device) for device in devices],
        "capability": [_capability(device) for device in devices],
        "total_bytes": [total for _, total in amounts],
        "free_bytes": [free for free, _ in amounts],
    }


def in_use() -> list[torch.device]:
    """The GPUs on which this process holds memory. Asking starts none."""
    devices = []
    for name in ("cuda", "xpu"):
        backend = availability.backend(name)
        if backend.is_initialized():
            devices += [torch.device(name, i) for i in range(backend.device_count()) if backend.memory_reserved(i)]
    if torch.backends.mps.is_available():
        devices.append(torch.device("mps", 0))
    return devices


def memory(device: torch.device) -> tuple[int | None, int | None]:
    """Free and total bytes."""
    if device.type == "cpu":
        return _host_memory()
    if device.type == "mps":
        total = torch.mps.recommended_max_memory()
        return total - torch.mps.driver_allocated_memory(), total
    if device.type == "cuda":
        card = reading(device, nvidia.from_nvml())
        if card and not math.isnan(card.free_bytes):
            return int(card.free_bytes), int(card.total_bytes)
    try:
        free, total = availability.backend(device.type).mem_get_info(device)
    except (AttributeError, RuntimeError):
        return None, None
    return free, total


def reading(device: torch.device, report: nvidia.Report | None) -> nvidia.Reading | None:
    """The driver numbers the cards in another order than CUDA, so they are joined on the UUID."""
    with contextlib.suppress(RuntimeError):
        uuid = f"GPU-{torch.cuda.get_device_properties(device).uuid}"
        return next((card for card in (report.cards if report else ()) if card.uuid == uuid), None)
    return None


def _host_memory() -> tuple[int | None, int | None]:
    free = total = None
    with contextlib.suppress(AttributeError, ValueError, OSError):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if available := _from_proc("meminfo", r"MemAvailable:\s*(\d+) kB"):
        free = int(available) * 1024
    return free, total


def _from_proc(file: str, pattern: str) -> str | None:
    with contextlib.suppress(OSError):
        if found := re.search(pattern, Path("/proc", file).read_text()):
            return found[1]
    return None


def _name(device: torch.device) -> str:
    if device.type == "cpu":
        return _from_proc("cpuinfo", r"model name\s*: (.*)") or platform.processor() or platform.machine()
    if device.type == "mps":
        return "Apple GPU"
    get_name = getattr(availability.backend(device.type), "get_device_name", None)
    return str(get_name(device)) if get_name else ""


def _capability(device: torch.device) -> str:
    return "{}.{}".format(*torch.cuda.get_device_capability(device)) if device.type == "cuda" else ""
