"""Asks PyTorch for kernels that give the same bits each time."""

from __future__ import annotations

import contextlib
import re

import torch
import torch.utils.deterministic

from retorch import notices

_NO_KERNEL = re.compile(r"(.+?) (?:does not have a deterministic implementation|defaults to a non-deterministic algo)")
# Before 2.10 PyTorch asks for this variable, needlessly: it gives cuBLAS a workspace for each stream.
_NEEDLESS = "CUBLAS_WORKSPACE_CONFIG"

_requests: list[None] = []


def request(until: contextlib.ExitStack) -> None:
    """It holds until that stack is closed. A user who has switched determinism on keeps that setting as it is."""
    # cuDNN would time its algorithms, and the winner can differ between runs.
    if torch.backends.cudnn.benchmark:
        until.callback(setattr, torch.backends.cudnn, "benchmark", True)
        torch.backends.cudnn.benchmark = False
    if torch.are_deterministic_algorithms_enabled():
        return
    memory, fills = torch.utils.deterministic, "fill_uninitialized_memory"
    until.callback(setattr, memory, fills, getattr(memory, fills))
    until.callback(torch.set_deterministic_debug_mode, "default")
    until.callback(_requests.clear)
    _requests.append(None)
    # Filling each new tensor costs time, and matters only to code that reads what it has not written.
    setattr(memory, fills, False)
    # It covers cuDNN too. use_deterministic_algorithms() would first import the compiler, which takes a second.
    torch.set_deterministic_debug_mode("warn")


def absorbs(warning: str) -> bool:
    """Whether `warning` is PyTorch's answer to request(). It comes at each step, and the user is told once."""
    if not _requests:
        return False
    if found := _NO_KERNEL.match(warning):
        notices.say_once(
            f"PyTorch does not run {found[1]} deterministically on this device, so the fit may not repeat exactly, "
            "despite `seed`. See the section on repeating a fit in `?pt_fit`."
        )
    return bool(found) or _NEEDLESS in warning
