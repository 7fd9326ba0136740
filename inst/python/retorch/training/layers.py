"""The output of one layer of a model, for predict(layer = )."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from retorch.compat import tree_flatten, tree_map_only, tree_unflatten
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.training import calling
from retorch.training.data.batches import Inputs, some_rows
from retorch.training.objectives.losses import quoted
from retorch.training.planning.probe import uncompiled, without_effect

_MOST_LISTED = 30


class LayerOutput:
    """Runs the model, and gives the layer's output with the rows first. A part of it that has no rows is None."""

    def __init__(self, model: nn.Module, name: str, mixes_rows: bool) -> None:
        self._model, self._name, self._mixes_rows = model, name, mixes_rows
        self._call = calling.Caller(model)
        self._places: list[tuple[int, int] | None] | None = None
        layers = dict(model.named_modules(remove_duplicate=False))
        # torch.compile() puts a level of its own into the names.
        layers |= {own.replace("_orig_mod.", ""): each for own, each in layers.items()}
        if name not in layers:
            names = [each for each, _ in model.named_modules() if each]
            more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
            hint = f"Its layers are {quoted(names[:_MOST_LISTED])}{more}." if names else "It is one layer itself."
            raise RetorchError("argument", f'The model has no layer "{name}".', hint, argument="layer")
        self._layer = layers[name]
        if isinstance(self._layer, torch.jit.ScriptModule):
            raise self._refusal("is TorchScript, which takes no hooks", "Train the module that it was made from.")

    def __call__(self, inputs: Inputs) -> Any:
        leaves, structure = tree_flatten(self._run(inputs))
        if self._places is None:
            self._places = [(0, 0)] * len(leaves) if self._mixes_rows else self._find_rows(inputs)
        parts = [
            _rows_first(each, *place) if place and isinstance(each, Tensor) else None
            for each, place in zip(leaves, self._places, strict=True)
        ]
        if all(each is None for each in parts):
            raise self._refusal("gives no tensor with a dimension for the rows", "Choose a layer before or after it.")
        return tree_unflatten(parts, structure)

    def _find_rows(self, inputs: Inputs) -> list[tuple[int, int] | None]:
        """For each part, the dimension that grows with the batch and the number of them. One size could be chance."""
        with without_effect(self._model):
            two, three = (
                tree_flatten(self._run(some_rows(inputs, torch.zeros(count, dtype=torch.int64, device=CPU))))[0]
                for count in (2, 3)
            )
        places = []
        for few, more in zip(two, three, strict=True):
            sizes = list(zip(few.shape, more.shape, strict=True)) if isinstance(few, Tensor) else []
            is_clear = [pair for pair in sizes if pair[0] != pair[1]] == [(2, 3)]
            places.append((sizes.index((2, 3)), len(sizes)) if is_clear else None)
        return places

    def _run(self, inputs: Inputs) -> Any:
        seen: list[Any] = []
        with (
            uncompiled(self._model) as plain,
            self._layer.register_forward_hook(lambda _, __, output: seen.append(tree_map_only(Tensor, _kept, output))),
        ):
            self._call(plain, inputs)
        if not seen:
            raise self._refusal("is not called when the model predicts", "Choose a layer that `forward` calls.")
        if len(seen) > 1:
            hint = "Choose a module around it or a layer after it, such as an `nn$Identity()` that you put there."
            raise self._refusal(f"runs {len(seen)} times for a batch, so it has no single output", hint)
        return seen[0]

    def _refusal(self, problem: str, hint: str) -> RetorchError:
        return RetorchError("argument", f'The layer "{self._name}" {problem}.', hint, argument="layer")


def _kept(values: Tensor) -> Tensor:
    """A copy, since the next layer may work in place."""
    return values.to_padded_tensor(0) if values.is_nested else values.clone()


def _rows_first(values: Tensor, dim: int, dims: int) -> Tensor:
    # squeeze() drops the dimension of a single row.
    return values.unsqueeze(0) if values.dim() < dims else values.movedim(dim, 0)
