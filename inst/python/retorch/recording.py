"""The recorder of the trace under way, for the code below the package `tracing` that has to tell it things."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retorch.tracing.recorder import Recorder

recorder: Recorder | None = None
