"""The releases of torch that a user's bounds admit. Pure."""

from __future__ import annotations

import glob
import importlib
import os
import sys
import sysconfig
from collections.abc import Sequence
from typing import Any, NamedTuple

from retorch.conditions import RetorchError
from retorch.doctor import matrix


class Bounds(NamedTuple):
    text: str  # as it follows "torch" in a requirement
    releases: list[tuple[int, ...]]  # the matrix's newest stands for all later ones


def read(wishes: Sequence[str]) -> Bounds:
    """Each wish is a version ("2.7"), a bound ("<2.9") or a requirement ("torch>=2.7,!=2.8.0"), and all must hold."""
    versions = list(matrix.VERSIONS)
    specifiers = [each for each in map(_specifiers, wishes) if each]
    bound = specifiers[0] if specifiers else None
    if bound is not None:
        for each in specifiers[1:]:
            bound &= each
        if bound.contains("2.5.1"):
            bound &= ">=2.6"
        # Only where no known version will do is the bound taken to mean one that is yet to come.
        versions = list(bound.filter(versions)) or [v for v in _near(bound) if bound.contains(v, prereleases=True)]
    named = {(*matrix.numbers(each), 0)[:2] for each in versions}
    releases: list[tuple[int, ...]] = sorted({min(each, matrix.NEWEST) for each in named if each >= matrix.OLDEST})
    if not releases:
        message = f"retorch needs torch 2.6 or newer, and no such release meets `{', '.join(wishes)[:100]}`."
        raise RetorchError("argument", message)
    return Bounds(",".join(sorted(map(str, bound or ()), reverse=True)), releases)


def _specifiers(wish: str) -> Any:
    """None if the wish's marker is for another system."""
    text = wish
    if wish[0].isdigit():
        text = f"=={wish}" + ".*" * (wish.count(".") == 1 and wish[-1] != "*")
    module = _requirements()
    try:
        requirement = module.Requirement(text if text[0].isalpha() else f"torch{text}")
        if requirement.name.lower() == "torch" and not requirement.url:
            return requirement.specifier if not requirement.marker or requirement.marker.evaluate() else None
    except ValueError:
        pass
    hint = 'Write "2.7", "2.7.1", or bounds such as ">=2.7,<2.9".'
    raise RetorchError("argument", f'"{wish[:60]}" is not a version of PyTorch.', hint)


def _near(bound: Any) -> list[str]:
    near = []
    for each in bound:
        major, minor, patch = (*matrix.numbers(each.version), 0, 0, 0)[:3]
        near += [each.version] * ("*" not in each.version)
        near += [f"{major}.{minor}.{patch}", f"{major}.{minor}.{patch + 1}", f"{major}.{minor + 1}"]
    return near


def _requirements() -> Any:
    """Of the package packaging. A Python with nothing installed has it inside pip, or in ensurepip's wheel of pip."""
    folders = [os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"), "/usr/share/python-wheels"]
    wheels = [path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), "pip-*.whl"))]
    try:
        return importlib.import_module("packaging.requirements")
    except ImportError:
        sys.path += [path for path in wheels if path not in sys.path]
        # If this fails too, there is no reply, and R asks the next Python.
        return importlib.import_module("pip._vendor.packaging.requirements")
