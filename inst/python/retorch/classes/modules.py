"""Modules written in R. Stored files name these classes."""

from __future__ import annotations

from typing import Any

import torch

from retorch import compat, renamed
from retorch.entry_points import entry_point
from retorch.rvalues import RObject, RValue
from retorch.tensors import readings, to_r

__getattr__ = renamed.finder(__name__)
_READINGS = "_r_readings"


class RModule(torch.nn.Module, RObject):
    """The base of every module that is written in R.

    It keeps the reading of each buffer by name, since `to()` and an export put other tensors in their place.
    """

    def register_buffer(self, name: str, tensor: torch.Tensor | None, persistent: bool = True) -> None:
        to_r.refuse_na(tensor, "a buffer", "Say what NA counts as, as in `x & !is.na(x)`.")
        super().register_buffer(name, tensor, persistent)
        self._r_note_reading(name, readings.of(tensor))

    def _r_note_reading(self, name: str, reading: str | None) -> None:
        if reading != (known := vars(self).get(_READINGS, {})).get(name):
            vars(self)[_READINGS] = {**known, name: reading}

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        for name, reading in vars(self).get(_READINGS, {}).items():
            readings.mark(state.get(kwargs.get("prefix", "") + name), reading)
        return state

    def _r_take_readings(self, state: dict[str, Any], prefix: str) -> None:
        """A state that has none, as from safetensors, leaves the module its own."""
        for name in compat.members_of(self)[1]:
            if reading := readings.of(state.get(prefix + name)):
                self._r_note_reading(name, reading)

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        return readings.mark(value, vars(self)[_READINGS].get(name)) if _READINGS in vars(self) else value


compat.before_loading(RModule, RModule._r_take_readings)


class Default:
    """The default of a module's field. As a plain attribute of the class, it would hide a layer assigned later."""

    def __init__(self, name: str, value: object) -> None:
        self.name, self.value = name, value

    def __get__(self, module: torch.nn.Module | None, cls: type | None = None) -> Any:
        registered = compat.members_of(module) if module is not None and "training" in vars(module) else []
        return next((members[self.name] for members in registered if self.name in members), self.value)


@entry_point()
def r_values_of(model: torch.nn.Module) -> tuple[RValue, ...]:
    """R's records of the classes of its layers, and what they hold of R in fields."""
    found = (
        value.value if isinstance(value, Default) else value
        for layer in model.modules()
        for holder in (layer, *(type(layer).__mro__ if isinstance(layer, RModule) else ()))
        for value in vars(holder).values()
    )
    return tuple({id(value): value for value in found if isinstance(value, RValue)}.values())
