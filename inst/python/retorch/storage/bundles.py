"""Python objects as one pickle, so that an optimizer still holds its model's very weights.

It is unpickled without restriction: it comes inside R's own serialisation, which has to be trusted anyway.
"""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import torch

from retorch.bridge.calls import callbacks
from retorch.bridge.wire.exceptions import RConditionError
from retorch.bridge.wire.results import Reference
from retorch.classes.fields import Field
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction, RValue, RVector
from retorch.storage import files

_unflatten: Callable[..., Any] | None = None


def write(objects: list[Any], module: Any, **more: Any) -> bytearray | None:
    """None if they cannot be pickled. `module` is a result of pickling(), and `more` is pickled last."""
    holders = [each.parameters() if isinstance(each, torch.nn.Module) else [each] for each in objects]
    leaves = [t for holder in holders for t in holder if isinstance(t, torch.Tensor) and t.is_leaf]
    content = {"objects": objects, "gradients": [(t, t.grad) for t in leaves if t.grad is not None], **more}
    buffer = io.BytesIO()
    try:
        torch.save(files.with_format("bundle", content), buffer, pickle_module=module)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RuntimeError, RConditionError, RetorchError):
        return None
    return bytearray(buffer.getbuffer())


@entry_point()
def unpack(raw: RVector, unflatten: RFunction) -> tuple[Reference, ...]:
    return tuple(map(Reference, read(raw, unflatten, "knitr's cache")["objects"]))


def unflatten_with(unflatten: RFunction) -> None:
    """Names the R function that from_r() asks while the next pickle is read."""
    global _unflatten
    _unflatten = callbacks.wrap_own(unflatten)


def read(raw: RVector, unflatten: RFunction, where: str) -> Any:
    unflatten_with(unflatten)
    content = files.read(io.BytesIO(raw.values.tobytes()), None, trust=True)
    files.format_of(content, where)
    for tensor, gradient in content["gradients"]:
        tensor.grad = gradient
    return content


def from_r(kind: str, text: str, objects: tuple[Any, ...]) -> Any:
    """Pickles name this function."""
    assert _unflatten is not None
    made = _unflatten(kind, text, objects)
    return made if kind == "r_class" else Field(made.value)


def pickling(flatten_in_r: RFunction, stand_in: Callable[[Any], Any] = lambda _: None) -> Any:
    """A pickle module that knows R's values. `stand_in` may give the reduction of any object."""
    flatten = callbacks.wrap_own(flatten_in_r)

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if reduced := stand_in(value):
                return reduced
            is_class = isinstance(value, type) and "r_spec" in vars(value)
            if not (is_class or isinstance(value, RValue)):
                return NotImplemented
            text, objects = flatten(value.r_spec if is_class else value)
            return from_r, ("r_class" if is_class else "r_value", text, tuple(objects))

    return types.SimpleNamespace(__name__="pickle", Pickler=Pickler)
