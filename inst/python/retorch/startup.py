"""Imports torch, or says why that cannot work. Runs on any Python 3.8 or newer, with nothing installed."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import os
import platform
import re
import sys
from pathlib import Path

from retorch import libraries

OLDEST_PYTHON = (3, 10)
OLDEST_TORCH = (2, 6)


def import_torch(r_torch_loaded: bool) -> list[str]:
    """Nothing when torch is ready; else the problem's name and its detail."""
    if sys.version_info[:2] < OLDEST_PYTHON:
        return ["old_python", sys.version.split()[0]]
    if "torch" not in sys.modules:
        spec = importlib.util.find_spec("torch")
        # A plain folder called torch is found too, as a package without an origin.
        if spec is None or spec.origin is None:
            return ["missing", "torch"]
        if importlib.util.find_spec("numpy") is None:
            return ["missing", "numpy"]
        torch_folder = Path(spec.origin).parent
        other = _other_libtorch(torch_folder) if r_torch_loaded else None
        if other:
            return ["libtorch_clash", other]
        _preload_conda_dependencies(torch_folder)
        # PyTorch reads these as it loads. With them, an operator that the GPU lacks runs on the CPU.
        for name in ("PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_ENABLE_XPU_FALLBACK"):
            os.environ.setdefault(name, "1")
    try:
        torch = importlib.import_module("torch")
        version = str(torch.__version__)
        if (sys.platform, platform.machine()) == ("linux", "x86_64"):
            importlib.import_module("retorch.blas").rebind(Path(str(torch.__file__)).parent / "lib" / "libtorch_cpu.so")
    except Exception as error:
        return ["broken", f"{type(error).__name__}: {error}"]
    if tuple(int(part) for part in re.findall(r"\d+", version)[:2]) < OLDEST_TORCH:
        return ["old_torch", version]
    return []


def _other_libtorch(torch_folder: Path) -> str | None:
    """A loaded libtorch that is not this Python's. A second one can abort the process."""
    own = {path.resolve() for path in (torch_folder / "lib").glob("*torch_cpu.*")}
    loaded = (path for path in libraries.loaded() if re.search(r"/(lib)?torch_cpu\.[^/]*$", path))
    return next((path for path in loaded if Path(path).resolve() not in own), None)


def _preload_conda_dependencies(torch_folder: Path) -> None:
    """Under an R from outside its environment, conda's torch finds MKL only when loaded by this path."""
    library = torch_folder.parent.parent.parent / "libtorch_global_deps.so"
    if library.exists():
        # If this fails, the import fails too, with the better message.
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)
