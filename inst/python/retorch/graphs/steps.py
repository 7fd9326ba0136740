"""Training steps in a trace: the optimizer's calls stay whole, and backward() is lowered with the forward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from retorch import compat
from retorch.graphs import lowering, passes, source, updates
from retorch.graphs.graph import Graph
from retorch.tensors.copies import has_gradient, leaves_of

# Lowering a small step costs about as much as so many replays of it.
CALLS_BEFORE_LOWERING = 20
_CLIPS = (torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_)


def whole_call(owner: Any, name: str, callee: Callable[..., Any], has_arguments: bool) -> Callable[..., Any] | None:
    """What a trace calls in the place of one of PyTorch's functions that work on the gradients of the moment."""
    is_torchs = str(getattr(getattr(type(owner), name, None), "__module__", "")).startswith("torch.")
    if any(callee is each for each in _CLIPS):
        return lowering.whole(callee)
    if is_torchs and name == "zero_grad" and isinstance(owner, Optimizer | torch.nn.Module):
        if isinstance(owner, Optimizer) and not has_arguments:
            callee = partial(updates.drop_gradients, owner)
        return lowering.whole(callee)
    if is_torchs and name == "step" and not has_arguments and isinstance(owner, Optimizer | LRScheduler):
        return lowering.whole(_Stepping(owner) if isinstance(owner, Optimizer) else callee)
    return None


class _Stepping:
    """optimizer.step(), without its wrappers where they do nothing."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._known: list[Any] = []
        self._weights = updates.Detached([])
        self._update: updates.Update | None = None

    def __call__(self) -> None:
        optimizer = self._optimizer
        trained = [each for group in optimizer.param_groups for each in group["params"] if each.grad is not None]
        now = [optimizer.state, *optimizer.param_groups, *trained, *map(optimizer.state.get, trained)]
        gradients = [each.grad for each in trained]
        # The first step makes the state, and load_state_dict() replaces it.
        if len(now) != len(self._known) or not all(map(is_, now, self._known)):
            self._known, self._update = now, None
        elif self._update is None and trained and all(each.layout is torch.strided for each in gradients):
            self._update, self._weights = updates.own_update(optimizer, trained), updates.Detached(trained)
        if self._update is None or compat.has_step_hooks(optimizer):
            optimizer.step()
        else:
            self._update(self._weights.current(), gradients)


def as_function(graph: Graph) -> Callable[..., Sequence[Any]]:
    """For a lowered graph that has effects."""
    passes.simplify(graph, is_pure=False)
    weights = updates.Detached(passes.weights_as_inputs(graph))
    passes.call_directly(graph)
    function = source.as_function(graph)
    return lambda *inputs: function(*inputs, *weights.current())


def laid_out(weights: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
    """As backward() would leave them: each in memory of its own, in the order of its weight's."""
    results: list[Tensor] = []
    for weight, gradient in zip(weights, gradients, strict=True):
        is_dense = gradient.layout is torch.strided
        is_own = not is_dense or not any(compat.base_of(each) is compat.base_of(gradient) for each in results)
        is_alike = not is_dense or gradient.stride() == weight.stride()
        results.append(gradient if is_own and is_alike else torch.empty_like(weight).copy_(gradient))
    return results


def lowerable(function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: object) -> Any:
    """What a trace calls for one of PyTorch's functions, so that lowering loses nothing of it. None if there is none.

    A tracer sees only operators. So a call that is made for its effect has to be known.
    """
    name = getattr(function, "__name__", "")
    field = getattr(getattr(function, "__self__", None), "__name__", "")
    if (name in ("__get__", "__set__", "__delete__") and field == "grad") or (name, field) == ("__get__", "data"):
        return lowering.whole(function)
    if (
        function is Tensor.backward
        and len(args) == 1
        and all(each is None or each is False for each in kwargs.values())
    ):
        return _backward
    return function if result is not None or name == "__setitem__" or name.startswith("_foreach_") else None


class TrainingStep:
    """Replays the calls of a graph, and once that has paid for it, the operators behind them."""

    def __init__(self, run: Callable[..., Sequence[Any]]) -> None:
        self._run, self._calls = run, 0
        self._leaves: list[Tensor] = []
        self.lowered: Callable[..., Sequence[Any]] | None = None

    def __call__(self, *inputs: Tensor) -> Sequence[Any]:
        if self.lowered and not any(map(compat.gradient_hooks, self._leaves)):
            return self.lowered(*inputs)
        self._calls += 1
        if self._calls != CALLS_BEFORE_LOWERING:
            return self._run(*inputs)
        # It is this call's own run, so nothing has to be undone.
        with (tracer := lowering.Tracer(inputs, is_pure=False)).tracing():
            outputs = self._run(*inputs)
        graph, self._leaves = tracer.finish(outputs), tracer.leaves
        if not (tracer.obstacle or any(isinstance(each, Tensor) and has_gradient(each) for each in outputs)):
            self.lowered = as_function(graph)
        return outputs


def _backward(loss: Tensor, **_: object) -> None:
    """Autograd would set the gradients where no tracer sees it."""
    tracer = lowering.tracer
    leaves = list(leaves_of(loss)) if tracer else []
    if tracer and any(compat.gradient_hooks(each) or tracer.computes(each) for each in leaves):
        tracer.obstacle = "a tensor has a hook, or is made a leaf within"
    if not tracer or tracer.obstacle:
        loss.backward()
        return
    tracer.leaves += leaves
    found = zip(leaves, torch.autograd.grad(loss, leaves, allow_unused=True), strict=True)
    pairs = [(leaf, gradient) for leaf, gradient in found if gradient is not None]
    leaves = [leaf for leaf, _ in pairs]
    _accumulate(leaves, laid_out(leaves, [gradient for _, gradient in pairs]))


@lowering.whole
def _accumulate(leaves: list[Tensor], gradients: list[Tensor]) -> None:
    for leaf, gradient in zip(leaves, gradients, strict=True):
        if (before := leaf.grad) is None:
            leaf.grad = gradient
        else:
            before.detach().add_(gradient)
