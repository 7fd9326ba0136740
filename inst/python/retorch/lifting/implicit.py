"""What the implicit function theorem needs of a function whose root or optimum R has found."""

from __future__ import annotations

from torch import Tensor

from retorch.entry_points import entry_point
from retorch.graphs.derivatives import slopes


@entry_point(repeatable=True)
def slope(value: Tensor, x: Tensor) -> Tensor:
    """The derivative of one number in another, with derivatives of its own."""
    return slopes(value.sum(), [x], keeps_graph=True)[0]
