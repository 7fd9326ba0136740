"""What one object holds, a level deep, and how to put that back into it. A kind that is not listed here is opaque."""

from __future__ import annotations

import enum
import functools
import sys
import types
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, UntypedStorage, nn
from torch.optim import Optimizer

from retorch import compat
from retorch.conditions import RetorchError
from retorch.rvalues import RValue, RVector
from retorch.storage.provenance import training_counts
from retorch.tensors import element_names, missing

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, torch.layout)
_CONTAINERS = (object, dict, OrderedDict, defaultdict, Counter, list, deque)
_HEAP_TYPE = 1 << 9


def uncacheable(reason: str) -> RetorchError:
    """`reason` ends the sentence "The chunk runs at every knit, since"."""
    return RetorchError("other", f"{reason}.", reason=reason)


class Layout(NamedTuple):
    storage: UntypedStorage
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    def tensor(self) -> Tensor:
        empty = torch.empty(0, dtype=self.dtype, device=self.storage.device)
        return empty.set_(self.storage, self.offset, self.shape, self.stride)


def constant(value: Any) -> str | None:
    """Text for a value that cannot change, or that an installed package defines."""
    if type(value) in _SCALARS or isinstance(value, enum.Enum):
        return repr(value)
    if isinstance(value, types.ModuleType):
        return None if value.__name__ == "__main__" else value.__name__
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) and value.__module__ != "__main__":
        home: Any = sys.modules.get(value.__module__)
        label = f"{value.__module__}.{value.__qualname__}"
        found: object = home
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is value or getattr(home, value.__name__, None) is value:
            return label
    return None


def r_value(value: Any) -> RValue | None:
    """The R function, class or field that `value` stands for."""
    if isinstance(value, RValue):
        return value
    own = vars(value) if isinstance(value, type | types.FunctionType) else {}
    return RValue(own["r_box"]) if "r_box" in own else own.get("r_spec")


def is_dense(value: Any) -> bool:
    is_plain = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
    return is_plain and not (value.is_quantized or value.is_nested or value.is_conj() or value.is_neg())


def layout_of(tensor: Tensor) -> Layout:
    offset = int(tensor.storage_offset())
    return Layout(tensor.untyped_storage(), offset, tuple(tensor.shape), tensor.stride(), tensor.dtype)


def is_fillable(value: Any) -> bool:
    """Whether all that it holds is in its attributes and items, with nothing in slots or in C."""
    return not isinstance(value, type) and _is_plain_class(type(value)) and type(value) is not object


def read(value: Any) -> tuple[Any, ...] | None:
    """Its parts, in tuples. None if it is opaque."""
    if is_dense(value):
        names = element_names.of(value)
        marks = (names and tuple(names), missing.of(value))
        gradient = value.grad if value.is_leaf or value.retains_grad else None
        return layout_of(value), value.requires_grad, gradient, _attributes(value), marks, compat.gradient_hooks(value)
    if is_fillable(value):
        items = value.items() if isinstance(value, dict) else value if isinstance(value, list | deque) else ()
        count = training_counts.get(value) if isinstance(value, nn.Module) else None
        return type(value), _attributes(value), tuple(items), count, _is_scheduled(value)
    if isinstance(value, set):
        return tuple(sorted(value, key=lambda each: constant(each) or ""))
    if isinstance(value, weakref.ref):
        return (value(),)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, types.ModuleType):
        # `r` is reticulate's way to R's variables.
        return tuple(pair for pair in _attributes(value) if pair[0] != "r" and not pair[0].startswith("__"))
    if isinstance(value, type):
        return value.__bases__, tuple(pair for pair in _attributes(value) if not _is_bookkeeping(*pair))
    return _function_parts(value) if isinstance(value, types.FunctionType) else None


def fill(value: Any, parts: tuple[Any, ...]) -> None:
    """The reverse of read(), for a dense tensor, a set, or what is fillable. Pickles name this function."""
    if isinstance(value, Tensor):
        _fill_tensor(value, *parts[:-1])
        return
    if isinstance(value, set):
        value.clear()
        value.update(parts)
        return
    cls, attributes, items, count, is_scheduled = parts
    if type(value) is not cls:
        value.__class__ = cls
    if hasattr(value, "__dict__"):
        vars(value).clear()
        if isinstance(value, Optimizer):
            _wrap_step(value, is_scheduled)
        vars(value).update(attributes)
    if isinstance(value, dict):
        value.clear()
        value.update(dict(items))
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(items)
    if count is not None:
        training_counts[value] = count


def _fill_tensor(
    tensor: Tensor, layout: Layout, requires_grad: bool, gradient: Tensor | None, attributes: Any, marks: Any
) -> None:
    if layout_of(tensor) != layout:
        tensor.data = layout.tensor()
    if tensor.is_leaf:
        tensor.requires_grad_(requires_grad)
    elif gradient is not None:
        tensor.retain_grad()
    tensor.grad = gradient
    vars(tensor).clear()
    vars(tensor).update(attributes)
    if marks[0]:
        element_names.remember(tensor, RVector("double", np.empty(0), names=list(marks[0])))
    missing.with_na(tensor, marks[1])


def _is_plain_class(cls: type) -> bool:
    def is_plain(base: type) -> bool:
        return bool(base.__flags__ & _HEAP_TYPE) and not vars(base).get("__slots__") and "__new__" not in vars(base)

    return all(base in _CONTAINERS or is_plain(base) for base in cls.__mro__)


def _attributes(value: object) -> tuple[tuple[str, Any], ...]:
    own = getattr(value, "__dict__", {})
    left_out = (*compat.OPTIMIZER_NOTES, "step") if _is_scheduled(value) else compat.OPTIMIZER_NOTES
    return tuple((name, own[name]) for name in sorted(own) if name not in left_out)


def _is_scheduled(value: object) -> bool:
    return isinstance(value, Optimizer) and compat.is_step_of_scheduler(vars(value).get("step"))


def _wrap_step(optimizer: Optimizer, is_scheduled: bool) -> None:
    """Constructors wrap step(), for hooks and for a scheduler, in closures that cannot be pickled."""
    Optimizer.__init__(optimizer, [torch.zeros(0)], {})
    optimizer.param_groups = []
    if is_scheduled:
        torch.optim.lr_scheduler.StepLR(optimizer, 1)
    step = vars(optimizer).get("step")
    vars(optimizer).clear()
    vars(optimizer).update({"step": step} if step else {})


def _is_bookkeeping(name: str, member: object) -> bool:
    return isinstance(member, types.GetSetDescriptorType) or name in ("_abc_impl", "__slotnames__", "__annotations__")


def _function_parts(function: types.FunctionType) -> tuple[Any, ...]:
    def flat(code: types.CodeType) -> tuple[Any, ...]:
        inner = tuple(flat(each) if isinstance(each, types.CodeType) else each for each in code.co_consts)
        names.extend(code.co_names)
        return code.co_code, code.co_names, inner

    names: list[str] = []
    code = flat(function.__code__)
    is_installed = function.__globals__.get("__name__") not in (None, "__main__")
    used = {} if is_installed else {name: function.__globals__[name] for name in names if name in function.__globals__}
    if "r" in used:
        raise uncacheable(f"the Python function {function.__name__}() reads R's variables")
    cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
    return code, function.__defaults__, function.__kwdefaults__, cells, tuple(used.items())
