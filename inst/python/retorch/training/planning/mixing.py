"""Whether a model's result for a row depends on the other rows of its batch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from retorch.compat import tree_leaves, tree_map_only
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.tensors.creation import place_of
from retorch.training import calling
from retorch.training.data.batches import Batch, Inputs, rows_of, some_rows, split
from retorch.training.data.datasets import Examples
from retorch.training.data.sources import Source
from retorch.training.planning.on_cpu import on_cpu
from retorch.training.planning.probe import copied, in_mode, open_gates, without_effect

_LEAST_ROWS = 4
# Of the spread of the results. Rounding stays below it, also in TF32.
_TOLERANCE = 5e-3


def takes_rows_together(model: nn.Module, call: calling.Caller, source: Source, first: Batch) -> bool:
    """True for a model that mixes rows and cannot run on a part of them, as on a graph. Other mixing is refused."""
    inputs, device = _varied_rows(source, first), place_of(model).device or CPU
    with without_effect(model, device), in_mode(model, is_training=False), torch.no_grad():
        open_gates(model)
        is_mixing = rows_of(inputs) > 1 and _mixes(model, call, inputs, device)
    if not is_mixing:
        return False
    if (not source.is_indexed or len(source.data) <= source.batch_size) and _needs_all_rows(model, inputs):
        return True
    raise RetorchError(
        "argument",
        "The model mixes the rows of a batch, so a prediction would depend on the other rows that come with it.",
        "The rows are dimension 0. Give a softmax, a mean or a sum another, as in `dim = -1`.",
        "Give attention and recurrent layers `batch_first = TRUE`, and batch normalisation its running statistics.",
        "To compare rows with each other, do so in the loss. For a graph, give its adjacency matrix as an input.",
    )


def _varied_rows(source: Source, first: Batch) -> Inputs:
    """As many as a batch has, since a model may count on that. The first rows of sorted data may all be alike."""
    count = max(rows_of(first), _LEAST_ROWS)
    if source.table and len(sample := Examples(source.table.sample)) > rows_of(first):
        return sample.take(torch.randperm(len(sample), generator=_generator(), device=CPU)[:count]).inputs
    return (split(source.first_batch(count)) if source.is_indexed and count > rows_of(first) else first).inputs


def _mixes(model: nn.Module, call: calling.Caller, inputs: Inputs, device: torch.device) -> bool:
    """Half of the rows are replaced, and then the other half. Shapes, state and random numbers stay the same."""
    rows = rows_of(inputs)

    def results(given: Inputs) -> list[Tensor]:
        parts = tree_leaves(call(model, copied(given)))
        return [each for each in parts if isinstance(each, Tensor) and each.shape[:1] == (rows,)]

    def afresh(given: Inputs) -> list[Tensor]:
        with without_effect(model, device):
            return [each.to(CPU, copy=True) for each in results(given)]

    order = torch.randperm(rows, generator=_generator(), device=CPU)
    try:
        before = afresh(inputs)
        for kept, others in (order.chunk(2), order.chunk(2)[::-1]):
            places = torch.arange(rows, device=CPU).index_fill(0, others, int(kept[0]))
            if _differ(before, afresh(some_rows(inputs, places)), kept):
                results(inputs)
                if not _differ(before, afresh(inputs), kept):
                    return True
                # Its noise may have gone to other rows, as under hard routing, so only a gradient is proof.
                with torch.enable_grad():
                    return _has_gradient(results, inputs, kept, others)
    except Exception:
        # Such a batch is not the model's fault, as when its rows have to be sorted by length.
        return False
    return False


def _differ(before: list[Tensor], after: list[Tensor], kept: Tensor) -> bool:
    for old, new in zip(before, after, strict=True):
        if old.shape == new.shape and old.numel():
            rounding = max(4 * torch.finfo(old.dtype).eps, 1e-5) if old.is_floating_point() else 0
            old, new = (each.double().nan_to_num(0, 0, 0) for each in (old, new))
            allowed = _TOLERANCE * (old.amax(0) - old.amin(0)).max() + rounding * old.abs().max()
            if ((old - new)[kept].abs() > allowed).any():
                return True
    return False


def _has_gradient(results: Any, inputs: Inputs, kept: Tensor, others: Tensor) -> bool:
    given = tree_map_only(Tensor, lambda part: part.detach().requires_grad_(part.is_floating_point()), inputs)
    leaves = [each for each in tree_leaves(given) if isinstance(each, Tensor) and each.requires_grad]
    total = sum(each.to(CPU)[kept].square().sum() for each in results(given) if each.requires_grad)
    slopes = torch.autograd.grad(total, leaves, allow_unused=True)
    return any(each.to(CPU).to_dense()[others].nan_to_num(0).any() for each in slopes if each is not None)


def _needs_all_rows(model: nn.Module, inputs: Inputs) -> bool:
    # On the CPU, since a GPU that meets an index out of range is lost.
    with on_cpu(model):
        try:
            calling.Caller(model, CPU)(model, some_rows(inputs, torch.arange(rows_of(inputs) // 2, device=CPU)))
        except Exception:
            return True
    return False


def _generator() -> torch.Generator:
    return torch.Generator(CPU).manual_seed(0)
