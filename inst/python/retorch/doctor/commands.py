"""Commands for the machine of a snapshot, which need not be this one."""

from __future__ import annotations

from retorch import installing, shells
from retorch.doctor import builds
from retorch.doctor.snapshot import Snapshot

_LAUNCHERS = {"RStudio": "rstudio", "Positron": "positron"}


def pip(facts: Snapshot, *arguments: str) -> shells.Command:
    """Installs into the very Python that R uses."""
    return installing.pip(facts.system.os, facts.python.path, facts.python.installer, *arguments)


def pip_torch(facts: Snapshot, plan: builds.Plan) -> shells.Command:
    # Without --force-reinstall, pip keeps another build of the same version.
    replace = [] if facts.probe.problem == "missing" else ["--force-reinstall"]
    # PyTorch's index has numpy too.
    numpy = ["numpy"] if facts.probe.problem == "missing" else []
    return pip(facts, *replace, plan.requirement, *numpy, *(["--index-url", plan.index] if plan.index else []))


def is_served(facts: Snapshot) -> bool:
    """Whether a server starts R, so that the user cannot give it variables."""
    return facts.r.front_end == "RStudio Server"


def launcher(facts: Snapshot) -> str:
    return _LAUNCHERS.get(facts.r.front_end, "R")


def starting_with(variable: str, value: str, facts: Snapshot) -> str:
    return f"{variable}={shells.for_posix(value)} {launcher(facts)}"


def without_library_path(facts: Snapshot) -> str:
    return f"env -u LD_LIBRARY_PATH {launcher(facts)}"


def loading(library: str) -> str:
    """R code. The loader then hands out this copy to whoever asks for one of its name."""
    return f"dyn.load({shells.r_text(library)}, local = FALSE)"
