"""How to install into a Python, as advice. Runs on any Python 3.8 or newer, with nothing installed."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import platform
import re
import sys
import sysconfig
from pathlib import Path

from retorch import shells

INDEX = "https://download.pytorch.org/whl/"

# Whether reticulate has provided this Python. Set when it starts.
is_provided = False


def pip(os: str, python: str, installer: str, *arguments: str) -> shells.Command:
    """`installer` is pip, uv, or ensurepip for an environment that has neither."""
    if installer == "uv":
        return shells.command(os, ["uv", "pip", "install", "--python", python, *arguments])
    first = [[python, "-m", "ensurepip"]] if installer == "ensurepip" else []
    return shells.command(os, *first, [python, "-m", "pip", "install", *arguments])


def cpp_runtime(machine: str) -> shells.Command:
    package = f"Microsoft.VCRedist.2015+.{'arm64' if machine.lower() in ('arm64', 'aarch64') else 'x64'}"
    return shells.command("Windows", ["winget", "install", "--exact", "--id", package])


def is_cpp_runtime_error(message: str) -> bool:
    """A missing Visual C++ runtime gives error 126, and one that is too old gives 1114."""
    return bool(re.search(r"\[WinError (126|1114)\]|DLL load failed|Visual C\+\+ Redistributable", message))


def advice(package: str) -> str:
    """A sentence on how to add `package` to the Python that is running, and keep its torch."""
    if is_provided:
        return f"Run `reticulate::py_require({shells.r_text(package)})` to install it."
    if _belongs_to_the_system():
        return f"Run `pt_install(packages = {shells.r_text(package)})`, for an environment that has it."
    return f"To install it, run {_pip_here(package, *_keeping_torch()).in_words()}."


def setup_advice(problem: str, detail: str) -> list[str]:
    """The cure for a problem of startup.import_torch(), where pt_install() is not the only one."""
    if problem == "broken" and is_cpp_runtime_error(detail):
        return [
            "torch needs a recent Microsoft Visual C++ Redistributable. "
            f"Run {cpp_runtime(platform.machine()).in_words()}, and restart R.",
            "If this happens only in RStudio, update RStudio, which brings a copy of its own.",
        ]
    if problem == "missing" and detail != "torch":
        return [advice(detail)]
    wanted = {
        "missing": ["torch", "numpy"],
        "old_torch": ["--upgrade", "torch"],
        "broken": ["--force-reinstall", *(_keeping_torch() or ["torch"])],
    }
    if problem not in wanted or is_provided or _belongs_to_the_system():
        return []
    words = f"Run {_pip_here(*wanted[problem]).in_words()}, and restart R."
    is_from_pypi = "--extra-index-url" not in wanted[problem]
    return [words + " That build has no CUDA." * (is_from_pypi and sys.platform == "win32")]


def _pip_here(*arguments: str) -> shells.Command:
    installer = "pip"
    if importlib.util.find_spec("pip") is None:
        settings = Path(sys.prefix, "pyvenv.cfg")
        installer = "uv" if settings.exists() and re.search(rb"(?m)^uv =", settings.read_bytes()) else "ensurepip"
    return pip(platform.system(), sys.executable, installer, *arguments)


def _keeping_torch() -> list[str]:
    """A package such as torchvision asks for one exact torch, and pip would swap the build for PyPI's to get it."""
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return []
    build = re.search(r"\+(cpu|xpu|cu[0-9]+|rocm[0-9.]+)$", version)
    return [f"torch=={version}", *(["--extra-index-url", INDEX + build[1]] if build else [])]


def _belongs_to_the_system() -> bool:
    """pip refuses to change such a Python."""
    return sys.prefix == sys.base_prefix and Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists()
