"""Rules for what goes wrong only on Windows, on macOS, or inside RStudio. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator

from retorch import installing
from retorch.conditions import format_bytes
from retorch.devices import nvidia
from retorch.doctor.findings import Finding, gpu_works, headline, stem
from retorch.doctor.snapshot import Snapshot

_LOADER = re.compile(r"WinError|DLL load|dlopen|undefined symbol|symbol not found|\.so\b|\.dylib\b", re.IGNORECASE)


def rstudio(facts: Snapshot) -> Iterator[Finding]:
    """RStudio's R process has loaded a C++ runtime of its own, which Rscript has not."""
    if not facts.r.front_end.startswith("RStudio"):
        return
    own, fresh = facts.session_probe, facts.probe
    runtime = next((path for path in facts.r.libraries if stem(path).lower() == "msvcp140"), "")
    runtime = runtime if "rstudio" in runtime.lower() else ""
    if own.problem == "broken" and _LOADER.search(own.detail) and fresh.torch:
        symptom = own.detail
    # The probe loads RStudio's copy first.
    elif runtime and facts.plain_probe.torch and not fresh.torch and (fresh.problem == "broken" or fresh.ending):
        symptom = fresh.detail or fresh.output or "a crash"
    else:
        return
    culprit = f", which has loaded its own {runtime}" if runtime else ""
    evidence = f"torch can be imported outside RStudio, but not inside it{culprit}: {headline(symptom)}"
    yield Finding("fails_in_rstudio", "libraries", evidence, culprit=runtime)


def cpp_runtime(facts: Snapshot) -> Iterator[Finding]:
    probe = facts.probe
    is_at_fault = probe.problem == "broken" and installing.is_cpp_runtime_error(probe.detail)
    if facts.system.os == "Windows" and is_at_fault and not facts.plain_probe.torch:
        evidence = f"The Microsoft Visual C++ runtime that torch needs is missing or too old: {headline(probe.detail)}"
        yield Finding("no_cpp_runtime", "libraries", evidence)


def unloaded_openmp(facts: Snapshot) -> Iterator[Finding]:
    """The doctor is mostly asked after the crash, in a new R that has yet to load the package at fault."""
    torchs = next((path for path in facts.probe.libraries if stem(path) == "libomp"), "")
    if facts.r.openmp and torchs and torchs != facts.r.openmp and facts.probe.works():
        evidence = "R and torch each bring an OpenMP. If a package such as data.table uses R's, R ends with error 15."
        yield Finding("second_openmp", "libraries", evidence, "note", culprit=facts.r.openmp, remedy=torchs)


def synced_folder(facts: Snapshot) -> Iterator[Finding]:
    if re.search(r"[/\\]OneDrive[^/\\]*[/\\]", facts.python.path, re.IGNORECASE):
        evidence = (
            "This Python is in OneDrive, which uploads its gigabytes, locks its files, and may take them offline."
        )
        yield Finding("synced_folder", "python", evidence, "note")


def spilling(facts: Snapshot) -> Iterator[Finding]:
    if not (facts.system.os == "Windows" or facts.system.wsl) or not gpu_works(facts):
        return
    free = {card.uuid: card.free_bytes for card in facts.driver.cards if card.uuid and card.free_bytes}
    for index, card in enumerate(facts.session_probe.cards or facts.probe.cards):
        size, left = format_bytes(card.total_bytes), free.get(card.uuid)
        if nvidia.is_overfull(card.held_bytes, left, card.total_bytes):
            found, status = f"This R holds {format_bytes(card.held_bytes)} on the {card.name}, which has {size}", "fail"
        elif nvidia.is_overfull(card.peak_bytes, None, card.total_bytes):
            found, status = f"This R once held {format_bytes(card.peak_bytes)} on the {card.name} of {size}", "note"
        elif nvidia.is_overfull(card.total_bytes, left, card.total_bytes):
            found, status = f"Other programs have filled the {card.name}", "note"
        else:
            continue
        evidence = f"{found}. The driver spills what does not fit into RAM, which is many times slower."
        yield Finding("spilling", "cards", evidence, status, remedy=nvidia.cap_command(index))
