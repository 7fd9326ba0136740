"""The recorder of the trace under way, for the code below the package `tracing` that has to tell it things."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retorch.tracing.recorder import Recorder

recorder: Recorder | None = None
# Set when the bridge starts. It takes an action, R's watcher or None, and a capsule: see R/compile-watch.R.
watch_in_r: Callable[..., Any] = lambda *_: None  # noqa: E731
