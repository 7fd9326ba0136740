"""Exceptions that pass through an R function. One of Python's comes out as itself, and R's as RConditionError."""

from __future__ import annotations

import itertools
from typing import Any

_MOST_KEPT = 16
_LONGEST_CHAIN = 100
_numbers = itertools.count(1)
# One for each R function that Python is waiting for.
_waiting: list[Kept] = []


class RConditionError(Exception):
    """Carries a condition from R code, through the Python frames that called it, back to R."""

    def __init__(self, message: str, capsule: object = None) -> None:
        super().__init__(message)
        self.capsule = capsule


class Kept:
    """The latest exceptions that became R errors while one R function ran."""

    def __enter__(self) -> Kept:
        self.errors: dict[int, BaseException] = {}
        _waiting.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _waiting.pop()

    def exception_for(self, reply: dict[str, Any]) -> BaseException:
        error, raised = self.errors.get(reply["number"]), reply["exception"]
        self.errors.clear()
        if error is None:
            return raised if isinstance(raised, Exception) else RConditionError(reply["message"], reply["capsule"])
        vars(error)["_r_condition"] = reply["capsule"]
        return error


def is_r_waited_for() -> bool:
    return bool(_waiting)


def keep(error: BaseException) -> int | None:
    """The number by which an R error names `error`. None if no Python code is waiting to catch it."""
    if not _waiting:
        return None
    # They would pin the tensors in their frames.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    number: int = vars(error).setdefault("_r_number", next(_numbers))
    errors = _waiting[-1].errors
    errors[number] = error
    if len(errors) > _MOST_KEPT:
        del errors[next(iter(errors))]
    return number


def r_condition_in(error: BaseException) -> object:
    """The R condition that `error` has been. The user's own is found even if Python code has wrapped it."""
    if capsule := vars(error).get("_r_condition"):
        return capsule
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if cause is None or (isinstance(cause, RConditionError) and cause.capsule is not None):
            break
        cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__
    return getattr(cause, "capsule", None)
