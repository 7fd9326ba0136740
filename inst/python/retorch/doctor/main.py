"""The requests that R/doctor-python.R makes, as JSON files, of whichever Python it has found."""

from __future__ import annotations

import json
import platform
from dataclasses import asdict
from pathlib import Path
from typing import Any

from retorch.conditions import RetorchError
from retorch.doctor import builds, compare, gather, install, machine, report, snapshot
from retorch.doctor.snapshot import Snapshot


def main(request_file: str, reply_file: str) -> None:
    request = json.loads(Path(request_file).read_text(encoding="utf-8", errors="replace"))
    try:
        reply = {"value": _TASKS[request.pop("task")](**request)}
    except RetorchError as error:
        reply = {"error": {"kind": error.kind, "message": error.message, "hints": error.hints}}
    Path(reply_file).write_text(json.dumps(reply), encoding="utf-8")


def _facts(source: object) -> Snapshot:
    return snapshot.read(source) if isinstance(source, str) else snapshot.from_data(source)


def _gather(facts: object, probe_command: list[str], folder: str, seconds: float) -> dict[str, Any]:
    known = snapshot.from_data(facts)
    gather.complete(known, probe_command, folder, seconds)
    return _diagnose(asdict(known))


def _diagnose(facts: object) -> dict[str, Any]:
    known = _facts(facts)
    return {**report.diagnose(known), "facts": asdict(known)}


def _compare(x: object, y: object) -> dict[str, Any]:
    return compare.compare(_facts(x), _facts(y))


def _plan(
    build: str, version: str | list[str], r_machine: str, to_keep: str | None = None, for_python: str | None = None
) -> dict[str, Any]:
    """`to_keep` is the version.py of a torch that stays if it is for a GPU, which this machine need not have.

    `for_python` is the version of a Python that is already chosen.
    """
    plan = install.keeping(Path(to_keep)) if to_keep else None
    plan = plan or builds.choose(machine.system(r_machine), gather.driver(), build, version)
    if for_python and not plan.admits_python(for_python):
        message = f"The {plan.build} build of {plan.requirement} needs Python {plan.python}, and this is {for_python}."
        hint = "An environment keeps its Python. Name a new `envname`, with another `python` or with none."
        raise RetorchError("setup", message, hint)
    return {name: value for name, value in asdict(plan).items() if name not in ("system", "driver")}


def _install(plan: dict[str, Any], is_adding: bool) -> bool:
    here = builds.Plan(**plan, system=machine.system(platform.machine()), driver=gather.driver())
    install.install(here, is_adding)
    return True


_TASKS: dict[str, Any] = {
    "gather": _gather,
    "diagnose": _diagnose,
    "compare": _compare,
    "plan": _plan,
    "install": _install,
}
