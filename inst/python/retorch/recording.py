"""The recorder of the trace under way, for the code below the package `graphs` that has to tell it things."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# A `Recorder`, which this module must not import.
recorder: Any = None
# Set when the bridge starts. It takes an action, and R's record of lookups or None: see R/replay.R.
record_in_r: Callable[..., Any] = lambda *_: None  # noqa: E731
# Set when the bridge starts. It runs an R function that torch.compile() has come to: see graphs/dynamo.py.
under_dynamo: Callable[..., Any] = lambda _, function, args, kwargs: function(*args, **kwargs)  # noqa: E731
