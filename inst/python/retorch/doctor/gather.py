"""Gathers the facts of this machine. Whatever touches the driver or torch runs in a child process."""

from __future__ import annotations

import ctypes
import json
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from retorch.devices import nvidia
from retorch.doctor import children, machine
from retorch.doctor.snapshot import Card, Driver, Probe, Snapshot, parse

_OUTPUT_KEPT = 3000
# A Python that is linked statically, as conda's and Debian's are, does not name the shared library that it also has.
_WHERE = (
    "import sys, sysconfig; names = sysconfig.get_config_vars('LIBDIR', 'LDVERSION');"
    "print('{}/libpython{}.so.1.0'.format(*names)); print(sys.prefix)"
)


def complete(snapshot: Snapshot, probe_command: list[str], folder: str, seconds: float) -> None:
    """Adds to the facts that R gave. `probe_command` starts the probe in a fresh R."""
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(driver, seconds)
        probed = (
            pool.submit(_probe_in_r, probe_command, snapshot.python.path, folder, seconds) if probe_command else None
        )
        snapshot.system, snapshot.toolkits = machine.system(snapshot.system.machine), machine.toolkits()
        snapshot.driver, snapshot.probe = asked.result(), probed.result() if probed else Probe()
    python = snapshot.python
    python.path = python.path or snapshot.probe.python
    machine.describe_python(python, snapshot.r.virtualenv_roots)
    if python.path and _r_may_be_at_fault(snapshot):
        challenge, record = str(Path(folder, "challenge.json")), str(Path(folder, "plain.json"))
        env = {name: value for name, value in os.environ.items() if name not in ("LD_LIBRARY_PATH", "LD_PRELOAD")}
        snapshot.plain_probe = _probe(
            children.python_command(python.path, "probe", challenge, record), record, seconds, env
        )


def driver(seconds: float = 20) -> Driver:
    python, *arguments = children.python_command(sys.executable, "gather")
    # -E, as for this process: PYTHONHOME may be what is wrong.
    status, output = children.run([python, "-E", *arguments], seconds)
    if status is None:
        return Driver(source="NVML", hung=True)
    if status != 0:
        return Driver(source="NVML", error=f"It crashed when asked. {output[-300:]}".strip())
    facts: Driver = parse(json.loads(output.splitlines()[-1]), "Driver", "driver")
    return facts


def main() -> None:
    """The child of driver(), which ends it when the time is up."""

    def whole(amount: float) -> int:
        return 0 if math.isnan(amount) else int(amount)

    report = nvidia.read(seconds=24 * 3600)
    cards = [Card(c.name, c.uuid, c.capability, whole(c.total_bytes), whole(c.free_bytes)) for c in report.cards]
    facts = Driver(report.source, report.driver, report.error, cards=cards, cuda=report.driver and _driver_cuda())
    print("\n" + json.dumps(asdict(facts)))


def _driver_cuda() -> str:
    """This call does not start CUDA. It writes 13.2 as 13020."""
    version = ctypes.c_int()
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        status = library.cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return ""
    return f"{version.value // 1000}.{version.value % 1000 // 10}" if status == 0 and version.value else ""


def _probe_in_r(command: list[str], python: str, folder: str, seconds: float) -> Probe:
    """Loads libpython straight into R where that works, and else leaves it to reticulate."""
    challenge, record, code = (Path(folder, name) for name in ("challenge.json", "probe.json", "probe.py"))
    status, output = children.run([python, "-c", _WHERE], seconds) if sys.platform == "linux" and python else (1, "")
    libpython, prefix = ["", "", *output.splitlines()][-2:]
    if status == 0 and ".so" in libpython and os.path.exists(libpython):
        code.write_text(
            f"import sys; assert sys.prefix == {prefix!a}; sys.executable = {python!a}\n"
            f"sys.path[:0] = [{children.HELPER!a}, '']\n"
            f"from retorch.doctor.probe import main; main({str(challenge)!a}, {str(record)!a})\n"
        )
        # An embedded Python takes its environment from the first python3 on the PATH.
        env = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(python), *os.get_exec_path()])}
        probe = _probe([*command, libpython, str(code)], str(record), seconds, env)
        if probe.stage != "python":
            return probe
    return _probe(command, str(record), seconds, None)


def _probe(command: list[str], record: str, seconds: float, env: dict[str, str] | None) -> Probe:
    status, output = children.run(command, seconds, env)
    probe = Probe(stage="python")
    if os.path.exists(record):
        probe = parse(json.loads(Path(record).read_text(encoding="utf-8")), "Probe", "probe")
    if probe.stage != "done":
        probe.ending = "timeout" if status is None else "crash"
        # The cause comes first, and then Python's and R's long tracebacks.
        probe.output = output[:_OUTPUT_KEPT]
    return probe


def _r_may_be_at_fault(snapshot: Snapshot) -> bool:
    probe = snapshot.probe
    if probe.works() or probe.ending == "timeout" or probe.problem not in ("", "broken") or not probe.stage:
        return False
    has_driver = snapshot.driver.source or "/dev/dxg" in snapshot.system.device_files
    has_libcuda = any("/libcuda." in path for path in probe.libraries)
    return bool(not probe.gpu_error or probe.failure() or has_driver or has_libcuda)
