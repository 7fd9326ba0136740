"""The forms in which a callee can be called, and the choice among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from retorch.bridge.signatures import wants
from retorch.bridge.signatures.wants import Want
from retorch.rvalues import RFrame, RSparse, RVector

Parameter = tuple[str, Want]

# PyTorch's argument parser also takes NumPy's names.
_ALIASES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
# A fraction for an int is the user's mistake, to be reported. It must not be rescued by a tensor overload:
# `x$max(0.5)` is no elementwise maximum.
_EXACT, _WIDENED, _WRAPPED, _MISTAKE, _AS_TENSOR, _UNKNOWN_NAME, _IMPOSSIBLE = 0, 1, 2, 5, 10, 20, 100
_PLANS_KEPT = 256


@dataclass
class Overload:
    positional: list[Parameter] = field(default_factory=list)
    keywords: dict[str, Want] = field(default_factory=dict)
    rest: Parameter | None = None  # *args
    required: frozenset[str] = frozenset()

    def bind(self, labels: Sequence[str]) -> tuple[list[Parameter], int]:
        """The parameter for each argument, and the cost of those that are left over or missing."""
        named = dict(self.positional) | self.keywords
        waiting = iter(self.positional)
        bound, cost = [], 0
        for label in labels:
            if label:
                name = label if label in named else _ALIASES.get(label, label)
                cost += 0 if name in named else _UNKNOWN_NAME
                bound.append((name, named[name]) if name in named else (label, wants.by_name(label)))
            elif parameter := next(waiting, self.rest):
                bound.append(parameter)
            else:
                cost += _IMPOSSIBLE
                bound.append(("...", wants.by_name("")))
        names = [name for name, _ in bound if not self.rest or name != self.rest[0]]
        absent = self.required - {name for name, _ in bound}
        return bound, cost + _IMPOSSIBLE * (len(absent) + len(names) - len(set(names)))


@dataclass
class Signature:
    overloads: list[Overload]
    uses_torch: bool = True  # else R arrays stay NumPy arrays, and "float32" stays text
    is_torch: bool = True
    native_devices: bool = False  # torch.cuda and its kin read a device number as their own
    integer_only: bool = False  # a float is not legal beside an integer tensor
    keeps_digits: bool = False  # it stores, adds or compares its numbers, and does not scale by them
    conversions: dict[Any, Any] = field(default_factory=dict)  # for plans.py
    _plans: dict[Any, list[Parameter]] = field(default_factory=dict)

    def plan(self, values: Sequence[object], labels: Sequence[str]) -> list[Parameter]:
        """The parameter that each argument goes to, in the overload that fits best."""
        forms = tuple(map(_form, values)) if len(self.overloads) > 1 else ()
        key = (forms, tuple(labels))
        if key not in self._plans:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            bindings = [overload.bind(labels) for overload in self.overloads]
            self._plans[key] = min(bindings, key=lambda binding: binding[1] + _misfit(forms, binding[0]))[0]
        return self._plans[key]


def _form(value: object) -> str:
    if isinstance(value, torch.Tensor | torch.fx.Proxy):
        return "tensor"
    if isinstance(value, torch.SymInt):
        return "whole"
    if isinstance(value, float):
        return "whole" if value.is_integer() else "fraction"
    if isinstance(value, RVector):
        if value.is_array and value.values.ndim > 1:
            return "matrix"
        item = "bool" if value.type == "logical" else "whole" if value.is_whole() else "fraction"
        if value.is_scalar:
            return item if value.missing() is None else "fraction"
        return ("array of " if value.is_array else "vector of ") + item
    if isinstance(value, RFrame | RSparse):
        return "matrix"
    if isinstance(value, list):
        items = [_form(item) for item in value[:8]]
        return "list of " + ("fraction" if "fraction" in items else items[0] if items else "whole")
    return {bool: "bool", int: "whole", complex: "fraction", str: "text", type(None): "none"}.get(type(value), "other")


def _misfit(forms: Sequence[str], parameters: list[Parameter]) -> int:
    return sum(_cost(form, want) for form, (_, want) in zip(forms, parameters, strict=False))


def _cost(form: str, want: Want) -> int:
    if want.open:
        return _WIDENED
    if form == "none":
        return _EXACT if want.optional else _WRAPPED if want.item else _MISTAKE
    container, _, item = form.partition(" of ")
    options = [_IMPOSSIBLE]
    if item:
        if want.item:
            options.append(_cost(item, want.item) + (_WRAPPED if container == "array" else _EXACT))
        if want.tensor and item not in ("tensor", "text", "other"):
            options.append(_WIDENED if container == "array" else _MISTAKE - 1)
        return min(options)
    if form in ("whole", "fraction"):
        options += [_AS_TENSOR] * want.tensor + [_WIDENED if form == "whole" else _EXACT] * want.real
        options += [_EXACT if form == "whole" else _MISTAKE] * (want.integer or want.device)
        if want.item and want.item.number:
            options.append(_WRAPPED + _cost(form, want.item))
    elif form == "bool":
        options += [_EXACT] * want.boolean + [_WRAPPED] * want.number + [_AS_TENSOR] * want.tensor
    elif form == "tensor":
        options += [_EXACT] * want.tensor + [_AS_TENSOR] * (want.number or want.item is not None)
    elif form == "matrix":
        options += [_EXACT] * want.tensor
    elif form == "text":
        options += [_EXACT] * want.text + [_WIDENED] * (want.dtype or want.device)
    else:
        options += [_EXACT] * (want.other or want.dtype or want.device or want.item is not None)
    return min(options)
