"""Reads a Want from a Python parameter's annotation and default."""

from __future__ import annotations

import builtins
import collections.abc
import numbers
import os
import pathlib
import types
import typing
from functools import reduce
from typing import Any

import torch

from retorch.bridge.signatures import wants
from retorch.bridge.signatures.wants import Want

_PLAIN: dict[object, Want] = {
    bool: wants.BOOL,
    int: wants.INT,
    torch.SymInt: wants.INT,
    typing.SupportsIndex: wants.INT,
    numbers.Integral: wants.INT,
    float: wants.FLOAT,
    complex: wants.FLOAT,
    torch.SymFloat: wants.FLOAT,
    numbers.Number: wants.NUMBER,
    numbers.Real: wants.NUMBER,
    str: wants.TEXT,
    torch.Size: wants.SHAPE,
    torch.device: wants.DEVICE,
    torch.dtype: wants.DTYPE,
    torch.LongTensor: wants.INDEX,
    torch.IntTensor: wants.INDEX,
    torch.FloatTensor: wants.OPERAND,
    torch.BoolTensor: wants.TENSOR,
    os.PathLike: wants.PATH,
    pathlib.Path: wants.PATH,
    type(None): Want(),
    Any: wants.OPEN,
    object: wants.OPEN,
}
_SEQUENCES = (list, tuple, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection)
_MAPPINGS = (dict, collections.OrderedDict, collections.abc.Mapping, collections.abc.MutableMapping)
_DEEPEST = 8


class _Names(dict[str, object]):
    """Resolves an annotation's names, including those that its module imports only for type checkers."""

    def __missing__(self, name: str) -> object:
        for home in (builtins, typing, torch.types, torch.nn.common_types, torch):
            if name in vars(home):
                return vars(home)[name]
        return torch if name == "torch" else Any


def from_annotation(annotation: Any, namespace: dict[str, Any], depth: int = 0) -> Want:
    if depth > _DEEPEST or annotation is None:
        return wants.OPEN
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            # As typing.get_type_hints() does, which gives up on a whole function for one unknown name.
            annotation = eval(annotation, {}, _Names(namespace))
        except Exception:
            return wants.OPEN
        return from_annotation(annotation, namespace, depth + 1)
    if type(annotation).__name__ == "TypeAliasType":
        return from_annotation(annotation.__value__, namespace, depth + 1)

    origin = typing.get_origin(annotation) or annotation
    arguments = [argument for argument in typing.get_args(annotation) if argument is not Ellipsis]
    if origin is typing.Literal:
        return _either([from_default(value) for value in arguments])
    if origin is typing.Annotated:
        return from_annotation(arguments[0], namespace, depth + 1)
    if origin in _MAPPINGS:
        key, entry = (from_annotation(each, namespace, depth + 1) for each in (*arguments, Any, Any)[:2])
        return Want(other=True, mapping=True, int_keys=key.integer, entry=entry if len(arguments) == 2 else None)
    if origin in (typing.Union, types.UnionType) or origin in _SEQUENCES:
        inner = _either([from_annotation(argument, namespace, depth + 1) for argument in arguments])
        if origin not in _SEQUENCES:
            return inner
        return wants.sequence(inner if arguments else wants.OPEN, as_tuple=origin is tuple)
    if isinstance(origin, collections.abc.Hashable) and origin in _PLAIN:
        return _PLAIN[origin]
    if not isinstance(origin, type):
        return wants.OPEN
    if origin.__module__ == "numpy":
        return wants.NDARRAY if origin.__name__ == "ndarray" else wants.OPEN
    return wants.TENSOR if issubclass(origin, torch.Tensor) else wants.OTHER


def from_default(default: object) -> Want:
    """What a default shows. An int proves little: `weight_decay=0` takes fractions too."""
    if isinstance(default, tuple | list) and default:
        return wants.sequence(_either([from_default(item) for item in default]), isinstance(default, tuple))
    if isinstance(default, collections.abc.Mapping):
        return Want(mapping=True, int_keys=type(next(iter(default), None)) is int)
    if type(default) is int:
        return wants.WHOLE_IS_INT
    return _PLAIN.get(type(default), Want())


def _either(options: list[Want]) -> Want:
    return reduce(Want.__or__, options, Want())
