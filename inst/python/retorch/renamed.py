"""Where to find the classes that stored files name. Pickles, such as knitr's cache, name them where they once lived."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType

_RELEASED_MLP, _MLP = "retorch.training.tabular", "retorch.models.tabular"
_PICKLED_LAYERS = ("TabularMLP", "Numbers", "Levels", "Dense")
# The layers of pt_mlp(), which a file may name without being trusted.
OWN_LAYERS = (*_PICKLED_LAYERS, "Projection", "LinearModel", "Calibration")

# The module and the name of today, for each class or function that has moved.
_MOVED = {
    "retorch.classes.modules.RList": "retorch.bridge.objects.list_module.RList",
    "retorch.training.coding.Coding": "retorch.training.data.coding.Coding",
    "retorch.training.datasets.Arrays": "retorch.training.data.datasets.Arrays",
    "retorch.training.datasets.FromR": "retorch.training.data.datasets.FromR",
    "retorch.training.distributed.World": "retorch.training.distributed.world.World",
    "retorch.training.modules.RList": "retorch.bridge.objects.list_module.RList",
    "retorch.training.modules.RModule": "retorch.classes.modules.RModule",
    "retorch.training.passes.Pass": "retorch.training.data.passes.Pass",
    "retorch.training.sending.arrived": "retorch.storage.sending.arrived",
    "retorch.training.sources.Source": "retorch.training.data.sources.Source",
    "retorch.training.team.Team": "retorch.training.distributed.world.World",
    **{f"{_RELEASED_MLP}.{name}": f"{_MLP}.{name}" for name in _PICKLED_LAYERS},
}
# These set their `__getattr__` themselves.
_STILL_THERE = {"retorch.classes.modules", "retorch.training.distributed"}


def own_layers() -> dict[str, type]:
    return {name: getattr(importlib.import_module(_MLP), name) for name in OWN_LAYERS}


def pickled_layers() -> list[tuple[type, str]]:
    """Those that a fit of version 2 has, each with its name there."""
    return [(own_layers()[name], f"{_RELEASED_MLP}.{name}") for name in _PICKLED_LAYERS]


def finder(module: str) -> Callable[[str], object]:
    """The `__getattr__` of a module that has lost a class."""

    def find(name: str) -> object:
        if f"{module}.{name}" not in _MOVED:
            raise AttributeError(name)
        return pkgutil.resolve_name(_MOVED[f"{module}.{name}"])

    return find


def install() -> None:
    for name in {each.rpartition(".")[0] for each in _MOVED} - _STILL_THERE:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name])["__getattr__"] = finder(name)
