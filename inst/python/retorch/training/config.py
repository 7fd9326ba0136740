"""What R asks of a fit, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from retorch.models.tabular import Design
from retorch.training.data.coding import Coding
from retorch.training.pipeline import Outcome, Scaling


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Config:
    """The arguments of pt_fit(), which R has checked."""

    seed: int
    is_seeded: bool = True  # by the user, and not by a draw that a checkpoint may overrule
    loss: Any = None  # a name, a module or a function; or a dict of those, by outcome
    loss_digest: str | None = None
    loss_constants: str | None = None  # a digest that covers those in lists too
    takes_weights: list[str] = field(default_factory=list)  # the outcomes whose R loss has an argument `weights`
    standardise: str | None = None  # as the user put it, for a checkpoint to compare
    quantiles: list[float] = field(default_factory=list)
    class_weights: dict[str, float] = field(default_factory=dict)
    optimizer: Any = "adam"
    lr: float | None = None
    scheduler: Any = None
    scheduler_stage: str | None = None  # batch or epoch, if the user has said after which it steps
    scheduler_takes_steps: bool = False
    epochs: int = 20
    batch_size: int = 32
    accumulate: int = 1
    left_out: list[str] = field(default_factory=list)  # which of optimizer, epochs and batch_size nobody chose
    shuffle: bool = True
    patience: int | None = None
    monitor: str | None = None
    monitor_mode: str | None = None  # min or max
    metrics: dict[str, Any] = field(default_factory=dict)
    clip: float | None = None
    precision: str | None = None
    device: Any = "cpu"
    compile: bool = False
    checkpoint: str | None = None
    # Takes an epoch's row of the history, the model and the optimizer. Gives whether to stop, and whether the loss
    # has changed.
    after_epoch: Callable[..., Any] | None = None
    # The same, with the step, the batch, the epoch, the loss and the learning rate in place of the row.
    after_batch: Callable[..., Any] | None = None
    progress: Callable[..., Any] | None = None
    inform: Callable[..., Any] = _nothing
    r_random_state: Callable[..., Any] = _nothing  # gives R's as text, or sets it
    page: Any = None


@dataclass
class Target(Coding):
    """What the data says of an outcome. `name` is that of the model's head, if it has several."""

    are_levels_inferred: bool = False  # from a data set's `classes`, which the model and the loss may contradict


@dataclass(frozen=True)
class Data:
    """The rows of a fit: free of NA, coded and split."""

    training: Any  # Examples, a Spool, a data set or a DataLoader
    validation: Any = None
    targets: list[Target] = field(default_factory=lambda: [Target()])
    is_frame: bool = False
    has_labels: bool = False  # whether an integer outcome is classes, as in a data set, and not numbers, as in R
    coding: str = ""  # how R coded the inputs
    standardise_inputs: bool = False
    standardise_outcome: bool | None = False  # None leaves it to the loss and the model
    # What an earlier fit decided, where this one has to keep it.
    scalings: list[Scaling | None] | None = None
    outcomes: list[Outcome] | None = None
    is_same_data: bool = False
    is_reconstruction: bool = False  # whether the target is the input, as that reaches the model
    has_intercept: bool = True  # False if the formula asks for a prediction of 0 where all inputs are 0
    original: Any = None  # the earlier fit's model, if this fit trains a copy of it
    design: Design | None = None  # for pt_mlp(), whose inputs may hold NaN


@dataclass(frozen=True)
class Note:
    """What the user is told. One without a category is always a message."""

    text: str
    category: str = ""
    is_warning: bool = True


@dataclass(frozen=True)
class Result:
    model: torch.nn.Module
    history: dict[str, list[float]]
    ending: str
    is_solved: bool  # by the solver for one linear layer, and not by an optimizer's steps
    best_epoch: int | None
    monitor: str
    device: str
    rank: int
    inputs: int
    batch_size: int
    scalings: list[Scaling | None]
    outcomes: list[Outcome]
    shapes: list[list[int] | None]
    mixes_rows: bool
    captured: bool | None  # None without compile = TRUE
    capture_problem: str | None
    beats_constant: bool | None  # None if that was not checked
    notes: list[Note]
