"""The optimizer that pt_fit()'s arguments name."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim import Optimizer

from retorch.conditions import RetorchError
from retorch.rvalues import describe
from retorch.training.objectives.losses import quoted

_OPTIMIZERS = {
    name.lower(): cls
    for name, cls in vars(torch.optim).items()
    if isinstance(cls, type) and issubclass(cls, Optimizer) and cls is not Optimizer
}


def trainable(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    if parameters := [parameter for parameter in model.parameters() if parameter.requires_grad]:
        return parameters
    raise RetorchError("argument", "The model has no parameters to train.", "Keep its layers in `self`.")


def add_parameters(optimizer: Optimizer, loss: torch.nn.Module, model: torch.nn.Module) -> int:
    """Gives the optimizer those of the loss, and counts their numbers. L-BFGS has one group, so they join the first."""
    held = {id(each) for group in optimizer.param_groups for each in group["params"]} | set(map(id, model.parameters()))
    added = [each for each in loss.parameters() if each.requires_grad and id(each) not in held]
    optimizer.param_groups[0]["params"].extend(added)
    return sum(each.numel() for each in added)


def optimizer_for(
    choice: object, parameters: list[torch.nn.Parameter], lr: float | None, default_lr: float
) -> Optimizer:
    if isinstance(choice, str) and choice.lower() not in _OPTIMIZERS:
        hint = f"Use {quoted(sorted(_OPTIMIZERS))}, or a function of the parameters."
        raise RetorchError("argument", f'There is no optimizer "{choice}".', hint)
    maker: Any = _OPTIMIZERS[choice.lower()] if isinstance(choice, str) else choice
    if isinstance(maker, type):
        # A quasi-Newton step is 1 by nature. Without a line search it overshoots, as on a Poisson likelihood.
        defaults = {"lr": 1, "line_search_fn": "strong_wolfe"} if maker is torch.optim.LBFGS else {"lr": default_lr}
        maker = maker(parameters, **defaults | ({"lr": lr} if lr else {}))
    optimizer = maker(tuple(parameters)) if callable(maker) else maker
    if not isinstance(optimizer, Optimizer):
        raise RetorchError("argument", f"`optimizer` must be or give an optimizer, not {describe(optimizer)}.")
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    if held.isdisjoint(map(id, parameters)):
        hint = "Pass a function, such as `\\(parameters) torch$optim$Adam(parameters)`."
        raise RetorchError("argument", "The optimizer holds none of the model's parameters.", hint)
    for group in optimizer.param_groups if lr else ():
        group["lr"] = lr
    return optimizer
