"""Runs R's collector when the bytes on a device have grown by enough to be worth its cost."""

from __future__ import annotations

import contextlib
import gc
import weakref
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch

from retorch import installing, notices
from retorch.devices import availability, inventory, nvidia
from retorch.devices.selection import CPU
from retorch.errors.sticky import first_fault
from retorch.memory import files, gauges

_LEAST_ALLOWANCE = 350 * 2**20
_CHECK_BYTES = 2**24
_CHECK_SECONDS = 0.02
_MOST_ROUNDS = 8


@dataclass
class _Account:
    floor: int  # the bytes in use after the last collection, or fewer since
    room: int | None  # what could still be allocated then
    share: float = 0.25  # how much of the room garbage may take

    def allowance(self, device: torch.device) -> float:
        """A GPU fills far faster than R collects, so there the allowance is as large as is safe."""
        by_growth = max(_LEAST_ALLOWANCE, self.floor / 2)
        if self.room is None:
            return by_growth
        return min(by_growth, max(self.room / 2, _CHECK_BYTES)) if device == CPU else self.room * self.share


# Set when the bridge starts. Its argument says whether to collect R's old objects too.
collect_in_r: Callable[[bool], object] = bool
_r_holders: set[weakref.ref[Any]] = set()
# What Python remembers of R's values, and can do without. Each would keep a cycle from being seen.
memos: list[MutableMapping[Any, Any]] = []
collections = 0
_accounts: dict[torch.device, _Account] = {}
_unchecked_bytes = 0
_check_bytes: float = _CHECK_BYTES
next_check = 0.0


def note(tensor: torch.Tensor) -> None:
    """Takes note of a tensor that is handed to R."""
    global _unchecked_bytes, next_check
    try:
        is_small = tensor.nbytes < gauges.SMALLEST_TRACKED
    except (RuntimeError, ValueError):  # sparse, or not yet initialized
        is_small = False
    if not is_small:
        _unchecked_bytes += gauges.track(tensor)
        if _unchecked_bytes >= _check_bytes:
            next_check = 0.0


def note_r_holder(holder: object) -> None:
    """Takes note of an object that holds an R function or list, until Python lets go of it."""
    _r_holders.add(weakref.ref(holder, _r_holders.discard))


def has_r_holders() -> bool:
    return bool(_r_holders)


def collect_if_due() -> None:
    """Runs before a call, when the result of the last one has replaced whatever it was assigned over."""
    global _unchecked_bytes, next_check
    if (start := perf_counter()) < next_check:
        return
    crowded = [device for device in devices_in_use() if _fullness(device) > 1]
    # Reading the gauges must stay under a hundredth of the time.
    _unchecked_bytes, next_check = 0, start + max(_CHECK_SECONDS, 100 * (perf_counter() - start))
    files.collect_if_due(_STEPS)
    for step in _STEPS:
        if not crowded:
            return
        step()
        crowded = [device for device in crowded if _fullness(device) > 0.75]
    _settle()


def collect_everything() -> None:
    """Also hands the GPUs' cached blocks back to the driver."""
    for turn in range(_MOST_ROUNDS):
        # R's turn may run Python's collector too.
        held, collected = len(_r_holders), gc.get_stats()[-1]["collected"]
        _collect_r(True)
        # What Python frees may have held R functions, which hold Python objects in turn.
        if turn == 0 or len(_r_holders) < held:
            gc.collect()
        if gc.get_stats()[-1]["collected"] == collected and len(_r_holders) == held:
            break
    for device_type in {device.type for device in devices_in_use()} - {"cpu"}:
        if empty_cache := getattr(availability.backend(device_type), "empty_cache", None):
            empty_cache()
    _settle()


def tighten() -> None:
    """Once an out-of-memory error has reached the user, leaves less room to garbage."""
    for account in _accounts.values():
        account.share = 0.05


def devices_in_use() -> list[torch.device]:
    if first_fault():
        return [CPU]
    gpus = []
    # In a forked child, or after a fault that has yet to show, the call itself reports it.
    with contextlib.suppress(RuntimeError):
        gpus = inventory.in_use()
    return list(dict.fromkeys([*gpus, *(device for device in gauges.tracked_bytes() if device != CPU), CPU]))


def _collect_r(full: bool) -> None:
    global collections
    collections += 1
    for memo in memos if full else ():
        memo.clear()
    collect_in_r(full)


# A partial collection is some ten times cheaper, and often enough.
_STEPS = (lambda: _collect_r(False), lambda: _collect_r(True), gc.collect)
files.watch_loaders(_STEPS)


def _fullness(device: torch.device) -> float:
    """The growth since the last collection, as a share of what is allowed."""
    used = gauges.in_use(device)
    if device not in _accounts:
        _settle()
    account = _accounts[device]
    account.floor = min(account.floor, used)
    return (used - account.floor) / max(account.allowance(device), gauges.SMALLEST_TRACKED)


def _settle() -> None:
    global _check_bytes
    for device in devices_in_use():
        account = _accounts.setdefault(device, _Account(0, None))
        account.floor, account.room = gauges.in_use(device), _room(device)
        _notice_trouble(device, account)
    # With little room left, the gauges have to be read more often.
    _check_bytes = min(_CHECK_BYTES, *(account.allowance(device) / 4 for device, account in _accounts.items()))


def _notice_trouble(device: torch.device, account: _Account) -> None:
    if device == CPU and account.room is None and collections:
        notices.say_once(
            "Without the Python package psutil, retorch cannot see how much memory is in use here, and may free it "
            f"late. {installing.advice('psutil')}"
        )
    elif inventory.is_spilling(device):
        notices.say_once(
            f"{device} is full, and the driver puts what does not fit into RAM, which is many times slower. Use a "
            f"smaller batch. For an error in place of that, run `{nvidia.cap_command(device.index)}`."
        )


def _room(device: torch.device) -> int | None:
    free = inventory.memory(device)[0]
    cached = (gauges.from_allocator(device, "reserved") or 0) - (gauges.from_allocator(device, "allocated") or 0)
    return None if free is None else free + max(cached, 0)
