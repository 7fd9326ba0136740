"""Which steps on data alone may leave R for the graph, when that data has become an input.

They have to give what R would. A sum or a logarithm may differ in its last digit, which is harmless unless it then
meets a threshold. Others differ more: an eigenvector in its sign, and `is.nan()` on NA.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retorch.conditions import RetorchError
from retorch.lifting.elementwise import names_by_keyword
from retorch.tensors.operators import COMPARISONS

_EXACT = {
    *("take", "gather", "pick", "put_at", "join", "transpose", "permute", "reverse", "sort", "diff", "min", "max"),
    *("range", "+", "-", "*", "negative", "abs", "pmin", "pmax", "is.na", "is.finite", "is.infinite", "!", "&", "|"),
}
_ROUNDED = {
    *("/", "^", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tanh", "lgamma", "lfactorial"),
    *("sum", "prod", "mean", "median", "at_ranks", "sd", "var", "cumsum", "group_sums", "scale", "covariance"),
    *("distances", "product", "sparse_product", "solve", "cholesky", "determinant", "det"),
}
# Exact, if their operands are.
_WITH_THRESHOLD = {*COMPARISONS, "ifelse", "sign", "floor", "ceiling", "trunc", "rank", "any_of", "place_of_extreme"}
_NAMED_WITHIN = {"apply": 0, "summary": 0, "math_function": 1, "along": 4}


def is_exact(path: str, args: Sequence[Any], are_exact: bool) -> bool:
    """Whether the result is R's to the last digit, given whether the operands are. An error if it may be far off."""
    name = path.rpartition(".")[2]
    name = args[_NAMED_WITHIN[name]] if name in _NAMED_WITHIN else name
    if name in _EXACT or name in _ROUNDED:
        return are_exact and name in _EXACT
    if are_exact and (name in _WITH_THRESHOLD or name in names_by_keyword()):
        return name in _WITH_THRESHOLD
    raise refusal()


def refusal() -> RetorchError:
    """R meets it by running the function again on its own data."""
    return RetorchError("lift", "This step on data alone has to run in R.")
