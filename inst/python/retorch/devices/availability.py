"""Whether each type of GPU can be used, and if not, why."""

from __future__ import annotations

import platform
import sys
import warnings
from functools import cache
from typing import Any

import torch

from retorch import compat
from retorch.conditions import RetorchError
from retorch.errors.advice import FRESH_PROCESSES, explain

GPU_TYPES = ["cuda", "mps", "xpu"]  # in order of preference

_TORCH_MEMBERS = vars(torch)
# The driver gives its reason to the first caller; later ones may hear only "no device".
_problems: dict[str, RetorchError | None] = {}


def backend(device_type: str) -> Any:
    return getattr(torch, device_type, None)


def plugin_type() -> str | None:
    """The device type that another library has added to PyTorch, if any."""
    name = compat.plugin_name()
    # Not getattr(), which takes microseconds to fail, and this runs on every call.
    return name if name in _TORCH_MEMBERS else None


def why_unavailable(device_type: str) -> RetorchError | None:
    if device_type not in _problems:
        # PyTorch also warns of what the error says.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "CUDA initialization|Can't initialize NVML|XPU device count")
            _problems[device_type] = _start(device_type)
    problem = _problems[device_type]
    return problem.copy() if problem else None


def is_started(device_type: str) -> bool:
    """Asking starts nothing. PyTorch cannot say it of MPS, for which it means that retorch has looked for it."""
    if device_type == "mps":
        return "mps" in _problems and _problems["mps"] is None
    return bool(backend(device_type).is_initialized())


@cache
def has_float64(device: torch.device) -> bool:
    if device.type in ("cpu", "cuda", "mps"):
        return device.type != "mps"
    if device.type == "xpu":
        # Arc A-series cards lack it, and would say so only in a kernel.
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    # One that another library has added.
    try:
        torch.empty(0, dtype=torch.float32, device=device).double()
    except TypeError:
        return False
    return True


def disown() -> None:
    """In a forked child, which cannot use the GPUs that its parent has started."""
    for device_type in filter(None, [*GPU_TYPES, plugin_type()]):
        if _problems.get(device_type, False) is None or compat.is_in_bad_fork(backend(device_type)):
            _problems[device_type] = forked_error(device_type)
            # Or an optimizer would ask the GPU for its stream, even with all its parameters on the CPU.
            backend(device_type).is_available = lambda: False


def forked_error(device: object) -> RetorchError:
    return RetorchError("forked", f"A forked child cannot use its parent's {device}.", FRESH_PROCESSES)


def count(device_type: str) -> int:
    return 0 if why_unavailable(device_type) else int(backend(device_type).device_count())


def why_unusable(device: torch.device) -> RetorchError | None:
    """Runs a kernel: a card can be listed, yet be busy or too old or new for this build."""
    try:
        torch.ones(2, device=device).add_(1).cpu()
    except Exception as error:
        return explain(error, "init_failed")
    return None


def _start(device_type: str) -> RetorchError | None:
    if device_type == "mps":
        return _start_mps()
    try:
        if hasattr(backend(device_type), "init"):
            backend(device_type).init()
        if backend(device_type).device_count() == 0:
            raise RuntimeError("Cannot access accelerator device when none is available.")
    except Exception as error:
        return explain(error, "init_failed")
    return None


def _start_mps() -> RetorchError | None:
    if torch.backends.mps.is_available():
        return None
    needs = f"MPS needs a Mac with Apple silicon and an arm64 Python. This is {sys.platform} on {platform.machine()}."
    if torch.backends.mps.is_built():
        return RetorchError("no_device", "No MPS device was found.", needs)
    return RetorchError("no_gpu_build", f"PyTorch {torch.__version__} was built without support for MPS.", needs)
