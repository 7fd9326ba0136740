"""Sees to it that each Ctrl-C reaches R.

reticulate tells both languages of the signal, and the first to notice takes it from the other. Python's
KeyboardInterrupt may then be swallowed, by an `except`, a finalizer or C code, or give way to another error. So one
that is raised within a call of the dispatcher is remembered until R has it.
"""

from __future__ import annotations

import ctypes
import signal
import sys
import traceback
from types import FrameType
from typing import Any, NoReturn

# reticulate calls `inspect` for each result, and R's finalizers run weakref callbacks. R notices the signal after them.
_BOOKKEEPING = ("inspect", "weakref", "_weakrefset")
_DISPATCHER = ("retorch.bridge.dispatch", "_answer")

is_pending = False


def install() -> None:
    handler, report_unraisable = signal.getsignal(signal.SIGINT), sys.unraisablehook
    if not callable(handler) or getattr(handler, "__module__", None) != "rpycall":
        return

    def on_signal(number: int, frame: FrameType | None) -> None:
        # While R suspends interrupts, `handler` answers each signal with another, which arrives in this very module.
        if frame is None or (_module(frame) != __name__ and _module(_called_from_r(frame)) not in _BOOKKEEPING):
            try:
                handler(number, frame)
            except KeyboardInterrupt:
                _remember()
                raise

    def on_unraisable(unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        else:
            report_unraisable(unraisable)

    # signal.signal() also replaces the C handler, which is the one that tells R.
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    put = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
    c_handler = get(signal.SIGINT)
    signal.signal(signal.SIGINT, on_signal)
    put(signal.SIGINT, c_handler)
    sys.unraisablehook = on_unraisable


def throw() -> NoReturn:
    """For a Ctrl-C that R has noticed, in a function that Python called."""
    _remember()
    raise KeyboardInterrupt


def raise_if_swallowed() -> None:
    """One that is still on its way out lets the cleaning up finish."""
    if is_pending and not _is_behind(sys.exc_info()[1]):
        raise KeyboardInterrupt


def raise_if_behind(error: BaseException) -> None:
    """Cleaning up after a Ctrl-C can fail, as it does in torch.save(), and that error then takes its place."""
    if _is_behind(error):
        raise KeyboardInterrupt from None


def _is_behind(error: BaseException | None) -> bool:
    for _ in range(100):
        if error is None or isinstance(error, KeyboardInterrupt):
            return error is not None
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return False


def _remember() -> None:
    global is_pending
    frames = traceback.walk_stack(sys._getframe())
    is_pending = any((_module(frame), frame.f_code.co_name) == _DISPATCHER for frame, _ in frames)


def _called_from_r(frame: FrameType) -> FrameType:
    """The outermost frame since R last had control."""
    while frame.f_back is not None and _module(frame.f_back) != "rpytools.call":
        frame = frame.f_back
    return frame


def _module(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")
