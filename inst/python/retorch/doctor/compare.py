"""The differences between two snapshots that can matter, the likeliest cause first. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from retorch.doctor import evidence, report
from retorch.doctor.findings import stem
from retorch.doctor.snapshot import Snapshot


class Difference(NamedTuple):
    topic: str  # the check that it bears on
    what: str
    x: str
    y: str
    why: str


_VARIABLES = {
    r"LD_PRELOAD|DYLD_.*": "Its libraries replace those of torch.",
    r"PYTHONPATH|PYTHONHOME": "It changes where Python looks for torch.",
    r"PYTORCH_.*|CUDA_LAUNCH_BLOCKING|KMP_.*|MKL_THREADING_LAYER": "It changes how PyTorch runs.",
}
_PYTHON_CHOOSERS = r"RETICULATE_.*|VIRTUAL_ENV|CONDA_PREFIX|UV_TORCH_BACKEND"
_UNSET = "(not set)"


def compare(x: Snapshot, y: Snapshot) -> dict[str, Any]:
    reports = [report.diagnose(x), report.diagnose(y)]
    causes = [{(each["cause"], each["topic"]) for each in r["findings"] if each["status"] == "fail"} for r in reports]
    suspected = {topic for _, topic in causes[0] ^ causes[1]}
    # What is wrong with torch is most often that it is another Python's.
    suspected |= {"python"} if "torch" in suspected else set()
    differences = [each for each in _candidates(x, y) if each.x != each.y]
    differences.sort(key=lambda each: each.topic not in suspected)
    columns = {name: [getattr(each, name) for each in differences] for name in ("what", "x", "y", "why")}
    return {"differences": columns, "verdicts": [each["verdict"] for each in reports]}


def _candidates(x: Snapshot, y: Snapshot) -> Iterator[Difference]:
    """In the order of how often each is the cause."""

    def variables(pattern: str, topic: str, why: str) -> Iterator[Difference]:
        for name in sorted(name for name in {*x.variables, *y.variables} if re.fullmatch(pattern, name)):
            values = (f'"{each.variables[name]}"' if name in each.variables else _UNSET for each in (x, y))
            yield Difference(topic, name, next(values), next(values), why)

    yield from variables(r".*_VISIBLE_DEVICES|CUDA_DEVICE_ORDER", "variables", "It decides which cards are seen.")
    if x.python.path != y.python.path:
        pythons = [f"{each.python.path or 'none yet'} ({each.python.chosen_by})" for each in (x, y)]
        yield Difference("python", "Python", pythons[0], pythons[1], "Each Python has its own torch.")
        yield from variables(_PYTHON_CHOOSERS, "python", "It chooses the Python.")
    if x.python.path and y.python.path:
        builds = [evidence.torch(each) or "none that imports" for each in (x, y)]
        yield Difference("torch", "torch", builds[0], builds[1], "A build suits only some cards and drivers.")
    loaded = ["loaded" if each.r.torch_package else "not loaded" for each in (x, y)]
    yield Difference("libraries", "R package torch", loaded[0], loaded[1], "It loads a second libtorch.")
    yield from _libraries(x, y)
    for pattern, why in _VARIABLES.items():
        yield from variables(pattern, "libraries" if "LD_" in pattern else "python", why)
    yield Difference("driver", "driver", x.driver.version or "none", y.driver.version or "none", "It limits the build.")
    cards = [", ".join(card.name for card in each.driver.cards) or "none" for each in (x, y)]
    yield Difference("cards", "cards", cards[0], cards[1], "A card limits the build.")
    yield Difference("system", "system", evidence.system(x), evidence.system(y), "A container or job can lack the GPU.")
    yield Difference("libraries", "R's BLAS", x.r.blas, y.r.blas, "It can shadow that of torch.")
    yield Difference("r", "R", x.r.version, y.r.version, "Another R loads other libraries.")
    yield Difference("r", "reticulate", x.r.reticulate, y.r.reticulate, "It finds and starts Python.")


def _libraries(x: Snapshot, y: Snapshot) -> Iterator[Difference]:
    def folders(facts: Snapshot) -> list[str]:
        return list(dict.fromkeys(filter(None, facts.variables.get("LD_LIBRARY_PATH", "").split(":"))))

    # Libraries inside a Python environment differ because the Pythons do.
    names = {stem(path) for each in (x, y) for path in each.probe.libraries if "-packages/" not in path}
    is_like_for_like = x.probe.torch and y.probe.torch and x.python.path == y.python.path
    for name in sorted(names, key=lambda name: (name != "libcuda", name)):
        ours, theirs = (", ".join(path for path in each.probe.libraries if stem(path) == name) for each in (x, y))
        if (ours and theirs) or is_like_for_like:
            why = "A process keeps the first copy that it loads."
            yield Difference("libraries", name, ours or "not loaded", theirs or "not loaded", why)
    ours_only, theirs_only = ([f for f in folders(a) if f not in folders(b)] for a, b in ((x, y), (y, x)))
    shown = [":".join(only) or "(nothing more)" for only in (ours_only, theirs_only)]
    yield Difference("libraries", "LD_LIBRARY_PATH", shown[0], shown[1], "Its libraries come before those of torch.")
