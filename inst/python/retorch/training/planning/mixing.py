"""Whether a model's result for a row depends on the other rows of its batch."""

from __future__ import annotations

import contextlib
from functools import cached_property
from itertools import product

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
from retorch.training.planning.probe import as_if_trained, copied

_LEAST_ROWS = 4
# Of the spread of the results. Rounding stays below it, which on a GPU may be that of TF32.
_TOLERANCE, _GPU_TOLERANCE = 2e-4, 5e-3


def takes_rows_together(model: nn.Module, source: Source, first: Batch) -> bool:
    """True for a model that mixes rows and cannot run on a part of them, as on a graph. Other mixing is refused."""
    trial = _Trial(model, _varied_rows(source, first))
    if rows_of(trial.inputs) < 2:
        return False
    is_mixing = trial.mixes()
    # A graph may have too few edges for that to show, but its rows cannot change places either.
    is_one_batch = not source.is_indexed or len(source.data) <= source.batch_size
    if is_one_batch and (is_mixing or trial.depends_on_order()) and _needs_all_rows(model, trial.inputs):
        return True
    if not is_mixing:
        return False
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


class _Trial:
    """Runs a model on changed batches, with the same shapes, state and random numbers each time.

    One that makes it fail proves nothing, since its rows may have to be sorted by length or the like.
    """

    def __init__(self, model: nn.Module, inputs: Inputs) -> None:
        self._model, self._call, self.inputs = model, calling.Caller(model), inputs
        self._tolerance = _TOLERANCE if place_of(model).device in (CPU, None) else _GPU_TOLERANCE
        self._order = torch.randperm(rows_of(inputs), generator=_generator(), device=CPU)

    def mixes(self) -> bool:
        """Each half of the rows in turn is replaced by copies of an extreme row, which moves any summary of them."""
        halves = self._order.chunk(2)
        with contextlib.suppress(Exception):
            first = next(each for each in tree_leaves(self.inputs) if isinstance(each, Tensor))
            sums = first.to(CPU).to_dense().reshape(len(first), -1).nansum(1)
            for (kept, others), row in product((halves, halves[::-1]), (sums.argmax(), sums.argmin())):
                places = self._order.sort().values.index_fill(0, others, int(row))
                if _differ(self._plain, self._results(some_rows(self.inputs, places)), kept, self._tolerance):
                    # Noise may have gone to other rows, as under hard routing. Then only a gradient is proof.
                    return not self._is_random() or self._has_gradient(kept, others)
        return False

    def depends_on_order(self) -> bool:
        with contextlib.suppress(Exception):
            turned = [each.roll(-1, 0) for each in self._results(some_rows(self.inputs, self._order.sort()[0].roll(1)))]
            return _differ(self._plain, turned, self._order, self._tolerance) and not self._is_random()
        return False

    @cached_property
    def _plain(self) -> list[Tensor]:
        return self._results(self.inputs)

    def _is_random(self) -> bool:
        return _differ(self._plain, self._results(self.inputs, runs=2), self._order, self._tolerance)

    def _results(self, inputs: Inputs, runs: int = 1) -> list[Tensor]:
        with as_if_trained(self._model), torch.no_grad():
            return [self._run(inputs) for _ in range(runs)][-1]

    def _has_gradient(self, kept: Tensor, others: Tensor) -> bool:
        given = tree_map_only(Tensor, lambda part: part.detach().requires_grad_(part.is_floating_point()), self.inputs)
        leaves = [each for each in tree_leaves(given) if isinstance(each, Tensor) and each.requires_grad]
        with as_if_trained(self._model), torch.enable_grad():
            sizes = [each[kept].square().sum() for each in self._run(given) if each.requires_grad]
            slopes = torch.autograd.grad(sizes, leaves, allow_unused=True)
        return any(each.to(CPU).to_dense()[others].nan_to_num(0).any() for each in slopes if each is not None)

    def _run(self, inputs: Inputs) -> list[Tensor]:
        parts = [each for each in tree_leaves(self._call(self._model, copied(inputs))) if isinstance(each, Tensor)]
        return [each.to(CPU, copy=True) for each in parts if each.shape[:1] == self._order.shape]


def _differ(before: list[Tensor], after: list[Tensor], kept: Tensor, tolerance: float) -> bool:
    for old, new in zip(before, after, strict=True):
        if old.shape == new.shape and old.numel():
            rounding = max(4 * torch.finfo(old.dtype).eps, 1e-5) if old.is_floating_point() else 0
            old, new = (each.double().nan_to_num(0, 0, 0) for each in (old, new))
            allowed = tolerance * (old.amax(0) - old.amin(0)).max() + rounding * old.abs().max()
            if ((old - new)[kept].abs() > allowed).any():
                return True
    return False


def _needs_all_rows(model: nn.Module, inputs: Inputs) -> bool:
    # On the CPU, since a GPU that meets an index out of range is lost.
    with on_cpu(model):
        try:
            calling.Caller(model, device=CPU)(model, some_rows(inputs, torch.arange(rows_of(inputs) // 2, device=CPU)))
        except Exception:
            return True
    return False


def _generator() -> torch.Generator:
    return torch.Generator(CPU).manual_seed(0)
