"""A compiled module: a twin that shares every weight, field and hook with the original, and differs in forward()."""

from __future__ import annotations

import functools
from typing import Any

import torch

from retorch import recording
from retorch.entry_points import entry_point
from retorch.graphs.cache import Cache


@entry_point()
def compiled(module: torch.nn.Module, backend: str = "eager") -> torch.nn.Module:
    module = original_of(module)
    cls, cache = type(module), Cache(backend)

    def guarded_forward(*args: Any, **kwargs: Any) -> Any:
        if recording.recorder:
            recording.recorder.see_module(module)
        return module.forward(*args, **kwargs)

    @functools.wraps(cls.forward)
    def forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        # A slice of a Sequential has this class too.
        is_twin = vars(self) is vars(module)
        return cache.call(guarded_forward, *args, **kwargs) if is_twin else cls.forward(self, *args, **kwargs)

    def reduce(self: torch.nn.Module, protocol: int) -> Any:
        """Copies and pickles are of the original's class."""
        return object.__new__, (cls,), self.__getstate__()

    def shown(self: torch.nn.Module) -> str:
        return cls.__repr__(self) + (f"\nIt runs in R at every call, since {cache.cause}." if cache.cause else "")

    # In a tuple, or the class would take the original for a method.
    members = {"forward": forward, "__reduce_ex__": reduce, "__repr__": shown, "_compiled": (module, cache)}
    members["__module__"] = __name__
    twin: torch.nn.Module = object.__new__(type(cls)(cls.__name__, (cls,), members))  # type: ignore[misc]
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def original_of(module: torch.nn.Module) -> torch.nn.Module:
    original: torch.nn.Module = getattr(type(module), "_compiled", (module,))[0]
    return original if vars(original) is vars(module) else module


def cache_of(twin: torch.nn.Module) -> Cache:
    cache: Cache = vars(type(twin))["_compiled"][1]
    return cache
