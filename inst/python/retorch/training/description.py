"""What summary(), coef() and fitted() tell of a trained model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.tensors.creation import place_of
from retorch.training.pipeline import Outcome, Scaling, Standardise
from retorch.training.planning.probe import without_effect
from retorch.training.predict import Stages, predict_arrays

_LINKS = (nn.Sigmoid, nn.LogSigmoid, nn.Softmax, nn.LogSoftmax)
_UNSCALED = Scaling([0.0], [1.0])


@entry_point()
def layers(model: nn.Module) -> tuple[dict[str, Any], ...]:
    """Each module that has parameters of its own or no layers. A shared parameter counts where it is first met."""
    seen: set[nn.Parameter] = set()
    found = []
    for name, layer in model.named_modules():
        own = list(layer.parameters(recurse=False))
        if own or next(layer.children(), None) is None:
            new = [each for each in own if each not in seen]
            seen.update(new)
            found.append(
                {
                    "layer": name,
                    "type": type(layer).__name__,
                    "settings": " ".join(layer.extra_repr().split()),
                    "parameters": _count(new),
                    "trainable": _count(each for each in new if each.requires_grad),
                }
            )
    return tuple(found)


def _count(parameters: Iterable[nn.Parameter]) -> float:
    return float(sum(each.numel() for each in parameters if not nn.parameter.is_lazy(each)))


@entry_point()
def coefficients(model: nn.Module, stages: Stages) -> Any:
    """In the data's units, with a column for each output and the intercept first. None unless the model is linear."""
    scalings, outcomes = stages.pipeline.scalings, stages.pipeline.outcomes
    layer = _only_linear(model, outcomes[0]) if len(scalings) == len(outcomes) == 1 else None
    if layer is None:
        return None
    slopes = layer.weight.detach().to(CPU).double().T
    intercept = slopes.new_zeros(layer.out_features) if layer.bias is None else layer.bias.detach().to(CPU).double()
    inputs, outcome = Standardise(scalings[0] or _UNSCALED), Standardise(outcomes[0].scaling or _UNSCALED)
    slopes = slopes / inputs.scale[:, None]
    intercept = intercept - (slopes * inputs.center[:, None]).sum(0)
    return torch.cat([outcome.inverse(intercept)[None], slopes * outcome.scale]).numpy()


def _only_linear(model: nn.Module, outcome: Outcome) -> nn.Linear | None:
    steps = [each for each in _in_sequence(model) if type(each) not in (nn.Identity, nn.Dropout)]
    if outcome.output != "scores":
        # The model applies the link itself.
        steps = steps[:-1] if steps and type(steps[-1]) in _LINKS else []
    return steps[0] if len(steps) == 1 and type(steps[0]) is nn.Linear else None


def _in_sequence(model: nn.Module) -> Iterator[nn.Module]:
    if type(model) is nn.Sequential:
        for layer in model:
            yield from _in_sequence(layer)
    else:
        yield model


@entry_point()
def fitted(model: nn.Module, stages: Stages, inputs: Any, names: object, offset: object, batch_size: int) -> Any:
    """As predict(), but leaves the random numbers and the model's buffers as training left them."""
    with without_effect(model, place_of(model).device or CPU):
        return predict_arrays(model, stages, inputs, names, offset, batch_size, "class")
