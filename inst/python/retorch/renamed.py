"""Where to find the classes that stored files name. Pickles, such as knitr's cache, name them where they once lived."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

# For each module that is gone: the module of today, and the names that it had for its classes.
_MOVED = {
    "retorch.training.modules": ("retorch.classes.modules", {"RList": "RList", "RModule": "RModule"}),
    "retorch.training.team": ("retorch.training.distributed", {"Team": "World"}),
}

# The layers of pt_mlp(), which a file may name without being trusted, and their module of today.
OWN_LAYERS = dict.fromkeys(("TabularMLP", "Numbers", "Levels", "Dense"), "retorch.training.tabular")


def own_layers() -> dict[str, type]:
    return {name: getattr(importlib.import_module(module), name) for name, module in OWN_LAYERS.items()}


class _Alias(ModuleType):
    def __getattr__(self, name: str) -> object:
        module, names = _MOVED[self.__name__]
        if name not in names:
            raise AttributeError(name)
        return getattr(importlib.import_module(module), names[name])


def install() -> None:
    sys.modules.update({name: _Alias(name) for name in _MOVED})
