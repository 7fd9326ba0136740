"""What the numbers in a data set stand for. R reads it back, to code other data as the training data was."""

from __future__ import annotations

import json
from dataclasses import dataclass, field


@dataclass
class Coding:
    """Of one part: its name, its levels if it was a factor, and its column names if it had them."""

    name: str = ""
    levels: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    is_ordered: bool = False
    is_survival: bool = False


def read(text: str) -> list[Coding]:
    return [Coding(**each) for each in json.loads(text)]
