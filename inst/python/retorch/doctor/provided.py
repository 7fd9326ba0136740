"""Checks the torch that reticulate has provided, in the process that runs it."""

from __future__ import annotations

import platform

import torch

from retorch import compat
from retorch.doctor import gather, machine, matrix, suitability


def problem(planned: str) -> str:
    """Empty if it can do the job of the `planned` build."""
    build = matrix.cuda_build(torch.version.cuda or "")
    architectures = compat.cuda_architectures() if torch.backends.cuda.is_built() else []
    found = suitability.shortfall(build, planned, machine.system(platform.machine()), gather.driver(), architectures)
    return found and f"reticulate has provided the {build} build of PyTorch, which {found}."
