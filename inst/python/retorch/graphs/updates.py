"""An optimizer's step as a function of the gradients, for the end of a captured graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from retorch import compat

Update = Callable[[Sequence[torch.Tensor], Sequence[torch.Tensor]], None]


class Detached:
    """Views of weights that autograd does not follow. They are made again once a weight has other memory."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._weights = weights
        self._addresses: list[int] | None = None
        self._views: list[torch.Tensor] = []
        self._is_dense = all(each.layout is torch.strided for each in weights)

    def current(self) -> list[torch.Tensor]:
        addresses = list(map(torch.Tensor.data_ptr, self._weights)) if self._is_dense else None
        if addresses is None or addresses != self._addresses:
            self._addresses, self._views = addresses, [each.detach() for each in self._weights]
        return self._views


def update_for(optimizer: Optimizer, trained: Sequence[torch.Tensor]) -> Update:
    """Takes `trained`, detached, and their gradients."""
    own, by_step = own_update(optimizer, trained), _by_step(optimizer, trained)
    if own is None:
        return by_step
    # A callback may add a hook at any time.
    return lambda weights, gradients: (by_step if compat.has_step_hooks(optimizer) else own)(weights, gradients)


def own_update(optimizer: Optimizer, trained: Sequence[torch.Tensor]) -> Update | None:
    """The settings are read at each step, and the state is the optimizer's own, so schedulers and checkpoints see no
    difference.
    """
    make = {SGD: _sgd, Adam: _adam, AdamW: _adam}.get(type(optimizer))
    is_usual = all(p.is_floating_point() for p in trained) and trained[0].device.type in ("cpu", "cuda")
    is_usual = is_usual and len({p.device for p in trained}) == 1
    is_special = any(
        group.get("differentiable") or torch.is_tensor(group["lr"]) for group in optimizer.param_groups if make
    )
    if make is None or compat.has_step_hooks(optimizer) or _has_own_step(optimizer) or is_special or not is_usual:
        return None
    compat.mark_as_stepped(optimizer)
    parts, start = [], 0
    for group in optimizer.param_groups:
        own = [p for p in trained if any(p is each for each in group["params"])]
        if own:
            parts.append((make(optimizer, group, own), slice(start, start := start + len(own))))
    if len(parts) == 1:
        return parts[0][0]

    def update(weights: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> None:
        for part, own in parts:
            part(weights[own], gradients[own])

    return update


def set_gradients(trained: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> None:
    for parameter, gradient in zip(trained, gradients, strict=True):
        parameter.grad = gradient


def has_own_zero_grad(optimizer: Optimizer) -> bool:
    return type(optimizer).zero_grad is not Optimizer.zero_grad or "zero_grad" in vars(optimizer)


def _has_own_step(optimizer: Optimizer) -> bool:
    """Whether one was assigned to the object. A scheduler assigns a wrapper of the class's."""
    return "step" in vars(optimizer) and inspect.unwrap(optimizer.step) is not inspect.unwrap(type(optimizer).step)


def zero_grad(optimizer: Optimizer) -> None:
    if has_own_zero_grad(optimizer):
        optimizer.zero_grad()
    else:
        drop_gradients(optimizer)


def drop_gradients(optimizer: Optimizer) -> None:
    """What PyTorch's zero_grad() does, without its wrappers, which cost a small model a tenth of its step."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = None


def _by_step(optimizer: Optimizer, trained: Sequence[torch.Tensor]) -> Update:
    def update(_: object, gradients: Sequence[torch.Tensor]) -> None:
        drop_gradients(optimizer)
        set_gradients(trained, gradients)
        optimizer.step()

    return update


def _sgd(optimizer: Optimizer, group: dict[str, Any], own: list[torch.Tensor]) -> Update:
    add_each = compat.foreach_add()

    def update(weights: Any, gradients: Any) -> None:
        if add_each and not (group["momentum"] or group["weight_decay"] or group["maximize"]):
            add_each(weights, gradients, alpha=-float(group["lr"]))
            return
        buffers = [optimizer.state[p].get("momentum_buffer") for p in own]
        settings = {name: group[name] for name in ("weight_decay", "momentum", "lr", "dampening", "nesterov")}
        sgd(list(weights), list(gradients), buffers, foreach=True, maximize=group["maximize"], **settings)
        for parameter, buffer in zip(own, buffers, strict=True):
            optimizer.state[parameter]["momentum_buffer"] = buffer

    return update


def _adam(optimizer: Optimizer, group: dict[str, Any], own: list[torch.Tensor]) -> Update:
    states = [optimizer.state[parameter] for parameter in own]
    names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "step")
    for parameter, state in zip(own, states, strict=True):
        if not state:
            state.update({name: torch.zeros_like(parameter) for name in names[: 2 + group["amsgrad"]]})
            state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
    step: Any = adamw if type(optimizer) is AdamW or group.get("decoupled_weight_decay") else adam

    def update(weights: Any, gradients: Any) -> None:
        for state in states:
            # The fused kernel counts on the device, and other code on the CPU.
            if state["step"].device != weights[0].device:
                state["step"] = state["step"].to(weights[0].device)
        held = [[state[name] for state in states if name in state] for name in names]
        settings = {name: group[name] for name in ("amsgrad", "lr", "weight_decay", "eps", "maximize")}
        beta1, beta2 = group["betas"]
        step(list(weights), list(gradients), *held, fused=True, beta1=beta1, beta2=beta2, **settings)

    return update
