"""The dispatcher through which R makes every call."""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable, Mapping, MutableSequence
from os import getpid
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from retorch import compat, entry_points, notices, recording, rvalues
from retorch.bridge.calls import arguments, callbacks, forks, plans, printing, shortcuts, workers
from retorch.bridge.wire import failure, interrupts, packets, results
from retorch.bridge.wire.tags import Reply
from retorch.conditions import RetorchError
from retorch.devices import determinism, names, selection
from retorch.errors.classify import essence
from retorch.memory import collector, retry
from retorch.tensors import element_names, fallback, following, r_arrays, readings
from retorch.tensors.creation import whole_number

_FINITE_GENERATORS = frozenset(
    prefix + name for prefix in ("", "named_") for name in ("parameters", "buffers", "children", "modules")
)
_ACCESSORS = frozenset({"get", "setdefault", "values", "items", "__getitem__"})
_WARNINGS_KEPT = 50
_warned: list[tuple[str, str]] = []


def start(home: str, in_r: dict[str, Callable[..., Any]]) -> Dispatcher:
    """`in_r` has the few things that Python has to ask of R."""
    arguments.home = home
    collector.collect_in_r = in_r["collect"]
    forks.seed_from_r = in_r["draw_seed"]
    workers.set_r_seed = in_r["set_seed"]
    packets.encode_in_r = in_r["encode"]
    recording.record_in_r = in_r["record"]
    rvalues.keep_state_in_r = in_r["keep_state"]
    interrupts.install()
    compat.mend_log_handler()
    # R functions also reach PyTorch past the bridge, through reticulate::PyClass().
    callbacks.keep_backward_on_this_thread()
    return Dispatcher()


def dispatch(request: list[Any]) -> Any:
    """Calls `target`, or its method `name`; with no target, retorch's own function `name`.

    An exception comes back as a packet: raised into reticulate, it would be kept, with every tensor in its frames.
    """
    try:
        reply = _answer(request)
        if interrupts.is_pending:
            interrupts.raise_if_swallowed()
    except KeyboardInterrupt:
        # reticulate hands it to R.
        interrupts.is_pending = False
        raise
    return reply


def _answer(request: list[Any]) -> Any:
    target, name, values, labels = request
    shown_before, already_warned = warnings.showwarning, len(_warned)
    warnings.showwarning = _collect_warning
    reply: Any
    callee = owner = None
    is_capturing = printing.is_wanted and printing.begin()
    try:
        if shortcuts.raised:
            raise shortcuts.raised.pop()
        entry = entry_points.find(name) if target is None else None
        has_packets = False
        for each in values:
            if type(each) is dict or type(each) is list:
                values, has_packets = packets.read(values, entry is None or entry.raw_arguments), True
                break
        if getpid() != forks.first_pid:
            forks.check_child([target, *values])
        if perf_counter() >= collector.next_check:
            collector.collect_if_due()
        if entry:
            callee = entry.function
            if has_packets:
                values = packets.unhold(values[:1]) + values[1:] if entry.raw_arguments else packets.unhold(values)
            if recording.recorder:
                value = recording.recorder.own(entry, values)
            else:
                value = retry.run(callee, values, {}, entry.repeatable, entry.switches_modes)
        else:
            callee = target if name is None else getattr(target, name)
            owner = getattr(callee, "__self__", callee) if name is None and not isinstance(callee, type) else target
            if recording.recorder:
                callee = recording.recorder.standing_for(callee, owner, name, values)
            if callee is torch.load:
                compat.notice_unsafe_loader()
            columns = readings.columns_made
            value = _convert_and_call(callee, owner, values, [labels] if type(labels) is str else labels)
            if readings.is_column(value) and not readings.of(value):
                # An R function within may have made a column, which Python's code has gone on with.
                is_from_r, is_output = readings.columns_made != columns, isinstance(callee, torch.nn.Module)
                readings.mark(value, readings.COLUMN if is_from_r else readings.OUTPUT if is_output else None)
            if type(value) is not Tensor or has_packets:
                element_names.follow_call(callee, values, value)
                if recording.recorder:
                    recording.recorder.see_result(value)
                value = _as_result(value, callee, owner)
        if type(value) is Tensor:
            collector.note(reply := value)
        else:
            reply = results.write(value)
    except (Exception, SystemExit) as error:
        interrupts.raise_if_behind(error)
        reply = failure.write(error, callee, owner, values)
    finally:
        if warnings.showwarning is _collect_warning:
            warnings.showwarning = shown_before
        if callbacks.selves:
            callbacks.forget_selves()
        printed = printing.end() if is_capturing else None
        raised = _take_warnings(already_warned) if len(_warned) > already_warned else None
    if type(reply) is tuple and reply[0] == Reply.ERROR and "retorch_error_out_of_memory" in reply[1]:
        # Only now is the traceback gone, so that the user's next try finds the memory free.
        collector.collect_everything()
    reply = (Reply.WARNED, reply, raised) if raised else reply
    reply = (Reply.NOTICED, reply, tuple(notices.take())) if notices.pending else reply
    return (Reply.PRINTED, reply, printed) if printed else reply


class Dispatcher:
    """R subscripts it with the request, which is reticulate's cheapest way in."""

    __getitem__ = staticmethod(dispatch)


def _convert_and_call(callee: Any, owner: object, values: list[Any], labels: list[str] | None) -> Any:
    if callee is torch.device:
        callee = _device_descriptor
    else:
        for each in values:
            if not isinstance(each, Tensor) or each.ndim < 2:
                values = plans.converted(callee, owner, values, labels)
                break
        if (arrays := r_arrays.take(values)) and torch.is_grad_enabled():
            callee = r_arrays.keeping_gradient(callee, arrays)
    positional, keywords = (values, {}) if labels is None else plans.by_name(labels, values)
    given = [owner, *positional, *keywords.values()]
    return following.call(callee, given, lambda: retry.run(callee, positional, keywords))


def _as_result(value: Any, callee: object, owner: object) -> Any:
    name = getattr(callee, "__name__", "")
    if type(value) is types.GeneratorType and name in _FINITE_GENERATORS:
        listed = list(value)
        return results.Packet((Reply.PAIRS, results.write(listed))) if name.startswith("named_") else listed
    # What a container gives out is still its own.
    return results.live(value) if name in _ACCESSORS and isinstance(owner, Mapping | MutableSequence) else value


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
    if not (determinism.absorbs(str(message)) or fallback.absorbs(str(message))) and len(_warned) < _WARNINGS_KEPT:
        _warned.append((essence(str(message).partition(" (Triggered internally at")[0]), category.__name__))


def _take_warnings(start: int) -> tuple[tuple[str, str], ...]:
    taken = tuple(dict.fromkeys(_warned[start:]))
    del _warned[start:]
    # Python shows a warning once for each line of code, and R every time. This makes Python forget.
    with warnings.catch_warnings():
        pass
    return taken
