"""Finds the signature of any callee, once."""

from __future__ import annotations

import inspect
import re
import sys
import types
import weakref
from dataclasses import replace
from functools import cache, reduce
from typing import Any

import torch

from retorch import compat
from retorch.bridge.signatures import hints, schemas, table, wants
from retorch.bridge.signatures.overloads import Overload, Parameter, Signature
from retorch.bridge.signatures.wants import Want

_NATIVE_DEVICES = re.compile(r"torch\.(cuda|xpu|mps|mtia|accelerator)(\..*)?")
_BITWISE = re.compile(r"bitwise|shift|__[ri]?(and|or|xor)__")
_OPERATORS = re.compile(r"__[ri]?(add|sub|mul|div|truediv|floordiv|mod|pow|matmul|eq|ne|lt|le|gt|ge)__")
_KEEPS_DIGITS = re.compile(
    r"_*([ri]?(add|sub)|subtract|[nl]e|eq|[lg]t|ge|(index_|masked_)?fill|(new_)?full(_like)?|linspace|where|setitem)_*"
)
_DENSITIES = ("log_prob", "cdf", "icdf")
_ANYTHING = Overload(rest=("...", wants.by_name("")))
_SCRIPTED = Signature([Overload(rest=("...", wants.by_name("") | wants.TENSOR))])
_DATA_NAMES = re.compile(r"[xyXY]\d?|(.*_)?(data|inputs?|targets?|labels)")

# Weak, so that a closure or a class that is gone does not stay alive here with all that it holds.
_by_function: weakref.WeakKeyDictionary[Any, dict[bool, Signature]] = weakref.WeakKeyDictionary()


def signature_of(callee: Any) -> Signature:
    kind = type(callee)
    if kind is types.BuiltinFunctionType and isinstance(callee.__self__, torch.Tensor):
        return _tensor_method(callee.__name__)
    if (kind is types.BuiltinFunctionType or kind is types.FunctionType) and (known := _by_function.get(callee)):
        return known.get(False) or _discover(callee)
    if kind is torch.fx.proxy.Attribute:
        return signature_of(getattr(torch.empty(0), callee.attr, print))
    if isinstance(callee, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return _SCRIPTED
    if isinstance(callee, torch.nn.Module):
        # The input of a Sequential is the input of its first layer.
        while type(callee) is torch.nn.Sequential and len(callee):
            callee = callee[0]
        callee = getattr(callee, "forward", callee)
    elif not (inspect.isroutine(callee) or isinstance(callee, type) or compat.schemas_of(callee)):
        callee = callee if hasattr(callee, "__wrapped__") or hasattr(callee, "func") else callee.__call__
    is_bound = isinstance(callee, types.MethodType)
    function = callee.__func__ if is_bound else callee
    try:
        known = _by_function.setdefault(function, {})
    except TypeError:
        known = {}
    if is_bound not in known:
        known[is_bound] = _discover(callee)
    return known[is_bound]


def is_decorated(method: object) -> bool:
    """A decorator copies the attributes of a method. One that is written in R wraps only a stand-in of its own."""
    return hasattr(method, "__wrapped__") and not hasattr(method.__wrapped__, "is_for_fx")


@cache
def _tensor_method(name: str) -> Signature:
    overloads = table.SIGNATURES.get(f"Tensor.{name}") or schemas.aten_overloads(name, is_method=True)
    if not overloads and _OPERATORS.fullmatch(name):
        overloads = table.OPERATOR
    keeps_digits = bool(_KEEPS_DIGITS.fullmatch(name))
    return Signature(overloads or [_ANYTHING], integer_only=_keeps_dtype(name), keeps_digits=keeps_digits)


def _keeps_dtype(name: str) -> bool:
    return bool(_BITWISE.search(name)) or (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")


def _discover(callee: Any) -> Signature:
    if forms := compat.schemas_of(callee):
        return Signature(schemas.from_schemas(forms) or [_ANYTHING])
    owner = getattr(callee, "__self__", None)
    module = getattr(callee, "__module__", None) or type(owner).__module__
    name = getattr(callee, "__name__", "")
    is_torch = module.partition(".")[0] == "torch"
    if isinstance(owner, torch.Tensor) and (
        f"Tensor.{name}" in table.SIGNATURES or "TensorBase" in callee.__qualname__
    ):
        return _tensor_method(name)
    qualified = getattr(callee, "__qualname__", name) if inspect.ismethod(callee) else name

    # A transform such as grad() takes the name of the R function that it wraps.
    overloads = table.TAKES_TENSORS if module == "retorch.bridge.calls.callbacks" else None
    if is_torch:
        overloads = table.SIGNATURES.get(qualified)
        if compat.is_legacy_constructor(callee):
            overloads = table.LEGACY_CONSTRUCTOR
        elif not overloads and isinstance(callee, types.BuiltinFunctionType):
            overloads = schemas.aten_overloads(name, is_method=False)
    is_layer = isinstance(owner, torch.nn.Module) or (isinstance(callee, type) and issubclass(callee, torch.nn.Module))
    kind = callee if isinstance(callee, type) else type(owner)
    # Those of other libraries take what PyTorch's own do.
    is_distribution = issubclass(kind, torch.distributions.Distribution) and (kind is callee or name in _DENSITIES)
    home = module if is_torch else "torch.distributions" if is_distribution else None
    return Signature(
        overloads or [_from_python(callee, qualified, home)],
        uses_torch=is_torch or is_layer or is_distribution or _imports_torch(callee, module),
        is_torch=is_torch,
        native_devices=bool(_NATIVE_DEVICES.fullmatch(module)),
        integer_only=is_torch and _keeps_dtype(name),
        keeps_digits=is_torch and bool(_KEEPS_DIGITS.fullmatch(name)),
    )


def knows_torch(value: object) -> bool:
    """Whether its class was written with tensors in mind."""
    kind = type(value)
    is_torchs = isinstance(value, torch.nn.Module) or hasattr(kind, "__torch_function__")
    # For the functions of some versions of Cython, it is a descriptor.
    module = str(kind.__module__)
    return is_torchs or (not module.startswith("retorch.") and _imports_torch(kind, module))


def _imports_torch(callee: Any, module: str) -> bool:
    namespace = getattr(callee, "__globals__", None) or getattr(sys.modules.get(module), "__dict__", {})
    return any(
        value is torch.Tensor or (isinstance(value, types.ModuleType) and value.__name__.partition(".")[0] == "torch")
        for value in list(namespace.values())
    )


def _from_python(callee: Any, qualified: str, torch_module: str | None) -> Overload:
    if inspect.isfunction(callee):
        callee = compat.without_boolean_dispatch(callee)
    overload = replace(_ANYTHING, positional=[], keywords={})
    # The names and the defaults of an R method say nothing of types.
    if hasattr(callee, "r_spec") and inspect.isroutine(callee):
        callee = lambda *args, **kwargs: None  # noqa: E731
    # A constructor that takes *args or **kwargs hands them on to its parent's.
    sources = [callee]
    if isinstance(callee, type):
        sources += [parent for parent in callee.__mro__[1:-1] if "__init__" in vars(parent)]
    for source in sources:
        try:
            parameters = inspect.signature(source).parameters.values()
        except (TypeError, ValueError):
            overload.positional = overload.positional or _from_docstring(source)
            break
        namespace = getattr(sys.modules.get(getattr(source, "__module__", None) or ""), "__dict__", {})
        takes_positions = not overload.positional
        for parameter in parameters:
            if parameter.kind == parameter.VAR_KEYWORD:
                continue
            want = _parameter(parameter, namespace, qualified, torch_module)
            if parameter.kind == parameter.VAR_POSITIONAL:
                overload.rest = (parameter.name, want)
            elif parameter.kind != parameter.KEYWORD_ONLY and takes_positions:
                overload.positional.append((parameter.name, want))
            elif parameter.name not in dict(overload.positional):
                overload.keywords.setdefault(parameter.name, want)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return overload


def _from_docstring(callee: Any) -> list[Parameter]:
    """A function written in C often has no signature, but starts its docstring with one."""
    line = re.match(r"\s*[\w.]+\(([\w\s,]*)[=)*/]", str(getattr(callee, "__doc__", "")))
    return [(name, wants.by_name(name)) for name in re.findall(r"\w+", line[1])] if line else []


def _parameter(parameter: inspect.Parameter, namespace: dict[str, Any], callee: str, torch_module: str | None) -> Want:
    name, guess = parameter.name, wants.by_name(parameter.name)
    if torch_module and (known := table.parameter(callee, name)):
        return known
    if guess.device or guess.dtype or guess.role:
        return guess
    declared = wants.OPEN
    if parameter.annotation is not parameter.empty:
        declared = hints.from_annotation(parameter.annotation, namespace)
    shown = hints.from_default(parameter.default)
    # PyTorch's Optional[BroadcastingList2[int]] evaluates to None, and so says nothing.
    if (declared.open or declared == Want()) and not (declared.number or declared.item or declared.tensor):
        return _undeclared(name, shown, namespace, callee, torch_module)

    if shown == wants.FLOAT or (declared.integer and guess == wants.FLOAT | wants.OPEN and not torch_module):
        declared = replace(declared, integer=False, real=True)
    elif declared.integer and declared.real and (shown.integer or guess.item):
        declared = replace(declared, leans_integer=True)
    if declared.item and declared.item.open and guess.item:
        declared = replace(declared, item=guess.item)
    if declared.item and declared.item.integer and parameter.default is not None:
        declared = replace(declared, optional=bool(re.search("None|Optional", str(parameter.annotation))))
    if declared.mapping and guess.mapping and not (declared.entry and not declared.entry.open):
        declared = replace(declared, entry=guess.entry, int_keys=declared.int_keys or guess.int_keys)
    if declared.text and guess.path:
        declared = replace(declared, path=True)
    if declared.tensor and not declared.role and torch_module:
        declared = replace(declared, role=table.tensor_role(callee, name))
    return declared


def _undeclared(name: str, shown: Want, namespace: dict[str, Any], callee: str, torch_module: str | None) -> Want:
    guess = wants.by_name(name)
    if torch_module:
        # PyTorch's thin wrappers keep the name and the parameters of the operator that they wrap.
        in_schemas = [
            want
            for overload in schemas.aten_overloads(callee.rpartition(".")[2], is_method=False)
            for known, want in (*overload.positional, *overload.keywords.items())
            if known == name
        ]
        if in_schemas:
            return replace(reduce(Want.__or__, in_schemas, Want(integer=shown.integer)), optional=True)
        if torch_module.startswith("torch.distributions") and not guess.item:
            return wants.FLOAT | wants.OPERAND | wants.OPEN
    holds_data = callee.endswith(".forward") or (bool(_DATA_NAMES.fullmatch(name)) and "torch" in namespace)
    if holds_data and not (shown.number or guess.item):
        return guess | wants.TENSOR
    if shown.number or shown.item:
        keeps_guess = shown.integer and guess.real
        return guess if keeps_guess else shown | wants.OPEN
    return guess
