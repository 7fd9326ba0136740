"""svd(), eigen(), triangular systems, norm() and fft()."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from retorch import compat
from retorch.arrays.qr import completed, require_finite
from retorch.conditions import RetorchError
from retorch.graphs.assumptions import around_nan
from retorch.tensors.copies import is_differentiated
from retorch.tensors.fallback import base_function
from retorch.tensors.to_r import agreed, is_any


@base_function
def svd(x: Tensor, nu: float, nv: float) -> tuple[Tensor, Tensor, Tensor]:
    """d, u and v."""
    _require_decomposable(x)
    if not (nu or nv or is_differentiated(x)):
        return torch.linalg.svdvals(x), x.new_empty(len(x), 0), x.new_empty(x.shape[1], 0)
    if x.is_complex():
        u, d, vh = torch.linalg.svd(x, full_matrices=max(nu, nv) > min(x.shape))
        return d, u[:, : int(nu)], vh.mH[:, : int(nv)].resolve_conj()
    if not (nu or is_differentiated(x)) and len(x) > 2 * x.shape[1]:
        x = torch.linalg.qr(x, mode="r").R
    u, d, vh = torch.linalg.svd(x.detach(), full_matrices=False)
    v = vh.mT
    if is_differentiated(x):
        u, d, v = _Singular.apply(x, u, _separated(d, bool(nu or nv)) if is_any(d != 0) else d, v)
    return d, completed(u, int(nu)), completed(v, int(nv))


@base_function
def eigen(x: Tensor, symmetric: bool | None, only_values: bool) -> tuple[Tensor, Tensor]:
    """The values and the vectors, which are complex only where they have to be."""
    if x.shape[0] != x.shape[1]:
        message = f"`x` must be a square matrix, but is {x.shape[0]} x {x.shape[1]}."
        raise RetorchError("shape", message, "For a non-square matrix, use `svd()`.")
    _require_decomposable(x)
    needs_vectors = not only_values or is_differentiated(x)
    vectors = x.new_empty(len(x), 0)
    if symmetric:
        x = x.tril() + x.tril(-1).mH
    # One that merely happens to be symmetric keeps its derivatives in all directions.
    hermitian = _is_hermitian(x.detach()) if symmetric is None else symmetric
    if hermitian:
        values, vectors = torch.linalg.eigh(x.detach()) if needs_vectors else (torch.linalg.eigvalsh(x), vectors)
        values, vectors = values.flip(0), vectors.flip(1)
    else:
        values, vectors = torch.linalg.eig(x.detach()) if needs_vectors else (torch.linalg.eigvals(x), vectors)
        order = values.abs().argsort(descending=True, stable=True)
        values, vectors = values[order], vectors[:, order] if needs_vectors else vectors
        if not x.is_complex() and not is_any(values.imag.abs() > 10 * torch.finfo(x.dtype).eps * values.real.abs()):
            values, vectors = values.real, vectors.real
    if is_differentiated(x):
        inputs = (each.to(vectors.dtype) for each in (x, _separated(values, not only_values)))
        values, vectors = _Eigen.apply(*inputs, vectors)
        if vectors.is_complex() and not hermitian:
            # LAPACK keeps the largest element of each vector real, and so must the derivatives.
            phases = vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sgn()
            vectors = vectors * (phases.detach() / phases)
    return values.real if hermitian else values, vectors


@base_function
def solve_triangular(r: Tensor, x: Tensor, size: float, upper: bool, transpose: bool) -> Tensor:
    triangle = _triangle(r, size, upper, "k")
    if len(x) < len(triangle):
        message = f"`x` has {len(x)} rows, but the triangular system has {len(triangle)}."
        raise RetorchError("shape", message, "Compare the shapes with `dim()`.")
    is_upper = upper != transpose

    def spoilt(is_nan: Tensor) -> Tensor:
        return (is_nan.flip(0).cumsum(0).flip(0) if is_upper else is_nan.cumsum(0)) > 0

    solve = partial(torch.linalg.solve_triangular, triangle.mT if transpose else triangle, upper=is_upper)
    return around_nan(solve, x[: len(triangle)], spoilt, triangle)


@base_function
def cholesky_inverse(x: Tensor, size: float) -> Tensor:
    triangle = _triangle(x, size, True, "size")
    identity = torch.eye(len(triangle), dtype=x.dtype, device=x.device)
    inverse: Tensor = torch.linalg.solve_triangular(triangle, identity, upper=True)
    return inverse @ inverse.mT


@base_function
def norm(x: Tensor, kind: str) -> Tensor:
    letter = kind.upper()
    if letter not in ("O", "1", "I", "F", "E", "M", "2"):
        message = f'`type` must be one of "O", "1", "I", "F", "E", "M" or "2", not "{kind}".'
        raise RetorchError("argument", message, argument="type")
    if x.numel() == 0:
        return x.real.new_zeros(())
    if letter == "2":
        return x.real.new_full((), torch.nan) if is_any(x.isnan()) else svd(x, 0, 0)[0][0]
    if letter in "FE":
        # Scaled, since the squares may overflow where the norm does not.
        scale = x.detach().abs().amax().nan_to_num(1, 1).clamp(min=torch.finfo(x.dtype).tiny)
        length: Tensor = torch.linalg.vector_norm(x / scale)
        return length * scale
    return (x.abs() if letter == "M" else x.abs().sum(1 if letter == "I" else 0)).amax()


@base_function
def fft(z: Tensor, inverse: bool, by_column: bool) -> Tensor:
    """Neither direction is normalised."""
    if z.numel() <= 1:
        return z.to(torch.promote_types(z.dtype, torch.complex64), copy=True)
    dims = (0,) if by_column else None
    result: Tensor = torch.fft.ifftn(z, dim=dims, norm="forward") if inverse else torch.fft.fftn(z, dim=dims)
    return result.resolve_conj()


class _Decomposition(torch.autograd.Function):
    """Ties the parts of a decomposition to their matrix. PyTorch's own derivatives are 0 / 0 at repeated values."""

    generate_vmap_rule = True

    @staticmethod
    def forward(_: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.clone() for part in parts)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*output)
        ctx.save_for_forward(*output)
        ctx.set_materialize_grads(False)


class _Eigen(_Decomposition):
    @staticmethod
    @compat.without_dynamo
    def backward(ctx: Any, of_values: Tensor | None, of_vectors: Tensor | None) -> tuple[Tensor, None, None]:
        values, vectors = ctx.saved_tensors
        inner = (torch.zeros_like(values) if of_values is None else of_values).diag_embed()
        if of_vectors is not None:
            turns = vectors.mH @ of_vectors
            # The vectors keep their unit length.
            turns = turns - (vectors.mH @ vectors) * turns.diagonal().real
            inner = inner + turns * _reciprocal(values - values[:, None]).conj()
        return _inverse(vectors).mH @ inner @ vectors.mH, None, None

    @staticmethod
    def jvp(ctx: Any, change: Tensor, *_: None) -> tuple[Tensor, Tensor]:
        values, vectors = ctx.saved_tensors
        with compat.outer_tangents():
            inner = _inverse(vectors) @ change @ vectors
            turned = vectors @ (inner * _reciprocal(values - values[:, None]))
            return inner.diagonal().clone(), turned - vectors * (vectors.conj() * turned).sum(0).real


class _Singular(_Decomposition):
    @staticmethod
    @compat.without_dynamo
    def backward(
        ctx: Any, of_u: Tensor | None, of_d: Tensor | None, of_v: Tensor | None
    ) -> tuple[Tensor, None, None, None]:
        u, d, v = ctx.saved_tensors

        def through(own: Tensor, slope: Tensor, other: Tensor) -> Tensor:
            turns = own.mT @ slope
            change = own @ ((turns - turns.mT) * _coupling(d))
            if len(own) > len(d):
                change = change + (slope - own @ turns) * _reciprocal(d)
            return torch.mm(change, other.mT)

        total: Tensor = (u * (torch.zeros_like(d) if of_d is None else of_d)) @ v.mT
        if of_u is not None:
            total = total + through(u, of_u, v)
        if of_v is not None:
            total = total + through(v, of_v, u).mT
        return total, None, None, None

    @staticmethod
    def jvp(ctx: Any, change: Tensor, *_: None) -> tuple[Tensor, Tensor, Tensor]:
        u, d, v = ctx.saved_tensors

        def turned(own: Tensor, moved: Tensor) -> Tensor:
            inner = own.mT @ moved
            turns = inner * _coupling(d)
            within = own @ (turns - turns.mT)
            return within + (moved - own @ inner) * _reciprocal(d) if len(own) > len(d) else within

        with compat.outer_tangents():
            return turned(u, change @ v), (u * (change @ v)).sum(0), turned(v, change.mT @ u)


def _inverse(vectors: Tensor) -> Tensor:
    """The derivatives of PyTorch's solve() are wrong under vmap(jacfwd()), and under a transform of jacfwd()."""
    inverse: Tensor = torch.linalg.inv_ex(vectors).inverse
    return inverse


def _coupling(d: Tensor) -> Tensor:
    """How far each singular vector turns towards each other one."""
    return _reciprocal(d - d[:, None]) * (d * _reciprocal(d + d[:, None]))


def _separated(values: Tensor, has_vectors: bool) -> Tensor:
    """Sorted values, with those that repeat moved slightly apart.

    At a repeated value, the derivative of a function such as V f(D) V', and the second derivative of sum(f(d)), is the
    limit of a difference quotient of the caller's own f. It can only be had by giving f distinct values. The step is
    relative, so that zeros, and with them the rank, stay as they are unless the whole matrix is zero.
    """
    sizes = values.abs()
    # A second derivative through the vectors divides rounding errors by the step twice, so it needs a longer one.
    step = (torch.finfo(values.dtype).eps / len(values)) ** (0.4 if has_vectors else 0.5)
    steps = (sizes + (sizes.amax() == 0)) * step
    tied = ((values - values[:, None]).abs() < steps).to(steps.dtype)
    return torch.addcmul(values, steps, tied.triu(1).sum(1) - tied.tril(-1).sum(1), value=0.5)


def _reciprocal(x: Tensor) -> Tensor:
    """With 0 for 0."""
    return (x != 0) / (x + (x == 0))


def _is_hermitian(x: Tensor) -> bool:
    """By the mean relative difference of the elements that differ, as in isSymmetric()."""
    gaps = (x - x.mH).abs()
    differs = gaps.sum() > 100 * torch.finfo(x.dtype).eps * (x.abs() * (gaps > 0)).sum()
    return not agreed(differs, "whether a matrix is symmetric")


def _require_decomposable(x: Tensor) -> None:
    if x.numel() == 0:
        raise RetorchError("shape", f"A dimension is zero: `x` is {x.shape[0]} x {x.shape[1]}.")
    require_finite(x)


def _triangle(x: Tensor, size: float, upper: bool, label: str) -> Tensor:
    if not 1 <= size < min(x.shape) + 1:
        message = f"`{label}` must be from 1 to {min(x.shape)} for a {x.shape[0]} x {x.shape[1]} matrix, not {size:g}."
        raise RetorchError("argument", message, argument=label)
    block = x[: int(size), : int(size)]
    if is_any(zeros := block.diagonal() == 0):
        message = f"The triangular matrix is singular: element {int(zeros.nonzero()[0]) + 1} of its diagonal is zero."
        raise RetorchError("argument", message)
    return block.triu() if upper else block.tril()
