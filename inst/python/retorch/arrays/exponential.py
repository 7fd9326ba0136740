"""The exponential of a matrix."""

from __future__ import annotations

import torch
from torch import Tensor

from retorch.tensors.fallback import base_function


@base_function
def expm(matrix: Tensor) -> Tensor:
    """By Taylor's series and squaring.

    A Markov chain's likelihood takes the logarithm of small elements. matrix_exp() loses those, and their derivatives.
    """
    identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    squarings = matrix.detach().abs().sum(0).max().nan_to_num(0, 0).clamp(min=8).log2().ceil()
    result, scaled = identity, matrix / squarings.exp2()
    for k in range(18, 0, -1):
        result = identity.addmm(scaled, result, alpha=1 / k)
    # Eight at a time, so that a replay takes the same course for all norms up to 256.
    while True:
        for k in range(8):
            result = result @ torch.where(squarings > k, result, identity)
        squarings = squarings - 8
        if not squarings > 0:
            return result
