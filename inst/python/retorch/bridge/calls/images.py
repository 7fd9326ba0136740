"""R's images are height x width x channels, as NumPy's are. torchvision reads a tensor as channels first."""

from __future__ import annotations

from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.rvalues import RVector

_TAKES_ARRAY = frozenset({"ToTensor", "ToImage", "ToPILImage", "to_tensor", "to_image", "to_pil_image"})
_CHANNELS = (1, 3, 4)


def takes_array(callee: Any) -> bool:
    """Whether it reads a NumPy array as an image."""
    return _transform_name(callee) in _TAKES_ARRAY


def is_channels_last(value: object) -> bool:
    shape = value.values.shape if isinstance(value, RVector) else ()
    return len(shape) == 3 and shape[2] in _CHANNELS and shape[0] not in _CHANNELS


def is_channels_first(value: object) -> bool:
    shape = value.values.shape if isinstance(value, RVector) else ()
    return len(shape) == 3 and shape[0] in _CHANNELS and shape[2] not in _CHANNELS


def with_images(callee: Any, values: list[Any]) -> list[Any]:
    """The arguments of a call, with an image that a transform reads as an array marked to stay one."""
    if takes_array(callee):
        # An array that can only be channels first has been a tensor, and is one again.
        return [AsArray(each) if _is_image(each) else each for each in values]
    if is_channels_last(values[0]) and (name := _transform_name(callee)):
        raise RetorchError(
            "shape",
            f"This array has its channels last, but {name} reads them from the first dimension.",
            "Begin the transforms with `ToImage()` or `ToTensor()`, which move them to the front.",
        )
    return values


class AsArray:
    def __init__(self, vector: RVector) -> None:
        self.vector = vector


def _is_image(value: object) -> bool:
    return isinstance(value, RVector) and value.values.ndim in (2, 3) and not is_channels_first(value)


def _transform_name(callee: Any) -> str | None:
    """Of the step that sees the input first, if that is one of torchvision's."""
    while True:
        steps = callee if type(callee) is torch.nn.Sequential else None
        named = callee if hasattr(callee, "__qualname__") else type(callee)
        is_torchvisions = str(getattr(named, "__module__", "")).startswith("torchvision.transforms")
        if is_torchvisions and named.__name__ == "Compose" and named is not callee:
            steps = callee.transforms
        if not steps:
            is_step = is_torchvisions and not isinstance(callee, type) and named.__name__ not in ("Lambda", "Identity")
            return str(named.__name__) if is_step else None
        callee = steps[0]
