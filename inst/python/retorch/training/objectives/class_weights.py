"""Weights by the name of a class: pt_fit()'s `class_weights`, and the names on a loss's own `weight`."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from retorch import compat
from retorch.conditions import RetorchError
from retorch.tensors import element_names
from retorch.training.objectives.losses import Loss, quoted
from retorch.training.pipeline import Outcome

_BY_CLASS = (functional.cross_entropy, functional.nll_loss, functional.multi_margin_loss)


def class_names(outcome: Outcome) -> list[str]:
    return outcome.levels or [str(label) for label in range(outcome.classes)]


def by_outcome(named: dict[str, float], outcomes: list[Outcome]) -> list[torch.Tensor | None]:
    """A class that is not named has the weight 1."""
    known = [class_names(each) for each in outcomes]
    if named and not any(known):
        raise RetorchError("argument", "`class_weights` needs an outcome of classes.", "For rows, use `weights`.")
    if unknown := [name for name in named if not any(name in names for names in known)]:
        hint = f"The classes are {quoted([name for names in known for name in names][:20])}."
        raise RetorchError("argument", f"`class_weights` names {quoted(unknown)}, which is not a class.", hint)
    return [
        torch.tensor([named.get(name, 1.0) for name in names], dtype=torch.float64, device="cpu")
        if named.keys() & set(names)
        else None
        for names in known
    ]


def in_order(loss: Loss, classes: list[str]) -> Loss:
    """`loss`, or a twin of it whose named weights are in the order of `classes`."""
    if not isinstance(loss, nn.Module):
        return loss
    for buffer, names in element_names.of_buffers(loss).items():
        # One number, such as pos_weight, is that of the second class whatever it is called.
        if names == classes or (len(names) == 1 and names != classes[:1]):
            continue
        if sorted(names) != sorted(classes):
            raise _misnamed(buffer, names, classes)
        loss = copy.copy(loss)
        compat.replace_buffers(loss, **{buffer: getattr(loss, buffer)[[names.index(name) for name in classes]]})
        element_names.set_for_buffers(loss, {**element_names.of_buffers(loss), buffer: classes})
    return loss


@contextlib.contextmanager
def names_checked(classes: list[str]) -> Iterator[None]:
    """Refuses named weights in another order, where they are buried in a function of the user's."""

    def check_module(module: nn.Module, _: object) -> None:
        if in_order(module, classes) is not module:
            raise _misnamed(*next(iter(element_names.of_buffers(module).items())), classes)

    with nn.modules.module.register_module_forward_pre_hook(check_module), _CallsChecked(classes):
        yield


class _CallsChecked(TorchFunctionMode):
    def __init__(self, classes: list[str]) -> None:
        super().__init__()
        self._classes = classes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        names = element_names.of(kwargs.get("weight")) if func in _BY_CLASS else None
        if names and names != self._classes:
            raise _misnamed("weight", names, self._classes)
        return func(*args, **kwargs)


def _misnamed(buffer: str, names: list[str], classes: list[str]) -> RetorchError:
    message = f"The loss's `{buffer}` is named {quoted(names[:20])}, but the classes are {quoted(classes[:20])}."
    hint = "Give the weights to `class_weights`, or put them in the order of the classes and `unname()` them."
    return RetorchError("argument", message, hint)
