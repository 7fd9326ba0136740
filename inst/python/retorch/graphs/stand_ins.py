"""A function that is being recorded gets stand-ins for its inputs.

An input may also be a tensor that the function has from elsewhere, as when a search starts at the prior's mean. Only
a second Python object tells the two uses apart. The calls themselves run on the real tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from retorch.compat import tree_leaves, tree_map


class StandIns:
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        # A view, so that one which the function keeps has its gradient.
        made = {id(each): each.view_as(each) if each.layout == torch.strided else each.detach() for each in inputs}
        self.tensors = [made[id(each)] for each in inputs]
        self._real = {id(made[id(each)]): each for each in inputs}

    def real(self, value: Any) -> Any:
        return self._real.get(id(value), value)

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        leaves = tree_leaves((args, kwargs))
        if not any(id(each) in self._real for each in leaves):
            return function(*args, **kwargs)
        args, kwargs = tree_map(self.real, (args, kwargs))
        result = function(*args, **kwargs)
        # A call that returns an argument, as one in place does, returns it as it was given.
        given = {id(self.real(each)): each for each in reversed(leaves) if isinstance(each, torch.Tensor)}
        if not any(id(each) in given for each in tree_leaves(result)):
            return result
        return tree_map(lambda each: given.get(id(each), each), result)
