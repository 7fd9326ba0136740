"""Works out once, for a callee and the forms of its arguments, what each argument becomes.

A plan is read off the first conversion. It is kept only where the same forms must always be converted alike.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from retorch.bridge.calls import arguments, images
from retorch.bridge.signatures.lookup import signature_of
from retorch.bridge.wire.packets import Held
from retorch.conditions import RetorchError
from retorch.memory import retry
from retorch.rvalues import LARGEST_EXACT_DOUBLE, RFrame, RFunction, RNamedList, ROther, RSparse, RVector
from retorch.tensors.rounding import LARGEST_EXACT_FLOAT, has_too_many_digits

Step = Callable[[Any], Any] | None  # None keeps the value
_MOST_PLANS, _LONGEST = 256, 32
_OF_R = frozenset({RVector, RNamedList, RFrame, RSparse, RFunction, ROther, Held})
_TAKE_TENSORS = (torch.nn.Module, torch.distributions.Distribution)
_WHOLE = object()
_AS_THEY_ARE = frozenset({bool, int, type(None)})


class _UnplannedError(Exception):
    """What the value becomes depends on more than its form."""


def converted(callee: Any, owner: object, values: list[Any], labels: list[str] | None) -> list[Any]:
    if isinstance(owner, _TAKE_TENSORS) and all(isinstance(each, Tensor) for each in values):
        return values
    signature = signature_of(callee)
    try:
        beside = owner.dtype if type(owner) is Tensor else None if owner is None else _owner_form(owner)
        key: Hashable = (beside, labels and tuple(labels), *map(_form, values))
    except _UnplannedError:
        key = None
    if (steps := signature.conversions.get(key)) is not None:
        for index, step in steps:
            values[index] = step(values[index])
        return values
    if any(type(each) is RVector and each.is_array for each in values):
        values = images.with_images(callee, values)
    converter = arguments.Converter(signature, owner, values)
    made: list[Any] = retry.run(converter.convert_all, [labels or [""] * len(values)], is_repeatable=True)
    # A device has to be looked for each time.
    if key is not None and not any(want.device for _, want in converter.around.plan):
        try:
            found = [
                (index, step) for index, pair in enumerate(zip(values, made, strict=True)) if (step := _step(*pair))
            ]
        except _UnplannedError:
            return made
        if len(signature.conversions) >= _MOST_PLANS:
            signature.conversions.clear()
        signature.conversions[key] = found
    return made


def by_name(labels: list[str], values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    positional, keywords = [], {}
    for label, value in zip(labels, values, strict=True):
        if not label:
            positional.append(value)
        elif label in keywords:
            raise RetorchError("argument", f"`{label}` is given twice.", argument=label)
        else:
            keywords[label] = value
    return positional, keywords


def _form(value: Any) -> Hashable:
    kind = type(value)
    if (kind is float or kind is int) and value > LARGEST_EXACT_FLOAT and has_too_many_digits(value):
        raise _UnplannedError
    if kind is float:
        if not value.is_integer():
            return float
        if abs(value) <= LARGEST_EXACT_DOUBLE:
            return _WHOLE
    elif isinstance(value, Tensor):
        return value.dtype, value.ndim
    elif kind in _AS_THEY_ARE:
        return (kind,)
    elif kind is list or kind is str:
        if len(value) <= _LONGEST:
            return value if kind is str else (list, *map(_form, value))
    elif kind is RVector:
        if value.type == "double" and 1 < value.values.size <= _LONGEST and not (value.is_array or value.has_names):
            return RVector, *map(_form, value.values.tolist())
    elif kind is torch.dtype:
        return kind, value
    elif kind not in _OF_R:
        # Not its class, which the plan would keep alive.
        return torch.nn.Module if isinstance(value, torch.nn.Module) else object
    raise _UnplannedError


def _owner_form(owner: object) -> Hashable:
    if isinstance(owner, Tensor):
        return owner.dtype
    if isinstance(owner, torch.distributions.Distribution):
        raise _UnplannedError
    return isinstance(owner, torch.nn.Module), isinstance(owner, type) and issubclass(owner, torch.nn.Module)


def _step(given: Any, made: Any) -> Step:
    if made is given:
        return None
    if type(given) is float and type(made) in (int, float):
        return int if type(made) is int else None
    if (given is None or type(given) is str) and (
        type(made) in (str, torch.dtype) or (type(made) is tuple and not made)
    ):
        return lambda _: made
    if type(given) is RVector and type(made) in (list, tuple):
        inner = _step(given.values.tolist(), made) or list
        return lambda vector: inner(vector.values.tolist())
    sequence = type(made)
    if sequence not in (list, tuple) or len(made) != (len(given) if type(given) is list else 1):
        raise _UnplannedError
    if type(given) is not list:
        only = _step(given, made[0])
        return lambda value: sequence((only(value) if only else value,))
    steps = list(map(_step, given, made))
    if not any(steps):
        return None if sequence is list else tuple
    return lambda items: sequence([step(each) if step else each for step, each in zip(steps, items, strict=True)])
