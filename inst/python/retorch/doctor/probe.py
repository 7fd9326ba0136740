"""Imports torch and tries the device in this process. Each stage is noted before it begins, since it may not end."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib.util
import json
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from retorch import libraries, startup
from retorch.doctor.snapshot import Probe

# The libraries of which a wrong or second copy breaks PyTorch.
_THAT_MATTER = re.compile(
    r"/lib(cuda|cudart|cudnn|cublas|cublasLt|nvJitLink|nccl|amdhip64|stdc\+\+|gomp|omp|iomp5|torch_cpu"
    r"|R?blas|openblas\w*|mkl_rt|mkl_intel_lp64)[.-][^/]*$|(?i:/(msvcp140|libiomp5md|nvcuda)\.dll$)"
)


def main(challenge: str, record: str, in_session: bool = False) -> None:
    """`challenge` is the file with R's matrices and their product. The probe is written to the file `record`."""
    if not in_session:
        faulthandler.enable(sys.__stderr__ or 2, all_threads=False)
    probe = Probe(python=sys.executable, python_version=platform.python_version())

    def begin(stage: str) -> None:
        probe.stage, probe.libraries = stage, _libraries()
        Path(record + ".new").write_text(json.dumps(asdict(probe)))
        os.replace(record + ".new", record)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _try_everything(probe, begin, json.loads(Path(challenge).read_text()))
    begin("done")
    if not in_session:
        # Unloading torch takes a third as long as importing it.
        os._exit(0)


def _try_everything(probe: Probe, begin: Callable[[str], None], challenge: dict[str, Any]) -> None:
    with contextlib.suppress(ValueError):
        probe.origins = [
            spec.origin for spec in map(importlib.util.find_spec, ("torch", "numpy")) if spec and spec.origin
        ]
    begin("import")
    if problem := startup.import_torch(r_torch_loaded=False):
        probe.problem, probe.detail = problem
        return
    try:
        from retorch.doctor import proofs
    except Exception as error:
        probe.problem, probe.detail = "broken", f"{type(error).__name__}: {error}"
        return
    proofs.describe_build(probe)
    begin("driver")
    proofs.start_driver(probe)
    begin("proofs")
    proofs.prove(probe, challenge)


def _libraries() -> list[str]:
    return list(filter(_THAT_MATTER.search, libraries.loaded()))
