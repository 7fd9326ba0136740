"""What the numbers in a data set stand for. R reads it back, to code other data as the training data was."""

from __future__ import annotations

import json
import re
import unicodedata
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from retorch.entry_points import entry_point
from retorch.rvalues import ROther

# A number as R writes it under any `OutDec` and `scipen`. "007" and "1.10" are not, and may be codes of their own.
_R_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)([.,][0-9]*[1-9])?(e[-+][0-9]{2,3})?")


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


def spelling(text: str) -> str | Decimal:
    """What is left of a level without its case, its spacing and its Unicode form. No locale has a say in it."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    if _R_NUMBER.fullmatch(folded.strip()):
        return Decimal(folded.replace(",", "."))
    return "".join(each for each in folded if not each.isspace() and unicodedata.category(each) != "Cf")


@entry_point()
def spellings(levels: str | ROther) -> Any:
    """For each of an R character vector, the place of the first that has its spelling."""
    firsts: dict[str | Decimal, int] = {}
    texts = [levels] if isinstance(levels, str) else levels.value
    return np.array([firsts.setdefault(spelling(text), place) for place, text in enumerate(texts)], np.float64)
