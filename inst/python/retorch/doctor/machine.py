"""Facts that files and variables tell: the system, toolkits, and other Pythons."""

from __future__ import annotations

import glob
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from retorch.doctor import children
from retorch.doctor.snapshot import Environment, Python, System, Toolkits

_VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
_SCHEDULERS = {"Slurm": ("SLURM_JOB_ID", "sbatch"), "PBS": ("PBS_JOBID", "pbsnodes"), "LSF": ("LSB_JOBID", "bsub")}
_TOOLKITS = ("/usr/local/cuda-*", "/opt/cuda*", r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v*")
_SHADOWABLE = ("libstdc++.so.6", "libtorch_global_deps.so")
_MOST_ENVIRONMENTS = 20


def system(r_machine: str) -> System:
    """The architecture is R's, which on a Mac need not be that of this Python."""
    facts = System(os=platform.system(), release=platform.release(), machine=r_machine)
    if facts.os == "Darwin" and r_machine != "arm64":
        facts.rosetta = children.run(["sysctl", "-n", "hw.optional.arm64"], 5).output == "1"
    facts.wsl = "microsoft" in facts.release.lower()
    facts.glibc = platform.libc_ver()[1] if facts.os == "Linux" and platform.libc_ver()[0] == "glibc" else ""
    facts.container = _container()
    for name, (variable, command) in _SCHEDULERS.items():
        if not facts.in_job and (variable in os.environ or shutil.which(command)):
            facts.scheduler, facts.in_job = name, variable in os.environ
    for device in glob.glob("/sys/bus/pci/devices/*"):
        vendor = _VENDORS.get(_text(device, "vendor"))
        if vendor and _text(device, "class").startswith("0x03") and vendor not in facts.gpu_vendors:
            facts.gpu_vendors.append(vendor)
    facts.device_files = sorted(path for name in ("nvidia*", "dxg", "kfd") for path in glob.glob(f"/dev/{name}"))
    facts.kernel_module = _first(r"\s([0-9]+\.[0-9.]+)\s", _text("/proc/driver/nvidia/version"))
    return facts


def toolkits() -> Toolkits:
    folders = sorted({os.path.realpath(path) for pattern in _TOOLKITS for path in glob.glob(pattern)})
    nvcc = shutil.which("nvcc")
    return Toolkits(folders, _first(r"release ([0-9.]+)", children.run([nvcc, "--version"], 5).output) if nvcc else "")


def describe_python(python: Python, virtualenv_roots: list[str]) -> None:
    """Adds what kind of environment it is, and which others have torch. Runs none of them."""
    prefix = _prefix(python.path) if python.path else None
    if prefix:
        is_conda, is_venv = (os.path.exists(prefix / name) for name in ("conda-meta", "pyvenv.cfg"))
        python.kind = "conda" if is_conda else "venv" if is_venv else "system"
        if is_venv and not _in_site_packages(prefix, "pip"):
            python.installer = "uv" if re.search(r"(?m)^uv =", _text(str(prefix), "pyvenv.cfg")) else "ensurepip"
        python.own_libraries = [str(prefix / "lib" / n) for n in _SHADOWABLE if os.path.exists(prefix / "lib" / n)]
    found = (_environment(each) for each in _environment_folders(virtualenv_roots) if each != prefix)
    python.others = [each for each in found if each][:_MOST_ENVIRONMENTS]


def _environment_folders(virtualenv_roots: list[str]) -> list[Path]:
    """The roots come from R, whose ~ on Windows is Documents, and often in OneDrive."""
    home = os.path.expanduser("~")
    folders = [os.environ.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX")] + ["venv", ".venv"]
    for root in [*virtualenv_roots, f"{home}/.virtualenvs"]:
        folders += sorted(glob.glob(glob.escape(root) + "/*"))
    folders += _text(home, ".conda", "environments.txt").splitlines()
    folders += [str(_prefix(path)) for path in map(shutil.which, ("python3", "python")) if path]
    return list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders if folder))


def _prefix(python: str) -> Path:
    folder = Path(python).parent
    return Path(os.path.realpath(folder.parent if folder.name in ("bin", "Scripts") else folder))


def _in_site_packages(prefix: Path, name: str) -> list[str]:
    sites = "Lib" if sys.platform == "win32" else "lib/python3*"
    return glob.glob(f"{glob.escape(str(prefix))}/{sites}/site-packages/{name}")


def _environment(prefix: Path) -> Environment | None:
    versions = _in_site_packages(prefix, "torch/version.py")
    pythons = (prefix / name for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"))
    python = next((path for path in pythons if os.path.exists(path)), None)
    if not (versions and python):
        return None
    text = _text(versions[0])
    return Environment(str(python), _first(r"__version__ = '(.*?)'", text), _first(r"(?m)^cuda\b.*= '(.*?)'", text))


def _container() -> str:
    signs = {
        "Kubernetes": "KUBERNETES_SERVICE_HOST" in os.environ,
        "Apptainer": "APPTAINER_CONTAINER" in os.environ or "SINGULARITY_CONTAINER" in os.environ,
        "Podman": os.path.exists("/run/.containerenv"),
        "Docker": os.path.exists("/.dockerenv") or "docker" in _text("/proc/1/cgroup"),
    }
    return next((name for name, is_there in signs.items() if is_there), "")


def _text(*path: str) -> str:
    try:
        return Path(*path).read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def _first(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""
