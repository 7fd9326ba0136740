"""What R may call. Each function is declared where it is defined, with the traits that decide how it is called."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class EntryPoint:
    function: Callable[..., Any]
    # A second run cannot be told from the first, so it may be tried again when memory has run out.
    repeatable: bool = False
    # It converts all but its first argument itself, and needs to know which containers R holds by reference.
    raw_arguments: bool = False
    # It looks at values to follow R's rules, and gives a tensor whatever it finds. A trace records it whole.
    reads_values: bool = False
    # It reads one attribute, and tells a trace so itself. Of other calls, a trace guards the arguments whole.
    reads_attribute: bool = False
    # Its result is a new object, which a trace need not guard.
    makes_object: bool = False
    # It may push or pop a dispatch mode, so it must not run inside one of retorch's.
    switches_modes: bool = False


declared: dict[Callable[..., Any], EntryPoint] = {}


def entry_point(**traits: bool) -> Callable[[_F], _F]:
    def declare(function: _F) -> _F:
        declared[function] = EntryPoint(function, **traits)
        return function

    return declare


@cache
def find(path: str) -> EntryPoint:
    """`path` says where to import it from, as in "tensors.indexing.get", and nothing more."""
    module, _, name = path.rpartition(".")
    return declared[getattr(importlib.import_module(f"retorch.{module}"), name)]
