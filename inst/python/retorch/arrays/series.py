"""filter() and approx(), which both combine the neighbours in a series."""

from __future__ import annotations

import math
from math import nan

import torch
from torch import Tensor, where

from retorch.tensors.fallback import base_function


@base_function
def convolution(x: Tensor, weights: Tensor, is_centred: bool, is_circular: bool) -> Tensor:
    """Of each column. Missing values are put back afterwards, so that they stay out of the gradient."""
    size, lags = len(x), len(weights)
    rows = torch.arange(size, device=x.device)[:, None] - torch.arange(lags, device=x.device) + is_centred * (lags // 2)
    inside = rows.remainder(size)
    is_missing = x.isnan()[inside].any(1)
    if not is_circular:
        is_missing = is_missing | (rows != inside).any(1, keepdim=True)
    return where(is_missing, nan, (where(x.isnan(), 0.0, x).T[:, inside] @ weights).T)


@base_function
def recursion(x: Tensor, weights: Tensor, init: Tensor) -> Tensor:
    """Of each column. All blocks are solved at once from a state of zero, and only the states pass through a loop."""
    (size, columns), lags = x.shape, len(weights)
    length = max(lags, math.isqrt(4 * size))
    count = -(-size // length)
    # Nothing is finite after a value that is not.
    lost = where(x.isfinite(), 0.0, x.detach()).cumsum(0) + where(init.isfinite(), 0.0, init.detach()).sum(0)
    x, state = (where(each.isfinite(), each, 0.0) for each in (x, init.flip(0).expand(lags, columns)))
    # A row for each time in a block, and a column for each time in the state before it and in the block.
    places = torch.arange(length + lags, device=x.device)
    band = torch.cat([weights.new_zeros(length), weights, weights.new_zeros(length)])[
        places[lags:, None] - places + length - 1
    ]
    blocks = torch.cat([x, x.new_zeros((count * length - size, columns))]).reshape(count, length, columns)
    sides = torch.cat([band[:, :lags], blocks.transpose(0, 1).reshape(length, -1)], 1)
    solved = torch.linalg.solve_triangular(-band[:, lags:], sides, upper=False, unitriangular=True)
    response, blocks = solved[:, :lags], solved[:, lags:].reshape(length, count, columns).transpose(0, 1)
    states, passage = [state], response[-lags:]
    for end in blocks[:-1, -lags:].unbind():
        states.append(end.addmm(passage, states[-1]))
    result = (blocks + response @ torch.stack(states)).reshape(-1, columns)[:size]
    return where(lost == 0, result, where((weights > 0).all(), lost, nan))


@base_function
def interpolation(x: Tensor, y: Tensor, at: Tensor, left: Tensor, right: Tensor, share: float | None) -> Tensor:
    """`x` is sorted. `share` is that of the next value in a step function, or None for straight lines."""
    is_inside = (at >= x[0]) & (at <= x[-1])
    v = where(is_inside, at, x[0].detach())
    after = torch.searchsorted(x.detach().contiguous(), v.detach().contiguous(), right=True).clamp(max=len(x) - 1)
    before = (after - 1).clamp(min=0)
    low, high, start, end = y[before], y[after], x[before], x[after]
    if share is None:
        width, rise = where(end > start, end - start, 1.0), high - low
        # At a knot the neighbour does not count, even if it is missing.
        line = low + where((v == start) & ~rise.isfinite(), 0.0, rise) * ((v - start) / width)
        value = where((v == end) & ~((end > start) & rise.isfinite()), high, line)
    else:
        between = low if share == 0 else high if share == 1 else (1 - share) * low + share * high
        value = where(v == end, high, where(v == start, low, between))
    return where(is_inside, value, where(at < x[0], left, where(at > x[-1], right, nan)))
