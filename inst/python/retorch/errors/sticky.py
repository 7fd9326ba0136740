"""Remembers a fault that has ruined the CUDA context, since the errors after it mislead."""

from __future__ import annotations

import re

import torch

from retorch.conditions import STICKY_KINDS, RetorchError
from retorch.errors.advice import RESTART, explain

_FROM_THE_GPU = re.compile(r"cuda|\bhip\b|cublas|cudnn|cusolver|cufft|nccl|unable to find an engine", re.IGNORECASE)
_first_fault: RetorchError | None = None


def first_fault() -> RetorchError | None:
    return _first_fault


def with_first_fault(error: RetorchError) -> RetorchError:
    """`error`, or the earlier fault that is its true cause."""
    global _first_fault
    from_gpu = error.kind in STICKY_KINDS or bool(_FROM_THE_GPU.search(str(error.fields.get("python_message", ""))))
    if _first_fault is None:
        fault = error if error.kind in STICKY_KINDS else _probe_context() if from_gpu else None
        if fault is None:
            return error
        _first_fault = fault.copy()
        message = fault.message
    elif from_gpu:
        message = f"The GPU is unusable since an earlier fault: {_first_fault.message}"
    else:
        error.hints.append(f"The GPU also had a fault earlier ({_first_fault.message}). {RESTART}")
        error.fields["restart_needed"] = True
        return error
    fields = {**_first_fault.fields, **error.fields, "restart_needed": True}
    return RetorchError(_first_fault.kind, message, *_first_fault.hints, **fields)


def _probe_context() -> RetorchError | None:
    """Kernels run asynchronously, so a fault often first shows as some library's failure."""
    if not torch.cuda.is_initialized():
        return None
    try:
        # Not the current card, which "auto" may have passed over, and on which this would make a context.
        for index in filter(torch.cuda.memory_reserved, range(torch.cuda.device_count())):
            torch.cuda.synchronize(index)
    except RuntimeError as error:
        fault = explain(error)
        if fault.kind in STICKY_KINDS:
            return fault
    return None
