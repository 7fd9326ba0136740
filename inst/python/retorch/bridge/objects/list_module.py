"""The module that stands for an R list in a field. Stored files name it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, ClassVar

import torch


class RList(torch.nn.Module):
    """An R list that holds Python objects. It registers layers and parameters as ModuleList and ModuleDict would.

    A new method without an underscore would change the key of an element of that name.
    """

    # How often Python code has replaced an element of any of them.
    _r_replacements: ClassVar[int] = 0

    def __init__(self, names: list[str], items: list[Any]) -> None:
        super().__init__()
        self._r_names: list[str] = []
        self._r_keys: list[str] = []
        counts = Counter(names)
        for name, item in zip_longest(names, items):
            self._r_append(name, item, is_unique=counts[name] == 1)

    def __len__(self) -> int:
        return len(self._r_keys)

    def __getitem__(self, key: int | str) -> Any:
        return getattr(self, self._r_keys[self._r_names.index(key) if isinstance(key, str) else key])

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, key) for key in self._r_keys)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "training" and name in vars(self).get("_r_keys", ()):
            RList._r_replacements += 1
        super().__setattr__(name, value)

    def as_r_list(self) -> tuple[list[str], list[Any]]:
        return self._r_names, list(self)

    def _r_append(self, name: str | None, item: Any, is_unique: bool = True) -> None:
        # A name that Module or another element has taken cannot be an attribute.
        is_usable = name and is_unique and "." not in name and not (name.isdigit() or hasattr(self, name))
        self._r_keys.append(name if name and is_usable else str(len(self)))
        self._r_names.extend([] if name is None else [name])
        super().__setattr__(self._r_keys[-1], item)

    def _r_replace(self, index: int, item: Any) -> None:
        super().__setattr__(self._r_keys[index], item)
