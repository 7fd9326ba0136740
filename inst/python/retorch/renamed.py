"""Where to find the classes that stored files name. Pickles, such as knitr's cache, name them where they once lived."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType

# The module and the name of today, for each class that has moved.
_MOVED = {
    "retorch.classes.modules.RList": "retorch.bridge.objects.list_module.RList",
    "retorch.training.modules.RList": "retorch.bridge.objects.list_module.RList",
    "retorch.training.modules.RModule": "retorch.classes.modules.RModule",
    "retorch.training.team.Team": "retorch.training.distributed.World",
}
_GONE = ("retorch.training.modules", "retorch.training.team")

# The layers of pt_mlp(), which a file may name without being trusted, and their module of today.
OWN_LAYERS = dict.fromkeys(("TabularMLP", "Numbers", "Levels", "Dense"), "retorch.training.tabular")


def own_layers() -> dict[str, type]:
    return {name: getattr(importlib.import_module(module), name) for name, module in OWN_LAYERS.items()}


def finder(module: str) -> Callable[[str], object]:
    """The `__getattr__` of a module that has lost a class."""

    def find(name: str) -> object:
        if f"{module}.{name}" not in _MOVED:
            raise AttributeError(name)
        return pkgutil.resolve_name(_MOVED[f"{module}.{name}"])

    return find


def install() -> None:
    for name in _GONE:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name])["__getattr__"] = finder(name)
