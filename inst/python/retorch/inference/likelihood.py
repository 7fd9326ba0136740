"""What is minimised: a negative log-likelihood within bounds, for each member of the data."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from retorch.inference.objective import Array, Objective, Rows, to_array


class Likelihood:
    """Each method takes a row of parameters for each point, and the member of the data that the point belongs to."""

    def __init__(self, objective: Objective, lower: Array, upper: Array) -> None:
        self.objective, self.lower, self.upper = objective, lower, upper
        self.epsilon = torch.finfo(objective.like.dtype).eps
        # The error in a value, beyond rounding.
        self.noise = 0.0

    def value(self, x: Array, rows: Rows) -> Array:
        return to_array(self.objective("value", self.objective.tensor(x), rows)[0])

    def gradient(self, x: Array, rows: Rows) -> tuple[Array, Array]:
        value, slopes = self.objective("gradient", self.objective.tensor(x), rows)
        return to_array(value), to_array(slopes[:, 0])

    def hessian(self, x: Array, rows: Rows) -> tuple[Array, Array, Array]:
        value, slopes = self.products(self.objective.tensor(x), rows, self.objective.tensor(np.arange(x.shape[1])))
        found = to_array(slopes)
        return to_array(value), found[:, 0], (found[:, 1:] + found[:, 1:].swapaxes(1, 2)) / 2

    def curvatures(self, x: Array, rows: Rows) -> Array:
        """The Hessian's diagonal, or something of its size."""
        return self.hessian(x, rows)[2].diagonal(0, 1, 2)

    def products(self, x: Tensor, rows: Rows, colours: Tensor, count: int | None = None) -> tuple[Tensor, Tensor]:
        """The value, and a stack of the gradient and the sum of the Hessian's columns of each colour."""
        found = [self.objective("products", x, rows, each) for each in self.seeds(x, colours, count or len(colours))]
        return found[0][0], torch.cat([found[0][1], *(each[1][:, 1:] for each in found[1:])], 1)

    def seeds(self, x: Tensor, colours: Tensor, count: int) -> list[Tensor]:
        """For each colour, a vector that is 1 where the parameter has it. They come in stacks that fit in memory."""
        numbers = torch.arange(count, device=x.device).split(self.objective.vectors_at_once(len(x)))
        return [(each[:, None] == colours).to(x.dtype).expand(len(x), -1, -1) for each in numbers]
