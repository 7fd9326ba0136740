"""The state of a model, kept so that it can be put back: its fields, what they contain, and its tensors."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from operator import is_
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retorch import compat, rvalues
from retorch.bridge.objects.list_module import RList
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.graphs.state import is_users
from retorch.rvalues import RObject, RValue
from retorch.tensors.to_r import has_values
from retorch.training.data.random_state import GENERATORS

# In bytes. PyTorch cannot resize memory that is shared with a copy, and a forward() may resize a buffer.
_LARGE_PARAMETER, _LARGE_BUFFER = 2**18, 2**26


class Snapshot:
    """Of `model`, of `others`, of all that they lead to, and of R's random numbers."""

    def __init__(self, model: nn.Module, others: Iterable[object] = ()) -> None:
        self._model, self._names = model, _parameter_names(model)
        self._containers: list[tuple[Any, tuple[Any, ...]]] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._tensors: list[_KeptTensor] = []
        self._r_values: list[object] = []
        self.generators: list[object] = []
        # A scripted module keeps its tensors in C++.
        waiting: list[Any] = [model, *others, *model.parameters(), *model.buffers()]
        met: dict[int, object] = {}
        while waiting:
            value = waiting.pop()
            if not isinstance(value, int | float | str | None) and id(value) not in met:
                met[id(value)] = value
                waiting += self._keep(value)
        self._restore_in_r = rvalues.keep_state_in_r(self._r_values)

    def _keep(self, value: Any) -> Iterable[object]:
        """Gives what `value` leads to."""
        if isinstance(value, Tensor):
            if not nn.parameter.is_lazy(value) and has_values(value) and not (value.is_inference() or value.is_nested):
                self._tensors.append(_KeptTensor(value))
                return [value.grad] if value.is_leaf else []
        elif isinstance(value, dict | list | set | deque):
            self._containers.append((value, _content(value)))
            return self._containers[-1][1]
        elif isinstance(value, tuple):
            return value
        elif isinstance(value, np.ndarray):
            self._arrays += [(value, value.copy())] if value.flags.writeable else []
        elif isinstance(value, RValue):
            self._r_values.append(value.capsule)
        elif isinstance(value, GENERATORS):
            self.generators.append(value)
        elif isinstance(value, nn.modules.lazy.LazyModuleMixin) and _is_unbuilt(value):
            return list(value.children())  # type: ignore[attr-defined]
        # Another library's object, such as a logger or a connection, is no part of the model.
        elif isinstance(value, nn.Module | RObject | SimpleNamespace) or is_users(type(value)):
            return [getattr(value, "__dict__", None)]
        return ()

    def restore(self) -> None:
        """Once."""
        self._restore_in_r()
        # A model that builds layers at its first call has to keep them, or they would not be trained.
        if _parameter_names(self._model) > self._names:
            return
        for container, before in self._containers:
            now = _content(container)
            if len(now) != len(before) or not all(map(is_, now, before)):
                _refill(container, before)
                # R remembers long lists.
                RList._r_replacements += 1
        for array, values in self._arrays:
            if array.shape == values.shape:
                array[...] = values
        for tensor in self._tensors:
            tensor.restore()


@entry_point(makes_object=True)
def of(value: nn.Module | Tensor) -> Snapshot:
    """For the runs that check a derivative."""
    return Snapshot(value) if isinstance(value, nn.Module) else Snapshot(nn.Module(), [value])


class _KeptTensor:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._version = tensor, compat.version_of(tensor)
        self._is_leaf, self._requires_grad = tensor.is_leaf, tensor.requires_grad
        self._grad = tensor.grad if tensor.is_leaf else None
        # It keeps its shape and memory if the tensor is resized or gets other `data`.
        self._alias = tensor.data
        least = _LARGE_PARAMETER if isinstance(tensor, nn.Parameter) else _LARGE_BUFFER
        self._is_large = tensor.layout == torch.strided and tensor.nbytes >= least
        self._was_shared = self._is_large and compat.is_copy_on_write(self._alias)
        self._values = _cheap_copy(self._alias) if self._is_large else self._alias.clone()

    def restore(self) -> None:
        tensor, alias = self._tensor, self._alias
        is_written = compat.version_of(tensor) != self._version
        if self._is_leaf and not tensor.is_leaf and not compat.is_view(tensor):
            tensor.detach_()
        if tensor.layout != torch.strided:
            if is_written:
                tensor.detach().copy_(self._values)
        else:
            if tensor.device != alias.device or tensor.dtype != alias.dtype or not tensor.is_set_to(alias):
                tensor.data = alias
            if _may_differ(alias, self._values):
                # An expanded dimension can be written only once.
                once = tuple(slice(None) if step else slice(1) for step in alias.stride())
                alias[once].copy_(self._values[once])
        if is_written:
            torch.autograd.graph.increment_version(tensor)
        del self._values
        if self._is_large and not self._was_shared and compat.is_copy_on_write(alias):
            # This makes the memory the tensor's own again. PyTorch cannot resize it otherwise.
            alias.data_ptr()
        if self._is_leaf and tensor.is_leaf:
            if tensor.requires_grad != self._requires_grad:
                tensor.requires_grad_(self._requires_grad)
            if tensor.grad is not self._grad:
                tensor.grad = self._grad


def _cheap_copy(values: Tensor) -> Tensor:
    """It shares the memory until either is written, or else is off the device."""
    shared = compat.copy_on_write(values)
    return values.to(CPU, copy=True) if shared is None else shared


def _may_differ(now: Tensor, before: Tensor) -> bool:
    """A device is not asked, since to wait for it costs more than the copy."""
    return not (compat.shares_copy(now, before) or (now.is_cpu and torch.equal(now, before)))


def _is_unbuilt(layer: Any) -> bool:
    return bool(layer.has_uninitialized_params())


def _parameter_names(model: nn.Module) -> set[str]:
    return {name for name, _ in model.named_parameters()}


def _content(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _refill(container: Any, content: tuple[Any, ...]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(content, content[len(content) // 2 :], strict=False):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(content)
