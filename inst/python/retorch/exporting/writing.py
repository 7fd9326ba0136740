"""Traces a module, and keeps the file only if it gives the right numbers at several batch sizes."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from retorch.exporting import formats, programs, refusals
from retorch.storage import drafts

MOST_ROWS = 256


@dataclass
class Job:
    graph: nn.Module  # takes tensors by position, and gives a tensor or a tuple of them
    example: Sequence[Tensor]  # of at most MOST_ROWS rows
    dtypes: Sequence[torch.dtype]  # those in which the file takes the example
    inputs: list[str]
    outputs: list[str]
    metadata: dict[str, Any]
    expected: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    oracle: str  # what `expected` is to the user
    units: Sequence[float]  # for each output, the size of an ordinary value


def write(job: Job, form: formats.Onnx | formats.Pt2, path: str) -> None:
    batches = [some_rows(job.example, count) for count in (max(len(job.example[0]), 9), 2, 1)]
    # First, so that an ordinary fault of the model or of the example is reported as itself.
    expected = [job.expected([part.clone() for part in batch]) for batch in batches]
    with _quietly():
        program = programs.trace(job.graph, _cast(batches[-1], job))
        try:
            content = form.write(program, job.inputs, job.outputs, job.metadata)
            run = form.read(content)
            results = [run(_cast(batch, job)) for batch in batches]
        except Exception as error:
            raise refusals.unsupported(error, form.LIMITS) from None
    for got, wanted in zip(results, expected, strict=True):
        for name, unit, own, right, widest in zip(job.outputs, job.units, got, wanted, expected[0], strict=True):
            if problem := _difference(own, right, _tolerance(widest, unit)):
                raise refusals.mismatch(f"for a batch of {len(right)}, its `{name}` {problem}", job.oracle)
    with drafts.replacing(path) as file:
        file.write(content)


def some_rows(example: Sequence[Tensor], count: int) -> list[Tensor]:
    places = torch.arange(count) % len(example[0])
    return [part[places] for part in example]


def _cast(batch: Sequence[Tensor], job: Job) -> list[Tensor]:
    return [part.to(dtype).contiguous() for part, dtype in zip(batch, job.dtypes, strict=True)]


def _tolerance(values: Tensor, unit: float) -> Tensor:
    """For each column, a thousandth of its range, and what float32 rounds away."""
    values = values.double()
    known = values.isfinite()
    spread = values.where(known, -torch.inf).amax(0) - values.where(known, torch.inf).amin(0)
    return 1e-3 * spread.clamp_min(0) + 1e-5 * (values.where(known, 0).abs().amax(0) + unit)


def _difference(got: Tensor, wanted: Tensor, tolerance: Tensor) -> str:
    if got.shape != wanted.shape:
        return f"has the shape {tuple(got.shape)} in place of {tuple(wanted.shape)}"
    got, wanted = got.double(), wanted.double()
    is_wrong = ~((got == wanted) | (got.isnan() & wanted.isnan()) | ((got - wanted).abs() <= tolerance))
    return f"is {got[is_wrong][0]:.7g} in place of {wanted[is_wrong][0]:.7g}" if is_wrong.any() else ""


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch logs and prints what only its own developers can act on, such as half a graph."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
