"""Copies of a tensor that has a gradient: one that keeps it, and one at which the chain rule is an error."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.graph import get_gradient_edge

from retorch import compat, recording
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.tensors.to_r import is_jit_tracing


def is_differentiated(x: Tensor) -> bool:
    """Whether a derivative of any kind may pass through it. A trace has to hold with gradients and without."""
    return (x.requires_grad and torch.is_grad_enabled()) or is_in_transform(x) or is_jit_tracing()


def is_in_transform(x: Tensor) -> bool:
    """Whether torch.func or the forward mode has it, of which `requires_grad` does not tell."""
    return compat.is_transformed(x) or unpack_dual(x).tangent is not None


def has_hidden_derivative(x: Tensor) -> bool:
    """Whether a transform may be taking one. Under vmap() alone, only if the whole batch requires a gradient."""
    if not (is_in_transform(x) and (x.is_floating_point() or x.is_complex())):
        return False
    levels = compat.levels(x)
    is_only_mapped = len(levels) > 1 and levels[-1].dim() - x.dim() == len(levels) - 1
    return not is_only_mapped or (levels[-1].requires_grad and torch.is_grad_enabled())


@entry_point(repeatable=True)
def has_gradient(tensor: Tensor) -> bool:
    """Not after backward() has used up its graph, as when a loop logs its loss."""
    if has_hidden_derivative(tensor):
        return True
    if not (torch.is_grad_enabled() and tensor.requires_grad):
        return False
    nodes = [tensor.grad_fn]
    for node in nodes:
        if node is not None and len(nodes) < 100:
            if (is_kept := compat.keeps_saved_tensors(node)) is not None:
                return is_kept
            nodes += [each for each, _ in node.next_functions]
    return True


def leaves_of(tensor: Tensor, ends: Sequence[Tensor] = ()) -> Iterator[Tensor]:
    """The tensors that backward() would give a gradient, on the paths that pass none of `ends`."""
    seen = {None, *(get_gradient_edge(each).node for each in ends)}
    waiting: list[Any] = [get_gradient_edge(tensor).node]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            if not node.next_functions and hasattr(node, "variable"):
                yield node.variable


@entry_point(repeatable=True)
def snapshot(tensor: Tensor) -> Tensor:
    """A copy with the gradient. Once its weights have all had a step, it holds old values, and is a constant."""
    copy = tensor.clone()
    if recording.recorder or copy.grad_fn is None or is_in_transform(copy):
        return copy
    result: Tensor = _Snapshot.apply(copy, [(each, compat.version_of(each)) for each in leaves_of(copy)])
    return result


class _Snapshot(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(copy: Tensor, leaves: list[tuple[Tensor, int]]) -> Tensor:
        return copy.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.leaves = inputs[1]

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None]:
        changed = {compat.version_of(leaf) != version for leaf, version in ctx.leaves}
        if len(changed) > 1:
            message = "A converted tensor was computed from weights of which some have changed since."
            raise RetorchError("gradient", message, "For its old values as constants, convert `x$detach()`.")
        return torch.zeros_like(outer) if True in changed else outer, None


@entry_point(repeatable=True)
def refusing(value: Tensor, sources: list[Tensor], name: str, text: list[str]) -> Tensor:
    """`value`, which the function `name` has computed from `sources`."""
    result: Tensor = _Refusing.apply(value, partial(RetorchError, "lift", *text, function_name=name), *sources)
    return result


class _Refusing(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor, error: Callable[[], Exception], *sources: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.error = inputs[1]

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> NoReturn:
        raise ctx.error()

    jvp = backward
