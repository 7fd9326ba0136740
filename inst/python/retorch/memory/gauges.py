"""How many bytes are in use on each device."""

from __future__ import annotations

import ctypes
import gc
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from retorch import compat, host
from retorch.devices import availability

# Below this, R's own collections come often enough.
SMALLEST_TRACKED = 2**14


class _Entry(weakref.ref[torch.UntypedStorage]):
    __slots__ = ("device", "size")
    device: torch.device
    size: int


# The storages that were handed to R. They are the gauge where the allocator offers none.
_entries: dict[int, _Entry] = {}
_tracked: Counter[torch.device] = Counter()
# Filled by list.append: a callback written in Python would swallow a Ctrl-C that arrived while it ran.
_freed: list[Any] = []


def track(tensor: torch.Tensor) -> int:
    """Counts the storage of `tensor` until it is freed, and returns its bytes if it is new."""
    storage = _storage(tensor)
    if storage is None or any(type(each) is _Entry for each in weakref.getweakrefs(storage)):
        return 0
    entry = _Entry(storage, _freed.append)
    entry.device, entry.size = tensor.device, storage.nbytes()
    _entries[id(entry)] = entry
    _tracked[entry.device] += entry.size
    return entry.size


def tracked_bytes() -> Counter[torch.device]:
    while _freed:
        entry = _entries.pop(id(_freed.pop()))
        _tracked[entry.device] -= entry.size
    return _tracked


def in_use(device: torch.device) -> int:
    """Quick enough to ask often. On the CPU it includes what R and Python have allocated for themselves."""
    allocated = _host_heap()() if device.type == "cpu" else from_allocator(device, "allocated")
    return max(allocated or 0, tracked_bytes()[device])


def from_allocator(device: torch.device, what: str) -> int | None:
    """The bytes that PyTorch's allocator has "allocated" to tensors, or has "reserved" in all."""
    if device.type == "mps":
        return torch.mps.current_allocated_memory() if what == "allocated" else torch.mps.driver_allocated_memory()
    query = None if device.type == "cpu" else getattr(availability.backend(device.type), f"memory_{what}", None)
    return int(query(device)) if query else None


def count_all_tensors() -> Counter[torch.device]:
    """The bytes behind every tensor that Python can reach, and their gradients. Takes about a tenth of a second."""
    tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors += [gradient for tensor in tensors if (gradient := _gradient(tensor)) is not None]
    storages = {
        id(storage): (tensor.device, storage) for tensor in tensors if (storage := _storage(tensor)) is not None
    }
    counts: Counter[torch.device] = Counter()
    for device, storage in storages.values():
        counts[device] += storage.nbytes()
    return counts


def _gradient(tensor: torch.Tensor) -> torch.Tensor | None:
    try:
        return tensor.grad
    except RuntimeError:  # an undefined tensor, which an export may leave behind
        return None


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        holder = compat.sparse_values(tensor) if tensor.is_sparse else tensor
        storage = None if holder is None else holder.untyped_storage()
        # That of a tracer's tensor is on meta too, though the tensor names a real device.
        return None if storage is None or storage.device.type == "meta" else storage
    except (RuntimeError, ValueError):  # a layout or a wrapper that has no storage of its own
        return None


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("_a", "_b", "_c", "_d", "mapped", "_e", "_f", "used", "_g", "_h")]


@cache
def _host_heap() -> Callable[[], int | None]:
    """It also sees what only C++ holds, such as the activations in an autograd graph. glibc's count is exact."""
    try:
        query = ctypes.CDLL(None).mallinfo2
    except (AttributeError, OSError, TypeError):
        return host.process_bytes
    query.restype = _MallocInfo

    def heap() -> int:
        info = query()
        return int(info.mapped + info.used)

    return heap
