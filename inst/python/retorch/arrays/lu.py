"""solve() and determinant() from one LU factorisation, which their derivatives use too.

A lowered graph computes it once for both. PyTorch would factorise twice, or differentiate the factorisation itself.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from retorch.graphs import assumptions, lowering
from retorch.graphs.floats import FEW

# A product with the inverse then loses at most five digits.
_MOST_CONDITION = 1e5


def is_shared(matrix: Tensor) -> bool:
    return lowering.tracer is not None and not matrix.is_complex() and matrix.numel() > 0


def eliminated(matrix: Tensor) -> tuple[Tensor, Tensor] | None:
    """The inverse and the pivots of a tiny matrix, by steps that become floats. None unless it needs no pivoting."""
    size = len(matrix)
    if not (is_shared(matrix) and 2 * size**2 <= FEW and matrix.is_cpu and matrix.dtype == torch.float64):
        return None
    rows, pivots, tests = torch.cat([matrix, torch.eye(size, dtype=matrix.dtype, device="cpu")], 1), [], []
    for k in range(size):
        pivots.append(rows[k, k])
        tests.append(rows[k:, k].detach().abs().max() <= 10 * rows[k, k].detach().abs())
        row = rows[k : k + 1] / rows[k, k]
        rest = rows - rows[:, k : k + 1] * row
        rows = torch.cat([rest[:k], row, rest[k + 1 :]])
    tests.append(matrix.detach().abs().max() * rows[:, size:].detach().abs().max() < _MOST_CONDITION)
    return (rows[:, size:], torch.stack(pivots)) if assumptions.is_all(torch.stack(tests)) else None


def factorised(matrix: Tensor) -> Any:
    return torch.linalg.lu_factor_ex(matrix.detach() if is_shared(matrix) else matrix)


def solve(matrix: Tensor, right: Tensor, factors: Tensor, pivots: Tensor, is_transposed: bool = False) -> Tensor:
    solution: Tensor = _Solve.apply(matrix, right, factors, pivots, is_transposed)
    return solution


def slogdet(matrix: Tensor) -> tuple[Tensor, Tensor]:
    if tiny := eliminated(matrix):
        return tiny[1].detach().sgn().prod(), tiny[1].abs().log().sum()
    factors, pivots, _ = factorised(matrix)
    swaps = pivots != torch.arange(1, len(matrix) + 1, device=matrix.device)
    sign = (factors.diagonal().sgn() * (1 - 2 * swaps.to(matrix.dtype))).prod()
    return sign, _LogModulus.apply(matrix, factors, pivots)


class _Solve(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(matrix: Tensor, right: Tensor, factors: Tensor, pivots: Tensor, is_transposed: bool) -> Any:
        return torch.linalg.lu_solve(factors, pivots, right, adjoint=is_transposed)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], *inputs[2:4], output)
        ctx.is_transposed = inputs[4]

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        matrix, factors, pivots, solution = ctx.saved_tensors
        by_right = solve(matrix, outer, factors, pivots, not ctx.is_transposed)
        by_matrix = solution @ -by_right.mT if ctx.is_transposed else -by_right @ solution.mT
        return by_matrix, by_right, None, None, None


class _LogModulus(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(matrix: Tensor, factors: Tensor, pivots: Tensor) -> Tensor:
        return factors.diagonal().abs().log().sum()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        matrix, factors, pivots = ctx.saved_tensors
        identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
        return outer * solve(matrix, identity, factors, pivots, True), None, None
