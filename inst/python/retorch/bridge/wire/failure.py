"""Writes the packet for a call that raised."""

from __future__ import annotations

import traceback
from typing import Any

import torch

from retorch.bridge.wire import exceptions, results
from retorch.bridge.wire.tags import Reply
from retorch.conditions import UNAVAILABLE_KINDS, RetorchError
from retorch.devices import availability
from retorch.errors import advice, placement, sticky
from retorch.memory import report
from retorch.rvalues import RNamedList, RVector


def write(error: BaseException, callee: object, owner: object, arguments: list[Any]) -> tuple[Any, ...]:
    """Holds text and numbers only, so that the condition keeps no tensor alive."""
    if (capsule := exceptions.r_condition_in(error)) is not None:
        if not isinstance(error, exceptions.RConditionError):
            exceptions.keep(error)
        return (Reply.CONDITION, capsule)
    # A damaged file fails wherever the unpickler happens to stumble.
    reads_file = callee is torch.load and not isinstance(error, TypeError)
    explained = advice.explain(error, "file" if reads_file else None)
    never_started = torch.backends.cuda.is_built() and not torch.cuda.is_initialized()
    is_symptom = explained.kind in UNAVAILABLE_KINDS or (explained.kind == "library_failure" and never_started)
    if is_symptom and not isinstance(error, RetorchError):
        explained = _true_cause(explained)
    if explained.kind == "out_of_memory":
        report.add_amounts(explained)
    if explained.kind == "device_mismatch":
        explained.fields.update(placement.mismatch_facts(owner, arguments))
    if explained.kind in ("argument", "other") and not isinstance(error, RetorchError) and _holds_factor(arguments):
        explained.hints = [advice.FACTOR_HINT, *explained.hints]
    explained = sticky.with_first_fault(explained)
    fields = {"python_message": explained.message, "restart_needed": False, **explained.fields, "kind": explained.kind}
    if not isinstance(error, RetorchError):
        fields["python_traceback"] = "".join(traceback.format_exception(error))
    if number := exceptions.keep(error):
        fields[".exception"] = number
    return (Reply.ERROR, explained.r_classes(), explained.message, explained.hints, results.write(fields))


def _holds_factor(value: object) -> bool:
    items = value.values if isinstance(value, RNamedList) else value
    return any(map(_holds_factor, items)) if type(items) is list else type(value) is RVector and value.type == "factor"


def _true_cause(symptom: RetorchError) -> RetorchError:
    """PyTorch words a missing GPU differently by the route taken, and some routes drop the reason."""
    text = str(symptom.fields["python_message"]).lower()
    device_type = next((name for name in ("mps", "xpu") if name in text[:120]), "cuda")
    cause = availability.why_unavailable(device_type)
    if cause is None or cause.kind not in UNAVAILABLE_KINDS:
        return symptom
    cause.fields = symptom.fields | {name: fact for name, fact in cause.fields.items() if "python" not in name}
    return cause
