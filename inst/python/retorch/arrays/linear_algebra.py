"""crossprod(), solve(), chol() and determinant()."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from retorch import compat
from retorch.arrays import lu
from retorch.conditions import RetorchError
from retorch.graphs import lowering
from retorch.graphs.assumptions import around_nan
from retorch.rvalues import describe, flag
from retorch.tensors import readings
from retorch.tensors.copies import is_differentiated, is_in_transform
from retorch.tensors.fallback import base_function
from retorch.tensors.layout import flat
from retorch.tensors.operands import as_float, common
from retorch.tensors.operators import product
from retorch.tensors.to_r import agreed, dense, is_any, is_traced

_NOISE_OF_FLOAT32 = 1e-6


@base_function
def cross_product(x: Any, y: Any, transposed: bool) -> Tensor:
    """crossprod(), or with `transposed` tcrossprod(). A vector is read as the row or column that R takes it for."""
    left, right = map(as_float, common([x, x if y is None else y], ["x", "y"]))
    if not transposed:
        left = readings.mark(left.t(), readings.TRANSPOSED) if left.dim() == 2 else flat(left)[None]
        return product(left, right if right.dim() == 2 else flat(right))
    if right.dim() != 2:
        right = flat(right)[None] if left.dim() == 2 and len(left) == 1 else flat(right)[:, None]
        left = left if left.dim() == 2 else flat(left)[:, None]
    return product(left if left.dim() == 2 else flat(left), right.t())


@base_function
def solve(a: Tensor, b: Any, tolerance: object) -> Tensor:
    matrix = _square(as_float(dense(a)), "a")
    if b is None:
        b = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    matrix, right = common([matrix, b], ["a", "b"])
    columns = right if right.dim() == 2 else flat(right)[:, None]
    if len(columns) != len(matrix):
        message = f"`b` has {len(columns)} rows, but `a` has {len(matrix)}."
        raise RetorchError("shape", message, "Compare the shapes with `dim()`.")
    if not (tolerance is None or isinstance(tolerance, int | float)):
        raise RetorchError("argument", f"`tol` must be one number, not {describe(tolerance)}.", argument="tol")
    solution = around_nan(lambda known: _solution(matrix, known, tolerance), columns, lambda nan: nan.any(0), matrix)
    return readings.from_r(solution if right.dim() == 2 else solution[:, 0])


@base_function
def cholesky(tensor: Tensor) -> Tensor:
    """The upper factor, from the upper triangle alone."""
    matrix = _square(as_float(dense(tensor)), "x")
    upper: Tensor = torch.linalg.cholesky(matrix.triu() + matrix.triu(1).mH, upper=True)
    return upper


@base_function
def determinant(tensor: Tensor, logarithm: object) -> dict[str, Tensor]:
    sign, modulus = _slogdet(_square(as_float(dense(tensor)), "x"))
    return {"modulus": modulus if flag(logarithm, "logarithm") else modulus.exp(), "sign": sign + (sign == 0)}


@base_function
def det(tensor: Tensor) -> Tensor:
    matrix = _square(tensor, "x")
    sign, modulus = _slogdet(matrix)
    if is_traced() or not (is_differentiated(matrix) and agreed(sign == 0, "whether a matrix is singular")):
        value: Tensor = sign * modulus.exp()
        return value
    # PyTorch's derivatives need the inverse. These are those of a polynomial, from its values on a circle around 0.
    count, radius = len(matrix) + 1, matrix.detach().abs().max().clamp(min=1e-30) / math.pi
    turns = torch.polar(radius.expand(count), (torch.arange(count).to(radius) + 0.25) * (2 * math.pi / count))
    around: Tensor = torch.linalg.det(matrix + turns[:, None, None] * torch.eye(len(matrix)).to(radius)).real.mean()
    return around - around.detach()


def _square(tensor: Tensor, label: str) -> Tensor:
    if tensor.numel() == 1:
        return tensor.reshape(1, 1)
    if tensor.dim() != 2 or tensor.shape[0] != tensor.shape[1]:
        message = f"`{label}` must be a square matrix, but is {' x '.join(map(str, tensor.shape))}."
        raise RetorchError("shape", message, "For a batch of matrices, use `torch$linalg`.")
    return tensor


def _solution(matrix: Tensor, columns: Tensor, tolerance: float | None) -> Any:
    if is_traced():
        # A program cannot hold the estimate of the condition, and so refuses only what is exactly singular.
        return torch.linalg.solve(matrix, columns)
    if tolerance is None and (tiny := lu.eliminated(matrix)):
        return tiny[0] @ columns
    factors, pivots, failed = lu.factorised(matrix)
    _require_regular(matrix, factors, pivots, failed, tolerance)
    if is_in_transform(matrix) or is_in_transform(columns):
        # The derivatives of lu_solve() and solve() are wrong under vmap(). A second step restores the last digits.
        inverse = torch.linalg.inv_ex(matrix).inverse
        rough = inverse @ columns
        return rough + inverse @ (columns - matrix @ rough)
    if lu.is_shared(matrix):
        return lu.solve(matrix, columns, factors, pivots)
    return torch.linalg.lu_solve(factors, pivots, columns)


@lowering.whole
def _require_regular(matrix: Tensor, factors: Tensor, pivots: Tensor, failed: Tensor, tolerance: float | None) -> None:
    is_default = tolerance is None
    tolerance = torch.finfo(matrix.dtype).eps if tolerance is None else tolerance
    conditioning = (
        0.0 if is_any(failed != 0) else _reciprocal_condition(matrix, factors, pivots) if tolerance > 0 else 1.0
    )
    if is_default and matrix.dtype == torch.float32 and tolerance <= conditioning < _NOISE_OF_FLOAT32:
        # Unless the columns only differ in their units, the matrix may be singular but for the rounding of its sums.
        scaled = _equilibrated(matrix.detach())
        if _reciprocal_condition(scaled, *torch.linalg.lu_factor_ex(scaled)[:2]) < _NOISE_OF_FLOAT32:
            tolerance = _NOISE_OF_FLOAT32
    if conditioning < tolerance or conditioning == 0:
        raise RetorchError(
            "argument",
            f"`a` is singular at this precision: its reciprocal condition number is {conditioning:.3g}.",
            'Try `pt_to(a, dtype = "float64")`, a smaller `tol`, or `torch$linalg$pinv(a)`.',
        )


def _slogdet(matrix: Tensor) -> Any:
    if is_in_transform(matrix) and not matrix.is_complex():
        # The derivatives of slogdet() are wrong under vmap(jacfwd()), and under a transform of jacfwd().
        diagonal = torch.linalg.lu_factor_ex(matrix).LU.diagonal()
        return torch.linalg.slogdet(matrix.detach()).sign, diagonal.abs().log().sum()
    return lu.slogdet(matrix) if lu.is_shared(matrix) else torch.linalg.slogdet(matrix)


def _equilibrated(matrix: Tensor) -> Tensor:
    """With the largest element of each row and column near 1, by Ruiz's iteration."""
    for _ in range(6):
        sizes = matrix.abs()
        matrix = matrix / sizes.amax(1, keepdim=True).sqrt() / sizes.amax(0).sqrt()
    return matrix


@torch.no_grad()
def _reciprocal_condition(matrix: Tensor, factors: Tensor, pivots: Tensor) -> float:
    """Hager's estimate in the 1-norm, from a few solves. PyTorch itself notices only an exact zero pivot."""
    size = len(matrix)
    if size == 0:
        return 1.0
    probe, inverse_norm = matrix.new_full((size, 1), 1 / size), matrix.new_zeros(()).abs()
    for _ in range(3):
        image = torch.linalg.lu_solve(factors, pivots, probe)
        inverse_norm = torch.maximum(inverse_norm, image.abs().sum())
        slope = torch.linalg.lu_solve(factors, pivots, image.sgn() + (image == 0), adjoint=True).abs()
        probe = (torch.arange(size).to(matrix.device) == slope.argmax()).to(matrix.dtype)[:, None]
    # Inside vmap(), the worst of the batch.
    scale: float = compat.unwrapped(matrix.abs().sum(0).max() * inverse_norm).max().item()
    return 1 / scale if scale > 0 else 1.0
