"""The error that becomes a classed R condition."""

from __future__ import annotations

UNAVAILABLE_KINDS = frozenset({"no_gpu_build", "no_driver", "driver_too_old", "no_device", "init_failed"})
STICKY_KINDS = frozenset({"device_assert", "kernel_fault"})
DEVICE_KINDS = (
    UNAVAILABLE_KINDS
    | STICKY_KINDS
    | {
        "invalid_device",
        "out_of_memory",
        "device_mismatch",
        "unsupported_gpu",
        "device_busy",
        "library_failure",
        "forked",
        "checkpoint_device",
        "unsupported_dtype",
        "unsupported_operator",
    }
)


class RetorchError(Exception):
    """What went wrong, what to do next, and the facts that R exposes as fields."""

    def __init__(self, kind: str, message: str, *hints: str, **fields: object) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.hints = list(hints)
        self.fields = fields

    def copy(self) -> RetorchError:
        """A twin without a traceback, which is safe to keep: tracebacks pin tensors."""
        return type(self)(self.kind, self.message, *self.hints, **self.fields)

    def r_classes(self) -> list[str]:
        kinds = [] if self.kind == "other" else [self.kind]
        if self.kind in UNAVAILABLE_KINDS:
            kinds.append("unavailable")
        if self.kind in DEVICE_KINDS:
            kinds.append("device")
        return [*(f"retorch_error_{kind}" for kind in kinds), "retorch_error"]


class MissingArgumentError(RetorchError):
    """NA given as a size, dim or count, which is a bad argument and a missing value at once."""

    def r_classes(self) -> list[str]:
        return ["retorch_error_missing_value", *super().r_classes()]


def format_bytes(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"
