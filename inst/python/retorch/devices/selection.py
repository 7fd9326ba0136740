"""Turns a request for a device into one that exists, and keeps the default."""

from __future__ import annotations

import sys
import warnings
from functools import cache

import torch

from retorch import compat, notices
from retorch.conditions import RetorchError
from retorch.devices import availability, inventory, names
from retorch.entry_points import entry_point
from retorch.errors.sticky import first_fault

CPU = torch.device("cpu")
_NO_GPU_HERE = ("no_gpu_build", "no_driver", "no_device")
_chosen_gpu: torch.device | None = None


def resolve(value: object) -> torch.device:
    """The device that `value` names, with its index. Raises the true cause if it is not there."""
    if value is None:
        return torch.get_default_device()
    device_type, index = names.parse(value)
    if device_type == "auto":
        return _best_gpu_or_cpu()
    if device_type == "gpu":
        best = best_gpu()
        return best if index is None else resolve(f"{best.type}:{index}")
    if device_type not in availability.GPU_TYPES and device_type != availability.plugin_type():
        return names.descriptor(device_type, None if device_type in ("cpu", "meta") else index)
    if problem := availability.why_unavailable(device_type):
        raise problem
    if index is None:
        current = getattr(availability.backend(device_type), "current_device", None)
        index = current() if current else 0
    present = [f"{device_type}:{i}" for i in range(availability.count(device_type))]
    if index >= len(present):
        message = f"There is no device {device_type}:{index}."
        hint = f"Devices count from 0. This machine has {', '.join(present)}."
        raise RetorchError("invalid_device", message, hint, devices=present)
    return torch.device(device_type, index)


def for_float64(device: torch.device, work: str, cure: str) -> torch.device:
    """Where to do `work` that is in float64 throughout. `cure` says how to do without."""
    if availability.has_float64(device):
        return device
    notices.say_once(f"{label(device)} has no float64, so {work} runs on the CPU. {cure}")
    return CPU


def label(device: torch.device) -> str:
    return "mps" if device.type == "mps" else str(device)


@entry_point()
def device_label(value: object) -> str:
    return label(resolve(value))


@entry_point()
def cuda_available() -> bool:
    if first_fault():
        return False
    cards = (torch.device("cuda", index) for index in range(availability.count("cuda")))
    if _chosen_gpu is not None and _chosen_gpu.type == "cuda":
        return True
    return any(availability.why_unusable(card) is None for card in cards)


@entry_point()
def set_default(value: object) -> str:
    """Makes `value` PyTorch's default device, and returns the one before."""
    device, before = resolve(CPU if value is None else value), torch.get_default_device()
    # Any default but None routes every later call through a Python hook.
    torch.set_default_device(None if device == CPU else device)
    compat.mend_default_device()
    return label(before)


@entry_point()
def synchronize(value: object) -> None:
    """Waits for one device, or for every GPU that this process has used."""
    for device in inventory.in_use() if value is None else [resolve(value)]:
        if device.type == "mps":
            torch.mps.synchronize()
        elif device.type != "cpu" and hasattr(availability.backend(device.type), "synchronize"):
            availability.backend(device.type).synchronize(device)


def best_gpu() -> torch.device:
    """Chosen once: free memory changes with use, and a model and its data must get the same answer."""
    global _chosen_gpu
    if _chosen_gpu is not None and not availability.why_unavailable(_chosen_gpu.type):
        return _chosen_gpu
    problems: dict[str, RetorchError] = {}
    for device_type in availability.GPU_TYPES:
        if problem := availability.why_unavailable(device_type):
            problems[device_type] = problem
            continue
        candidates = [torch.device(device_type, index) for index in range(availability.count(device_type))]
        if len(candidates) > 1:
            candidates.sort(key=lambda device: -(inventory.memory(device)[0] or 0))
        for device in candidates:
            problem = availability.why_unusable(device)
            if problem is None:
                _chosen_gpu = device
                return device
            problems.setdefault(device_type, problem)
    built = (problem for problem in problems.values() if problem.kind != "no_gpu_build")
    raise next(built, problems["mps" if sys.platform == "darwin" else "cuda"])


def _best_gpu_or_cpu() -> torch.device:
    try:
        return best_gpu()
    except RetorchError as problem:
        if problem.kind not in _NO_GPU_HERE:
            _warn_once(f"Using the CPU. {problem.message} `pt_doctor()` says what to do.")
        return CPU


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)
