"""The tensors, device and dtype in a call, which its R values take after."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from retorch.bridge.signatures.overloads import Parameter
from retorch.tensors import dtypes
from retorch.tensors.creation import place_of
from retorch.tensors.from_r import Place

COUNTING_ROLES = ("index", "classes")


class Surroundings:
    def __init__(self, owner: object, values: Sequence[Any]) -> None:
        self.owner = owner
        self.values = values
        self.plan: list[Parameter] = []
        # What the call's own `device` and `dtype` arguments ask for.
        self.device: torch.device | None = None
        self.dtype: torch.dtype | None = None

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        held = vars(self.owner).values() if isinstance(self.owner, torch.distributions.Distribution) else ()
        values = (self.owner, *held, *self.values)
        flat = (each for value in values for each in (value if type(value) is list else (value,)))
        return [value for value in flat if isinstance(value, torch.Tensor)]

    @cached_property
    def neighbour(self) -> torch.Tensor | None:
        """The tensor that the R values stand beside: the first that is not a mask, an index or labels."""
        planned = zip(self.values, self.plan, strict=False)
        counting = [id(value) for value, (_, want) in planned if want.role in COUNTING_ROLES]
        tensors = [tensor for tensor in self.tensors if id(tensor) not in counting]
        return next((tensor for tensor in tensors if tensor.dtype != torch.bool), tensors[0] if tensors else None)

    @cached_property
    def place(self) -> Place:
        place = place_of(self.owner) if isinstance(self.owner, torch.nn.Module) else Place()
        if place.device is None:
            place = place_of(self.tensors)
        precision = dtypes.real_float(self.dtype) if self.dtype else None
        return Place(self.device or place.device, precision or place.precision, self.dtype is not None, place.neighbour)

    def are_integers(self, of_any_width: bool) -> bool:
        """Whether a whole number should be an int here. Beside a narrow integer it would wrap, so it is a float."""
        if self.dtype is None and isinstance(self.owner, torch.Tensor) and self.owner.is_floating_point():
            return False
        dtype = self.dtype or (None if self.neighbour is None else self.neighbour.dtype)
        if dtype is None or dtypes.is_inexact(dtype):
            return False
        return dtype in (torch.int32, torch.int64) or of_any_width or self.dtype is not None
