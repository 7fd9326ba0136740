"""solve() and determinant() from one LU factorisation, which their derivatives use too.

A lowered graph computes it once for both. PyTorch would factorise twice, or differentiate the factorisation itself.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from retorch.graphs import lowering


def is_shared(matrix: Tensor) -> bool:
    return lowering.tracer is not None and not matrix.is_complex() and matrix.numel() > 0


def factorised(matrix: Tensor) -> Any:
    return torch.linalg.lu_factor_ex(matrix.detach() if is_shared(matrix) else matrix)


def solve(matrix: Tensor, right: Tensor, factors: Tensor, pivots: Tensor, is_transposed: bool = False) -> Tensor:
    solution: Tensor = _Solve.apply(matrix, right, factors, pivots, is_transposed)
    return solution


def slogdet(matrix: Tensor) -> tuple[Tensor, Tensor]:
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
