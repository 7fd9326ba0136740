"""The tie between an R list and the dict or list of Python's that it shows."""

from __future__ import annotations

from operator import is_
from typing import Any


class Link:
    def __init__(self, source: Any, seen: Any = None) -> None:
        self.source = source
        # What the R list holds, as the very objects that it was made from.
        self.seen: Any = seen if seen is not None else list(source) if isinstance(source, list) else dict(source)

    def is_current(self) -> bool:
        if isinstance(self.source, list):
            return len(self.source) == len(self.seen) and all(map(is_, self.source, self.seen))
        return list(self.source) == list(self.seen) and all(map(is_, self.source.values(), self.seen.values()))
