"""From a batch's inputs to the model's arguments, and from the model's result to its heads."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

from retorch.compat import tree_leaves
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.rvalues import describe
from retorch.tensors.creation import place_of
from retorch.training.checks import AT_ONCE, Checks
from retorch.training.data.batches import Inputs, moved, parts_of

_EMBEDDINGS = (torch.nn.Embedding, torch.nn.EmbeddingBag)

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Caller:
    """Calls a model on inputs as they come, from any device and of any float dtype."""

    def __init__(self, model: torch.nn.Module, checks: Checks = AT_ONCE, device: torch.device | None = None) -> None:
        place, first = place_of(model), first_layer(model)
        self._checks, self._parameters = checks, parameters_of(model)
        self._device, self._precision = device or place.device or CPU, place.precision
        # R data is integer or double by chance, so the layers decide.
        self.has_embedding = any(isinstance(each, _EMBEDDINGS) for each in model.modules())
        self._wants_indices = isinstance(first, _EMBEDDINGS)
        self._wants_column = isinstance(first, torch.nn.Linear)

    def __call__(self, model: torch.nn.Module, inputs: Inputs) -> Any:
        given, named = self.arguments(inputs)
        return logits(as_tensor_again(model(*given, **named), self._device, self._precision))

    def arguments(self, inputs: Inputs) -> Arguments:
        if len(inputs) == 1 and isinstance(only := parts_of(inputs)[0], torch.Tensor):
            name = next(iter(inputs)) if isinstance(inputs, dict) else ""
            is_later = name in self._parameters and name != next(iter(self._parameters))
            return ((), {name: self._lone_input(only)}) if is_later else ((self._lone_input(only),), {})
        if len(inputs) == 1 and isinstance(only, Mapping) and self._parameters.keys() & only.keys():
            inputs = dict(only)
        inputs = moved(inputs, self._device, self._precision)
        return (inputs, {}) if isinstance(inputs, tuple) else self._matched(inputs)

    def _matched(self, inputs: dict[str, Any]) -> Arguments:
        """As R matches arguments: by name first, and then the others in order."""
        named = {name: part for name, part in inputs.items() if name in self._parameters}
        if not named:
            return tuple(inputs.values()), {}
        others = [name for name in inputs if name not in named]
        # Where the model knows most of the names, a stray one must not slip into an optional argument.
        is_mostly_named = len(named) > len(others)
        free = [
            name
            for name, is_required in self._parameters.items()
            if name not in named and (is_required or not is_mostly_named)
        ]
        return (), named | {key: inputs[name] for name, key in zip(others, free + others[len(free) :], strict=False)}

    def _lone_input(self, values: torch.Tensor) -> torch.Tensor:
        if self._wants_indices:
            if values.is_floating_point():
                self._checks.verify((values != values.round()).any(), _refuse_fractions)
                # So that NaN is a valid index until its check is read.
                values = values.nan_to_num(0)
            return moved(values.long(), self._device)  # type: ignore[no-any-return]
        values = moved(values, self._device, self._precision)
        if not self.has_embedding and not values.is_floating_point() and not values.is_complex():
            values = values.to(self._precision)
        return values.unsqueeze(1) if self._wants_column and values.dim() == 1 else values


def first_layer(model: torch.nn.Module) -> torch.nn.Module:
    return first_layer(model[0]) if type(model) is torch.nn.Sequential and len(model) else model


def _refuse_fractions(has_any: float) -> None:
    if has_any:
        raise RetorchError("dtype", "The model begins with an embedding, and its input is not whole numbers.")


def parameters_of(function: Any) -> dict[str, bool]:
    """The names of the arguments of a function or a module, and whether each has to be given."""
    if (declared := getattr(function, "r_arguments", None)) is not None:
        return {name: True for name in declared if name != "..."}
    function = getattr(function, "forward", function)
    # A signature takes as long to read as a small model to run, and those of PyTorch's own layers never change.
    if inspect.ismethod(function) and (function.__module__ or "").startswith("torch.nn.modules."):
        return _parameters_of_method(function.__func__)
    return _parameters_in_signature(function)


@cache
def _parameters_of_method(function: Any) -> dict[str, bool]:
    return dict(list(_parameters_in_signature(function).items())[1:])


def _parameters_in_signature(function: Any) -> dict[str, bool]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {p.name: p.default is p.empty for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def as_tensor_again(result: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """R code that computes with as.numeric() gives a tensor in training, and plain numbers where gradients are off."""
    numbers = result if type(result) is list else [result]
    is_plain = not torch.is_grad_enabled() and numbers and all(type(each) is float for each in numbers)
    return torch.tensor(numbers, dtype=dtype, device=device) if is_plain else result


def logits(output: Any) -> Any:
    """transformers' models give their scores under that name."""
    return output["logits"] if isinstance(output, dict) and "logits" in output else output


def part_of(output: Any, place: int | None) -> Any:
    """One of the tensors in a model's result. A model may give that one alone once it is not training."""
    return output if place is None or isinstance(output, torch.Tensor) else tree_leaves(output)[place]


def heads_of(output: Any, names: list[str], rows: int) -> list[Any]:
    """The part of the model's result for each outcome. `names` is [""] if there is one."""
    if names == [""] or (len(names) == 1 and isinstance(output, torch.Tensor)):
        heads = [output]
    elif isinstance(output, Mapping) and all(name in output for name in names):
        heads = [as_tensor(output[name]) for name in names]
    elif isinstance(output, tuple | list) and len(output) == len(names):
        heads = [as_tensor(getattr(output, name, head)) for name, head in zip(names, output, strict=True)]
    else:
        given = f"a list of {', '.join(map(str, output))}" if isinstance(output, Mapping) else describe(output)
        wanted = ", ".join(f"{name} = ..." for name in names)
        message = f"The outcomes are {', '.join(names)}, but the model returned {given}."
        raise RetorchError("argument", message, f"Let `forward` end in `list({wanted})`.")
    return [with_rows(head, rows) for head in heads] if rows == 1 else heads


def with_rows(output: Any, rows: int) -> Any:
    """A model that ends in squeeze() drops the rows' dimension when there is one row."""
    is_dropped = rows == 1 and isinstance(output, torch.Tensor) and output.shape[:1] != (1,)
    return output.unsqueeze(0) if is_dropped else output


def as_tensor(output: Any) -> torch.Tensor:
    if not isinstance(output, torch.Tensor):
        hint = (
            "Let `forward` end in one tensor, name an outcome for each part, or give `loss` a function that takes it."
        )
        raise RetorchError("argument", f"The model returned {describe(output)}, not a tensor.", hint)
    return output
