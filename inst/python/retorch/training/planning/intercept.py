"""A fit through the origin, as of `y ~ x - 1`, and the linear models that can be made one."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from retorch import compat
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.graphs.modules import original_of
from retorch.training import calling
from retorch.training.data.batches import Inputs, rows_of
from retorch.training.pipeline import Link, Outcome
from retorch.training.planning.probe import as_if_trained

_LINKS = (nn.Sigmoid, nn.LogSigmoid, nn.Softmax, nn.LogSoftmax)


def only_linear(model: nn.Module, outcome: Outcome) -> nn.Linear | None:
    steps = [each for each in _in_sequence(original_of(model)) if type(each) not in (nn.Identity, nn.Dropout)]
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


def remove(model: nn.Module, inputs: Inputs, outcomes: list[Outcome]) -> None:
    """One linear layer's bias is frozen at 0, so that its weights still load into any layer of that size."""
    if (layer := only_linear(model, outcomes[0])) is not None:
        if layer.bias is not None:
            layer.bias.requires_grad_(False).zero_().grad = None
        return
    biases = [name for name, each in model.named_parameters() if "bias" in name and each.requires_grad]
    if biases or any(map(compat.is_batch_norm, model.modules())) or not _gives_zero(model, inputs, outcomes):
        cause = f"the model has the bias `{biases[0]}`" if biases else "the model does not give 0 for inputs of 0"
        hint = "Leave the `- 1` or `0 +` out of the formula, or build each layer with `bias = FALSE`."
        raise RetorchError("argument", f"The formula has no intercept, but {cause}.", hint)


@torch.no_grad()
def _gives_zero(model: nn.Module, inputs: Inputs, outcomes: list[Outcome]) -> bool:
    with as_if_trained(model):
        output = calling.Caller(model)(model, compat.tree_map_only(Tensor, torch.zeros_like, inputs))
    heads = calling.heads_of(output, [each.name for each in outcomes], rows_of(inputs))
    for outcome, head in zip(outcomes, heads, strict=True):
        if isinstance(head, Tensor) and outcome.kind != "survival":
            scores = Link(outcome).scores(head.to(CPU))
            # A softmax reads only the differences.
            scores = scores.diff(dim=outcome.class_dim) if outcome.kind == "classes" else scores
            if (scores.abs() > 1e-6).any():
                return False
    return True
