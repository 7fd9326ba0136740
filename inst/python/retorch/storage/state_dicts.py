"""Puts a stored state into a module, an optimizer or a tensor, or leaves it as it is."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.models.tabular import TabularMLP
from retorch.rvalues import describe
from retorch.storage import placing, provenance, tied_weights
from retorch.tensors import readings

# The settings that tell the kinds of optimizer apart. Others come and go between releases.
_TELLING = {"betas", "momentum", "alpha", "rho", "lr_decay", "history_size", "etas", "lambd"}


def fill(into: Any, state: Any, where: str) -> Any:
    checked(into, state, where)()
    return into


def checked(into: Any, state: Any, where: str) -> Callable[[], object]:
    """What fills `into`, once nothing else in the call can be refused."""
    if isinstance(state, torch.nn.Module):
        state = state.state_dict()
    if isinstance(into, torch.Tensor):
        if not isinstance(state, torch.Tensor) or state.shape != into.shape:
            raise RetorchError("shape", f"{where} does not hold a tensor of the shape of `into`.")
        return _filling([into], lambda: into.detach().copy_(_cast(state.detach(), into)))
    if not hasattr(into, "load_state_dict") or isinstance(into, type):
        raise RetorchError(
            "argument", f"`into` must be a module, an optimizer, a tensor or a list, not {describe(into)}."
        )
    if not isinstance(state, Mapping):
        raise RetorchError("file", f"{where} holds {describe(state)}, and not the state of a {type(into).__name__}.")
    # load_state_dict() changes what fits before it complains of the rest.
    if isinstance(into, torch.nn.Module):
        whole = tied_weights.completed(into, state if isinstance(state, dict) else dict(state))
        whole = into.completed(whole) if isinstance(into, TabularMLP) else whole
        _refuse(_module_misfit(into, whole), into, where)
        return _filling(into.state_dict().values(), lambda: provenance.load_state_dict(into, _cast_all(whole, into)))
    if isinstance(into, torch.optim.Optimizer):
        _refuse(_optimizer_misfit(into, state), into, where)
        return _filling(
            (p for group in into.param_groups for p in group["params"]), lambda: into.load_state_dict(dict(state))
        )
    return lambda: into.load_state_dict(state)


def _refuse(misfit: str, into: object, where: str) -> None:
    if misfit:
        raise RetorchError("file", f"{where} does not fit this {type(into).__name__}: {misfit}.", "It is unchanged.")


def _filling(targets: Iterable[object], change: Callable[[], object]) -> Callable[[], object]:
    """The state fits, so what fails now is the device that `targets` are on."""
    device = next((each.device for each in targets if isinstance(each, torch.Tensor) and not each.is_cpu), None)
    return placing.on(device)(change)


def _cast(value: Any, own: object) -> Any:
    """Before it leaves for a device, which may have no float64."""
    if isinstance(own, torch.Tensor) and not own.is_cpu and getattr(value, "dtype", None) == torch.float64:
        return readings.copied(value.to(own.dtype), value)
    return value


def _cast_all(state: dict[str, Any], module: torch.nn.Module) -> dict[str, Any]:
    cast = copy.copy(state)
    cast.update({name: _cast(state[name], own) for name, own in module.state_dict().items()})
    return cast


def _module_misfit(module: torch.nn.Module, state: dict[Any, Any]) -> str:
    own = module.state_dict()
    if absent := [key for key in own if key not in state]:
        return f"it has no `{absent[0]}`"
    if extra := [key for key in state if key not in own]:
        return f"the model has no `{extra[0]}`"
    for key, value in own.items():
        has_shape = torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value)
        if has_shape and getattr(state[key], "shape", None) != value.shape:
            return f"`{key}` is {list(getattr(state[key], 'shape', ()))} there, and {list(value.shape)} here"
    if names := tied_weights.conflict(module, state):
        return f"`{names[0]}` and `{names[1]}` differ there, and are one tied weight here"
    return ""


def _optimizer_misfit(optimizer: torch.optim.Optimizer, state: Mapping[Any, Any]) -> str:
    groups = state.get("param_groups", ())
    if [len(group["params"]) for group in groups] != [len(group["params"]) for group in optimizer.param_groups]:
        return "it is not the state of an optimizer of these parameters"
    if _TELLING & groups[0].keys() != _TELLING & optimizer.defaults.keys():
        return "it is the state of another kind of optimizer"
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for index, held in state["state"].items():
        for name in held.keys() & {"exp_avg", "square_avg", "momentum_buffer", "sum"}:
            if torch.is_tensor(held[name]) and held[name].shape != parameters[index].shape:
                return f"parameter {index + 1} has another shape"
    return ""
