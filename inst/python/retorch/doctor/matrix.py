"""PyTorch's release matrix: which builds there are, and for which systems and Pythons. Pure."""

from __future__ import annotations

import re
from typing import NamedTuple

from retorch.doctor.snapshot import System

# Later releases are taken to be like the last.
VERSIONS = (
    "2.6.0", "2.7.0", "2.7.1", "2.8.0", "2.9.0", "2.9.1", "2.10.0", "2.11.0", "2.12.0", "2.12.1", "2.13.0", "2.14.0",
    "2.14.1", "2.15.0", "2.16.0",
)  # fmt: skip
OLDEST, NEWEST = (2, 6), (2, 16)
SUGGESTED_ROCM = "rocm7.2"


class Build(NamedTuple):
    first: tuple[int, int]  # the releases that are known to have it
    last: tuple[int, int]
    code: str = ""  # the compute capabilities that it is compiled for
    arm_code: str = ""
    has_ended: bool = True


# In order of preference.
BUILDS = {
    "cu130": Build((2, 9), (2, 15), "75 80 90 100 120", "80 90 100 110 120", has_ended=False),
    "cu126": Build((2, 6), (2, 14), "50 60 70 80 90", "80 90"),
    "cu128": Build((2, 7), (2, 11), "75 80 90 100 120", "80 90 100 120"),
    "cu124": Build((2, 6), (2, 6), "50 60 70 80 90"),
    "cu118": Build((2, 6), (2, 7), "50 60 70 80 90"),
    "cu132": Build((2, 12), NEWEST, "75 80 90 100 120", "80 90 100 110 120", has_ended=False),
    "cu129": Build((2, 8), (2, 13), "75 80 90 100 120", "80 90 100 120"),
    "rocm6.2.4": Build((2, 6), (2, 7)),
    "rocm6.3": Build((2, 7), (2, 9)),
    "rocm6.4": Build((2, 8), (2, 9)),
    "rocm7.0": Build((2, 10), (2, 10)),
    "rocm7.1": Build((2, 10), (2, 13)),
    "rocm7.2": Build((2, 11), (2, 14), has_ended=False),
}
_UNLISTED = Build(OLDEST, NEWEST, has_ended=False)
OLDEST_CARD, NEWEST_FAMILY = (5, 0), 12
_NOT_FOR_ARM = {("cu126", (2, 7)), ("cu126", (2, 8)), ("cu128", (2, 8))}
# What PyPI has for Linux on x86-64, by the first release that it holds for.
PYPI = {(2, 6): "cu124", (2, 7): "cu126", (2, 8): "cu128", (2, 11): "cu130", (2, 15): "cu132"}


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]{1,9}", version.partition("+")[0]))


def cuda_of(build: str) -> tuple[int, ...]:
    """Empty for a build without CUDA."""
    found = re.fullmatch(r"cu([0-9]{1,2})([0-9]{1,2})", build)
    return (int(found[1]), int(found[2])) if found else ()


def cuda_build(cuda: str) -> str:
    """The name of the build that has this `torch.version.cuda`."""
    return "cu{}{}".format(*numbers(cuda)) if len(numbers(cuda)) > 1 else "cpu"


CUDA_BUILDS = [name for name in BUILDS if cuda_of(name)]


def row(build: str) -> Build:
    return BUILDS.get(build, _UNLISTED)


def is_arm(system: System) -> bool:
    return system.os == "Linux" and system.machine == "aarch64"


def architectures(build: str, system: System) -> list[str]:
    """Of a CUDA build that cannot be asked. One that is not listed is taken to be like the last before it."""
    earlier = [name for name in CUDA_BUILDS if cuda_of(name) <= cuda_of(build)]
    like = BUILDS[max(earlier, key=cuda_of, default=min(CUDA_BUILDS, key=cuda_of))]
    code = [f"sm_{each}" for each in (like.arm_code if is_arm(system) else like.code).split()]
    # A build that goes on may gain code for the cards to come.
    return code if like.has_ended else [*code, f"compute_{NEWEST_FAMILY + 1}0"]


def may_exist(build: str, release: tuple[int, ...], system: System) -> bool:
    known = row(build)
    if release < known.first or (known.has_ended and release > known.last):
        return False
    if is_arm(system):
        is_absent = (build, release) in _NOT_FOR_ARM or (known.code and not known.arm_code)
        return not (is_absent or has_old_glibc(system))
    if has_old_glibc(system):
        return release == (2, 6) and build in ("cpu", "cu118", "cu124")
    if system.os == "Windows" and build == "cu129":
        return release == (2, 8)
    return release < (2, 12) or not _is_macos_before(14, system)


def has_old_glibc(system: System) -> bool:
    return () < numbers(system.glibc) < (2, 28)


def _is_macos_before(version: int, system: System) -> bool:
    """The release is Darwin's, whose number was that of macOS plus 9 up to macOS 15."""
    return system.os == "Darwin" and () < numbers(system.release) < (version + 9,)


def has_mps(release: tuple[int, ...], system: System) -> bool:
    return not _is_macos_before(14 if release >= (2, 9) else 13, system)


def pythons(releases: list[tuple[int, ...]], system: System, is_pypi: bool) -> str:
    """The Pythons for which one of `releases` has wheels."""
    lower = ">=3.11" if min(releases) >= (2, 15) else ">=3.10"
    first_for_3_15 = (2, 15) if is_pypi else (2, 13) if system.os == "Linux" else (2, 14)
    if max(releases) == NEWEST:
        return lower
    return lower + (",<3.14" if max(releases) < (2, 9) else ",<3.15" if max(releases) < first_for_3_15 else ",<3.16")
