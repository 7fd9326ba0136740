"""The linear model that stands beside the network of pt_mlp() where the rows are few for the columns."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from retorch.devices.selection import CPU

# In interquartile ranges. It keeps a wild value from making a wild prediction.
_FARTHEST = 20


def bounded(values: Tensor) -> Tensor:
    """Scaled numbers for a linear layer. One that is missing counts as the median."""
    return values.nan_to_num(0).clamp(-_FARTHEST, _FARTHEST)


class LinearModel(nn.Module):
    """One for each member, with a `share` of its output. It is solved and not trained, so it has no parameters."""

    columns: Tensor
    codes: Tensor
    weight: Tensor
    bias: Tensor
    share: Tensor

    def __init__(self, indicators: list[int], numbers: list[int], members: int, outputs: int) -> None:
        """`indicators` says how many levels of each column get one."""
        super().__init__()
        pairs = [(column, code + 1) for column, count in enumerate(indicators) for code in range(count)]
        self.register_buffer("columns", torch.tensor([*numbers, *(column for column, _ in pairs)], device=CPU))
        self.register_buffer("codes", torch.tensor([code for _, code in pairs], dtype=torch.int64, device=CPU))
        self.register_buffer("weight", torch.zeros(members, len(self.columns), outputs, device=CPU))
        self.register_buffer("bias", torch.zeros(members, 1, outputs, device=CPU))
        self.register_buffer("share", torch.zeros((), device=CPU))

    def features(self, table: Tensor) -> Tensor:
        numbers = len(self.columns) - len(self.codes)
        if numbers == table.shape[1]:
            return bounded(table)
        # For a slice of all rows, torch 2.6 exports a limit on their number.
        values, codes = table.index_select(1, self.columns).split([numbers, len(self.codes)], 1)
        return torch.cat([bounded(values), (codes == self.codes).to(values.dtype)], 1)

    def forward(self, table: Tensor, members: slice) -> Tensor:
        weight = self.weight[members]
        products = self.features(table) @ weight.transpose(0, 1).flatten(1)
        return torch.unflatten(products, 1, weight.shape[::2]).transpose(0, 1) + self.bias[members]

    def extra_repr(self) -> str:
        return "members={}, inputs={}, outputs={}".format(*self.weight.shape)
