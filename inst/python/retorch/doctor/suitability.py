"""Judges a build by what it can do: whether the driver runs it, and whether it has code for the cards. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from retorch.doctor import matrix
from retorch.doctor.matrix import numbers
from retorch.doctor.snapshot import Card, Driver, System

# A build runs on any driver of its major CUDA version or newer.
_OLDEST_DRIVER = {
    11: {"Linux": "450.80.02", "Windows": "452.39"},
    12: {"Linux": "525.60.13", "Windows": "528.33"},
    13: {"Linux": "580", "Windows": "580"},
}
_NEWEST_KNOWN_DRIVER = 595
# Before CUDA 13.2, a Jetson runs only code that was compiled for its very capability, and no other card runs that.
JETSONS = ((5, 3), (6, 2), (7, 2), (8, 7))


class Verdict(NamedTuple):
    served: list[Card]  # the cards that the build can use
    lacking: list[Card]  # those that it has no code for
    problems: list[str]  # each goes on from "The build"


def judge(build: str, system: System, driver: Driver, architectures: Sequence[str] = ()) -> Verdict:
    """What is not known counts in the build's favour. Without its own `architectures`, the matrix has them."""
    cuda = matrix.cuda_of(build)
    if not cuda:
        return Verdict([], driver.cards, [f"cannot use the {card.name or 'card'}" for card in driver.cards[:1]])
    code = architectures or matrix.architectures(build, system)
    lacking = [card for card in driver.cards if not has_code_for(code, card.capability, cuda)]
    problems = [f"has no code for the {card.name or 'card'} (compute capability {card.capability})" for card in lacking]
    newest = driver_cuda(driver, system)
    if newest is None or cuda[0] <= newest:
        return Verdict([card for card in driver.cards if card not in lacking], lacking, problems)
    oldest = oldest_driver(cuda[0], system)
    needed = f"driver {oldest}" if oldest else f"a driver for CUDA {cuda[0]}"
    own = f", and this is {driver.version}" if driver.version else ""
    return Verdict([], lacking, [*problems, f"needs {needed}{own}"])


def shortfall(build: str, planned: str, system: System, driver: Driver, architectures: Sequence[str] = ()) -> str:
    """Why `build` cannot do the job of the `planned` one. Empty if it can."""
    if not matrix.cuda_of(planned):
        # Every build runs on the CPU, and of ROCm and XPU only the name is known.
        return "" if planned in ("cpu", "mps", build) else "may not suit the GPU"
    if served := judge(planned, system, driver).served:
        return next(iter(judge(build, system, replace(driver, cards=served), architectures).problems), "")
    # The plan is for another machine, as on a cluster. It may be any on which the planned build runs.
    if build == planned:
        return ""
    code = [each[3:] for each in matrix.architectures(planned, system) if each.startswith("sm_")]
    cards = [Card("GPU that it is for", capability=f"{each[:-1]}.{each[-1]}") for each in code]
    elsewhere = Driver(cuda=str(matrix.cuda_of(planned)[0]), cards=cards)
    return next(iter(judge(build, system, elsewhere, architectures).problems), "")


def driver_cuda(driver: Driver, system: System) -> int | None:
    """The newest major CUDA version that the driver runs: 0 if none of ours, None if unknown."""
    version, own_word = numbers(driver.version), next(iter(numbers(driver.cuda)), None)
    listed = max((cuda for cuda in _OLDEST_DRIVER if version >= numbers(oldest_driver(cuda, system))), default=0)
    if not version or version[0] > _NEWEST_KNOWN_DRIVER:
        return own_word and max(own_word, listed)
    return listed


def oldest_driver(cuda: int, system: System) -> str:
    # WSL uses the driver of Windows.
    return _OLDEST_DRIVER.get(cuda, {}).get("Windows" if system.os == "Windows" or system.wsl else "Linux", "")


def has_code_for(architectures: Sequence[str], capability: str, cuda: tuple[int, ...] = ()) -> bool:
    """Whether a build with these entries of torch.cuda.get_arch_list() runs on a card."""
    card = numbers(capability)

    def runs(kind: str, code: tuple[int, int]) -> bool:
        if kind == "compute":
            return card >= code
        if code in JETSONS or (card in JETSONS and cuda < (13, 2)):
            return card == code
        return card >= code and card[0] == code[0]

    targets = [found for name in architectures if (found := re.match(r"(sm|compute)_([0-9]{1,3})([0-9])", name))]
    return any(not card or runs(found[1], (int(found[2]), int(found[3]))) for found in targets)
