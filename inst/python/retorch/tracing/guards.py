"""What a trace has assumed: of the modules that it ran, of Python's other objects, and of R's variables."""

from __future__ import annotations

from operator import is_
from typing import Any

import torch

from retorch import compat, recording
from retorch.tracing import refusals
from retorch.tracing.state import State

# Every module has these, and members_of() and the hooks cover what matters in them.
_OWN_FIELDS = frozenset(vars(torch.nn.Module()))


class Guards:
    def __init__(self) -> None:
        self._before: dict[torch.nn.Module, dict[str, Any]] = {}
        self._after: list[Any] = []
        self._kinds: list[Any] = []
        self.state = State(self.add, self.add_r_value)
        self._r_values: list[object] = []
        self._r_watcher: object = None

    def add_r_value(self, capsule: object) -> None:
        if not any(capsule is each for each in self._r_values):
            self._r_values.append(capsule)
            self._r_watcher = recording.watch_in_r("add", self._r_watcher, capsule)

    def add(self, root: torch.nn.Module) -> None:
        if root in self._before:
            return
        for module in root.modules():
            if compat.backward_hooks(module):
                raise refusals.unseen("a module's backward hook")
            if any(map(torch.nn.parameter.is_lazy, module.parameters(recurse=False))):
                raise refusals.unseen("the first call of a lazy layer")
            if module not in self._before:
                self._before[module] = _assignable(module)
                self.state.add(
                    (type(module), *(each for name, each in vars(module).items() if name not in _OWN_FIELDS))
                )

    def settle(self) -> None:
        for module, before in self._before.items():
            for name, value in _assignable(module).items():
                if value is not before.get(name):
                    raise refusals.changed_field(type(module).__name__, name)
        self._after, self._kinds = self._state()
        self.state.settle()
        self._r_values.clear()
        if self._r_watcher is not None:
            self._r_watcher = recording.watch_in_r("settle", self._r_watcher, None)

    def hold(self) -> bool:
        if not self.state.holds() or not (
            self._r_watcher is None or recording.watch_in_r("check", self._r_watcher, None)
        ):
            return False
        if not self._before:
            return True
        now, kinds = self._state()
        return len(now) == len(self._after) and all(map(is_, now, self._after)) and kinds == self._kinds

    def _state(self) -> tuple[list[Any], list[Any]]:
        """What must be the very same objects, and what must be equal."""
        same: list[Any] = []
        equal: list[Any] = []
        for module in self._before:
            parameters, *others = compat.members_of(module)
            for members in (vars(module), parameters, *others):
                same += members.values()
            equal += compat.forward_hooks(module) + compat.backward_hooks(module)
            equal += [(p.dtype, p.device, p.requires_grad) for p in parameters.values() if p is not None]
        return same, equal


def _assignable(module: torch.nn.Module) -> dict[str, Any]:
    """PyTorch's own layers also assign, but only what they derive from their weights."""
    is_torchs = type(module).__module__.startswith("torch.")
    return {**compat.members_of(module)[1], **({} if is_torchs else vars(module))}
