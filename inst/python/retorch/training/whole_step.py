"""pt_fit(compile = TRUE): forward, backward and the optimizer's step as one graph of operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

from retorch.memory import retry
from retorch.tracing import cache, modules
from retorch.tracing.recorder import Trace
from retorch.training import calling, updates
from retorch.training.metrics import Tally
from retorch.training.sources import Share
from retorch.training.stepper import DivergedError, Stepper

T = TypeVar("T")


@dataclass
class _Step:
    traces: list[Trace]
    weights: list[torch.Tensor]
    graph: Callable[..., Any] | None = None  # None if the step cannot be captured


class CompiledStepper(Stepper):
    """For each shape of batch, a rehearsal records the model and the loss, which are traced again with backward.

    Where that cannot be, as across processes, their traces replay inside Stepper's step.
    """

    def __init__(self, model: torch.nn.Module, *args: Any) -> None:
        self._twin, self._losses = modules.compiled(model), cache.Cache()
        self._steps: dict[Hashable, _Step] = {}
        super().__init__(modules.original_of(model), *args)
        is_closure = isinstance(self.optimizer, torch.optim.LBFGS)
        self._can_capture = not (self._world.is_launched or self.scaler or is_closure)

    def runnable(self) -> torch.nn.Module:
        return self._twin

    def loss_of(self, output: Any, target: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self._losses.call(self.objective, output, target)
        return loss

    def reconsider(self, is_loss_changed: bool) -> None:
        if is_loss_changed:
            self._losses.clear()
        self._steps = {
            signature: step
            for signature, step in self._steps.items()
            if not is_loss_changed and all(trace.guards.hold() for trace in step.traces)
        }

    def train(self, share: Share, tally: Tally) -> None:
        if not self._can_capture or self.most_rows:
            return super().train(share, tally)
        inputs, target = calling.split(share.batch)
        given, named = self._call.arguments(inputs)
        tensors = (*given, *named.values(), target)
        if not all(type(each) is torch.Tensor for each in tensors):
            return super().train(share, tally)
        signature = (*named, *[(each.shape, each.dtype, each.stride()) for each in tensors])
        step = self._steps.get(signature)
        if step is None and len(self._steps) < cache.MOST_TRACES:
            is_rehearsed = self._without_effect(lambda: bool(self._find_gradients(share)))
            step = self._steps[signature] = self._capture(given, named, target) if is_rehearsed else _Step([], [])
        if step is None or step.graph is None:
            return super().train(share, tally)
        self.objective.check(target)
        weights = [weight.detach() for weight in step.weights]
        try:
            loss, output, target = step.graph(*weights, *tensors[:-1], target.to(self.device))
        except RuntimeError as error:
            if not retry.is_out_of_memory(error):
                raise
            step.graph = None
        else:
            return tally.add(share.rows, loss, output, target)
        return super().train(share, tally)

    def _capture(self, given: Sequence[torch.Tensor], named: dict[str, torch.Tensor], target: torch.Tensor) -> _Step:
        traces = [trace for trace in (modules.cache_of(self._twin).latest(), self._losses.latest()) if trace]
        held = [p for group in self.optimizer.param_groups for p in group["params"]]
        trained = [p for p in held if p.grad is not None]
        step = _Step(traces, list(dict.fromkeys([*trained, *held, *self.model.parameters()])))
        has_hooks = any(p._backward_hooks or p._post_accumulate_grad_hooks for p in trained)
        # The twin's own hooks run outside its trace.
        has_hooks = has_hooks or bool(self.model._forward_hooks or self.model._forward_pre_hooks)
        is_dense = all(p.grad.layout == torch.strided for p in trained)
        if has_hooks or not (trained and is_dense and all(trace.is_static for trace in traces)):
            return step

        def gradients_of(*tensors: torch.Tensor) -> Any:
            *inputs, target = tensors[len(step.weights) :]
            keywords = dict(zip(named, inputs[len(given) :], strict=True))
            with self.autocasting():
                output = calling.logits(self._twin(*inputs[: len(given)], **keywords))
                target = self.objective.shaped_for(output, target, self.device)
                loss = self.loss_of(output, target)
            gradients = self._clipped(torch.autograd.grad(loss, trained))
            return loss, output, target, [_laid_out_as(*pair) for pair in zip(trained, gradients, strict=True)]

        # Aliases, since an input and the target may be one tensor in this batch alone.
        example = [each.detach() for each in (*given, *named.values(), target.to(self.device))]
        if traced := self._without_effect(lambda: make_fx(gradients_of)(*step.weights, *example)):
            update = updates.update_for(self.optimizer, trained)
            step.graph = _with_update(traced, len(trained), _showing(update, trained) if self.is_observed else update)
            self.optimizer.zero_grad()
        return step

    def _clipped(self, gradients: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if not self._clip:
            return gradients
        norm = torch.linalg.vector_norm(torch.stack([torch.linalg.vector_norm(each) for each in gradients]))
        factor = (self._clip / (norm + 1e-6)).clamp(max=1.0)
        return [each * factor for each in gradients]

    def _without_effect(self, trace: Callable[[], T]) -> T | None:
        """Tracing runs the model, which draws random numbers and may change its buffers."""
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        devices = [] if self.device.type == "cpu" else [self.device]
        try:
            with torch.random.fork_rng(devices, device_type=self.device.type if devices else "cuda"):
                return trace()
        except Exception:
            # Stepper's step follows, and meets the error again if it is not one of tracing.
            return None
        finally:
            for buffer, before in buffers:
                buffer.detach().copy_(before)


def _showing(update: updates.Update, trained: Sequence[torch.Tensor]) -> updates.Update:
    def show_and_update(weights: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> None:
        updates.set_gradients(trained, gradients)
        update(weights, gradients)

    return show_and_update


def _laid_out_as(weight: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    return gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)


def _with_update(traced: fx.GraphModule, trained: int, update: updates.Update) -> Callable[..., Any]:
    """Ends the graph in a check of the loss and the update, and makes it cheaper to run."""

    def finish(loss: torch.Tensor, tensors: list[torch.Tensor], gradients: list[torch.Tensor]) -> float:
        value = float(loss.item())
        if not math.isfinite(value):
            raise DivergedError(value)
        update(tensors, gradients)
        return value

    graph = traced.graph
    for node in list(graph.nodes):
        # No autograd runs in a replay.
        if node.target is torch.ops.aten.detach.default:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    inputs, end = [node for node in graph.nodes if node.op == "placeholder"], list(graph.nodes)[-1]
    loss, output, target, gradients = end.args[0]
    with graph.inserting_before(end):
        end.args = ((graph.call_function(finish, (loss, inputs[:trained], gradients)), output, target),)
    _drop_double_transposes(graph)
    _call_directly(graph)
    traced.recompile()
    return traced.forward


def _drop_double_transposes(graph: fx.Graph) -> None:
    """The backward of each linear layer has two or three."""
    transposes = [node for node in graph.nodes if node.target is _aten.t.default]
    for node in transposes:
        if isinstance(inner := node.args[0], fx.Node) and inner.target is _aten.t.default:
            node.replace_all_uses_with(inner.all_input_nodes[0])
    for node in reversed(transposes):
        if not node.users:
            graph.erase_node(node)


def _call_directly(graph: fx.Graph) -> None:
    """`torch.ops.aten.mm.default` takes twice as long to call as `torch.mm`."""
    for node in graph.nodes:
        if direct := _DIRECT.get(node.target) if node.op == "call_function" else None:
            node.op, node.target = "call_method", direct


_aten = torch.ops.aten
_DIRECT: dict[Any, str] = {
    **{getattr(_aten, name).default: name for name in ("t", "mm", "addmm", "relu", "sigmoid", "tanh", "view")},
    **{getattr(_aten, name).Tensor: name for name in ("add", "sub", "mul", "div")},
    _aten.sum.dim_IntList: "sum",
}
