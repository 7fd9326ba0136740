"""Tells a device's errors from a file's, by where they were raised."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

import torch

from retorch import compat
from retorch.conditions import DEVICE_KINDS, RetorchError
from retorch.devices import selection
from retorch.errors import advice


@contextlib.contextmanager
def on(device: torch.device | None) -> Iterator[None]:
    """Around a step that only puts sound data on `device`."""
    try:
        yield
    except Exception as error:
        if device is None or device == selection.CPU:
            raise
        raise _device_error(error, device) from error


@contextlib.contextmanager
def map_location(device: torch.device | None) -> Iterator[Any]:
    """For torch.load(). With no `device`, a tensor goes where it was saved from, or to the CPU if that is not here."""
    used: list[torch.device] = []

    def place(storage: torch.UntypedStorage, saved_on: str) -> Any:
        target = device or if_present(saved_on)
        if target == selection.CPU:
            return storage
        used.append(target)
        with on(target):
            return torch.serialization.default_restore_location(storage, str(target))

    try:
        yield place
    except Exception as error:
        modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
        if used and compat.REBUILDS_TENSORS in modules:
            raise _device_error(error, used[-1]) from error
        raise


def if_present(device: str) -> torch.device:
    try:
        return selection.resolve(device)
    except RetorchError:
        return selection.CPU


def _device_error(error: Exception, device: torch.device) -> RetorchError:
    explained = advice.explain(error)
    if explained.kind in DEVICE_KINDS or isinstance(error, RetorchError):
        return explained
    message = f"{selection.label(device)} could not take the tensors: {explained.message}"
    return RetorchError("device", message, "`pt_doctor()` checks the device.", **explained.fields)
