"""The independent blocks of a Hessian, found from its products with vectors, and their algebra as one batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from retorch.inference.objective import Array, Rows
from retorch.tensors.fallback import with_cpu_fallback

# From one vector to the Hessian's product with it, for each member of a batch.
Product = Callable[[Array], Array]
_LONGEST_PATH = 300


def separates(labels: Rows, times: Product, epsilon: float) -> bool:
    """Whether the Hessian is zero between blocks. Just then it commutes with a factor for each block."""
    random = np.random.default_rng(0)
    vector, factors = random.uniform(1, 2, len(labels)), random.uniform(1, 2, labels.max() + 1)[labels]
    inner, outer, other = times(factors * vector), factors * times(vector), times(random.normal(size=len(labels)))
    return not (abs(inner - outer) > epsilon**0.5 * (abs(outer) + abs(other))).any()


def find_labels(count: int, times: Product) -> Rows:
    """The block of each variable. Each round cuts every part in two: what some random seeds reach, and the rest."""
    random, labels = np.random.default_rng(0), np.zeros(count, np.int64)
    density = np.full(count, 0.25)
    while density.any():
        is_seed = random.random(count) < density
        is_seed[np.unique(labels, return_index=True)[1]] = True
        is_reached = is_seed & (density > 0)
        for _ in range(_LONGEST_PATH):
            is_new = (times(is_reached * random.uniform(1, 2, count)) != 0).any(0) & ~is_reached
            is_reached |= is_new
            if not is_new.any():
                break
        sizes, seeds, reached, new = (np.bincount(labels, each)[labels] for each in (None, is_seed, is_reached, is_new))
        # A part is whole if one seed has reached all of it. To leave a long chain whole is right too, if slower.
        is_whole = (density == 0) | (new > 0) | ((seeds == 1) & (reached == sizes))
        density = np.where(is_whole, 0, np.minimum(density * 4.0 ** (1 - 2 * reached / sizes), 0.25))
        labels = np.unique(2 * labels + (is_reached & ~is_whole), return_inverse=True)[1]
    return labels


class Blocks:
    """A matrix of blocks is held compressed: row k has each variable's entry with the k-th variable of its block."""

    def __init__(self, labels: Rows, convert: Callable[[NDArray[Any]], Any] = np.asarray) -> None:
        order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
        starts = sizes.cumsum() - sizes
        self.labels, self.width = labels, int(sizes.max())
        self.positions = np.argsort(order) - starts[labels]
        self._partners = convert(order[(starts[labels] + np.arange(self.width)[:, None]).clip(max=len(order) - 1)])
        self._diagonal = convert(self.positions), convert(np.arange(len(labels)))
        groups = [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
        self._groups = [convert(each) for each in groups]
        self._places = convert(np.argsort(np.concatenate([each.ravel() for each in groups])))

    def times(self, matrix: Any, vector: Any) -> Any:
        return (matrix * vector[..., self._partners]).sum(-2)

    def diagonal(self, matrix: Any) -> Any:
        return matrix[..., self._diagonal[0], self._diagonal[1]]

    def invert(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """Also the log-determinant. It is NaN where a block is not positive definite, which is then damped."""
        inverses, total = [], matrix.new_zeros(len(matrix))
        for group in self._groups:
            size = group.shape[1]
            inverse, logarithm = _inverse(matrix[:, :size, group].transpose(1, 2))
            inverses.append(torch.nn.functional.pad(inverse.transpose(1, 2).flatten(2), (0, 0, 0, self.width - size)))
            total = total + logarithm.sum(1)
        return torch.cat(inverses, 2)[:, :, self._places], total


@with_cpu_fallback
def _inverse(blocks: Tensor) -> tuple[Tensor, Tensor]:
    if blocks.shape[-1] == 1:
        # LAPACK would take a call for each.
        return blocks.abs().reciprocal(), blocks[..., 0, 0].log()
    factor, failure = torch.linalg.cholesky_ex(blocks)
    logarithm = torch.where(failure == 0, 2 * factor.diagonal(0, -2, -1).log().sum(-1), torch.nan)
    if failure.any():
        factor = torch.linalg.cholesky_ex(
            blocks + torch.diag_embed(2 * blocks.abs().sum(-1) * (failure != 0)[..., None])
        )[0]
    identity = torch.eye(blocks.shape[-1], dtype=blocks.dtype, device=blocks.device)
    half = torch.linalg.solve_triangular(factor, identity.expand_as(factor), upper=False)
    return half.mT @ half, logarithm
