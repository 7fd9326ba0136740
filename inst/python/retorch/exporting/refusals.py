"""Why a model cannot be exported, and what to write instead. `reason` is one word for the cause."""

from __future__ import annotations

import torch

from retorch.conditions import RetorchError

_BY_VALUES = ("data-dependent", "DataDependent")


def refusal(reason: str, text: str, *hints: str, **fields: object) -> RetorchError:
    return RetorchError("export", f"Cannot export: {text}.", *hints, reason=reason, **fields)


def untraceable(error: Exception, has_read_values: bool) -> RetorchError:
    said = _words_of(error)
    if has_read_values or any(words in said for words in _BY_VALUES):
        text = "the model reads a tensor's values as it runs, and a file would freeze what it read"
        hint = "For an `if`, use `torch$where()`. Do without `$item()`, `as.array()` and other copies to R."
        return refusal("value_read", text, hint, python_message=said)
    return refusal("untraceable", "PyTorch cannot trace the model", _first_line(said), python_message=said)


def varying() -> RetorchError:
    return refusal(
        "varying",
        "the model's steps change from one batch to another, and a file would freeze one of them",
        "It may use `if` on the number of rows, loop over the rows, or draw R's random numbers.",
    )


def unsupported(error: Exception, limits: str) -> RetorchError:
    said = _words_of(error)
    text = f"the exporter of PyTorch {torch.__version__} fails on the model"
    cure = "A newer PyTorch may export it: see `pt_install()`."
    return refusal("unsupported", text, _first_line(said), cure, limits, python_message=said)


def mismatch(problem: str, oracle: str) -> RetorchError:
    return refusal(
        "mismatch",
        f"the file does not agree with {oracle}: {problem}",
        "The model may draw random numbers, keep a state between calls, or treat some batch sizes in another way.",
        'For a fit whose data has large values that differ little, try `dtype = "float64"`.',
    )


def _words_of(error: BaseException) -> str:
    """Those of the first cause, since the exporters wrap it in advice for their own developers."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}"


def _first_line(text: str) -> str:
    return text.splitlines()[0][:300]
