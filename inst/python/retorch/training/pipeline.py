"""What stands between the data and the model, and between the model and a prediction."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from retorch.tensors.dtypes import converted
from retorch.training.data.batches import Inputs, like, parts_of

_TINY = 1e-30


@dataclass
class Scaling:
    """One pair for each column or channel, or one for all."""

    center: list[float]
    scale: list[float]
    # For an array, that of a row with 1 for each dimension that is no channel. The pairs are in row-major order.
    shape: list[int] | None = None


@dataclass
class Outcome:
    """All that is decided about an outcome, once."""

    kind: str  # classes, two_classes, numbers, quantiles or survival
    loss: str
    link: str  # softmax, sigmoid, exp or identity: from the scores to a prediction
    name: str = ""
    # What the model's output is, in evaluation and in training: scores, probs or log_probs.
    output: str = "scores"
    training_output: str = "scores"
    levels: list[str] = field(default_factory=list)
    classes: int = 0
    class_dim: int = 1
    is_counts: bool = False
    quantiles: list[float] = field(default_factory=list)
    scaling: Scaling | None = None
    columns: int = 1  # of an outcome that has quantiles: the output has those of the first, then those of the second
    part: int | None = None  # which tensor is the prediction, where the model gives several for the one outcome


@dataclass
class Pipeline:
    scalings: list[Scaling | None]  # one for each input
    outcomes: list[Outcome]
    loss_scale: float = 1.0  # divides the gradient of a loss that is computed in large units
    shapes: list[list[int] | None] = field(default_factory=list)  # of a row of each input, as it was trained on
    mixes_rows: bool = False  # on purpose, so that the rows cannot be shuffled or cut into batches
    has_intercept: bool = True

    def input_digest(self, coding: str) -> str:
        return _digest([coding, *map(_rounded, filter(None, self.scalings))])

    def outcome_digest(self) -> str:
        """The center of a Cox model is only the reference of its predictions."""
        return _digest(
            [
                (each.kind, each.link, each.levels, each.quantiles, each.kind != "survival" and _rounded(each.scaling))
                for each in self.outcomes
            ]
        )


def _rounded(scaling: Scaling | None) -> object:
    return scaling and [
        f"{c / s:.4f} {s:.4e}".replace("-0.0000", "0.0000") for c, s in zip(scaling.center, scaling.scale, strict=True)
    ]


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


class Standardise(nn.Module):
    center: Tensor
    scale: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        for name, values in (("center", scaling.center), ("scale", scaling.scale)):
            constant = torch.tensor(values, dtype=torch.float64, device="cpu")
            self.register_buffer(name, constant.reshape(scaling.shape or -1))

    def forward(self, values: Tensor) -> Tensor:
        values = _widened(values)
        return (values - _like(self.center, values)).div_(_like(self.scale, values))

    def inverse(self, values: Tensor) -> Tensor:
        values = _widened(values)
        return values * _like(self.scale, values) + _like(self.center, values)


class StandardiseInputs(nn.Module):
    def __init__(self, scalings: list[Scaling | None]) -> None:
        super().__init__()
        self.steps = nn.ModuleList(Standardise(each) if each else nn.Identity() for each in scalings)
        self._is_needed = any(scalings)

    def forward(self, inputs: Inputs) -> Inputs:
        if not self._is_needed:
            return inputs
        scaled: Inputs = like(inputs, [step(part) for step, part in zip(self.steps, parts_of(inputs), strict=True)])
        return scaled


class Link(nn.Module):
    """From the model's output to a prediction: probabilities, or numbers in the outcome's units."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome
        self.standardise = Standardise(outcome.scaling) if outcome.scaling else None
        self._of_output = Standardise(scaling) if (scaling := output_scaling(outcome)) else None

    def forward(self, output: Tensor, offset: Tensor | None = None, is_training: bool = False) -> Tensor:
        outcome, values = self.outcome, self.scores(output, offset, is_training)
        values = self._of_output.inverse(values) if self._of_output else values
        if outcome.link == "softmax":
            return values.softmax(outcome.class_dim)
        if outcome.link != "identity":
            return values.sigmoid() if outcome.link == "sigmoid" else values.exp()
        # Quantiles that are fitted side by side can cross.
        if outcome.columns > 1:
            return torch.unflatten(values, 1, (outcome.columns, -1)).sort(-1).values.flatten(1)
        return values.sort(-1).values if len(outcome.quantiles) > 1 else values

    def scores(self, output: Tensor, offset: Tensor | None = None, is_training: bool = False) -> Tensor:
        """The linear predictor, on the scale of the model: logits, a log rate, or standardised numbers."""
        form = self.outcome.training_output if is_training else self.outcome.output
        if self.outcome.columns > 1:
            output = output.flatten(1)
        elif form == "probs":
            probs = _widened(output)
            output = _log(probs) if self.outcome.kind == "classes" else _log(probs) - _log(1 - probs)
        elif form == "log_probs":
            output = output - _log(-_widened(output).expm1())
        return output if offset is None else self._with_offset(output, offset)

    def in_units(self, output: Tensor, offset: Tensor | None = None) -> Tensor:
        """What a loss or a metric of the user's own is given."""
        output = output.flatten(1) if self.outcome.columns > 1 else output
        output = output if offset is None else self._with_offset(output, offset)
        return self._of_output.inverse(output) if self._of_output else output

    def _with_offset(self, scores: Tensor, offset: Tensor) -> Tensor:
        scores = _widened(scores)
        offset = offset.reshape(-1, *[1] * (scores.dim() - 1)).to(scores)
        if self.outcome.kind == "classes":
            # As in glm(), a success is the second level of a factor, and the first column of counts.
            columns = [torch.zeros_like(offset), offset]
            offset = torch.cat(columns[::-1] if self.outcome.is_counts else columns, 1)
        return scores + (offset / _like(self._of_output.scale, scores) if self._of_output else offset)


def output_scaling(outcome: Outcome) -> Scaling | None:
    """Each of a column's quantiles has that column's scale."""
    if not outcome.scaling or outcome.columns == 1:
        return outcome.scaling
    center, scale = outcome.scaling.center, outcome.scaling.scale
    return Scaling([x for x in center for _ in outcome.quantiles], [x for x in scale for _ in outcome.quantiles])


def _like(constant: Tensor, values: Tensor) -> Tensor:
    return converted(constant, values.device, values.dtype)


def _log(values: Tensor) -> Tensor:
    return values.clamp_min(_TINY).log()


def _widened(values: Tensor) -> Tensor:
    if values.dtype in (torch.float32, torch.float64):
        return values
    return values.double() if not values.is_floating_point() and values.device.type == "cpu" else values.float()
