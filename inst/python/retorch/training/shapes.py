"""Compares the shape of new rows with that of the training rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from retorch.bridge.wire import interrupts
from retorch.conditions import RetorchError
from retorch.errors.classify import essence
from retorch.memory import retry
from retorch.training.data.batches import Inputs, like, parts_of
from retorch.training.pipeline import Pipeline


@contextlib.contextmanager
def as_trained(inputs: Inputs, pipeline: Pipeline) -> Iterator[Inputs]:
    """Gives the inputs, with any dimension of size 1 that R has dropped.

    Only the model knows whether it takes another size, as of a sequence, so that is named if the model fails within.
    """
    parts, unlike = parts_of(inputs), None
    known = zip(parts, pipeline.shapes, pipeline.scalings, strict=False)
    for place, (part, trained, scaling) in enumerate(known):
        if trained is None or not isinstance(part, Tensor) or list(part.shape[1:]) == trained:
            continue
        own = part.shape[1:]
        if len(own) != len(trained) and [size for size in own if size != 1] == [size for size in trained if size != 1]:
            parts[place] = part.reshape(len(part), *trained)
            continue
        unlike = _unlike(inputs, place, own, trained)
        scaled = (scaling.shape or [len(scaling.center)]) if scaling else []
        if len(own) != len(trained) or any(size not in (1, now) for size, now in zip(scaled, own, strict=False)):
            raise unlike
    try:
        yield like(inputs, parts)
    except Exception as error:
        interrupts.raise_if_behind(error)
        if unlike is None or isinstance(error, RetorchError) or retry.is_out_of_memory(error):
            raise
        unlike.hints.append(f"The model failed on it: {essence(str(error)).partition(chr(10))[0]}")
        raise unlike from None


def _unlike(inputs: Any, place: int, own: Sequence[int], trained: Sequence[int]) -> RetorchError:
    name = list(inputs)[place] if isinstance(inputs, dict) else ""
    what = (
        f"`{name}`" if name and not name.startswith("..") else f"input {place + 1}" if len(inputs) > 1 else "the data"
    )
    message = f"Each row of {what} has {_described(own)}, but the model was trained on rows of {_described(trained)}."
    example = f"x[i{', ' * len(trained)}, drop = FALSE]"
    hints = [f"The first dimension counts the rows. R drops it from a single row, unless you write `{example}`."]
    return RetorchError("shape", message, *hints[: len(own) < len(trained)])


def _described(shape: Sequence[int]) -> str:
    return "1 value" if list(shape) in ([], [1]) else f"{' x '.join(map(str, shape))} values"
