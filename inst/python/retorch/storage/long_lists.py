"""Pickles an R vector as the list that Python expects, without making that list, which is many times its size."""

from __future__ import annotations

import pickle
import types
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

_BATCH = 1000
_SHORT = 10_000


@dataclass
class Elements:
    """`values`, or with `texts` the places of texts among those, from 1."""

    values: NDArray[Any]
    texts: list[str] | None = None


class _Pickler(pickle._Pickler):
    """The one that is written in Python, since the other takes only real lists."""

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        write, save = self.write, super().save  # type: ignore[attr-defined, misc]
        if type(value) is not Elements:
            save(value, save_persistent_id)
            return
        # To refer back to a text costs more memory than it saves, unless texts repeat.
        self.fast = not value.texts or len(value.texts) > len(value.values) / 4
        write(pickle.EMPTY_LIST)
        for start in range(0, len(value.values), _BATCH):
            write(pickle.MARK)
            for item in value.values[start : start + _BATCH].tolist():
                save(value.texts[item - 1] if value.texts else item, False)
            write(pickle.APPENDS)
        self.fast = False


class Lists:
    """Those of one file. `options` tell torch.save() how to pickle them."""

    def __init__(self) -> None:
        self.options: dict[str, Any] = {}

    def of(self, values: NDArray[Any], texts: list[str] | None = None) -> Any:
        if len(values) <= _SHORT:
            return [texts[place - 1] for place in values] if texts else values.tolist()
        self.options = {"pickle_module": types.SimpleNamespace(__name__="pickle", Pickler=_Pickler)}
        return Elements(values, texts)
