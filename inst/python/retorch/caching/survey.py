"""Numbers every Python object that a chunk can reach, and takes its fingerprint.

The order depends on the objects alone. So where two knits find the same fingerprints, a number means the same object.
"""

from __future__ import annotations

import hashlib
import io
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retorch.caching import contents
from retorch.caching.contents import uncacheable
from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.rvalues import RValue


@entry_point()
class Survey:
    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        # Of the objects that were there before the chunk.
        self.fingerprints: list[bytes] = []

    def add(self, values: Iterable[Any]) -> tuple[RValue, ...]:
        """Gives the R values that were met on the way, in which R has to look further."""
        found, pending = [], list(values)
        while pending:
            value = pending.pop()
            if isinstance(value, tuple | frozenset):
                pending += value
            elif id(value) not in self.numbers and contents.constant(value) is None:
                self.numbers[id(value)] = len(self.objects)
                self.objects.append(value)
                if (held := contents.r_value(value)) is not None:
                    found.append(held)
                else:
                    pending += contents.read(value) or ()
        return tuple(found)

    def name(self, value: Any) -> Any:
        if isinstance(value, tuple | frozenset):
            return [self.name(each) for each in value]
        return contents.constant(value) or self.numbers.get(id(value))

    def fingerprint(self, value: Any) -> bytes:
        if isinstance(value, torch.UntypedStorage):
            return str(value.device).encode() + hashlib.sha256(bytes_of(value).data).digest()
        if isinstance(value, torch.Tensor) and not value.is_leaf:
            raise uncacheable("it uses a tensor with a graph that an earlier chunk has made")
        parts = () if contents.r_value(value) is not None else contents.read(value)
        return hashlib.sha256(_pickled(value) if parts is None else repr(self.name(parts)).encode()).digest()

    def changed(self) -> list[Any]:
        pairs = zip(self.objects, self.fingerprints, strict=False)
        return [value for value, before in pairs if self.fingerprint(value) != before]


def bytes_of(storage: torch.UntypedStorage) -> NDArray[np.uint8]:
    if storage.device.type == "meta":
        return np.zeros(storage.nbytes(), np.uint8)
    whole = contents.Layout(storage, 0, (storage.nbytes(),), (1,), torch.uint8)
    return whole.tensor().to(CPU).numpy()


def _pickled(value: object) -> bytes:
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    buffer = io.BytesIO()
    try:
        torch.save(value, buffer)
    except Exception as error:
        raise uncacheable(f"it uses a {type(value).__name__}, whose state cannot be read") from error
    return buffer.getvalue()


@entry_point()
def add(survey: Survey, objects: list[Any], with_main: bool) -> tuple[RValue, ...]:
    return survey.add([*objects, sys.modules["__main__"] if with_main else None])


@entry_point()
def seal(survey: Survey, roots: list[Any]) -> str:
    """Takes the fingerprints, and gives one for the whole. `roots` are the objects that R refers to."""
    survey.fingerprints = [survey.fingerprint(each) for each in survey.objects]
    return hashlib.sha256(repr((survey.name(tuple(roots)), survey.fingerprints)).encode()).hexdigest()


@entry_point()
def add_gained(survey: Survey) -> tuple[RValue, ...]:
    """Adds what the chunk has put into the earlier objects."""
    return survey.add([contents.read(each) for each in survey.objects if contents.r_value(each) is None])
