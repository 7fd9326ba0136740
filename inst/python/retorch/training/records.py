"""R's named lists as dataclasses, and dataclasses as the dicts that become named lists."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from retorch.bridge.calls import arguments, callbacks
from retorch.bridge.wire import packets
from retorch.rvalues import RFunction, RNamedList, ROther, RVector

T = TypeVar("T")

_hints_of: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def read(cls: type[T], record: RNamedList | dict[str, Any]) -> T:
    """Fields that `cls` lacks are R's own, and are passed over."""
    hints = _hints_of(cls)
    return cls(**{name: _as(hints[name], value) for name, value in _entries(record).items() if name in hints})


def write(value: Any) -> Any:
    """Unlike dataclasses.asdict(), it copies no model."""
    if dataclasses.is_dataclass(value):
        return {field.name: write(getattr(value, field.name)) for field in dataclasses.fields(value)}
    is_nested = isinstance(value, list) and any(map(dataclasses.is_dataclass, value))
    return [write(each) for each in value] if is_nested else value


def _entries(record: Any) -> dict[str, Any]:
    return dict(zip(record.names, record.values, strict=True)) if isinstance(record, RNamedList) else dict(record or {})


def _as(hint: Any, value: Any) -> Any:
    """R has no scalars and few integers, so the annotation decides."""
    origin = get_origin(hint)
    if origin is types.UnionType:
        return None if value is None else _as(get_args(hint)[0], value)
    if origin is list:
        return [_as(get_args(hint)[0], item) for item in items(value)]
    if origin is dict:
        return {name: _as(get_args(hint)[1], item) for name, item in _entries(value).items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return read(hint, value)
    if hint in (int, float, bool, str):
        return hint(items(value)[0])
    if isinstance(value, RFunction):
        return callbacks.wrap(value, arguments.convert_returned)
    return _as(dict[str, Any], value) if isinstance(value, RNamedList) else packets.unhold(value)


def items(value: Any) -> list[Any]:
    """Of an R vector or list, of any length."""
    if isinstance(value, RVector):
        return list(value.values.ravel().tolist())
    if isinstance(value, ROther):
        return list(value.value)
    return [] if value is None else value if isinstance(value, list) else [value]
