"""Sees to it that each Ctrl-C reaches R.

reticulate tells both languages of the signal, and the first to notice takes it from the other. Python's
KeyboardInterrupt may then be swallowed, by an `except`, a finalizer or C code, or give way to another error. So one
that is raised within a call of the dispatcher is remembered until R has it.
"""

from __future__ import annotations

import ctypes
import itertools
import signal
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

# reticulate calls `inspect` for each result, and R's finalizers run weakref callbacks.
_BOOKKEEPING = ("inspect", "weakref", "_weakrefset")
# A context manager of theirs that is half entered or half left keeps its mode on for good.
_MODE_OWNERS = ("torch", "retorch", "contextlib")
_DISPATCHER = ("retorch.bridge.calls.dispatch", "_answer")

is_pending = False


def install() -> None:
    handler, report_unraisable = signal.getsignal(signal.SIGINT), sys.unraisablehook
    if not callable(handler) or getattr(handler, "__module__", None) != "rpycall":
        return

    def on_signal(number: int, frame: FrameType | None) -> None:
        if frame is None or not _must_wait(frame):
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
    is_pending = _is_dispatching(sys._getframe())


def _must_wait(frame: FrameType) -> bool:
    """R keeps the signal then, and reticulate offers it to Python again within half a second."""
    since_r = list(itertools.takewhile(lambda each: _module(each) != "rpytools.call", _stack(frame))) or [frame]
    # While R suspends interrupts, reticulate answers each signal with another, which arrives in this very module.
    if _module(frame) == __name__ or _module(since_r[-1]) in _BOOKKEEPING:
        return True
    switching = [each for each in since_r if each.f_code.co_name in ("__enter__", "__exit__")]
    return any(_module(each).partition(".")[0] in _MODE_OWNERS for each in switching) and _is_dispatching(frame)


def _is_dispatching(frame: FrameType) -> bool:
    return any((_module(each), each.f_code.co_name) == _DISPATCHER for each in _stack(frame))


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
