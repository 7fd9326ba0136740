"""Coordinates for a linear layer's parameters in which its inputs are centred, uncorrelated and of unit size."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from retorch.devices.selection import CPU

# Beyond this many, columns are only centred and scaled, since their correlations would cost more than they save.
MOST_COLUMNS = 1500


@dataclass
class Whitening:
    """Slopes of `basis @ u`, about the `center`, change the output by a root mean square of |u|."""

    rows: int
    center: Tensor
    scales: Tensor  # these alone give each column unit size
    basis: Tensor | None = None  # None for the diagonal matrix of `scales`
    is_blurred: bool = False  # whether the columns differ in a way that their precision all but hides

    def slopes(self, white: Tensor) -> Tensor:
        """Each has a row for each output."""
        return white * self.scales if self.basis is None else white @ self.basis.T

    def gradient(self, of_slopes: Tensor) -> Tensor:
        return of_slopes * self.scales if self.basis is None else of_slopes @ self.basis


def whitening(pieces: Iterable[tuple[Tensor, Tensor | None]], is_centred: bool, drops_aliased: bool) -> Whitening:
    """`pieces` are the inputs with their rows' weights. With `drops_aliased`, what changes no output stays as it is."""
    count, mass, origin = 0, 0.0, None
    sums = products = torch.zeros((), dtype=torch.float64, device=CPU)
    for inputs, weights in pieces:
        rounding = torch.finfo(inputs.dtype).eps
        rows = inputs.to(CPU).double().reshape(-1, inputs.shape[-1])
        shares = rows.new_ones(len(inputs)) if weights is None else weights.to(CPU).double()
        shares = shares.repeat_interleave(len(rows) // len(shares))
        if not shares.any():
            continue
        if origin is None:
            # Sums of squares about 0 would lose the digits of a column such as the year.
            origin = shares @ rows / shares.sum() * is_centred
        rows = rows - origin
        weighted = rows if weights is None else rows * shares[:, None]
        count, mass, sums = count + len(rows), mass + float(shares.sum()), sums + weighted.sum(0)
        products = products + (weighted.T @ rows if rows.shape[1] <= MOST_COLUMNS else (weighted * rows).sum(0))
    assert origin is not None
    mean, is_full = sums / mass * is_centred, products.dim() == 2
    covariance = (products / mass - (mean.outer(mean) if is_full else mean.square())).nan_to_num(0, 0, 0)
    spread, center = (covariance.diagonal() if is_full else covariance).clamp_min(0).sqrt(), origin + mean
    size = spread.hypot(center)
    is_constant = spread <= rounding * size
    inverse = (1 / spread).masked_fill(is_constant, 0 if drops_aliased else 1)
    if not is_full:
        return Whitening(count, center, inverse)
    variances, axes = torch.linalg.eigh(covariance * inverse.outer(inverse))
    # What rounding the inputs, and then this very computation, leave of an axis along which nothing varies.
    noise = axes.square().T @ (rounding * size * inverse).square() + 4e-15 * variances[-1]
    is_aliased = variances <= noise
    lengths = variances.rsqrt().masked_fill(is_aliased, 0 if drops_aliased else 1)
    is_blurred = bool((~is_aliased & (variances < 1e4 * noise)).any())
    return Whitening(count, center, inverse, inverse[:, None] * axes * lengths, is_blurred)
