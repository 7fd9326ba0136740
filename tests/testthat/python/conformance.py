"""PyTorch's own samples as R source text, with every int a double and every tuple a c(), and a judge of the results."""

import copy
import math
import random
import warnings
from functools import reduce

import torch
from layer_samples import EXTRA_LAYERS, NOT_LAYERS
from torch.utils._pytree import tree_map

UNINITIALISED = ("empty", "resize")
R_KEYWORDS = {"in", "function", "repeat", "if", "else"}


class Case:
    """`code` is R. It reaches Python objects as `object(i)`."""

    def __init__(self, name):
        self.name = name
        self.objects = []
        self.code = ""
        self.expected = None

    def object(self, index):
        return self.objects[index]

    def spell(self, value):
        if value is None:
            return "NULL"
        if isinstance(value, bool):
            return "TRUE" if value else "FALSE"
        if isinstance(value, int):
            return str(value) if abs(value) <= 2**53 else f'bit64::as.integer64("{value}")'
        if isinstance(value, float):
            return value.hex() if math.isfinite(value) else {"inf": "Inf", "-inf": "-Inf", "nan": "NaN"}[str(value)]
        if isinstance(value, complex):
            return f"complex(real = {self.spell(value.real)}, imaginary = {self.spell(value.imag)})"
        if isinstance(value, str):
            return f'"{value}"'
        if type(value) in (tuple, list, torch.Size):
            is_vector = all(type(item) is float or (type(item) is int and abs(item) <= 2**53) for item in value) or {
                *map(type, value)
            } == {bool}
            return f"{'c' if is_vector else 'list'}({', '.join(map(self.spell, value))})"
        self.objects.append(value)
        return f"object({len(self.objects) - 1})"

    def arguments(self, args, kwargs):
        return ", ".join([*map(self.spell, args), *(f"`{key}` = {self.spell(item)}" for key, item in kwargs.items())])

    def reseed(self):
        torch.manual_seed(0)

    def agrees(self, state):
        return same(state, self.expected, values=not any(word in self.name for word in UNINITIALISED))


def same(got, expected, values=True):
    if isinstance(expected, torch.Tensor):
        if not isinstance(got, torch.Tensor) or (got.dtype, got.shape) != (expected.dtype, expected.shape):
            return False
        if not values or got.is_meta:
            return True
        got, expected = (
            torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in map(dense, (got, expected))
        )
        return torch.allclose(got.double(), expected.double(), rtol=1e-5, atol=1e-6, equal_nan=True)
    if isinstance(expected, dict):
        return list(got) == list(expected) and same(list(got.values()), list(expected.values()), values)
    if isinstance(expected, tuple | list):
        got = got if isinstance(got, tuple | list) else [got]
        return len(got) == len(expected) and all(same(*pair, values) for pair in zip(got, expected, strict=True))
    return got == expected or (got != got and expected != expected)


def dense(tensor):
    return tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()


def twin(value):
    """A copy that an in-place call may change. Other calls share their inputs, strides and all."""
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, value)


def quietly(function):
    def quiet(*args):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*args)

    return quiet


def path_in_r(path):
    return "$".join(f"`{part}`" if part in R_KEYWORDS or part.startswith("_") else part for part in path.split("."))


@quietly
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def operator_count():
    return len(operators())


@quietly
def operator_cases(index, per_form):
    """The samples of one operator as a function, a method and an in-place method, in float32 and int64."""
    op, cases = operators()[index], []
    supported = op.supported_dtypes("cpu")
    dtypes = [dtype for dtype in (torch.float32, torch.int64) if dtype in supported] or sorted(supported, key=str)[:1]
    function = reduce(lambda owner, part: getattr(owner, part, None), op.name.split("."), torch)
    for dtype in dtypes:
        torch.manual_seed(index)
        try:
            samples = list(op.sample_inputs("cpu", dtype))
        except Exception:
            continue
        if per_form and len(samples) > per_form:
            samples = random.Random(index).sample(samples, per_form)
        for sample in samples:
            forms = [None] if callable(function) else []
            if isinstance(sample.input, torch.Tensor):
                forms += [name for name in (op.name, op.name + "_") if callable(getattr(torch.Tensor, name, None))]
            cases += filter(None, (operator_case(op, function, method, sample, dtype) for method in forms))
    return tuple(cases)


def operator_case(op, function, method, sample, dtype):
    case = Case(op.name)
    mutates = (method or "").endswith("_") or sample.kwargs.get("inplace") or "norm" in op.name or "embed" in op.name
    fresh = twin if mutates else copy.copy
    args, kwargs = [sample.input, *sample.args], sample.kwargs
    if dtype == torch.int64:
        # R has one spelling for 2 and 2.0, and beside integers it means the int.
        args, kwargs = tree_map(lambda v: int(v) if type(v) is float and v.is_integer() else v, (args, kwargs))
    try:
        case.reseed()
        own_args, own_kwargs = fresh(args), fresh(kwargs)
        callee = getattr(own_args.pop(0), method) if method else function
        case.expected = callee(*own_args, **own_kwargs)
    except Exception:
        return None  # not a call that Python can make by this name either
    args, kwargs = fresh(args), fresh(kwargs)
    head = f"{case.spell(args.pop(0))}${path_in_r(method)}" if method else f"torch${path_in_r(op.name)}"
    case.code = f"{head}({case.arguments(args, kwargs)})"
    return case


def layer_names():
    classes = {name: value for name, value in vars(torch.nn).items() if isinstance(value, type)}
    return sorted(name for name, cls in classes.items() if issubclass(cls, torch.nn.Module) and name not in NOT_LAYERS)


@quietly
def layer_cases(name, per_form):
    """Builds a layer and runs it. The result is its state and its output."""
    from torch.testing._internal.common_modules import module_db

    cls = getattr(torch.nn, name)
    samples = list(EXTRA_LAYERS.get(name, []))
    for info in (info for info in module_db if info.module_cls is cls):
        torch.manual_seed(0)
        for each in info.module_inputs_func(
            info, device="cpu", dtype=torch.float32, requires_grad=False, training=True
        ):
            build, run = each.constructor_input, each.forward_input
            build.kwargs.pop("_random_samples", None)  # always float64, which a float32 input rejects
            samples.append((build.args, build.kwargs, run.args, run.kwargs))
    if per_form and len(samples) > per_form:
        samples = random.Random(name).sample(samples, per_form)
    return tuple(layer_case(name, *sample) for sample in samples)


def layer_case(name, args, kwargs, inputs, input_kwargs):
    case = Case(name)
    case.reseed()
    layer = getattr(torch.nn, name)(*copy.deepcopy(args), **copy.deepcopy(kwargs))
    output = None if inputs is None else layer(*twin(inputs), **twin(input_kwargs))
    case.expected = [layer.state_dict(), output]
    run = "NULL" if inputs is None else f"layer({case.arguments(twin(inputs), twin(input_kwargs))})"
    case.code = f"layer <- nn${name}({case.arguments(args, kwargs)}); output <- {run}; list(layer$state_dict(), output)"
    return case
