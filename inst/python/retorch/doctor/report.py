"""The report on a snapshot: a verdict, and a row for each topic. Pure."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from retorch.doctor import advice, evidence, rules
from retorch.doctor.findings import Finding, has_nvidia_signs
from retorch.doctor.snapshot import Snapshot

_TOPICS = (
    "r", "system", "python", "torch", "driver", "cards", "toolkits", "variables", "libraries",
    "kernel", "round_trip", "training", "session",
)  # fmt: skip
_VERDICTS = {
    "spilling": "The GPU works, but slowly: it is spilling into RAM.",
    "fails_in_rstudio": "PyTorch does not work inside RStudio.",
}


def diagnose(facts: Snapshot) -> dict[str, Any]:
    found = rules.findings(facts)
    root = found[0] if found and found[0].status == "fail" else None
    lines = evidence.by_topic(facts)
    rows = []
    for topic in dict.fromkeys([*(finding.topic for finding in found), *_TOPICS]):
        own = [finding for finding in found if finding.topic == topic]
        if own:
            # That the session agrees, or that a proof failed, would contradict or repeat the finding.
            context = [lines[topic]] if topic in lines and topic in _TOPICS[:9] else []
            rows.append(_row(topic, own[0].status, [*(finding.evidence for finding in own), *context], own, facts))
        elif topic in lines:
            status = "fail" if evidence.proof_failed(facts, topic) else "ok"
            rows.append(_row(topic, status, [lines[topic]], [], facts))
    rows.sort(key=lambda row: ("fail", "note", "ok").index(row["status"]))
    return {
        "verdict": _verdict(facts, root),
        "healthy": root is None,
        "cause": root.cause if root else None,
        "device": (facts.probe.device or None) if root is None else None,
        "checks": {column: [row[column] for row in rows] for column in ("id", "status", "evidence", "fix")},
        "findings": [{**asdict(finding), **advice.fix(finding, facts)._asdict()} for finding in found],
    }


def _row(topic: str, status: str, lines: list[str], found: list[Finding], facts: Snapshot) -> dict[str, str]:
    lines_of_fix = []
    for words, command, for_cmd in (advice.fix(finding, facts) for finding in found):
        lines_of_fix += (
            [words, "In PowerShell:", command, "In the Command Prompt:", for_cmd] if for_cmd else [words, command]
        )
    fix = "\n".join(filter(None, lines_of_fix))
    return {"id": topic, "status": status, "evidence": "\n".join(lines), "fix": fix}


def _verdict(facts: Snapshot, root: Finding | None) -> str:
    probe = facts.probe
    if root and root.cause in _VERDICTS:
        return _VERDICTS[root.cause]
    if root:
        runs = probe.stage == "done" and probe.torch and root.cause != "second_libtorch"
        failure = probe.failure()
        if not runs or (failure and failure.device == "cpu"):
            return "The GPU does not work." if probe.torch and probe.ending else "PyTorch does not work."
        return "This R process needs a restart." if root.topic == "session" else "The GPU does not work."
    if not probe.device:
        return "Nothing is wrong so far, but PyTorch is not installed yet."
    if probe.device == "cpu":
        return f"PyTorch works on the CPU. This machine has no GPU{' to use' if has_nvidia_signs(facts) else ''}."
    card = next((card.name for i, card in enumerate(probe.cards) if probe.device == f"cuda:{i}"), "")
    return f"The GPU works: {probe.device}{f', {card}' if card else ''}."
