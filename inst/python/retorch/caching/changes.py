"""What a chunk has made and changed, as one pickle that names each earlier object by its number in the survey.

It is unpickled without restriction: knitr's cache is R's own serialisation, which has to be trusted anyway.
"""

from __future__ import annotations

import io
import pickle
import types
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, UntypedStorage, nn

from retorch import compat
from retorch.bridge.wire.results import Reference
from retorch.caching import contents
from retorch.caching.contents import Layout, uncacheable
from retorch.caching.survey import Survey, bytes_of
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction, RVector
from retorch.storage import bundles, placing


@entry_point()
def pack(survey: Survey, objects: list[Any], flatten: RFunction, paths: list[str]) -> bytearray:
    """`objects` are those that R refers to, and `paths` the files without which knitr runs the chunk again."""

    def persistent_id(_: object, value: object) -> int | None:
        number = survey.numbers.get(id(value))
        return number if number is not None and number < len(survey.fingerprints) else None

    changes = [(each, _state_of(each)) for each in survey.changed()]
    base = bundles.pickling(flatten, partial(_reduction, paths)).Pickler
    buffer = io.BytesIO()
    try:
        type("Pickler", (base,), {"persistent_id": persistent_id})(buffer, 5).dump((objects, changes))
    except (pickle.PicklingError, AttributeError, TypeError, NotImplementedError, RecursionError) as error:
        raise uncacheable(f"it leaves an object that Python cannot pickle ({error})") from error
    return bytearray(buffer.getbuffer())


@entry_point()
def unpack(survey: Survey, raw: RVector, unflatten: RFunction, paths: list[str]) -> tuple[Reference, ...]:
    """The changes, which are not made yet, and then the objects."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return survey.objects[number]

        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return partial(found, paths) if found is _new_tensor else found

    bundles.unflatten_with(unflatten)
    objects, changes = Unpickler(io.BytesIO(raw.values.tobytes())).load()
    return tuple(map(Reference, (changes, *objects)))


@entry_point()
def apply(changes: list[tuple[Any, Any]]) -> None:
    # A tensor may need the room that its storage has gained.
    for value, state in sorted(changes, key=lambda change: not isinstance(change[0], UntypedStorage)):
        if isinstance(value, UntypedStorage):
            _fill_storage(value, state)
        elif isinstance(value, torch.Generator):
            value.set_state(state)
        else:
            contents.fill(value, state)


def _state_of(value: Any) -> Any:
    if isinstance(value, UntypedStorage):
        return bytes_of(value)
    if isinstance(value, torch.Generator):
        return value.get_state()
    if contents.is_dense(value) and compat.gradient_hooks(value):
        raise uncacheable("it makes or changes a tensor that has a hook")
    if contents.is_dense(value) or contents.is_fillable(value) or isinstance(value, set):
        return contents.read(value)
    what = "Python's global variables" if isinstance(value, types.ModuleType) else f"an earlier {type(value).__name__}"
    raise uncacheable(f"it changes {what}")


def _reduction(paths: list[str], value: Any) -> Any:
    """PyTorch's own pickles drop gradients, a part of each optimizer, and what tensors share with earlier ones."""
    if isinstance(value, UntypedStorage):
        return _new_storage, (str(value.device), bytes_of(value))
    if contents.is_dense(value):
        if value.grad_fn:
            value.grad_fn.register_prehook(lambda _: _forget(paths))
        shell = (type(value), contents.layout_of(value), value.grad_fn and value.grad_fn.name())
        return _new_tensor, shell, _state_of(value), None, None, contents.fill
    if isinstance(value, nn.Module | torch.optim.Optimizer) and contents.is_fillable(value):
        return _new_object, (type(value),), _state_of(value), None, None, contents.fill
    if type(value) is weakref.ref and value() is not None:
        return weakref.ref, (value(),)
    if isinstance(value, types.FunctionType) and contents.r_value(value) is not None:
        raise uncacheable("it leaves an R function with a Python object, such as a hook")
    return None


def _forget(paths: list[str]) -> None:
    for path in paths:
        Path(path).unlink(missing_ok=True)


def _new_object(cls: type) -> object:
    return object.__new__(cls)


def _new_storage(device: str, values: NDArray[np.uint8]) -> UntypedStorage:
    storage = torch.empty(len(values), dtype=torch.uint8, device=placing.if_present(device)).untyped_storage()
    _fill_storage(storage, values)
    return storage


def _fill_storage(storage: UntypedStorage, values: NDArray[np.uint8]) -> None:
    if storage.nbytes() != len(values):
        storage.resize_(len(values))
    Layout(storage, 0, (len(values),), (1,), torch.uint8).tensor().copy_(torch.tensor(values, device=CPU))


def _new_tensor(paths: list[str], cls: type, layout: Layout, grad_fn: str | None) -> Tensor:
    if cls is nn.Parameter:
        return nn.Parameter(layout.tensor(), requires_grad=False)
    return layout.tensor() if grad_fn is None else _without_graph(layout.tensor, grad_fn, paths)


def _without_graph(make: Callable[[], Tensor], name: str, paths: list[str]) -> Tensor:
    """A graph cannot be stored. A chunk whose graph is used later loses its cache, here and in _reduction()."""

    class Cut(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, __: Tensor) -> Tensor:
            return make()

        @staticmethod
        def backward(_: Any, *__: Tensor) -> None:
            _forget(paths)
            message = "The tensor comes from knitr's cache, which does not keep the graph that led to it."
            raise RetorchError("stale", message, "Knit again: that chunk will now run.")

    with torch.enable_grad():
        tensor: Tensor = Cut.apply(torch.zeros(0, requires_grad=True))
    type(tensor.grad_fn).__name__ = name
    return tensor
