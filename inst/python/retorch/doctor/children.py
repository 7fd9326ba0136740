"""Child processes with a time limit, for whatever may crash or hang."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

HELPER = str(Path(__file__).resolve().parents[2])
_LAST_OUTPUT = 2**16
_MAY_JOIN_A_JOB = 0x0101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE


class Outcome(NamedTuple):
    status: int | None  # None if the time ran out
    output: str


def run(command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None) -> Outcome:
    # A file, not a pipe: a process that is stuck in the driver cannot be killed, and would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, start_new_session=True
            )
        except OSError as error:
            return Outcome(127, str(error))
        status = None
        with _ending_what_overruns(child), contextlib.suppress(subprocess.TimeoutExpired):
            status = child.wait(seconds)
        output.seek(max(output.seek(0, os.SEEK_END) - _LAST_OUTPUT, 0))
        return Outcome(status, output.read().decode(errors="replace").strip())


def python_command(python: str, module: str, *arguments: str) -> list[str]:
    """Calls `main()` of one of the doctor's modules, with the helper in place of the working directory on the path."""
    code = f"import sys; sys.path[0] = sys.argv[1]; from retorch.doctor.{module} import main; main(*sys.argv[2:])"
    return [python, "-c", code, HELPER, *arguments]


@contextlib.contextmanager
def _ending_what_overruns(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """With its own children: those of its session, or on Windows of a job."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        job = kernel.CreateJobObjectW(None, None)
        process = kernel.OpenProcess(_MAY_JOIN_A_JOB, False, child.pid)
        kernel.AssignProcessToJobObject(job, process)
        kernel.CloseHandle(process)
    try:
        yield
    finally:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if child.returncode is None:
                if sys.platform == "win32":
                    kernel.TerminateJobObject(job, 1)
                    child.kill()
                else:
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait(1)
        if sys.platform == "win32":
            kernel.CloseHandle(job)
