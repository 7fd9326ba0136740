"""One line of facts for each topic of a report. Pure."""

from __future__ import annotations

from retorch.conditions import format_bytes
from retorch.doctor.findings import headline, stem
from retorch.doctor.snapshot import Card, Snapshot

_PROVED = {
    "kernel": "a matrix product on {} equals R's",
    "round_trip": "data came back from {} unchanged",
    "training": "a training step on {} lowered the loss",
}
# Long, and set in every R. They stay in the snapshot, and the libraries that they lead to are shown.
_UNSHOWN = ("PATH", "LD_LIBRARY_PATH", "RETICULATE_PYTHON")
_SHOWN_LIBRARIES = ("libcuda", "libamdhip64", "libstdc++")


def by_topic(facts: Snapshot) -> dict[str, str]:
    """A topic that could not be reached is left out."""
    probe, session = facts.probe, facts.session_probe
    variables = [f'{name}="{value}"' for name, value in sorted(facts.variables.items()) if name not in _UNSHOWN]
    libraries = [path for path in probe.libraries if stem(path) in _SHOWN_LIBRARIES]
    lines = {
        "r": f"R {facts.r.version} in {facts.r.front_end}, retorch {facts.r.retorch}, reticulate {facts.r.reticulate}",
        "system": system(facts),
        "python": _python(facts),
        "torch": torch(facts),
        "driver": _driver(facts),
        "cards": cards(facts),
        "toolkits": _toolkits(facts),
        "variables": " ".join(variables) or "none that matters is set",
        "libraries": ", ".join(libraries + ([f"R's BLAS {facts.r.blas}"] if facts.r.blas else [])),
    }
    for proof in probe.proofs:
        if not proof_failed(facts, proof.name):
            lines[proof.name] = _PROVED.get(proof.name, "{}").format(proof.device)
        elif proof.error or proof.wrong:
            lines[proof.name] = f"on {proof.device}: {headline(proof.error or proof.wrong)}"
    if session.stage:
        lines["session"] = "this R process agrees with a fresh one"
    return {topic: line for topic, line in lines.items() if line}


def proof_failed(facts: Snapshot, name: str) -> bool:
    return any(proof.name == name and (proof.error or proof.wrong) for proof in facts.probe.proofs)


def system(facts: Snapshot) -> str:
    found = facts.system
    parts = [f"{'macOS' if found.os == 'Darwin' else found.os} on {found.machine}"]
    parts += ["under WSL"] * found.wsl + [f"in a {found.container} container"] * bool(found.container)
    parts += [f"{'in' if found.in_job else 'outside'} a {found.scheduler} job"] * bool(found.scheduler)
    return ", ".join(parts)


def _python(facts: Snapshot) -> str:
    python, version = facts.python, facts.probe.python_version
    return python.path and f"{python.path}{f' ({version})' if version else ''}, chosen by {python.chosen_by}"


def torch(facts: Snapshot) -> str:
    probe = facts.probe
    build = f"CUDA {probe.cuda}" if probe.cuda else f"ROCm {probe.hip}" if probe.hip else "the CPU"
    build = "the CPU and MPS" if facts.system.os == "Darwin" else build
    others = [f"{name} {version}" for name, version in (("cuDNN", probe.cudnn), ("NumPy", probe.numpy)) if version]
    return probe.torch and ", ".join([f"{probe.torch} for {build}", *others])


def _driver(facts: Snapshot) -> str:
    driver = facts.driver
    if driver.hung:
        return "no answer"
    if driver.version:
        return f"NVIDIA {driver.version}, read from {driver.source}"
    return f"{driver.source}: {headline(driver.error)}" if driver.error else "no NVIDIA driver"


def cards(facts: Snapshot) -> str:
    """A line for each card, under CUDA's number for it, which is not NVML's."""
    probe = facts.probe
    reported = {card.uuid: card for card in facts.driver.cards if card.uuid}
    lines = []
    for index, card in enumerate(probe.cards):
        current = " (current)" if probe.device == f"cuda:{index}" else ""
        lines.append(f"cuda:{index}{current} {_card(reported.get(card.uuid, card))}")
    seen = {card.uuid for card in probe.cards}
    # Parts of a card that MIG has split, and cards whose UUID is not told, cannot be joined.
    if not probe.cards or seen <= reported.keys():
        lines += ["(hidden) " * bool(probe.cards) + _card(c) for c in facts.driver.cards if c.uuid not in seen]
    if probe.device.startswith(("mps", "xpu")):
        lines.append(f"{probe.device} (current) {'Apple' if probe.device == 'mps' else 'Intel'} GPU")
    return "\n".join(lines) or ("unknown" if facts.driver.hung or facts.driver.error else "none")


def _card(card: Card) -> str:
    parts = [card.name] + [f"capability {card.capability}"] * bool(card.capability)
    if card.total_bytes:
        free = f"{format_bytes(card.free_bytes)} free of " if card.free_bytes else ""
        parts.append(free + format_bytes(card.total_bytes))
    return ", ".join(parts)


def _toolkits(facts: Snapshot) -> str:
    found = [folder.replace("\\", "/").rpartition("/")[2] for folder in facts.toolkits.folders]
    found += [f"nvcc {facts.toolkits.nvcc}"] * bool(facts.toolkits.nvcc)
    return f"{', '.join(found) or 'none'}; irrelevant, since torch brings its own CUDA"
