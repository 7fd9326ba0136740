"""Which dimensions of an array are its channels. Its shape cannot tell, so the layers that meet it do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from retorch import compat
from retorch.devices.selection import CPU
from retorch.tensors.creation import place_of
from retorch.training import calling
from retorch.training.data.batches import Inputs, like, moved, parts_of, rows_of
from retorch.training.planning.probe import copied, in_mode, uncompiled, without_effect

_CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
_RECURRENT = [f"{kind}{cell}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for cell in ("", "_cell")]
_PRODUCTS = ("matmul", "__matmul__", "mm")
# Where each kind of layer has the channels of its input and of its output.
_CHANNEL_DIM = {
    **dict.fromkeys([*_CONVOLUTIONS, "batch_norm", "instance_norm", "group_norm"], 1),
    **dict.fromkeys([*_RECURRENT, *_PRODUCTS, "linear", "layer_norm", "rms_norm", "multi_head_attention_forward"], -1),
}

Shape = list[int]  # of a row, with 1 for each dimension whose elements share a scale
# Takes a layer's input or output, and a number for each element that tells its channel. Gives what is to go on.
Step = Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor]


class _Layers(TorchFunctionMode):
    """Stands before and after each layer, whether that is a module or a function."""

    def __init__(self, before: Step | None, after: Step | None) -> None:
        super().__init__()
        self._before, self._after = before, after
        self._seeds: dict[object, int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name not in _CHANNEL_DIM or not (args and isinstance(args[0], Tensor) and args[0].dim() > 1):
            return func(*args, **(kwargs or {}))
        tensors = [compat.base_of(each) for each in compat.tree_leaves((args[1:], kwargs)) if isinstance(each, Tensor)]
        weight = next((id(each) for each in tensors if isinstance(each, nn.Parameter)), None)
        if name in _PRODUCTS and weight is None:
            return func(*args, **(kwargs or {}))
        # A layer that is called at each step of a sequence has the same channels each time.
        seed = self._seeds.setdefault((name, weight), len(self._seeds))

        def marks(values: Tensor) -> Tensor:
            along = values.movedim(_CHANNEL_DIM[name], -1)
            # Steps of the golden ratio keep neighbours far apart, however many channels there are.
            drawn = (
                1 + (torch.arange(along.shape[-1], dtype=torch.float64, device=CPU) * 0.618034 + seed * 0.414214) % 1
            )
            return (
                drawn.to(values.dtype).to(values.device).expand_as(along).movedim(-1, _CHANNEL_DIM[name]).contiguous()
            )

        if self._before:
            args = (self._before(args[0], marks), *args[1:])
        with torch.no_grad():
            result = func(*args, **(kwargs or {}))
        if not self._after:
            return result
        return (self._after(result[0], marks), *result[1:]) if type(result) is tuple else self._after(result, marks)


def of_inputs(model: nn.Module, inputs: Inputs, places: list[int]) -> dict[int, Shape | None]:
    """For the inputs at `places`. A gradient takes each channel's mark from the first layer back to the input."""
    parts, precision = parts_of(inputs), place_of(model).precision or torch.get_default_dtype()
    leaves = [parts[place].detach().to(precision).requires_grad_() for place in places]
    found = [torch.full(leaf.shape[1:], torch.nan, device=CPU) for leaf in leaves]

    def before(values: Tensor, marks: Callable[[Tensor], Tensor]) -> Tensor:
        if values.requires_grad and any(each.isnan().any() for each in found):
            marked, plain = (
                torch.autograd.grad(values, leaves, each, retain_graph=True, materialize_grads=True)
                for each in (marks(values), torch.ones_like(values))
            )
            for own, above, below in zip(found, marked, plain, strict=True):
                own.copy_(own.where(~own.isnan(), (above[0].float() / below[0].float()).to(CPU)))
        return values

    for place, leaf in zip(places, leaves, strict=True):
        parts[place] = leaf
    with torch.enable_grad():
        _run(model, like(inputs, parts), _Layers(before, None))
    return {place: _shape_of(marks, _rounding(precision)) for place, marks in zip(places, found, strict=True)}


def of_output(model: nn.Module, inputs: Inputs, names: list[str], index: int) -> Shape | None:
    """For one head. Each layer gives the marks of its channels, so the output shows those of the last."""
    has_layer = False

    def after(values: Tensor, marks: Callable[[Tensor], Tensor]) -> Tensor:
        nonlocal has_layer
        has_layer = True
        return marks(values) if values.dim() > 1 else values

    # Or a connection that skips the layers would show the data.
    blank = compat.tree_map_only(
        Tensor, lambda part: torch.ones_like(part) if part.is_floating_point() else part, inputs
    )
    with torch.no_grad():
        output = _run(model, blank, _Layers(None, after))
    if output is None or not has_layer:
        return None
    head = calling.heads_of(output, names, rows_of(inputs))[index]
    return _shape_of(head[0].to(CPU).float(), _rounding(head.dtype))


def _run(model: nn.Module, inputs: Inputs, layers: _Layers) -> Any:
    """None if the model fails. If that is its own fault, the probe will say so."""
    with without_effect(model), in_mode(model, is_training=False), uncompiled(model) as plain:
        call, given = calling.Caller(model), copied(moved(inputs, place_of(model).device or CPU))
        with contextlib.suppress(Exception), layers:
            return call(plain, given)
    return None


def _shape_of(marks: Tensor, rounding: float) -> Shape | None:
    """The dimensions along which the marks vary, or of which a single index has any. None if no element has one."""
    is_known = marks.isfinite()
    if not is_known.any():
        return None
    shape = []
    for dim, size in enumerate(marks.shape):
        highest, lowest = marks.where(is_known, -torch.inf).amax(dim), marks.where(is_known, torch.inf).amin(dim)
        is_selected = is_known.movedim(dim, 0).reshape(size, -1).any(1).sum() == 1
        shape.append(size if is_selected or (highest - lowest > rounding * highest.abs()).any() else 1)
    return shape


def _rounding(dtype: torch.dtype) -> float:
    return max(1e-3, 4 * torch.finfo(dtype).eps)
