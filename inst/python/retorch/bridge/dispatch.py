"""The dispatcher through which R makes every call."""

from __future__ import annotations

import importlib
import types
import warnings
from collections.abc import Callable
from functools import cache
from os import getpid
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from retorch import compat, notices, recording
from retorch.bridge import arguments, callbacks, failure, forks, interrupts, printing, results, wire
from retorch.bridge.signatures import signature_of
from retorch.conditions import RetorchError
from retorch.devices import names, selection
from retorch.errors.classify import essence
from retorch.memory import collector, retry
from retorch.storage import files
from retorch.tensors import element_names
from retorch.tensors.creation import whole_number

_FINITE_GENERATORS = frozenset(
    prefix + name for prefix in ("", "named_") for name in ("parameters", "buffers", "children", "modules")
)
_WARNINGS_KEPT = 50
_warned: list[tuple[str, str]] = []


def start(home: str, collect_in_r: Callable[[bool], object], seed_from_r: Callable[[], int]) -> Callable[..., Any]:
    arguments.home = home
    collector.collect_in_r = collect_in_r
    forks.seed_from_r = seed_from_r
    interrupts.install()
    compat.mend_log_handler()
    # R functions also reach PyTorch past the bridge, through reticulate::PyClass().
    callbacks.keep_backward_on_this_thread()
    return dispatch


def dispatch(target: Any, name: str | None, values: list[Any], labels: str | list[str] | None) -> Any:
    """Calls `target`, or its method `name`; with no target, retorch's own function `name`.

    An exception comes back as a packet: raised into reticulate, it would be kept, with every tensor in its frames.
    """
    shown_before, already_warned = warnings.showwarning, len(_warned)
    warnings.showwarning = _collect_warning
    callee = owner = None
    is_capturing = printing.is_wanted and printing.begin()
    try:
        are_tensors = True
        for each in values:
            if not isinstance(each, Tensor):
                values, are_tensors = wire.read(values), False
                break
        if getpid() != forks.first_pid:
            forks.check_child([target, *values])
        if perf_counter() >= collector.next_check:
            collector.collect_if_due()
        if target is None:
            assert name is not None
            callee = _own_function(name)
            if not are_tensors:
                # bridge.members converts its later arguments itself.
                values = wire.unhold(values[:1]) + values[1:] if name.startswith("bridge.") else wire.unhold(values)
            value = recording.recorder.own(callee, values) if recording.recorder else retry.run(callee, values)
        else:
            callee = target if name is None else getattr(target, name)
            owner = getattr(callee, "__self__", callee) if name is None and not isinstance(callee, type) else target
            if recording.recorder:
                recording.recorder.see_call(callee, values)
            if callee is torch.load:
                files.notice_unsafe_loader()
            if are_tensors and labels is None and callee is not torch.device:
                value = retry.run(callee, values)
            else:
                value = _convert_and_call(callee, owner, values, [labels] if isinstance(labels, str) else labels)
            if type(value) is not Tensor or not are_tensors:
                element_names.follow_call(callee, values, value)
            if type(value) is types.GeneratorType and getattr(callee, "__name__", "") in _FINITE_GENERATORS:
                value = list(value)
        reply = results.write(value)
    except (Exception, SystemExit) as error:
        interrupts.raise_if_behind(error)
        reply = failure.write(error, callee, owner, values)
    finally:
        if warnings.showwarning is _collect_warning:
            warnings.showwarning = shown_before
        printed = printing.end() if is_capturing else None
        raised = _take_warnings(already_warned) if len(_warned) > already_warned else None
    if type(reply) is tuple and reply[0] == "error" and "retorch_error_out_of_memory" in reply[1]:
        # Only now is the traceback gone, so that the user's next try finds the memory free.
        collector.collect_everything()
    reply = ("warned", reply, raised) if raised else reply
    reply = ("noticed", reply, tuple(notices.take())) if notices.pending else reply
    return ("printed", reply, printed) if printed else reply


def _convert_and_call(callee: Any, owner: object, values: list[Any], labels: list[str] | None) -> Any:
    if callee is torch.device:
        callee = _device_descriptor
    elif any(not isinstance(each, Tensor) for each in values):
        converter = arguments.Converter(signature_of(callee), owner, values)
        values = retry.run(converter.convert_all, [labels or [""] * len(values)], is_repeatable=True)
    if labels is None:
        return retry.run(callee, values)
    positional, keywords = [], {}
    for label, value in zip(labels, values, strict=True):
        if not label:
            positional.append(value)
        elif label in keywords:
            raise RetorchError("argument", f"`{label}` is given twice.", argument=label)
        else:
            keywords[label] = value
    return retry.run(callee, positional, keywords)


@cache
def _own_function(path: str) -> Callable[..., Any]:
    module, _, function = path.rpartition(".")
    found: Callable[..., Any] = getattr(importlib.import_module(f"retorch.{module}"), function)
    return found


def _device_descriptor(type: object = None, index: object = None, device: object = None) -> torch.device:
    """torch.device() only names a device, so as in PyTorch the device need not exist."""
    device_type, number = names.parse(device if type is None else type)
    if index is not None:
        if number is not None:
            raise RetorchError("invalid_device", "The device number is given twice.")
        number = names.checked_index(whole_number(index, "index"))
    if device_type in ("auto", "gpu"):
        return selection.resolve(device_type if number is None else f"gpu:{number}")
    return names.descriptor(device_type, number)


def _collect_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if len(_warned) < _WARNINGS_KEPT:
        _warned.append((essence(str(message).partition(" (Triggered internally at")[0]), category.__name__))


def _take_warnings(start: int) -> tuple[tuple[str, str], ...]:
    taken = tuple(dict.fromkeys(_warned[start:]))
    del _warned[start:]
    # Python shows a warning once for each line of code, and R every time. This makes Python forget.
    with warnings.catch_warnings():
        pass
    return taken
