"""Chooses the build of PyTorch to ask for. What arrives is judged in suitability.py. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from retorch.conditions import RetorchError
from retorch.doctor import bounds, matrix, suitability
from retorch.doctor.bounds import Bounds
from retorch.doctor.matrix import numbers
from retorch.doctor.snapshot import Driver, System
from retorch.installing import INDEX

COMPANIONS = ["numpy", "nvidia-ml-py", "psutil", "safetensors"]


@dataclass
class Plan:
    build: str
    requirement: str
    index: str  # empty for PyPI
    reason: str
    python: str = ">=3.10"
    pypi_would_do: bool = False  # whether PyPI's build can stand in when the index is out of reach
    spare_index: str = ""  # for when PyPI has moved on to a build that does not suit
    warnings: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=lambda: list(COMPANIONS))
    system: System = field(default_factory=System)
    driver: Driver = field(default_factory=Driver)

    def admits_python(self, version: str) -> bool:
        oldest, _, beyond = map(numbers, self.python.partition(",<"))
        return not numbers(version) or oldest <= numbers(version) < (beyond or (4,))


def choose(system: System, driver: Driver, build: str = "auto", version: str | Sequence[str] = "") -> Plan:
    """The plan for a machine. `build` and `version` are the user's wishes: see bounds.read()."""
    build, wanted = _read_wishes(build, version)
    if system.os == "Darwin":
        return _for_mac(system, build, wanted)
    is_named = build != "auto"
    build, reason = (build, "It was asked for.") if is_named else _best(system, driver, wanted)
    releases = _releases(build, wanted, system)
    plan = Plan(build, _requirement(wanted, releases), INDEX + build, reason, system=system, driver=driver)
    plan.pypi_would_do = build == "cpu"
    if system.os == "Windows" and build == "cpu":
        plan.index, plan.pypi_would_do = "", False
    elif (system.os, system.machine) == ("Linux", "x86_64"):
        releases = _prefer_pypi(plan, wanted, releases, is_named)
    plan.python = matrix.pythons(releases, system, is_pypi=not plan.index)

    if matrix.cuda_of(build):
        plan.warnings += [f"{build} {each}." for each in suitability.judge(build, system, driver).problems]
        if build not in matrix.BUILDS:
            plan.warnings.append(f"{build} is not a build that is known here, and may not exist.")
    elif not is_named and (otherwise := _best(system, driver, bounds.read([]))[0]) != "cpu":
        plan.warnings.append(f"torch{wanted.text} cannot use this GPU. The {otherwise} build of another release can.")
    return plan


def _read_wishes(build: str, version: str | Sequence[str]) -> tuple[str, Bounds]:
    build = build.strip().lower()
    wishes = [each.strip() for each in ([version] if isinstance(version, str) else version) if each.strip()]
    if build[:1] in tuple("0123456789<>=!~") and not wishes:
        build, wishes = "auto", [build]
    if len(wishes) == 1 and "+" in wishes[0]:
        rest, _, local = wishes[0].partition("+")
        if not rest or build not in ("auto", local):
            raise RetorchError("argument", f'"{wishes[0][:60]}" is not a version of the {build[:60]} build.')
        build, wishes = local, [rest]
    if not re.fullmatch(r"auto|cpu|xpu|cu[0-9]{3,4}|rocm[0-9]+(\.[0-9]+){1,2}", build):
        hint = f'Use "auto", "cpu", a CUDA build such as "cu126", "xpu", "{matrix.SUGGESTED_ROCM}", or a version.'
        raise RetorchError("argument", f'"{build[:60]}" is not a build of PyTorch.', hint)
    return build, bounds.read(wishes)


def _releases(build: str, wanted: Bounds, system: System) -> list[tuple[int, ...]]:
    if releases := [each for each in wanted.releases if matrix.may_exist(build, each, system)]:
        return releases
    message = f"There is no {build} build of torch{wanted.text} for this system."
    others = [name for name in matrix.BUILDS if _is_listed(name, wanted, system)]
    if matrix.has_old_glibc(system):
        hint = f"With glibc {system.glibc}, there is only torch 2.6 for x86-64, as cpu, cu118 and cu124."
    elif system.os == "Darwin":
        hint = "From 2.12 on, torch needs macOS 14."
    else:
        hint = f"There is {', '.join(sorted(['cpu', *others]))}."
    raise RetorchError("argument" if wanted.text or build != "cpu" else "setup", message, hint)


def _is_listed(build: str, wanted: Bounds, system: System) -> bool:
    return any(each <= matrix.row(build).last and matrix.may_exist(build, each, system) for each in wanted.releases)


def _requirement(wanted: Bounds, releases: list[tuple[int, ...]]) -> str:
    newest = releases[-1]
    cap = f",<{newest[0]}.{newest[1] + 1}" if newest < wanted.releases[-1] else ""
    return "torch" + (wanted.text or ">={}.{}".format(*releases[0])) + cap


def _prefer_pypi(plan: Plan, wanted: Bounds, releases: list[tuple[int, ...]], is_named: bool) -> list[tuple[int, ...]]:
    """More networks and mirrors reach PyPI than PyTorch's index. Gives the releases that the plan then admits."""

    def on_pypi(release: tuple[int, ...]) -> str:
        return matrix.PYPI[max(first for first in matrix.PYPI if first <= release)]

    def will_do(release: tuple[int, ...]) -> bool:
        is_successor = not matrix.row(plan.build).has_ended and on_pypi(release)[:4] == plan.build[:4]
        return on_pypi(release) == plan.build or is_successor

    if not will_do(releases[-1]):
        return releases
    is_same = on_pypi(releases[-1]) == plan.build
    if is_named and not (is_same and releases[-1] < matrix.NEWEST):
        plan.pypi_would_do = True
        return releases
    releases = list(filter(will_do, releases))
    plan.index, plan.spare_index, plan.requirement = "", plan.index, _requirement(wanted, releases)
    plan.reason += "" if is_same else " So does the later build that PyPI has."
    return releases


def _for_mac(system: System, build: str, wanted: Bounds) -> Plan:
    if system.machine != "arm64":
        hint = "Install the arm64 build of R." if system.rosetta else "Use Linux, Windows or Apple silicon."
        raise RetorchError("setup", "PyTorch 2.6 and newer have no build for an Intel Mac, or an Intel R.", hint)
    if build not in ("auto", "cpu"):
        raise RetorchError("argument", f"macOS has no {build} build.", "Its one build uses the Apple GPU, as `mps`.")
    releases = _releases("cpu", wanted, system)
    with_mps = [each for each in releases if matrix.has_mps(each, system)]
    plan = Plan("mps", "", "", "macOS has one build, which uses the Apple GPU.", system=system)
    if with_mps != releases:
        plan.reason = "The Apple GPU needs macOS 13, and from torch 2.9 on macOS 14."
        plan.build, releases = ("mps", with_mps) if with_mps and build == "auto" else ("cpu", releases)
        if plan.build == "cpu" and build == "auto" and matrix.has_mps(matrix.OLDEST, system):
            plan.warnings.append(f"torch{wanted.text} cannot use the Apple GPU on this macOS. torch 2.8 can.")
    plan.requirement, plan.python = _requirement(wanted, releases), matrix.pythons(releases, system, is_pypi=True)
    return plan


def _best(system: System, driver: Driver, wanted: Bounds) -> tuple[str, str]:
    if not numbers(driver.version + driver.cuda) and not driver.cards:
        if "nvidia" in system.gpu_vendors or driver.source:
            return "cpu", "The NVIDIA driver does not answer. Mend it first: `pt_doctor()` says how."
        if "/dev/kfd" in system.device_files:
            return "cpu", f'There is no NVIDIA card. For the AMD one, name a build such as "{matrix.SUGGESTED_ROCM}".'
        return "cpu", "There is no NVIDIA card."
    verdicts = {name: suitability.judge(name, system, driver) for name in matrix.CUDA_BUILDS}
    # The best card counts most, and then how many others the build serves.
    served = {
        name: sorted((numbers(card.capability) for card in verdict.served), reverse=True)
        for name, verdict in verdicts.items()
        if _is_listed(name, wanted, system) and (verdict.served or not verdict.problems)
    }
    subject = f"driver {driver.version or 'unknown'}"
    if cards := sorted({card.capability for card in driver.cards} - {""}, key=numbers):
        subject += f" and compute capability {', '.join(cards)}"
    if not served:
        return "cpu", f"No CUDA build of torch{wanted.text} suits {subject}."
    return max(served, key=served.__getitem__), f"It suits {subject}."
