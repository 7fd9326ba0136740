"""Which build of PyTorch runs on which driver and card, and the choice among them. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from retorch.conditions import RetorchError
from retorch.doctor.snapshot import Driver, System
from retorch.installing import INDEX

OLDEST_TORCH = (2, 6)
COMPANIONS = ["numpy", "nvidia-ml-py", "psutil", "safetensors"]

# A build runs on any driver of its major CUDA version or newer.
OLDEST_DRIVER = {
    11: {"Linux": "450.80.02", "Windows": "452.39"},
    12: {"Linux": "525.60.13", "Windows": "528.33"},
    13: {"Linux": "580", "Windows": "580"},
}


class Build(NamedTuple):
    name: str
    first: tuple[int, int]  # the releases of torch that have it
    last: tuple[int, int]
    oldest_card: tuple[int, int]
    newest_family: int  # code for X.y runs on X.z when z >= y

    @property
    def cuda(self) -> int:
        return int(self.name[2:-1])

    def covers(self, capability: tuple[int, ...], system: System) -> bool:
        if is_arm(system):
            code = [f"sm_{each}" for each in _ARM_CODE.get(self.name, ())]
            return bool(code) and has_code_for(code, ".".join(map(str, capability)), f"{self.cuda}.{self.name[-1]}")
        return capability >= self.oldest_card and capability[0] <= self.newest_family


# In order of preference. Releases after LAST_KNOWN are taken to be like it.
LAST_KNOWN = (2, 14)
BUILDS = [
    Build("cu130", (2, 9), (2, 14), (7, 5), 12),
    Build("cu126", (2, 6), (2, 14), (5, 0), 9),
    Build("cu128", (2, 7), (2, 11), (7, 5), 12),
    Build("cu118", (2, 6), (2, 7), (5, 0), 9),
    Build("cu132", (2, 12), (2, 14), (7, 5), 12),
    Build("cu129", (2, 8), (2, 8), (7, 0), 12),
    Build("cu124", (2, 6), (2, 6), (5, 0), 9),
]
# The builds for Arm have code for far fewer cards.
_ARM_CODE = {
    "cu126": (80, 90),
    "cu128": (80, 90, 100, 120),
    "cu129": (80, 90, 100, 120),
    "cu130": (80, 90, 100, 110, 120),
    "cu132": (80, 90, 100, 110, 120),
}
# Before CUDA 13.2, a Jetson runs only code that was compiled for its very capability, and no other card runs that.
_JETSONS = ((5, 3), (6, 2), (7, 2), (8, 7))
# What PyPI has for Linux on x86-64, by the first release that it holds for.
_PYPI_BUILDS = {(2, 6): "cu124", (2, 7): "cu126", (2, 8): "cu128", (2, 11): "cu130"}


@dataclass
class Plan:
    build: str
    requirement: str
    index: str  # empty for PyPI
    reason: str
    python: str = ">=3.10"
    pypi_would_do: bool = False  # whether PyPI's build can stand in when the index is out of reach
    warnings: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=lambda: list(COMPANIONS))


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]{1,9}", version.partition("+")[0]))


def driver_cuda(driver: Driver, system: System) -> int | None:
    """The newest major CUDA version that the driver runs: 0 if none of ours, None if unknown."""
    if not numbers(driver.version):
        return None
    fitting = [cuda for cuda in OLDEST_DRIVER if numbers(driver.version) >= numbers(oldest_driver(cuda, system))]
    return max(fitting, default=0)


def oldest_driver(cuda: int, system: System) -> str:
    # WSL uses the driver of Windows.
    return OLDEST_DRIVER.get(cuda, {}).get("Windows" if system.os == "Windows" or system.wsl else "Linux", "")


def is_arm(system: System) -> bool:
    return system.os == "Linux" and system.machine == "aarch64"


def has_code_for(architectures: list[str], capability: str, cuda: str = "") -> bool:
    """Whether a build with these entries of torch.cuda.get_arch_list() runs on a card. True if unknown."""
    card = numbers(capability)
    targets = [found for name in architectures if (found := re.match(r"(sm|compute)_([0-9]{1,3})([0-9])", name))]
    if not targets or not card:
        return True

    def runs(kind: str, code: tuple[int, int]) -> bool:
        if kind == "compute":
            return card >= code
        if code in _JETSONS or (card in _JETSONS and numbers(cuda) < (13, 2)):
            return card == code
        return card >= code and card[0] == code[0]

    return any(runs(found[1], (int(found[2]), int(found[3]))) for found in targets)


def has_any_build(cards: list[tuple[int, ...]], system: System, driver: Driver) -> bool:
    """A Jetson's driver comes with its system, so only there does the driver count."""
    cuda = driver_cuda(driver, system)
    return any(
        build.covers(card, system) and (card not in _JETSONS or cuda is None or build.cuda <= cuda)
        for build in BUILDS
        for card in cards
    )


def choose(system: System, driver: Driver, build: str = "auto", version: str = "", cuda: int | None = None) -> Plan:
    """The plan for a machine. `build` and `version` are the user's wishes; `cuda` overrules the driver's number."""
    build, version = _read_wishes(build, version)
    release = numbers(version)[:2]
    if system.os == "Darwin":
        return _for_mac(system, build, version)
    cuda = driver_cuda(driver, system) if cuda is None else cuda
    cards = [numbers(card.capability) for card in driver.cards if numbers(card.capability)]
    offered = [each for each in BUILDS if not release or each.first <= min(release, LAST_KNOWN) <= each.last]
    if build == "auto":
        build, reason = _best(system, driver, offered, cards, cuda)
    else:
        reason = "It was asked for."
    known = next((each for each in BUILDS if each.name == build), None)
    if known and known not in offered:
        hint = f"That release has {', '.join(sorted(each.name for each in offered))}."
        raise RetorchError("argument", f"There is no {build} build of torch {version}.", hint)

    plan = Plan(build, _requirement(known, version), INDEX + build, reason)
    on_pypi = _PYPI_BUILDS[max(first for first in _PYPI_BUILDS if first <= (release or LAST_KNOWN))]
    if (system.os == "Windows" and build == "cpu") or (
        (system.os, system.machine, build) == ("Linux", "x86_64", on_pypi)
    ):
        plan.index = ""
        if known and not version:
            plan.requirement = "torch>={}.{}".format(*max(_PYPI_BUILDS))
    plan.pypi_would_do = build == "cpu" and bool(plan.index)
    if (release or (known.last if known else LAST_KNOWN)) < (2, 9):
        plan.python = ">=3.10,<3.14"
    if release > LAST_KNOWN:
        plan.warnings.append("The builds of this release are not known here, and are taken to be those of 2.14.")
    if build.startswith("cu") and not known:
        plan.warnings.append(f"{build} is not a build that is known here, and may not exist.")
    if known:
        plan.warnings += _misfits(known, system, driver, cuda)
    return plan


def _read_wishes(build: str, version: str) -> tuple[str, str]:
    build, version = build.strip().lower(), version.strip()
    if build[:1].isdigit() and not version:
        build, version = "auto", build
    if "+" in version and build == "auto":
        version, _, build = version.partition("+")
    if not re.fullmatch(r"auto|cpu|xpu|cu[0-9]{3}|rocm[0-9]+(\.[0-9]+){1,2}", build):
        hint = 'Use "auto", "cpu", a CUDA build such as "cu126", "xpu", "rocm6.4", or a version such as "2.7.1".'
        raise RetorchError("argument", f'"{build[:60]}" is not a build of PyTorch.', hint)
    if version and not re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}(\.[0-9]{1,3})?", version):
        raise RetorchError("argument", f'"{version[:60]}" is not a version of PyTorch.', 'Write "2.7" or "2.7.1".')
    if version and numbers(version) < OLDEST_TORCH:
        raise RetorchError("argument", f"retorch needs torch 2.6 or newer, not {version}.")
    return build, version


def _for_mac(system: System, build: str, version: str) -> Plan:
    if system.machine != "arm64":
        hint = "Install the arm64 build of R." if system.rosetta else "Use Linux, Windows or Apple silicon."
        raise RetorchError("setup", "PyTorch 2.6 and newer have no build for an Intel Mac, or an Intel R.", hint)
    if build not in ("auto", "cpu"):
        raise RetorchError("argument", f"macOS has no {build} build.", "Its one build uses the Apple GPU, as `mps`.")
    return Plan("mps", _requirement(None, version), "", "macOS has one build, which uses the Apple GPU.")


def _best(
    system: System, driver: Driver, offered: list[Build], cards: list[tuple[int, ...]], cuda: int | None
) -> tuple[str, str]:
    if cuda is None and not driver.cards:
        if "nvidia" in system.gpu_vendors or driver.source:
            return "cpu", "The NVIDIA driver does not answer. Mend it first: `pt_doctor()` says how."
        if "/dev/kfd" in system.device_files:
            return "cpu", 'There is no NVIDIA card. For the AMD one, name a ROCm build, such as "rocm6.4".'
        return "cpu", "There is no NVIDIA card."
    runnable = [each for each in offered if cuda is None or each.cuda <= cuda]
    # The best card counts most, and then how many others the build serves.
    covered = {each: sorted((card for card in cards if each.covers(card, system)), reverse=True) for each in runnable}
    best = max(runnable, default=None, key=covered.__getitem__)
    subject = f"driver {driver.version or 'unknown'}"
    if cards:
        subject += " and compute capability " + ", ".join(".".join(map(str, card)) for card in sorted(set(cards)))
    if best is None or (cards and not covered[best]):
        return "cpu", f"No CUDA build of torch suits {subject}."
    return best.name, f"It suits {subject}."


def _requirement(build: Build | None, version: str) -> str:
    if version:
        return f"torch=={version}" + (".*" if len(numbers(version)) == 2 else "")
    if build is None:
        return "torch>=2.6"
    # Later releases drop the builds for old cards and drivers.
    is_open = build.cuda == max(OLDEST_DRIVER)
    return "torch>={}.{}".format(*build.first) + ("" if is_open else f",<{build.last[0]}.{build.last[1] + 1}")


def _misfits(build: Build, system: System, driver: Driver, cuda: int | None) -> list[str]:
    misfits = [
        f"{build.name} has no code for the {card.name} (compute capability {card.capability})."
        for card in driver.cards
        if numbers(card.capability) and not build.covers(numbers(card.capability), system)
    ]
    if cuda is not None and build.cuda > cuda:
        misfits.append(f"{build.name} needs driver {oldest_driver(build.cuda, system)}, and this is {driver.version}.")
    return misfits
