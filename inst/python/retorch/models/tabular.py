"""The network of pt_mlp(): small perceptrons that run side by side, on embeddings of a table's columns."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from retorch.devices.selection import CPU
from retorch.models.calibration import Calibration
from retorch.models.linear import LinearModel, bounded

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "leaky_relu": nn.LeakyReLU,
    "mish": nn.Mish,
    "softplus": nn.Softplus,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "linear": nn.Identity,
}
_BINS = 24
# What a ramp rises by over its bin. The higher, the sooner a function bends.
_RISE = 1.5
# The gains of the columns learn this many times as fast as the weights, so that noise is soon turned down.
_GAIN_SPEED = 3.0
# A factor with more levels can learn the noise of its rows, and gets no indicators in the linear model.
_FEW_LEVELS = 20
# A table is wide with so many columns, if it has fewer than so many rows for each.
_WIDE_COLUMNS, _WIDE_ROWS = 20, 10
# A sparse table with more columns than this gets no function for each.
_MOST_FUNCTIONS = 500
# A projection is as wide as the embeddings of so many columns.
_PROJECTED = 2
ALL = slice(None)


@dataclass(frozen=True)
class Design:
    """The arguments of pt_mlp(), and what R knows of the matrix."""

    hidden_units: int
    layers: int
    dropout: float
    activation: str
    weight_decay: float
    members: int
    levels: list[int]  # for each column, 0 if it holds numbers
    has_folds: bool = True  # whether each member holds out rows of its own
    is_sparse: bool = False
    is_plain: bool = False  # as version 2 had it, which knew none of the parts that only some data calls for


def robust_scaling(blocks: Iterable[Tensor], levels: list[int]) -> tuple[list[float], list[float]]:
    """By the median and the interquartile range, or half the range where that is 0. Codes stay as they are.

    `blocks` are the table's columns, a few at a time.
    """
    quartiles = torch.cat([_quantiles(block.to(CPU).double(), 4) for block in blocks])
    least, lower, center, upper, most = quartiles.unbind(1)
    scale = torch.where(upper > lower, upper - lower, (most - least) / 2)
    is_code = torch.tensor(levels, device=CPU) > 0
    # Nothing is learnt of a constant, so any other value has to count as that constant.
    scale = scale.masked_fill(scale == 0, math.inf)
    return center.masked_fill(is_code, 0).tolist(), scale.masked_fill(is_code, 1).tolist()


def _quantiles(table: Tensor, bins: int) -> Tensor:
    """Columns x (bins + 1), of the values that are there. They are 0 for a column that has none."""
    last = (~table.isnan()).sum(0).sub(1).clamp_min(0)
    places = (torch.linspace(0, 1, bins + 1, dtype=torch.float64, device=CPU)[:, None] * last).round().long()
    return table.sort(0).values.gather(0, places).nan_to_num(0).T


class Numbers(nn.Module):
    """For each column and member, a few piecewise-linear functions of the value, with knots at its quantiles."""

    columns: Tensor
    starts: Tensor
    slopes: Tensor
    means: Tensor

    def __init__(self, table: Tensor, columns: list[int], members: int, width: int) -> None:
        super().__init__()
        values = table[:, columns]
        knots = _quantiles(values, _BINS)
        gaps = knots.diff(dim=1)
        self.register_buffer("columns", torch.tensor(columns, device=CPU))
        self.register_buffer("starts", knots[:, None, :-1].clone())
        self.register_buffer("slopes", torch.where(gaps > 1e-6, _RISE / gaps, 0)[:, None])
        # Column by column, since all the ramps at once would take 24 times the memory of the table.
        ramps = zip(values.nan_to_num(0).T, self.starts, self.slopes, strict=True)
        self.register_buffer("means", torch.stack([_ramps(x[:, None], *bins).mean(0, True) for x, *bins in ramps]))
        # Each function starts as a straight line, and bends only where the data asks for it.
        weight = torch.zeros(len(columns), 2 + _BINS, members, width, device=CPU)
        weight[:, 0].normal_(std=0.5)
        self.weight = nn.Parameter(weight)

    def forward(self, table: Tensor, members: slice) -> Tensor:
        values = table.index_select(1, self.columns).T.unsqueeze(2)
        is_missing = values.isnan()
        values = values.masked_fill(is_missing, 0).clamp(-1e4, 1e4)
        clipped = values / (1 + (values / 3).square()).sqrt()
        ramps = _ramps(values, self.starts, self.slopes) - self.means
        weight = self.weight[:, :, members]
        embedded = torch.bmm(torch.cat([clipped, is_missing.to(values.dtype), ramps], 2), weight.flatten(2))
        return torch.unflatten(embedded, 2, weight.shape[2:]).permute(2, 1, 0, 3)

    def extra_repr(self) -> str:
        return f"columns={len(self.columns)}, bins={_BINS}, width={self.weight.shape[-1]}"


def _ramps(values: Tensor, starts: Tensor, slopes: Tensor) -> Tensor:
    return ((values - starts) * slopes).clamp(0, _RISE)


class Projection(nn.Module):
    """For each member, a few linear combinations of all the columns."""

    norm: Tensor

    def __init__(self, table: Tensor, members: int, width: int) -> None:
        super().__init__()
        # By the length of a row, so that a step of training does as much however many columns there are.
        self.register_buffer("norm", bounded(table).square().sum(1).mean().sqrt().clamp_min(1))
        self.weight = nn.Parameter(torch.randn(members, _PROJECTED, width, table.shape[1], device=CPU) * 0.1)

    def forward(self, table: Tensor, members: slice) -> Tensor:
        weight = self.weight[members]
        projected = functional.linear(bounded(table), weight.flatten(0, 2)) / self.norm
        return torch.unflatten(projected, 1, weight.shape[:3]).transpose(0, 1)

    def extra_repr(self) -> str:
        return f"columns={self.weight.shape[3]}, width={self.weight[0, ..., 0].numel()}"


class Levels(nn.Module):
    """One table for the levels of all columns. The first row of each column is for a level that is not known."""

    columns: Tensor
    counts: Tensor
    firsts: Tensor

    def __init__(self, levels: list[int], members: int, width: int) -> None:
        super().__init__()
        counts = torch.tensor([count for count in levels if count], device=CPU)
        self.register_buffer("columns", torch.tensor(levels, device=CPU).nonzero()[:, 0])
        self.register_buffer("counts", counts)
        self.register_buffer("firsts", (counts + 1).cumsum(0) - (counts + 1))
        weight = torch.randn(int((counts + 1).sum()), members, width, device=CPU) * 0.1
        self.weight = nn.Parameter(weight.index_fill(0, self.firsts, 0))

    def forward(self, table: Tensor, members: slice) -> Tensor:
        codes = table.index_select(1, self.columns)
        # NaN fails both comparisons, and no code can index outside the table.
        codes = codes.masked_fill(~((codes >= 1) & (codes <= self.counts.to(codes.dtype))), 0).long()
        weight = self.weight[:, members]
        embedded = functional.embedding(codes + self.firsts, weight.flatten(1))
        return torch.unflatten(embedded, 2, weight.shape[1:]).permute(2, 0, 1, 3)

    def extra_repr(self) -> str:
        return (
            f"columns={len(self.columns)}, levels={len(self.weight) - len(self.columns)}, width={self.weight.shape[-1]}"
        )


class Dense(nn.Module):
    """A linear layer for each member."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs, device=CPU).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs, device=CPU).uniform_(-bound, bound))

    def forward(self, values: Tensor, members: slice, gains: Tensor | None = None) -> Tensor:
        """`gains` multiply the inputs, which costs less when it is done to the weights."""
        weight = self.weight[members]
        return torch.baddbmm(self.bias[members], values, weight if gains is None else weight * gains)

    def extra_repr(self) -> str:
        return "members={}, inputs={}, outputs={}".format(*self.weight.shape)


class TabularMLP(nn.Module):
    """Takes one matrix of scaled numbers, level codes from 1, and NaN for what is missing.

    It has the layers `linear` and `calibration` only if its data calls for them. They are left out in training mode.
    """

    # The places among the factors of those with many levels.
    large_factors: tuple[int, ...] = ()
    # The first hidden layer with dropout. Like the line above, it holds for a network of version 2.
    first_dropped = 0
    linear: LinearModel
    calibration: Calibration

    def __init__(self, design: Design, table: Tensor, outputs: int, rows: int) -> None:
        """`table` is a sample of the `rows` training rows, as forward() will get them."""
        super().__init__()
        self.members, self.dropout, self.weight_decay = design.members, design.dropout, design.weight_decay
        members, levels = design.members, design.levels
        numbers, factors = [i for i, count in enumerate(levels) if not count], [count for count in levels if count]
        is_projected = design.is_sparse and len(levels) > _MOST_FUNCTIONS
        embedded = _PROJECTED if is_projected else len(levels)
        # The first layer costs the most, so a wide table gets narrow embeddings.
        width = max(2, min(8, 256 // embedded))
        self.embeddings = nn.ModuleList()
        if is_projected:
            self.embeddings.append(Projection(table.to(torch.get_default_dtype()), members, width))
        elif numbers:
            self.embeddings.append(Numbers(table.cpu().to(torch.get_default_dtype()), numbers, members, width))
        if factors:
            self.embeddings.append(Levels(levels, members, width))
        self.gains = nn.Parameter(torch.full((members, embedded, 1), 1 / _GAIN_SPEED, device=CPU))
        sizes = [embedded * width, *[design.hidden_units] * design.layers]
        self.hidden = nn.ModuleList(Dense(members, *pair) for pair in pairwise(sizes))
        self.activation = ACTIVATIONS[design.activation]()
        self.output = Dense(members, design.hidden_units, outputs)
        if design.is_plain:
            return
        # Only a linear layer gives on average the same with dropout as without.
        self.first_dropped = design.layers - 1
        self.large_factors = tuple(place for place, count in enumerate(factors) if count > _FEW_LEVELS)
        indicators = [count * (count <= _FEW_LEVELS) for count in levels]
        columns = len(numbers) + sum(indicators)
        if columns >= _WIDE_COLUMNS and rows < _WIDE_ROWS * columns:
            self.linear = LinearModel(indicators, numbers, members, outputs)

    def forward(self, table: Tensor) -> Tensor:
        return self.each(table).mean(0)

    def each(self, table: Tensor, members: slice = ALL) -> Tensor:
        """Members x rows x outputs."""
        if self.training:
            return self.perceptrons(table, members)
        outputs = self.uncalibrated(table, members)
        return self.calibration(outputs) if hasattr(self, "calibration") else outputs

    def uncalibrated(self, table: Tensor, members: slice = ALL) -> Tensor:
        outputs = self.perceptrons(table, members)
        if hasattr(self, "linear"):
            outputs = outputs * (1 - self.linear.share) + self.linear(table, members) * self.linear.share
        return outputs

    def perceptrons(self, table: Tensor, members: slice = ALL) -> Tensor:
        values = torch.cat([embedding(table, members) for embedding in self.embeddings], 2)
        gains = (self.gains[members] * _GAIN_SPEED).expand(-1, -1, values.shape[3]).flatten(1).unsqueeze(2)
        values = values.flatten(2)
        for index, layer in enumerate(self.hidden):
            values = self.activation(layer(values, members, None if index else gains))
            if self.training and self.dropout and index >= self.first_dropped:
                # One mask for all members, since drawing it is slower than the layer.
                values = values * functional.dropout(torch.ones_like(values[:1]), self.dropout)
        output: Tensor = self.output(values, members)
        return output

    def idle_state(self) -> dict[str, Tensor]:
        """The state in which `linear` and `calibration` do nothing."""
        names = ("linear.share", "calibration.shifts")
        return {name: torch.zeros_like(each) for name, each in self.named_buffers() if name in names}

    def completed(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """For the weights of a network that had no `linear` or `calibration`, so that they predict what they did."""
        own, whole = self.state_dict() | self.idle_state(), copy.copy(state)
        for layer in ("linear.", "calibration."):
            if not any(str(name).startswith(layer) for name in state):
                whole.update({name: each for name, each in own.items() if name.startswith(layer)})
        return whole

    def gains_of_large_factors(self) -> list[int]:
        """Their places in `gains`."""
        return [self.gains.shape[1] - len(self._levels().columns) + place for place in self.large_factors]

    def embeddings_of_large_factors(self) -> tuple[nn.Parameter, list[slice]]:
        """The table, and their rows in it."""
        levels = self._levels()
        edges = [*levels.firsts.tolist(), None]
        return levels.weight, [slice(edges[place], edges[place + 1]) for place in self.large_factors]

    def _levels(self) -> Levels:
        return next(each for each in self.embeddings if isinstance(each, Levels))

    def extra_repr(self) -> str:
        return f"members={self.members}, dropout={self.dropout:g}, weight_decay={self.weight_decay:g}"


def takes_missing(model: nn.Module) -> bool:
    return any(isinstance(each, TabularMLP) for each in model.modules())
