"""qr() in R's default layout, which is LINPACK's, and what is computed from it.

The factor holds R on and above its diagonal. Below it is each Householder vector v, whose first element is in `qraux`,
and which stands for the reflection I - v v' / qraux. The last row is never reflected.
"""

from __future__ import annotations

import torch
from torch import Tensor

from retorch import compat
from retorch.conditions import RetorchError
from retorch.tensors.copies import is_differentiated
from retorch.tensors.fallback import base_function
from retorch.tensors.to_r import agreed, is_any

# Sensitivities: up to the first, rounding in float32 cannot hide a dependence. Past the second, the data's own can.
_PLAINLY_FULL, _BEYOND_FLOAT32 = 1e3, 1e6


@base_function
def decompose(x: Tensor, tolerance: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The factor, the rank, qraux and the pivot."""
    require_finite(x)
    rows, columns = x.shape
    packed, scales = torch.geqrf(x.detach())
    if tolerance and x.dtype == torch.float32 and not _sensitivity(packed, min(rows, columns)) < _PLAINLY_FULL:
        return _decompose_float32(x, tolerance)
    rank, order = _limited_pivoting(packed[:columns].triu(), tolerance)
    pivot = torch.tensor(order, dtype=torch.long, device="cpu").to(x.device)
    if order != sorted(order):
        x = x[:, pivot]
        packed, scales = torch.geqrf(x.detach())
    count = max(min(rows - 1, columns), 0)
    # LAPACK skips a column that is already zero below the diagonal, where LINPACK reflects it.
    skipped = (scales == 0) & (packed.diagonal() != 0)
    skipped[count:] = False
    scales = scales + 2 * skipped
    upper = packed[:columns].triu() * (1 - 2 * skipped.to(x.dtype))[:, None]
    factor = packed.tril(-1)
    factor[:, :count] *= scales[:count]
    factor[:columns] += upper
    qraux = scales[:count]
    if is_differentiated(x) and rank:
        factor, qraux = _with_derivatives(x, factor, qraux, min(rank, count))
    # Where no reflection is left to describe, qraux has the norm of what remains of the column.
    qraux = torch.cat([qraux, factor[count:, count:].abs().sum(0)])
    return factor, x.new_full((), rank), qraux, pivot.to(x.dtype) + 1


def _decompose_float32(x: Tensor, tolerance: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """float32's own rounding is as large as R's `tol`, so the rank is found in float64."""
    factor, rank, qraux, pivot = decompose(x.double(), tolerance)
    if not _sensitivity(factor.detach(), int(rank)) < _BEYOND_FLOAT32:
        raise RetorchError(
            "dtype",
            "float32 has too few digits to tell the rank of this matrix: a column is almost a sum of the others.",
            'Start from the data in float64, with `dtype = "float64"`, or centre the columns that have large means.',
        )
    return factor.float(), rank.float(), qraux.float(), pivot.float()


def _sensitivity(factor: Tensor, count: int) -> float:
    """The first `count` columns stay independent while each changes by less than 1 / this of its length."""
    upper = factor[:count, :count].triu()
    identity = torch.eye(count, dtype=upper.dtype, device=upper.device)
    inverse = torch.linalg.solve_triangular(upper / torch.linalg.vector_norm(upper, dim=0), identity, upper=True)
    return float(compat.unwrapped(inverse.abs().sum(0).max()).max()) if count else 0.0


@base_function
def rotate(factor: Tensor, qraux: Tensor, rank: float, y: Tensor, transpose: bool) -> Tensor:
    """Q y, or Q'y."""
    return _Reflections(factor, qraux, int(rank)).apply(_as_columns(y, len(factor)), transpose).reshape(y.shape)


@base_function
def least_squares(factor: Tensor, qraux: Tensor, rank: float, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The coefficients, as a matrix in pivoted order with NA where aliased; the effects, fit and residuals."""
    rank = int(rank)
    reflections = _Reflections(factor, qraux, rank)
    effects = reflections.apply(_as_columns(y, len(factor)), True)
    estimates = torch.linalg.solve_triangular(factor[:rank, :rank].triu(), effects[:rank], upper=True)
    aliased = estimates.new_full((factor.shape[1] - rank, effects.shape[1]), torch.nan)
    explained = torch.cat([effects[:rank], torch.zeros_like(effects[rank:])])
    fitted, residuals = (reflections.apply(part, False).reshape(y.shape) for part in (explained, effects - explained))
    return torch.cat([estimates, aliased]), effects.reshape(y.shape), fitted, residuals


def completed(basis: Tensor, size: int) -> Tensor:
    """The first `size` columns of an orthogonal matrix that begins with `basis`."""
    rows, columns = basis.shape
    if size <= columns:
        return basis[:, :size]
    factor, _, qraux, _ = decompose(basis, 0)
    axes = torch.eye(rows, min(size, rows), dtype=basis.dtype, device=basis.device)[:, columns:]
    return torch.cat([basis, rotate(factor, qraux, columns, axes, False)], 1)


def require_finite(x: Tensor) -> None:
    # The sum is one quick pass, and fails to be finite otherwise only by overflow.
    if is_any(~x.detach().sum().isfinite()) and is_any(~x.isfinite()):
        message = "There are infinite or missing values in `x`."
        raise RetorchError("argument", message, "Find them with `which(!is.finite(x))`.", argument="x")


class _Reflections:
    """The product of the first Householder reflections, as I - V T V', so that Q is never formed."""

    def __init__(self, factor: Tensor, qraux: Tensor, rank: int) -> None:
        count = max(min(rank, len(factor) - 1), 0)
        heads = qraux[:count]
        self.vectors = torch.cat([factor[:count, :count].tril(-1) + heads.diag(), factor[count:, :count]])
        self.inverse_t = (self.vectors.mT @ self.vectors).triu(1) + (heads + (heads == 0)).diag()

    def apply(self, y: Tensor, transpose: bool) -> Tensor:
        triangle = self.inverse_t.mT if transpose else self.inverse_t
        weights: Tensor = torch.linalg.solve_triangular(triangle, self.vectors.mT @ y, upper=not transpose)
        return y - self.vectors @ weights


def _as_columns(y: Tensor, rows: int) -> Tensor:
    columns = y if y.dim() == 2 else y.reshape(-1, 1)
    if len(columns) != rows:
        message = f"`qr` and `y` must have the same number of rows, but have {rows} and {len(columns)}."
        raise RetorchError("shape", message, "Compare the shapes with `dim()`.")
    return columns


def _limited_pivoting(upper: Tensor, tolerance: float) -> tuple[int, list[int]]:
    """The rank and the order of the columns: each that the earlier ones all but explain moves to the end."""
    norms = torch.linalg.vector_norm(upper, dim=0)
    limits = tolerance * (norms + (norms == 0))
    order, rank = list(range(upper.shape[1])), 0
    while True:
        kept = _leading(upper.diagonal().abs() >= limits[: min(upper.shape)])
        rank += kept
        if kept == min(upper.shape):
            return rank, order
        upper, limits = upper[kept:, kept:], limits[kept:]
        moved = max(_leading(torch.linalg.vector_norm(upper, dim=0) < limits), 1)
        order = order[:rank] + order[rank + moved :] + order[rank : rank + moved]
        upper, limits = torch.linalg.qr(upper[:, moved:], mode="r").R, limits[moved:]


def _leading(holds: Tensor) -> int:
    return int(agreed(holds.cumprod(0).sum(), "the rank of a matrix"))


def _with_derivatives(x: Tensor, factor: Tensor, qraux: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The first `count` reflections again, by steps that have derivatives, which geqrf() lacks.

    I - Q = L U, where L has the Householder vectors scaled to begin with 1, and the diagonal of U is qraux. Beyond the
    rank the reflections are rounding error, and stay constants.
    """
    q, r = torch.linalg.qr(x[:, :count])
    signs = (r.diagonal().detach() * factor.diagonal()[:count]).sign()
    # No element of L exceeds 1, so with the rows weighted downwards, partial pivoting exchanges none.
    weights = torch.linspace(2, 1, count, dtype=x.dtype, device="cpu").to(x.device)[:, None]
    identity = torch.eye(count, dtype=x.dtype, device=x.device)
    _, lower, upper = torch.linalg.lu((identity - q[:count] * signs) * weights)
    lower, upper = lower * weights.mT / weights, upper / weights
    heads = upper.diagonal()
    below = q[count:] @ (-signs[:, None] * torch.linalg.solve_triangular(upper, heads.diag(), upper=True))
    left = torch.cat([lower.tril(-1) * heads + r * signs[:, None], below])
    qraux = torch.cat([heads, qraux[count:]])
    if count == x.shape[1]:
        return left, qraux
    right = _Reflections(left, heads, count).apply(x[:, count:], True)
    if count < len(x) - 1:
        right = torch.cat([right[:count], factor[count:, count:]])
    return torch.cat([left, right], 1), qraux
