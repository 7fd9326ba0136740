"""var(), cov(), cor(), dist() and rank()."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from retorch.conditions import RetorchError
from retorch.tensors.copies import is_differentiated, is_in_transform
from retorch.tensors.fallback import base_function
from retorch.tensors.to_r import is_any

# The most elements that the differences between pairs of rows take at a time.
_BLOCK = 2**22


@base_function
def covariance(x: Tensor, y: Tensor | None, use: str, method: str, correlate: bool) -> tuple[Tensor, Tensor]:
    """The matrix, and whether a correlation is missing because a standard deviation is zero."""
    sides = [each if each.dim() == 2 else each.reshape(-1, 1) for each in ([x] if y is None else [x, y])]
    if len(sides[0]) != len(sides[-1]):
        message = f"`x` and `y` have incompatible dimensions: {len(sides[0])} and {len(sides[-1])} observations."
        raise RetorchError("shape", message, "Compare the shapes with `dim()`.")
    if use != "everything":
        complete = ~(sides[0].isnan().any(1) | sides[-1].isnan().any(1))
        if use != "na.or.complete" and not is_any(complete) and (use == "complete.obs" or not len(complete)):
            raise RetorchError("missing_value", "There are no complete element pairs.")
        if is_any(~complete):
            if use == "all.obs":
                raise RetorchError("missing_value", "There are missing observations.", 'Try `use = "complete.obs"`.')
            if use != "pairwise.complete.obs":
                sides = [side[complete] for side in sides]
            elif method == "pearson":
                return _pairwise(sides[0], sides[-1], correlate)
            else:
                return _pairwise_ranked(sides[0], sides[-1], method)
    result, constant = _complete(sides, method, correlate)
    if correlate and y is None and len(sides[0]) > 1 and use != "pairwise.complete.obs":
        result = result.masked_fill(torch.eye(len(result), dtype=torch.bool, device=x.device), 1)
    return result, constant


@base_function
def distances(x: Tensor, method: str, power: float) -> Tensor:
    """The lower triangle, by column."""
    if method == "minkowski" and not 0 < power < torch.inf:
        raise RetorchError("argument", f"`p` must be a positive, finite number, not {power:g}.", argument="p")
    power = {"euclidean": 2, "manhattan": 1, "maximum": torch.inf}.get(method, power)
    if len(x) < 2 or x.numel() == 0:
        return x.new_full((len(x) * (len(x) - 1) // 2,), torch.nan)
    # pdist() has no second derivative, and does not skip missing values.
    if method not in ("canberra", "binary") and not is_differentiated(x) and not is_any(~x.isfinite()):
        return torch.pdist(x, power)
    blocks = [(partial(_distances, len(x[rows]), method, power), x[rows.start :]) for rows in _row_blocks(x)]
    if len(blocks) == 1 or method == "binary" or is_in_transform(x):
        return torch.cat([function(rest) for function, rest in blocks])
    return torch.cat([_Recomputed.apply(*block) for block in blocks])


@base_function
def rank(x: Tensor, ties: str, missing: str) -> Tensor:
    """Missing values come "last" or "first", or with "keep" stay missing."""
    values = x.detach()
    absent = values.isnan()
    ranks = _ranks(values, ties)
    if missing == "keep":
        return ranks
    if missing == "first":
        return torch.where(absent, absent.cumsum(0), ranks + absent.sum())
    return torch.where(absent, absent.cumsum(0) + (~absent).sum(), ranks)


def _ranks(values: Tensor, ties: str) -> Tensor:
    """Along the last dimension, with NaN for NaN."""
    absent = values.isnan()
    if ties == "last":
        return _ranks(values.flip(-1), "first").flip(-1)
    if ties == "first":
        ranks = values.argsort(dim=-1, stable=True).argsort(dim=-1).to(values.dtype) + 1
    else:
        filled = values.masked_fill(absent, torch.inf).contiguous()
        ordered = filled.sort().values
        lowest = torch.searchsorted(ordered, filled).to(values.dtype) + 1
        highest = torch.searchsorted(ordered, filled, right=True).minimum((~absent).sum(-1, True)).to(values.dtype)
        ranks = lowest if ties == "min" else highest if ties == "max" else (lowest + highest) / 2
    return ranks.masked_fill(absent, torch.nan)


def _complete(sides: list[Tensor], method: str, correlate: bool) -> tuple[Tensor, Tensor]:
    """From every row of the one or two matrices. A column with a missing value spoils only its own results."""
    count = len(sides[0])
    if method != "pearson":
        sides = [_ranks(side.detach().mT, "average").mT for side in sides]
    spoilt = [~side.detach().sum(0).isfinite() | (count < 2) for side in sides]
    sides = [side.masked_fill(columns, 0) for side, columns in zip(sides, spoilt, strict=True)]
    if method == "kendall":
        products, squares = _concordance(sides)
    else:
        # Less its first row, a constant column is exactly zero, whatever the rounding of its mean.
        sides = [side.sub_(side[:1].detach().clone()) for side in sides]
        sides = [side.sub_(side.mean(0)) for side in sides]
        products = sides[0].mT @ sides[-1] / max(count - 1, 1)
        if len(sides) == 1:
            products = (products + products.mT) / 2
            squares = [products.diagonal()]
        else:
            squares = [side.square().sum(0) / max(count - 1, 1) for side in sides]
    return _finish(products, squares[0][:, None], squares[-1], spoilt[0][:, None] | spoilt[-1], correlate)


def _concordance(sides: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Sums over the ordered pairs of rows: of the products of the signs of their differences, and of the squares."""
    products = sides[0].new_zeros(sides[0].shape[1], sides[-1].shape[1])
    squares = [side.new_zeros(side.shape[1]) for side in sides]
    for rows in _row_blocks(max(sides, key=torch.numel)):
        signs = [(side[rows, None] - side).sign().flatten(0, 1) for side in sides]
        products = products + signs[0].mT @ signs[-1]
        squares = [total + each.abs().sum(0) for total, each in zip(squares, signs, strict=True)]
    return products, squares


def _pairwise(x: Tensor, y: Tensor, correlate: bool) -> tuple[Tensor, Tensor]:
    """Each pair of columns over the rows that both have, by products with the indicators of those rows."""
    has_x, has_y = ((~side.isnan()).to(x.dtype) for side in (x, y))
    counts = has_x.mT @ has_y
    spoilt = (counts < 2) | (x.isinf().to(x.dtype).mT @ has_y + has_x.mT @ y.isinf().to(x.dtype) > 0)
    x, y = ((side - side.detach().nanmedian(0).values).nan_to_num(0, 0, 0) for side in (x, y))
    counts = counts.clamp(min=2)
    sums_x, sums_y = x.mT @ has_y, has_x.mT @ y

    def variance(squares: Tensor, sums: Tensor) -> Tensor:
        centred = squares - sums.square() / counts
        return centred * (centred > 16 * torch.finfo(x.dtype).eps * squares) / (counts - 1)

    products = (x.mT @ y - sums_x * sums_y / counts) / (counts - 1)
    variances = variance(x.square().mT @ has_y, sums_x), variance(has_x.mT @ y.square(), sums_y)
    return _finish(products, *variances, spoilt, correlate)


def _pairwise_ranked(x: Tensor, y: Tensor, method: str) -> tuple[Tensor, Tensor]:
    """Each pair of columns has ranks of its own."""
    pairs = [covariance(a, b, "na.or.complete", method, True) for a in x.mT for b in y.mT]
    results, constant = map(torch.stack, zip(*pairs, strict=True))
    return results.reshape(x.shape[1], y.shape[1]), constant.amax()


def _finish(products: Tensor, left: Tensor, right: Tensor, spoilt: Tensor, correlate: bool) -> tuple[Tensor, Tensor]:
    """Covariances, or with the variances `left` and `right`, correlations."""
    if not correlate:
        return products.masked_fill(spoilt, torch.nan), products.new_zeros(())
    constant = ((left == 0) | (right == 0)) & ~spoilt
    ratios = products / ((left + (left == 0)).sqrt() * (right + (right == 0)).sqrt())
    # Rounding may pass 1. Clamping that away must leave the derivatives alone.
    ratios = ratios + (ratios.clamp(-1, 1) - ratios).detach()
    return ratios.masked_fill(spoilt | constant, torch.nan), constant.any().to(products.dtype)


def _row_blocks(x: Tensor) -> Iterator[slice]:
    size = max(_BLOCK // max(x.numel(), 1), 1)
    return (slice(start, start + size) for start in range(0, len(x), size))


class _Recomputed(torch.autograd.Function):
    """Keeps only its input for the gradient, since the differences of all pairs are ncol(x) times the distances."""

    generate_vmap_rule = True

    @staticmethod
    def forward(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return function(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.function = inputs[0]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[None, Tensor]:
        (x,) = ctx.saved_tensors
        with torch.enable_grad():
            result = ctx.function(x)
        return None, torch.autograd.grad(result, x, outer, create_graph=torch.is_grad_enabled())[0]


def _distances(count: int, method: str, power: float, x: Tensor) -> Tensor:
    """From each of the first `count` rows to all later ones."""
    left, right = torch.triu_indices(count, len(x), 1, device="cpu").to(x.device)
    a, b = x[left], x[right]
    if method == "binary":
        known = a.isfinite() & b.isfinite()
        differing, either = ((each & known).sum(1).to(a.dtype) for each in ((a != 0) ^ (b != 0), (a != 0) | (b != 0)))
        return (differing / either.clamp(min=1)).masked_fill(~known.any(1), torch.nan)
    gaps = a - b
    skipped = gaps.isnan()
    if method == "canberra":
        skipped, infinite = skipped | ((a == 0) & (b == 0)), gaps.isinf()
        sizes = (a.abs() + b.abs()).masked_fill(skipped | infinite, 1)
        gaps, power = gaps.masked_fill(skipped | infinite, 1) / sizes, 1
    gaps = gaps.masked_fill(skipped, 0)
    counts = (~skipped).sum(1).to(gaps.dtype)
    if method == "maximum":
        lengths = gaps.abs().amax(1)
    else:
        terms = gaps.square() if power == 2 else _power(gaps.abs(), power)
        # The sum is scaled up for the columns that were skipped.
        lengths = _power(terms.sum(1) * (gaps.shape[1] / counts.clamp(min=1)), 1 / power)
    return lengths.masked_fill(counts == 0, torch.nan)


def _power(x: Tensor, exponent: float) -> Tensor:
    """With derivatives of 0 at 0, where they may be infinite."""
    return x if exponent == 1 else x.masked_fill(x == 0, 1).pow(exponent).masked_fill(x == 0, 0)
