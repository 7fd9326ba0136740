"""Commands for the machine of a snapshot, which need not be this one. Paths are quoted, whatever they hold."""

from __future__ import annotations

import json
import re
import shlex

from retorch.doctor import builds
from retorch.doctor.snapshot import Snapshot

_LAUNCHERS = {"RStudio": "rstudio", "Positron": "positron"}


def quote(word: str, facts: Snapshot) -> str:
    """A snapshot writes the home folder as ~, which has to stay outside the quotes."""
    at_home = word.startswith(("~/", "~\\"))
    rest = word[2:] if at_home else word
    if facts.system.os != "Windows":
        return ("~/" if at_home else "") + shlex.quote(rest)
    # For PowerShell, which also takes the typographic quotes as quotes.
    if at_home:
        return '"$HOME\\' + re.sub('([`$"\u201c-\u201e])', r"`\1", rest) + '"'
    return word if re.fullmatch(r"[\w./:\\=-]+", word) else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", word) + "'"


def r_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def pip(facts: Snapshot, *arguments: str) -> str:
    """Installs into the very Python that R uses."""
    python, wanted = quote(facts.python.path, facts), " ".join(quote(word, facts) for word in arguments)
    if facts.python.installer == "uv":
        return f"uv pip install --python {python} {wanted}"
    run = f"& {python} -m" if facts.system.os == "Windows" else f"{python} -m"
    return f"{run} ensurepip; " * (facts.python.installer == "ensurepip") + f"{run} pip install {wanted}"


def pip_torch(facts: Snapshot, plan: builds.Plan) -> str:
    # Without --force-reinstall, pip keeps another build of the same version.
    replace = [] if facts.probe.problem == "missing" else ["--force-reinstall"]
    # PyTorch's index has numpy too.
    numpy = ["numpy"] if facts.probe.problem == "missing" else []
    return pip(facts, *replace, plan.requirement, *numpy, *(["--index-url", plan.index] if plan.index else []))


def launcher(facts: Snapshot) -> str:
    return _LAUNCHERS.get(facts.r.front_end, "R")


def preloading(library: str, facts: Snapshot) -> str:
    return f"LD_PRELOAD={quote(library, facts)} {launcher(facts)}"


def without_library_path(facts: Snapshot) -> str:
    return f"env -u LD_LIBRARY_PATH {launcher(facts)}"
