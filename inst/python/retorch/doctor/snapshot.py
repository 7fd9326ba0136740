"""The facts about a machine, and the file format that holds them. Unknown text is empty."""

from __future__ import annotations

import dataclasses
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retorch.conditions import RetorchError

FORMAT = "retorch-snapshot"
VERSION = 1
LARGEST_FILE = 2**20


@dataclass
class R:
    version: str = ""
    front_end: str = ""
    retorch: str = ""
    reticulate: str = ""
    blas: str = ""
    torch_package: bool = False  # whether the CRAN package torch has loaded its libtorch
    libraries: list[str] = field(default_factory=list)
    late_library_path: list[str] = field(default_factory=list)  # folders that were added after R had started
    openmp: str = ""  # the OpenMP that comes with R on macOS
    virtualenv_roots: list[str] = field(default_factory=list)


@dataclass
class Environment:
    python: str = ""
    torch: str = ""
    cuda: str = ""


@dataclass
class Python:
    path: str = ""
    chosen_by: str = ""  # in reticulate's words
    problem: str = ""  # why reticulate found none
    running: bool = False
    kind: str = ""  # conda, venv or system
    installer: str = "pip"  # or uv, or ensurepip for an environment that has neither
    own_libraries: list[str] = field(default_factory=list)  # those of its environment that R's can shadow
    others: list[Environment] = field(default_factory=list)


@dataclass
class System:
    os: str = ""  # Linux, Windows or Darwin
    release: str = ""
    machine: str = ""
    rosetta: bool = False
    wsl: bool = False
    container: str = ""
    scheduler: str = ""
    in_job: bool = False
    gpu_vendors: list[str] = field(default_factory=list)  # on the PCI bus
    device_files: list[str] = field(default_factory=list)
    kernel_module: str = ""  # the version of NVIDIA's
    glibc: str = ""


@dataclass
class Card:
    name: str = ""
    uuid: str = ""
    capability: str = ""
    total_bytes: int = 0
    free_bytes: int = 0
    held_bytes: int = 0  # by the process that was probed
    peak_bytes: int = 0


@dataclass
class Driver:
    source: str = ""  # NVML or nvidia-smi; empty if neither is installed
    version: str = ""
    error: str = ""
    hung: bool = False
    cards: list[Card] = field(default_factory=list)
    cuda: str = ""  # the newest that it says it runs


@dataclass
class Toolkits:
    folders: list[str] = field(default_factory=list)
    nvcc: str = ""


@dataclass
class Proof:
    name: str = ""  # kernel, round_trip or training
    device: str = ""
    error: str = ""
    wrong: str = ""


@dataclass
class Probe:
    """What one process met on its way from starting Python to training on the device."""

    stage: str = ""  # the last that began: python, import, driver, proofs or done. Empty if the probe did not run.
    ending: str = ""  # crash or timeout
    output: str = ""
    python: str = ""
    python_version: str = ""
    problem: str = ""  # no_python, or one of startup.import_torch()
    detail: str = ""
    origins: list[str] = field(default_factory=list)  # the files that `import torch` and `import numpy` find
    torch: str = ""
    cuda: str = ""
    hip: str = ""
    cudnn: str = ""
    numpy: str = ""
    architectures: list[str] = field(default_factory=list)
    gpu_error: str = ""  # why CUDA or ROCm did not start
    earlier_fault: str = ""
    cards: list[Card] = field(default_factory=list)  # as CUDA numbers them
    device: str = ""
    proofs: list[Proof] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)

    def failure(self) -> Proof | None:
        return next((proof for proof in self.proofs if proof.error or proof.wrong), None)

    def works(self) -> bool:
        return self.stage == "done" and not (self.problem or self.gpu_error or self.failure())


@dataclass
class Snapshot:
    format: str = FORMAT
    version: int = VERSION
    origin: str = "measured"  # or constructed
    r: R = field(default_factory=R)
    variables: dict[str, str] = field(default_factory=dict)
    python: Python = field(default_factory=Python)
    system: System = field(default_factory=System)
    driver: Driver = field(default_factory=Driver)
    toolkits: Toolkits = field(default_factory=Toolkits)
    probe: Probe = field(default_factory=Probe)  # in a fresh R
    plain_probe: Probe = field(default_factory=Probe)  # in Python alone, without R's library path
    session_probe: Probe = field(default_factory=Probe)  # in the user's own R


_RECORDS: dict[str, Any] = {
    cls.__name__: cls for cls in (R, Environment, Python, System, Card, Driver, Toolkits, Proof, Probe, Snapshot)
}
_SCALARS = {"str": str, "bool": bool, "int": int}
# A file from a stranger must not be able to steer the terminal, or to hide a part of a command.
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MULTILINE = ("output", "detail", "error", "gpu_error", "problem")


def read(path: str) -> Snapshot:
    def damaged(reason: str) -> RetorchError:
        hint = "Write it again with `pt_snapshot()`, and pass it on unchanged."
        return RetorchError("file", f"Cannot read the snapshot {path}: {reason}.", hint)

    try:
        with Path(path).open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise damaged(str(error.strerror).lower()) from None
    if len(content) > LARGEST_FILE:
        raise damaged("it is larger than 1 MiB")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        raise damaged("it is not whole JSON") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT or type(data.get("version")) is not int:
        raise damaged("it is another kind of file")
    if not 1 <= data["version"] <= VERSION:
        message = f"The snapshot {path} has format version {data['version']}, and this retorch reads up to {VERSION}."
        raise RetorchError("file", message, "Update retorch.")
    try:
        snapshot = from_data(data)
    except ValueError as error:
        raise damaged(str(error)) from None
    if not snapshot.system.os or not (snapshot.probe.stage or snapshot.python.problem):
        raise damaged("its main facts are missing")
    return snapshot


def from_data(data: object) -> Snapshot:
    snapshot: Snapshot = parse(data, "Snapshot", "snapshot")
    return snapshot


def parse(value: Any, annotation: str, where: str) -> Any:
    """`value` as the annotated type. Annotations are read as text, which Python 3.8 could not evaluate."""
    container, _, item = annotation.rstrip("]").partition("[")
    # jsonlite writes an empty object as an empty array.
    if value == [] and container not in ("list", *_SCALARS):
        value = {}
    if container == "int" and type(value) is float and value.is_integer():
        value = int(value)
    expected = _SCALARS.get(container, list if container == "list" else dict)
    is_expected = type(value) is expected
    if not is_expected or (expected is int and not 0 <= value < 2**63):
        raise ValueError(f"`{where}` has the wrong type")
    if container == "list":
        return [parse(each, item, where) for each in value]
    if container == "dict":
        return {_printable(key): parse(each, "str", where) for key, each in value.items()}
    if container == "str":
        lines = value.splitlines() if where.endswith(_MULTILINE) else [value]
        return "\n".join(map(_printable, lines))
    if container in _SCALARS:
        return value
    known = [each for each in dataclasses.fields(_RECORDS[container]) if value.get(each.name) is not None]
    return _RECORDS[container](**{f.name: parse(value[f.name], str(f.type), f"{where}.{f.name}") for f in known})


def _printable(text: str) -> str:
    return _CONTROLS.sub(" ", _COLOURS.sub("", text))
