"""What a rule finds, and the readings of a snapshot that several rules share."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from retorch.doctor.snapshot import Snapshot
from retorch.errors.classify import classify


@dataclass
class Finding:
    cause: str
    topic: str  # the check that it belongs to
    evidence: str
    status: str = "fail"
    culprit: str = ""  # a path that the advice names
    remedy: str = ""  # the path that should be used in its place


class Fix(NamedTuple):
    words: str
    command: str = ""
    command_for_cmd: str = ""  # on Windows, where cmd.exe spells it otherwise than PowerShell


def kind_of(message: str) -> str:
    return classify(["RuntimeError"], message) if message else ""


def gpu_error(facts: Snapshot) -> str:
    """Why the GPU did not start, or did not run."""
    failure = facts.probe.failure()
    return facts.probe.gpu_error or (failure.error if failure and failure.device != "cpu" else "")


def headline(message: str) -> str:
    """The first line, without the guess that PyTorch puts before a driver's error."""
    line = next((line for line in message.splitlines() if line.strip()), "")
    return re.sub(r"^Unexpected error from .*\? ", "", line.strip())[:300]


def gpu_works(facts: Snapshot) -> bool:
    return facts.probe.works() and facts.probe.device not in ("", "cpu")


def has_nvidia_signs(facts: Snapshot) -> bool:
    """Whether the machine has a card or a driver, so that a GPU should be expected to work."""
    system = facts.system
    has_libcuda = any(stem(path) == "libcuda" and "stubs" not in path for path in facts.probe.libraries)
    return bool(facts.driver.source or "nvidia" in system.gpu_vendors or system.kernel_module or has_libcuda)


def found_cuda(facts: Snapshot) -> tuple[int, int] | None:
    """The CUDA version of the libcuda that PyTorch met, which writes 12.4 as 12040."""
    found = re.search(r"found version ([0-9]{1,6})", facts.probe.gpu_error)
    return (int(found[1]) // 1000, int(found[1]) % 1000 // 10) if found else None


def stem(library: str) -> str:
    return re.split(r"[.-]", library.rpartition("/")[2])[0]
