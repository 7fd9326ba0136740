"""NVIDIA's cards as the driver reports them: from NVML, or from nvidia-smi where that cannot be loaded.

Needs no torch, and makes no CUDA context, which would cost hundreds of MiB on each card of a shared server.
"""

from __future__ import annotations

import csv
import importlib
import math
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_FIELDS = ["uuid", "driver_version", "memory.total", "memory.free", "memory.used", "utilization.gpu", "compute_cap"]
_ELSEWHERE = ["/usr/lib/wsl/lib", r"C:\Program Files\NVIDIA Corporation\NVSMI"]


@dataclass
class Reading:
    """An unknown number is NaN."""

    name: str
    uuid: str
    capability: str
    total_bytes: float
    free_bytes: float
    used_bytes: float
    utilisation: float  # percent


@dataclass
class Report:
    source: str = ""
    driver: str = ""
    error: str = ""
    cards: list[Reading] = field(default_factory=list)


def is_overfull(held: float, free: float | None, total: float | None) -> bool:
    """`held` is what one process has been given. The driver keeps the last few percent of a card for itself."""
    if not total:
        return False
    return held > total or (free is not None and free < 0.03 * total and held > 0.5 * total)


def cap_command(index: int) -> str:
    """R code that makes PyTorch run out of memory before the driver spills."""
    return f"torch$cuda$set_per_process_memory_fraction(0.9, {index})"


def read(seconds: float = 30) -> Report:
    """`seconds` limits nvidia-smi. A call into NVML cannot be limited from within the process."""
    return from_nvml() or from_smi(seconds)


def from_nvml() -> Report | None:
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError:
        return None

    def ask(question: Callable[..., Any], *arguments: object) -> Any:
        try:
            answer = question(*arguments)
        except nvml.NVMLError:
            return None
        return answer.decode() if isinstance(answer, bytes) else answer

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        return None if error.value == nvml.NVML_ERROR_LIBRARY_NOT_FOUND else Report("NVML", error=str(error))
    report = Report("NVML", ask(nvml.nvmlSystemGetDriverVersion) or "")
    for index in range(ask(nvml.nvmlDeviceGetCount) or 0):
        try:
            card = nvml.nvmlDeviceGetHandleByIndex(index)
        except nvml.NVMLError as error:
            report.error = f"Card {index}: {error}"
            continue
        memory = ask(nvml.nvmlDeviceGetMemoryInfo, card)
        total, free, used = (float(getattr(memory, name, math.nan)) for name in ("total", "free", "used"))
        capability = ".".join(map(str, ask(nvml.nvmlDeviceGetCudaComputeCapability, card) or ()))
        busy = float(getattr(ask(nvml.nvmlDeviceGetUtilizationRates, card), "gpu", math.nan))
        name, uuid = ask(nvml.nvmlDeviceGetName, card) or "", ask(nvml.nvmlDeviceGetUUID, card) or ""
        report.cards.append(Reading(name, uuid, capability, total, free, used, busy))
    ask(nvml.nvmlShutdown)
    return report


def from_smi(seconds: float) -> Report:
    smi = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=os.pathsep.join(_ELSEWHERE))
    if smi is None:
        return Report()
    # Drivers before 510 do not know compute_cap. The name comes last, since it may hold a comma.
    for fields in (_FIELDS, _FIELDS[:-1]):
        command = [smi, f"--query-gpu={','.join(fields)},name", "--format=csv,noheader,nounits"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds)
        except (OSError, subprocess.TimeoutExpired) as error:
            return Report("nvidia-smi", error=str(error))
        if done.returncode == 0:
            return _parse_csv(done.stdout, fields)
    return Report("nvidia-smi", error=(done.stdout + done.stderr).strip() or f"exit status {done.returncode}")


def _parse_csv(text: str, fields: list[str]) -> Report:
    report = Report("nvidia-smi")
    for row in csv.reader(text.splitlines(), skipinitialspace=True):
        if len(row) <= len(fields):
            continue
        values = {name: "" if "N/A" in row[i] or row[i].startswith("[") else row[i] for i, name in enumerate(fields)}
        total, free, used = (_number(values[f"memory.{name}"]) * 2**20 for name in ("total", "free", "used"))
        name, busy = ", ".join(row[len(fields) :]), _number(values["utilization.gpu"])
        report.driver = values["driver_version"]
        report.cards.append(Reading(name, values["uuid"], values.get("compute_cap", ""), total, free, used, busy))
    return report


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
