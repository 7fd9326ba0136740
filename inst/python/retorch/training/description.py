"""What summary(), coef() and fitted() tell of a trained model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from retorch.devices.selection import CPU
from retorch.entry_points import entry_point
from retorch.training.pipeline import Scaling, Standardise, output_scaling
from retorch.training.planning.intercept import only_linear
from retorch.training.planning.probe import without_effect
from retorch.training.predict import Stages, predict_arrays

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
    layer = only_linear(model, outcomes[0]) if len(scalings) == len(outcomes) == 1 else None
    if layer is None:
        return None
    slopes = layer.weight.detach().to(CPU).double().T
    intercept = slopes.new_zeros(layer.out_features) if layer.bias is None else layer.bias.detach().to(CPU).double()
    inputs, outcome = Standardise(scalings[0] or _UNSCALED), Standardise(output_scaling(outcomes[0]) or _UNSCALED)
    slopes = slopes / inputs.scale.reshape(-1, 1)
    intercept = intercept - (slopes * inputs.center.reshape(-1, 1)).sum(0)
    return torch.cat([outcome.inverse(intercept).reshape(1, -1), slopes * outcome.scale.flatten()]).numpy()


@entry_point()
def fitted(model: nn.Module, stages: Stages, inputs: Any, names: object, offset: object, batch_size: int) -> Any:
    """As predict(), but leaves the model and the random numbers as training left them."""
    with without_effect(model):
        return predict_arrays(model, stages, inputs, names, offset, batch_size, "class")
