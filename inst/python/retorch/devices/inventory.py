"""The devices of this machine and their memory."""

from __future__ import annotations

import contextlib
import math

import torch

from retorch import host
from retorch.devices import availability, nvidia
from retorch.entry_points import entry_point


@entry_point()
def table() -> dict[str, list[str] | list[float] | list[bool]]:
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
        "float64": [availability.has_float64(device) for device in devices],
    }


def in_use() -> list[torch.device]:
    """The GPUs on which this process holds memory. Asking starts none."""
    devices = []
    for name in ("cuda", "xpu"):
        backend = availability.backend(name)
        if availability.is_started(name):
            devices += [torch.device(name, i) for i in range(backend.device_count()) if backend.memory_reserved(i)]
    if availability.is_started("mps") and torch.mps.current_allocated_memory():
        devices.append(torch.device("mps", 0))
    return devices


def memory(device: torch.device) -> tuple[int | None, int | None]:
    """Free and total bytes."""
    if device.type == "cpu":
        return host.memory()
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


def is_spilling(device: torch.device) -> bool:
    """Whether the card is so full that the driver of Windows puts tensors in RAM, where Linux's raises an error."""
    if device.type != "cuda" or not host.has_windows_driver():
        return False
    free, total = memory(device)
    return nvidia.is_overfull(torch.cuda.memory_reserved(device), free, total)


def reading(device: torch.device, report: nvidia.Report | None) -> nvidia.Reading | None:
    """The driver numbers the cards in another order than CUDA, so they are joined on the UUID."""
    with contextlib.suppress(RuntimeError):
        uuid = f"GPU-{torch.cuda.get_device_properties(device).uuid}"
        return next((card for card in (report.cards if report else ()) if card.uuid == uuid), None)
    return None


def _name(device: torch.device) -> str:
    if device.type == "cpu":
        return host.processor()
    if device.type == "mps":
        return "Apple GPU"
    get_name = getattr(availability.backend(device.type), "get_device_name", None)
    return str(get_name(device)) if get_name else ""


def _capability(device: torch.device) -> str:
    return "{}.{}".format(*torch.cuda.get_device_capability(device)) if device.type == "cuda" else ""
