"""What Python expects a method to give, where an R function cannot say it: an int, an iterator, an end."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import Dataset, Sampler

from retorch.bridge.calls import arguments, callbacks, labels
from retorch.bridge.objects.list_module import RList
from retorch.bridge.signatures import hints, wants
from retorch.classes.fields import Field
from retorch.rvalues import RFunction, RNamedList, RVector

Convert = Callable[[Any, Sequence[Any]], Any]
_COUNTS = ("__len__", "__index__", "__int__", "__hash__", "__length_hint__")
_INDICES = wants.WHOLE_IS_INT | wants.OPEN | wants.sequence(wants.WHOLE_IS_INT | wants.OPEN)


def result_converter(name: str, overridden: object, bases: tuple[type, ...]) -> Convert:
    element = _element_converter(bases)
    if name == "__init__":
        return lambda value, given: None
    if name in _COUNTS:
        return lambda value, given: arguments.convert_value(value, wants.INT, f"the result of {name}")
    if name == "__getitem__":
        return element
    if name == "__getitems__":
        return lambda value, given: labels.in_batch(list(_iterator(value, given, element)))
    if name == "__next__":
        return lambda value, given: _next(value, given, element)
    if name in ("__iter__", "__reversed__"):
        return lambda value, given: _iterator(value, given, element)
    declared = _declared_result(overridden) if name != "forward" else wants.OPEN
    if declared.item or declared.mapping or (declared.integer and not declared.real):
        return lambda value, given: arguments.convert_returned(value, given, declared)
    return arguments.convert_returned


def property_result(value: Any, given: Sequence[Any]) -> Any:
    return arguments.convert_returned(value, given, wants.VERBATIM)


def complete(cls: Any) -> None:
    """Adds what Python would get from habits that R lacks."""
    is_sequence = "__getitem__" in vars(cls) and hasattr(cls, "__len__") and not issubclass(cls, Mapping)
    if is_sequence and not hasattr(cls, "__iter__"):
        # Python would ask until an IndexError, but R gives NA past the end of a vector.
        cls.__iter__ = lambda self: (self[index] for index in range(len(self)))
    if "__getitem__" in vars(cls) and issubclass(cls, Dataset) and not hasattr(cls, "__getitems__"):
        cls.__getitems__ = lambda self, indices: labels.in_batch([self[index] for index in indices])
    if issubclass(cls, torch.optim.lr_scheduler.LRScheduler) and "state_dict" not in vars(cls):
        cls.state_dict = lambda self: _without_r(super(cls, self).state_dict())
    # reticulate calls inspect.signature() on every callable that reaches R. That looks up attributes, and in older
    # Pythons compares the object. An R method that answered would need its `self` in R first, and so on without end.
    if "__eq__" in vars(cls) or "__getattr__" in vars(cls):
        cls.__signature__ = _CallSignature()
    if "__getattr__" in vars(cls):
        cls.__getattr__ = _never_wrapped(vars(cls)["__getattr__"])


class _CallSignature:
    def __get__(self, instance: Any, owner: type) -> inspect.Signature | None:
        return inspect.signature(instance.__call__) if callable(instance) else None


def _never_wrapped(method: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    @functools.wraps(method)
    def look_up(self: Any, name: str) -> Any:
        if name == "__wrapped__":
            raise AttributeError(name)
        return method(self, name)

    return look_up


def _without_r(state: dict[str, Any]) -> dict[str, Any]:
    """A scheduler's state is all of its fields. Functions stay out, as those of LambdaLR do."""
    plain = {name: _plain(value) for name, value in state.items()}
    return {name: value for name, value in plain.items() if not callable(value)}


def _plain(value: Any) -> Any:
    if isinstance(value, RList):
        names, items = value.as_r_list()
        return dict(zip(names, map(_plain, items), strict=True)) if names else list(map(_plain, items))
    return value.converted if isinstance(value, Field) else value


def _declared_result(function: Any) -> wants.Want:
    annotation = getattr(function, "__annotations__", {}).get("return") if inspect.isfunction(function) else None
    home = sys.modules.get(getattr(function, "__module__", None) or "")
    return hints.from_annotation(annotation, vars(home) if home else {})


def _element_converter(bases: tuple[type, ...]) -> Convert:
    if any(issubclass(base, Sampler) for base in bases):
        return _index
    return _example if any(issubclass(base, Dataset) for base in bases) else arguments.convert_returned


def _index(value: Any, given: Sequence[Any]) -> Any:
    return arguments.convert_value(value, _INDICES, "the index")


def _example(value: Any, given: Sequence[Any]) -> Any:
    """In a data set's row, a vector is a tensor. As a list, it would be collated into a tensor for each column."""
    return arguments.convert_returned(_with_tensors(value, ""), ())


def _with_tensors(value: Any, name: str) -> Any:
    if type(value) is list:
        return [_with_tensors(each, "") for each in value]
    if isinstance(value, RNamedList):
        return replace(value, values=list(map(_with_tensors, labels.in_example(value).values, value.names)))
    if isinstance(value, RVector) and not value.is_scalar:
        is_tokens = wants.TOKEN_NAMES.fullmatch(name) and value.is_whole()
        return arguments.convert_value(value, wants.INDEX if is_tokens else wants.TENSOR, name or "the row")
    return value


def _next(value: Any, given: Sequence[Any], element: Convert) -> Any:
    if value is None:
        raise StopIteration
    return element(value, given)


def _iterator(value: Any, given: Sequence[Any], element: Convert) -> Iterator[Any]:
    """From a vector, a list, a Python iterable, or a function that is called until it gives NULL."""
    if isinstance(value, RFunction):
        fetch = callbacks.wrap(value, lambda each, _: each)
        return (element(each, given) for each in _until_none(fetch))
    if isinstance(value, RVector) and value.values.ndim == 1:
        value = arguments.convert_value(replace(value, as_is=True, is_array=False), wants.VERBATIM, "the result")
    elif value is None or type(value) in (bool, int, float, str):
        value = [] if value is None else [value]
    elif isinstance(value, RNamedList):
        return _iterator(value.values, given, element)
    elif type(value) is not list:
        made = arguments.convert_returned(value, given)
        return made if hasattr(made, "__next__") else iter(made)
    elif element is _index and any(isinstance(each, RVector) for each in value):
        # Among batches, a number is a batch of one.
        value = [[each] if type(each) in (int, float) else each for each in value]
    return (element(each, given) for each in value)


def _until_none(fetch: Callable[[], Any]) -> Iterator[Any]:
    while (value := fetch()) is not None:
        yield value
