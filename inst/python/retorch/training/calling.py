"""From a batch to the model's arguments and the target, and from the model's result to a tensor."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.rvalues import describe
from retorch.tensors.creation import place_of
from retorch.training.sources import moved

_TARGET_NAMES = ("y", "labels", "label", "target", "targets")
_EMBEDDINGS = (torch.nn.Embedding, torch.nn.EmbeddingBag)

Inputs = tuple[Any, ...] | dict[str, Any]


def split(batch: Any) -> tuple[Inputs, torch.Tensor]:
    """The target is the part that is named as one, or else the last."""
    inputs: Inputs
    if type(batch) is tuple and len(batch) > 1 and type(batch[-1]) is torch.Tensor:
        return batch[:-1], batch[-1]
    if not isinstance(batch, Mapping | list | tuple) or len(batch) < 2:
        hint = "Give `y`, or a data set whose batches end in the outcome. For an autoencoder, `y` is `x`."
        raise RetorchError("argument", "The data has no outcome to learn.", hint)
    if isinstance(batch, Mapping):
        name = next((name for name in _TARGET_NAMES if name in batch), list(batch)[-1])
        inputs, target = {key: part for key, part in batch.items() if key != name}, batch[name]
    else:
        inputs, target = tuple(batch[:-1]), batch[-1]
    if not isinstance(target, torch.Tensor):
        raise RetorchError("dtype", f"The outcome in a batch is {describe(target)}, not a tensor.")
    return inputs, target


def inputs_of(batch: Any, count: int) -> Inputs:
    """The inputs of a batch that may or may not hold the outcome."""
    if not isinstance(batch, Mapping | list | tuple):
        return (batch,)
    if len(batch) > count:
        return split(batch)[0]
    return dict(batch) if isinstance(batch, Mapping) else tuple(batch)


def first_input(inputs: Inputs) -> Any:
    return next(iter(inputs.values())) if isinstance(inputs, dict) else inputs[0]


class Caller:
    """Calls a model on inputs as they come, from any device and of any float dtype."""

    def __init__(self, model: torch.nn.Module, device: torch.device) -> None:
        self._device, self._precision = device, place_of(model).precision
        self._keywords = _keywords_of(model)
        first = model
        while type(first) is torch.nn.Sequential and len(first):
            first = first[0]
        # R data is integer or double by chance, so the layers decide.
        self._wants_floats = not any(isinstance(each, _EMBEDDINGS) for each in model.modules())
        self._wants_indices = isinstance(first, _EMBEDDINGS)
        self._wants_column = isinstance(first, torch.nn.Linear)

    def __call__(self, model: torch.nn.Module, inputs: Inputs) -> Any:
        given, named = self.arguments(inputs)
        return logits(model(*given, **named))

    def arguments(self, inputs: Inputs) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Named inputs go by name if the model knows those names, and else in order."""
        if len(inputs) == 1:
            only = first_input(inputs)
            if isinstance(only, torch.Tensor):
                return (self._lone_input(only),), {}
            inputs = dict(only) if isinstance(only, Mapping) and self._keywords & only.keys() else inputs
        inputs = moved(inputs, self._device, self._precision)
        if isinstance(inputs, tuple):
            return inputs, {}
        return ((), inputs) if len(self._keywords & inputs.keys()) > len(inputs) / 2 else (tuple(inputs.values()), {})

    def _lone_input(self, values: torch.Tensor) -> torch.Tensor:
        if self._wants_indices:
            return moved(_checked_indices(values), self._device)  # type: ignore[no-any-return]
        values = moved(values, self._device, self._precision)
        if self._wants_floats and not values.is_floating_point() and not values.is_complex():
            values = values.to(self._precision)
        return values.unsqueeze(1) if self._wants_column and values.dim() == 1 else values


def _checked_indices(values: torch.Tensor) -> torch.Tensor:
    if values.is_floating_point() and not torch.equal(values, values.round()):
        raise RetorchError("dtype", "The model begins with an embedding, and its input is not whole numbers.")
    return values.long()


def _keywords_of(model: torch.nn.Module) -> frozenset[str]:
    declared = getattr(model, "r_arguments", None)
    try:
        return frozenset(inspect.signature(model.forward).parameters if declared is None else declared)
    except (TypeError, ValueError):
        return frozenset()


def logits(output: Any) -> Any:
    """transformers' models give their scores under that name."""
    return output["logits"] if isinstance(output, dict) and "logits" in output else output


def as_tensor(output: Any) -> torch.Tensor:
    if not isinstance(output, torch.Tensor):
        hint = "Let `forward` end in the tensor of predictions, or give `loss` a function that takes this result."
        raise RetorchError("argument", f"The model returned {describe(output)}, not a tensor.", hint)
    return output
