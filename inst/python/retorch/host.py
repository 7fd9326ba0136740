"""The machine's own memory and processor. Linux tells them in files, and other systems through psutil."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import mmap
import platform
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any


@cache
def psutil() -> Any:
    """None where it is not installed."""
    return importlib.import_module("psutil") if importlib.util.find_spec("psutil") else None


@cache
def has_windows_driver() -> bool:
    """WSL reaches the card through it too."""
    return sys.platform == "win32" or "microsoft" in platform.release().lower()


def memory() -> tuple[int | None, int | None]:
    """Free and total bytes."""
    free, total = (_from_proc("meminfo", rf"{name}:\s*(\d+) kB") for name in ("MemAvailable", "MemTotal"))
    if free and total:
        return int(free) * 1024, int(total) * 1024
    if psutil() is None:
        return None, None
    amounts = psutil().virtual_memory()
    return amounts.available, amounts.total


def resident_bytes() -> int | None:
    if pages := _from_proc("self/statm", r"\d+ (\d+)"):
        return int(pages) * mmap.PAGESIZE
    return int(psutil().Process().memory_info().rss) if psutil() else None


def process_bytes() -> int | None:
    """What this process has allocated. Windows also counts the pages that are untouched or paged out."""
    if sys.platform == "win32" and psutil():
        return int(psutil().Process().memory_info().vms)
    return resident_bytes()


def processor() -> str:
    return _from_proc("cpuinfo", r"model name\s*: (.*)") or platform.processor() or platform.machine()


def _from_proc(file: str, pattern: str) -> str | None:
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and (found := re.search(pattern, Path("/proc", file).read_text())):
            return found[1]
    return None
