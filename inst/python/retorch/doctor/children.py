"""Child processes with a time limit, for whatever may crash or hang."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from retorch import processes

HELPER = str(Path(__file__).resolve().parents[2])
_LAST_OUTPUT = 2**16


class Outcome(NamedTuple):
    status: int | None  # None if the time ran out
    output: str


def run(command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None) -> Outcome:
    # A file, not a pipe: a process that is stuck in the driver cannot be killed, and would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        try:
            with processes.running(command, stdout=output, stderr=output, env=env) as child:
                status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        except OSError as error:
            return Outcome(127, str(error))
        output.seek(max(output.seek(0, os.SEEK_END) - _LAST_OUTPUT, 0))
        return Outcome(status, output.read().decode(errors="replace").strip())


def python_command(python: str, module: str, *arguments: str) -> list[str]:
    """Calls `main()` of one of the doctor's modules, with the helper in place of the working directory on the path."""
    code = f"import sys; sys.path[0] = sys.argv[1]; from retorch.doctor.{module} import main; main(*sys.argv[2:])"
    return [python, "-c", code, HELPER, *arguments]
