"""Child processes that end together with their own children. Runs on any Python 3.8 or newer."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

_MAY_JOIN_A_JOB = 0x0101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE


@contextlib.contextmanager
def running(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """On leaving, all of its session is killed, or on Windows all of its job."""
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        job = kernel.CreateJobObjectW(None, None)
        process = kernel.OpenProcess(_MAY_JOIN_A_JOB, False, child.pid)
        kernel.AssignProcessToJobObject(job, process)
        kernel.CloseHandle(process)
    try:
        yield child
    finally:
        # One that is stuck in the driver cannot be killed.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if sys.platform == "win32":
                kernel.TerminateJobObject(job, 1)
                kernel.CloseHandle(job)
                child.kill()
            else:
                os.killpg(child.pid, signal.SIGKILL)
            child.wait(1)
