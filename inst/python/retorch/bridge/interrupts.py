"""Keeps Ctrl-C from being lost in the Python code that reticulate runs for its own bookkeeping.

reticulate calls `inspect` for each result, and R's finalizers run weakref callbacks. A KeyboardInterrupt raised there
is swallowed, or becomes an ordinary error. R has been told of the signal too, so there it is left to R.
"""

from __future__ import annotations

import ctypes
import os
import signal
from types import FrameType

_BOOKKEEPING = ("inspect", "weakref", "_weakrefset")


def install() -> None:
    handler = signal.getsignal(signal.SIGINT)
    if os.name != "posix" or not callable(handler) or getattr(handler, "__module__", None) != "rpycall":
        return

    def unless_bookkeeping(number: int, frame: FrameType | None) -> None:
        if frame is None or _module(_called_from_r(frame)) not in _BOOKKEEPING:
            handler(number, frame)

    # signal.signal() also replaces the C handler, which is the one that tells R.
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    put = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
    c_handler = get(signal.SIGINT)
    signal.signal(signal.SIGINT, unless_bookkeeping)
    put(signal.SIGINT, c_handler)


def raise_if_behind(error: BaseException) -> None:
    """Cleaning up after a Ctrl-C can fail, as it does in torch.save(), and that error then takes its place."""
    cause: BaseException | None = error
    for _ in range(100):
        if isinstance(cause, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        cause = cause and (cause.__cause__ if cause.__suppress_context__ else cause.__context__)


def _called_from_r(frame: FrameType) -> FrameType:
    """The outermost frame since R last had control."""
    while frame.f_back is not None and _module(frame.f_back) != "rpytools.call":
        frame = frame.f_back
    return frame


def _module(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")
