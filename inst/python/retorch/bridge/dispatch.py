"""The dispatcher through which R makes every call."""

from __future__ import annotations

import importlib
import types
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from retorch.bridge import arguments, failure, results, wire
from retorch.bridge.signatures import signature_of
from retorch.conditions import RetorchError
from retorch.devices import names, selection
from retorch.errors.classify import essence
from retorch.tensors.creation import whole_number

_FINITE_GENERATORS = frozenset(
    prefix + name for prefix in ("", "named_") for name in ("parameters", "buffers", "children", "modules")
)
_WARNINGS_KEPT = 50
_warned: list[tuple[str, str]] = []


def start(home: str) -> Callable[..., Any]:
    arguments.home = home
    return dispatch


def dispatch(target: Any, name: str | None, values: list[Any], labels: str | list[str] | None) -> Any:
    """Calls `target`, or its method `name`; with no target, retorch's own function `name`.

    An exception comes back as a packet: raised into reticulate, it would be kept, with every tensor in its frames.
    """
    shown_before, already_warned = warnings.showwarning, len(_warned)
    warnings.showwarning = _collect_warning
    callee = owner = None
    try:
        values = [wire.read(value) for value in values]
        if target is None:
            assert name is not None
            values = wire.unhold(values[:1]) + values[1:] if name.startswith("bridge.") else wire.unhold(values)
            value = _own_function(name)(*values)
        else:
            callee = target if name is None else getattr(target, name)
            owner = getattr(callee, "__self__", callee) if name is None and not isinstance(callee, type) else target
            labels = [labels] if isinstance(labels, str) else labels
            if callee is torch.device:
                value = _device_descriptor(values, labels)
            else:
                if any(not isinstance(each, torch.Tensor) for each in values):
                    converter = arguments.Converter(signature_of(callee), owner, values)
                    values = converter.convert_all(labels or [""] * len(values))
                value = callee(*values) if labels is None else _call_with_keywords(callee, values, labels)
            if type(value) is types.GeneratorType and getattr(callee, "__name__", "") in _FINITE_GENERATORS:
                value = list(value)
        reply = value if type(value) is torch.Tensor else results.write(value)
    except (Exception, SystemExit) as error:
        reply = failure.write(error, callee, owner, values)
    finally:
        if warnings.showwarning is _collect_warning:
            warnings.showwarning = shown_before
        raised = _take_warnings(already_warned) if len(_warned) > already_warned else None
    return ("warned", reply, raised) if raised else reply


@cache
def _own_function(path: str) -> Callable[..., Any]:
    module, _, function = path.rpartition(".")
    found: Callable[..., Any] = getattr(importlib.import_module(f"retorch.{module}"), function)
    return found


def _call_with_keywords(callee: Callable[..., Any], values: list[Any], labels: list[str]) -> Any:
    positional, keywords = [], {}
    for label, value in zip(labels, values, strict=True):
        if not label:
            positional.append(value)
        elif label in keywords:
            raise RetorchError("argument", f"`{label}` is given twice.", argument=label)
        else:
            keywords[label] = value
    return callee(*positional, **keywords)


def _device_descriptor(values: list[Any], labels: list[str] | None) -> torch.device:
    """torch.device() only names a device, so as in PyTorch the device need not exist."""

    def describe(type: object = None, index: object = None, device: object = None) -> torch.device:
        device_type, number = names.parse(device if type is None else type)
        if index is not None:
            if number is not None:
                raise RetorchError("invalid_device", "The device number is given twice.")
            number = names.checked_index(whole_number(index, "index"))
        if device_type in ("auto", "gpu"):
            return selection.resolve(device_type if number is None else f"gpu:{number}")
        return names.descriptor(device_type, number)

    descriptor: torch.device = _call_with_keywords(describe, values, labels or [""] * len(values))
    return descriptor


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
