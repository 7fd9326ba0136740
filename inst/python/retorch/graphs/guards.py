"""What a trace has assumed: of the modules that it ran, of Python's other objects, and of R's variables."""

from __future__ import annotations

from itertools import chain
from operator import is_
from typing import Any

import torch

from retorch import compat, recording
from retorch.graphs.graph import NotReplayableError
from retorch.graphs.state import State

# Every module has these, and members_of() and the hooks cover what matters in them.
_OWN_FIELDS = frozenset(vars(torch.nn.Module()))


class Guards:
    def __init__(self) -> None:
        self._before: dict[torch.nn.Module, dict[str, Any]] = {}
        self._after: list[Any] = []
        self._hooks: list[int] = []
        self._members: list[Any] = []  # live views of the modules' dicts
        self.state = State(self.add)
        self.lookups: object = None  # R's record of the names that its code has resolved

    def add(self, root: torch.nn.Module) -> None:
        if root in self._before:
            return
        for module in root.modules():
            if compat.backward_hooks(module):
                raise NotReplayableError("a module has a backward hook")
            if any(map(torch.nn.parameter.is_lazy, module.parameters(recurse=False))):
                raise NotReplayableError("a lazy layer has not had its first call")
            if module not in self._before:
                self._before[module] = _assignable(module)
                fields = [each for name, each in vars(module).items() if name not in _OWN_FIELDS]
                self.state.add((*self.state.methods_of(module), *fields))

    def settle(self) -> None:
        for module, before in self._before.items():
            for name, value in _assignable(module).items():
                if value is not before.get(name):
                    raise NotReplayableError(f"{type(module).__name__} assigns `self${name}` as it runs")
            self._members += [each.values() for each in compat.dicts_of(module)]
            for each in module.parameters(recurse=False):
                self.state.add_tensor(each)
        self._after, self._hooks = list(chain.from_iterable(self._members)), compat.global_hooks()
        self.state.settle()
        if not self.state.holds():
            raise NotReplayableError("it changes a Python object")

    def hold(self) -> bool:
        if not self.state.holds() or not (self.lookups is None or recording.record_in_r("check", self.lookups)):
            return False
        if not self._before:
            return True
        now = list(chain.from_iterable(self._members))
        return len(now) == len(self._after) and all(map(is_, now, self._after)) and compat.global_hooks() == self._hooks


def _assignable(module: torch.nn.Module) -> dict[str, Any]:
    """PyTorch's own layers also assign, but only what they derive from their weights."""
    is_torchs = type(module).__module__.startswith("torch.")
    return {**compat.members_of(module)[1], **({} if is_torchs else vars(module))}
