"""What Python prints during a call from a report's chunk. R replays it, so that the chunk's options apply."""

from __future__ import annotations

import re
import sys
from itertools import groupby
from operator import itemgetter
from typing import Any, TextIO

from retorch.entry_points import entry_point

MOST_CHARACTERS = 1_000_000
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

is_wanted = False
_written: list[tuple[str, str]] = []
_room = 0


class _Stream:
    """A logger may keep it, so outside a call it passes everything on."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.real: TextIO = getattr(sys, name)

    def write(self, text: str) -> int:
        global _room
        if getattr(sys, self._name) is not self:
            return self.real.write(text)
        if _room > 0:
            _room -= len(text)
            _written.append((self._name, text if _room > 0 else text[:_room] + "\n... and more\n"))
        return len(text)

    def isatty(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


_streams = {name: _Stream(name) for name in ("stdout", "stderr")}


@entry_point()
def want(wish: bool) -> bool:
    global is_wanted
    before, is_wanted = is_wanted, wish
    return before


def begin() -> bool:
    """False in a call within a call."""
    global _room
    if sys.stdout is _streams["stdout"]:
        return False
    for name, stream in _streams.items():
        if getattr(sys, name) is not stream:
            stream.real = getattr(sys, name)
        setattr(sys, name, stream)
    _room = MOST_CHARACTERS
    return True


def end() -> tuple[tuple[str, str], ...]:
    """The runs of text, each with the name of its stream."""
    for name, stream in _streams.items():
        if getattr(sys, name) is stream:
            setattr(sys, name, stream.real)
    runs = [(name, _clean("".join(text for _, text in run))) for name, run in groupby(_written, itemgetter(0))]
    _written.clear()
    return tuple(run for run in runs if run[1].strip() or run[0] == "stdout")


def _clean(text: str) -> str:
    """A line that is redrawn is a progress bar."""
    lines = _ANSI.sub("", text).replace("\r\n", "\n").split("\n")
    return "\n".join(line for line in lines if "\r" not in line)
