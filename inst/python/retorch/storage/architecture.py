"""A whole model as plain data, which PyTorch's safe loader reads.

PyTorch's own layers, retorch's, and those written in R are built again without running any code. Anything else is
pickled, and opens only with the caller's trust. Each node is a scalar, a tensor, or a list whose first item names its
kind.
"""

from __future__ import annotations

import io
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from retorch import renamed
from retorch.bridge.objects.list_module import RList
from retorch.classes import decorators
from retorch.classes.fields import Field
from retorch.classes.modules import RModule
from retorch.compat import tree_leaves
from retorch.graphs.modules import original_of
from retorch.rvalues import RObject, RValue
from retorch.storage import files, provenance
from retorch.tensors import missing

_AS_THEY_ARE = (type(None), bool, int, float, complex, str, torch.dtype, torch.device, torch.Size)
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS = {"dict": dict, "ordered": OrderedDict}
_OPERATORS = ("relu", "tanh", "sigmoid", "exp", "sin", "cos", "abs", "softmax", "log_softmax", "flatten")

# Takes an R value, and gives its text with the Python objects in it; and the reverse.
Flatten = Callable[[object], Any]
Unflatten = Callable[[str, str, tuple[Any, ...]], Any]


@cache
def _harmless() -> dict[str, Any]:
    """The classes and functions that a file may name."""
    layers = {f"nn.{k}": v for k, v in vars(torch.nn).items() if isinstance(v, type) and issubclass(v, torch.nn.Module)}
    layers["nn.NonDynamicallyQuantizableLinear"] = torch.nn.modules.linear.NonDynamicallyQuantizableLinear
    functions = {
        f"{prefix}.{name}": value
        for prefix, module in (("torch", torch), ("functional", torch.nn.functional))
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_") and (prefix == "functional" or name in _OPERATORS)
        if (getattr(value, "__module__", None) or "").startswith("torch") and not isinstance(value, type)
    }
    layers |= {f"retorch.{name}": cls for name, cls in renamed.own_layers().items()}
    return {**layers, **functions, "RList": RList, "Function": torch.autograd.Function, "idle": _idle}


def _idle(*args: object, **kwargs: object) -> None:
    """Stands in for a hook that only looked on."""


class UnsavableError(Exception):
    """Its text goes on from "since"."""


class Writer:
    def __init__(self, flatten: Flatten, only_observes: Callable[[RValue], bool] | None = None) -> None:
        """A hook whose R function `only_observes` is left out."""
        self._flatten, self._only_observes = flatten, only_observes
        self._field = ""
        self._names = {id(value): name for name, value in _harmless().items()}
        # Holds each object too, so that its id is not used again.
        self._numbers: dict[int, tuple[int, object]] = {}

    def write(self, value: Any) -> Any:
        value = original_of(value) if isinstance(value, torch.nn.Module) else value
        kind = type(value)
        if (mask := missing.of(value)) is not None:
            return ["with_na", value, mask]
        if kind in _AS_THEY_ARE or (isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)):
            return value
        if kind in _SEQUENCES.values():
            return [kind.__name__, *map(self.write, value)]
        if kind in _MAPPINGS.values():
            return ["dict" if kind is dict else "ordered", *([self.write(k), self.write(v)] for k, v in value.items())]
        if kind is bytearray and value:
            return ["bytes", torch.frombuffer(value, dtype=torch.uint8)]
        if id(value) in self._names:
            return ["named", self._names[id(value)]]
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)][0]]
        box = decorators.r_box(value)
        if box is not None and not decorators.describe(value):
            return self._r_function(value, RValue(box))
        number = len(self._numbers)
        self._numbers[id(value)] = (number, value)
        if isinstance(value, type) and "r_spec" in vars(value):
            return ["r_class", number, *self._r_value(vars(value)["r_spec"])]
        if box is not None:
            return ["decorated", number, *self._r_value(value)]
        if isinstance(value, RValue):
            return ["r_value", number, *self._r_value(value)]
        if isinstance(value, torch.nn.Module) and (id(kind) in self._names or isinstance(value, RModule)):
            return ["module", number, self.write(kind), self._state(value.__getstate__())]
        if isinstance(value, RObject) and not any("__new__" in vars(cls) for cls in kind.__mro__[:-1]):
            return ["object", number, self.write(kind), self._state(vars(value))]
        pickled = io.BytesIO()
        torch.save(value, pickled)
        described = value if isinstance(value, type) else kind
        return ["pickled", number, described.__qualname__, torch.frombuffer(pickled.getbuffer(), dtype=torch.uint8)]

    def _state(self, state: dict[str, Any]) -> list[Any]:
        node: list[Any] = ["dict"]
        outer = self._field
        for self._field, value in state.items():
            if self._field != provenance.ATTRIBUTE:
                node.append([self._field, self.write(value)])
        self._field = outer
        return node

    def _r_function(self, function: object, box: RValue) -> list[Any]:
        """One that Python has been given to call, in a way that is not known here."""
        if self._field.endswith("_hooks"):
            if self._only_observes and self._only_observes(box):
                return ["named", "idle"]
            raise UnsavableError("it holds an R function as a hook")
        if hasattr(function, "__wrapped__"):
            raise UnsavableError("it holds an R function in a decorator other than those of gradients and autocast")
        raise UnsavableError(f"it holds an R function that was given to Python as `{self._field}`")

    def _r_value(self, value: object) -> list[Any]:
        text, objects = self._flatten(value)
        return [text, self.write(tuple(objects))]


class Reader:
    def __init__(self, unflatten: Unflatten, device: torch.device | None, trust: bool, name: str) -> None:
        self._unflatten, self._device, self._trust, self._name = unflatten, device, trust, name
        self._numbered: dict[int, Any] = {}

    def read(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        kind, *parts = node
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(self.read, parts))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]((self.read(key), self.read(value)) for key, value in parts)
        if kind == "bytes":
            # The node lets go of them, so that a large value is not held twice.
            return bytearray(node.pop().cpu().numpy())
        if kind == "with_na":
            return missing.with_na(*parts)
        if kind == "named":
            return _harmless()[parts[0]]
        if kind == "again":
            return self._numbered[parts[0]]
        number, first, second = parts
        if kind == "module":
            cls = self.read(first)
            self._numbered[number] = module = torch.nn.Module.__new__(cls)
            cls.__setstate__(module, self.read(second))
            # R unserialises its record in a mark, so none may come from a file.
            vars(module).pop(provenance.ATTRIBUTE, None)
        elif kind == "object":
            cls = self.read(first)
            if not issubclass(cls, RObject):
                raise TypeError(f"{cls} is not written in R")
            self._numbered[number] = instance = object.__new__(cls)
            vars(instance).update(self.read(second))
        elif kind == "pickled":
            self._numbered[number] = self._unpickled(io.BytesIO(second.cpu().numpy()), first)
        else:
            made = self._unflatten(kind, first, self.read(second))
            self._numbered[number] = made if kind in ("r_class", "decorated") else Field(made.value)
        return self._numbered[number]

    def _unpickled(self, pickled: io.BytesIO, what: str) -> Any:
        if self._trust:
            return files.read(pickled, self._device, trust=True)
        if what not in renamed.OWN_LAYERS:
            raise files.needs_trust(self._name, what)
        # Version 2 pickled the network of pt_mlp(). It is read as weights are, and then has to pass as plain data.
        allowed = [set, *renamed.pickled_layers(), *(each for k, each in _harmless().items() if k.startswith("nn."))]
        with torch.serialization.safe_globals(list(set(allowed) - set(torch.serialization.get_safe_globals()))):
            network = files.read(pickled, self._device, trust=False)
        plain = Writer(lambda _: None).write(network)
        if any(leaf == "pickled" for leaf in tree_leaves(plain) if isinstance(leaf, str)):
            raise files.needs_trust(self._name, what)
        return Reader(self._unflatten, self._device, False, self._name).read(plain)
