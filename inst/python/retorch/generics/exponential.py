"""The exponential of a matrix."""

from __future__ import annotations

import torch
from torch import Tensor

from retorch.tensors.fallback import base_function


@base_function
def expm(matrix: Tensor) -> Tensor:
    result: Tensor = torch.linalg.matrix_exp(matrix)
    return result
