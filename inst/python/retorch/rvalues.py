"""R values as they arrive, before anyone has decided what they should become."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retorch.conditions import RetorchError

NA_INTEGER = -(2**31)
NA_INTEGER64 = -(2**63)
LARGEST_INTEGER = 2**31 - 1
LARGEST_EXACT_DOUBLE = 2**53


@dataclass
class RVector:
    """An atomic vector or array. `values` may be a read-only view of R's own memory."""

    type: str  # double, integer, integer64, logical, complex, raw or factor (with R's 1-based codes)
    values: NDArray[Any]
    is_array: bool = False
    as_is: bool = False  # I(x): a sequence even at length one
    has_names: bool = False
    names: list[str] | None = None  # those of a short vector

    @property
    def is_scalar(self) -> bool:
        return self.values.size == 1 and not (self.is_array or self.as_is)

    def missing(self) -> NDArray[np.bool_] | None:
        """Where the NA and NaN are, or None when there is none."""
        if self.values.dtype.kind in "fc":
            where = np.isnan(self.values)
        elif self.values.dtype.kind == "i":
            where = self.values == (NA_INTEGER64 if self.type == "integer64" else NA_INTEGER)
        else:
            return None
        return where if where.any() else None

    def is_whole(self) -> bool:
        if self.type == "double":
            # In this order, because R's NA is a signalling NaN, and NumPy warns of arithmetic on one.
            return bool(np.isfinite(self.values).all() and (self.values == np.trunc(self.values)).all())
        return self.type != "complex" and self.missing() is None

    def position(self, where: NDArray[np.bool_]) -> tuple[int, str]:
        """The first marked element: its place in R's order, from 1, and words for it."""
        linear = int(np.argmax(where.ravel(order="F")))
        if self.values.ndim < 2:
            return linear + 1, f"position {linear + 1}"
        subscripts = np.unravel_index(linear, where.shape, order="F")
        return linear + 1, "[" + ", ".join(str(i + 1) for i in subscripts) + "]"


@dataclass
class RNamedList:
    """A list with names. `origin` remembers the Python container that it came from, if any."""

    names: list[str]
    values: list[Any]
    origin: dict[str, Any] | None = None


@dataclass
class RFrame:
    names: list[str]
    columns: list[Any]
    rows: int
    as_pandas: Callable[[], Any]


@dataclass
class RSparse:
    """A sparse Matrix as triplets that count from 1."""

    rows: RVector
    columns: RVector
    entries: RVector
    shape: tuple[int, ...]


@dataclass
class RFunction:
    call: Callable[..., Any]
    box: object = None  # the function itself, for R to look into


class RObject:
    """The mark by which R knows an object whose class is written in R, and whose fields may hold R values."""


@dataclass(frozen=True)
class RValue:
    """An R value that Python only keeps, in a capsule, and hands back as it was."""

    capsule: object

    def __deepcopy__(self, memo: object) -> RValue:
        return self


# Set when the bridge starts. It takes capsules, and gives a function that puts R's state back as it is now.
keep_state_in_r: Callable[[list[object]], Callable[[], object]] = lambda _: lambda: None  # noqa: E731


@dataclass
class ROther:
    """Text, a date, a formula: anything that is not numbers. `value` is reticulate's translation."""

    description: str
    value: Any


_SCALAR_TYPES = {bool: "logical", int: "integer", float: "double", complex: "complex"}


def as_vector(value: object) -> RVector | None:
    """`value` as a vector, when it is one or is an R scalar."""
    if isinstance(value, RVector):
        return value
    r_type = _SCALAR_TYPES.get(type(value))
    return RVector(r_type, np.array([value])) if r_type else None


def describe(value: object) -> str:
    """A short phrase for a value in an error message, in R's words."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        return {"nan": "NA", "inf": "Inf", "-inf": "-Inf"}.get(str(value), repr(value).removesuffix(".0"))
    if isinstance(value, int | complex):
        return str(value)
    if isinstance(value, str):
        return f'the text "{value[:60]}"'
    if isinstance(value, RVector):
        if value.is_scalar and value.missing() is not None:
            return "NA"
        form = "an array" if value.is_array else "a vector"
        return f"{form} of {value.values.size} {value.type} values"
    if isinstance(value, ROther):
        return value.description
    words = {list: "a list", RNamedList: "a list", RFrame: "a data frame", RFunction: "a function"}
    return words.get(type(value), f"a {type(value).__name__}")


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise RetorchError("argument", f"`{name}` must be TRUE or FALSE, not {describe(value)}.")
    return value
