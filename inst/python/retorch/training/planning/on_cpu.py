"""Runs a model on the CPU, wherever its tensors are. A file that was traced on a GPU would need one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from retorch import compat
from retorch.devices.selection import CPU
from retorch.tensors import readings
from retorch.training.planning.probe import in_mode, without_effect


class _Twins(TorchFunctionMode):
    """Gives each operator the CPU in place of any other device, and the twins of the tensors that are there."""

    def __init__(self) -> None:
        super().__init__()
        # With the original, so that its id stays its own.
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}

    def of(self, value: Any) -> Any:
        if isinstance(value, torch.device) and value.type != "meta":
            return CPU
        if not isinstance(value, Tensor) or value.is_cpu or value.is_meta:
            return value
        if id(value) not in self._twins:
            twin = readings.copied(value.detach().cpu(), value)
            is_parameter = isinstance(value, nn.Parameter)
            self._twins[id(value)] = value, nn.Parameter(twin, value.requires_grad) if is_parameter else twin
        return self._twins[id(value)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if isinstance(kwargs.get("device"), str | int):
            kwargs["device"] = torch.device(kwargs["device"])
        if func is Tensor.to and len(args) > 1 and isinstance(args[1], str | int):
            args = (args[0], torch.device(args[1]), *args[2:])
        elif func in (Tensor.cuda, Tensor.xpu):
            func, args, kwargs = Tensor.cpu, args[:1], {}
        return func(*self._within(args), **{name: self._within(each) for name, each in kwargs.items()})

    def _within(self, value: Any) -> Any:
        return type(value)(map(self._within, value)) if type(value) in (list, tuple) else self.of(value)


@contextlib.contextmanager
def on_cpu(model: nn.Module) -> Iterator[None]:
    """In evaluation mode. The model itself is run, since R's functions would still name it from within a copy."""
    twins = _Twins()
    homes = [home for each in model.modules() for home in (vars(each), *compat.members_of(each)[:2])]
    held = [(home, name, each) for home in homes for name, each in home.items() if isinstance(each, Tensor)]
    with without_effect(model):
        for home, name, tensor in held:
            home[name] = twins.of(tensor)
        try:
            with CPU, twins, in_mode(model, is_training=False), torch.no_grad():
                yield
        finally:
            for home, name, tensor in held:
                home[name] = tensor
