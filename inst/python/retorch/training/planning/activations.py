"""How a model ends. It may be a layer or any code, so this asks autograd and the values, and not the class."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from retorch.devices.selection import CPU

_TRANSPOSES = ("Permute", "Transpose", "TBackward")
_VIEWS = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Clone", "ToCopy", *_TRANSPOSES)
_AFFINE = ("Addmm", "Linear", "Embedding", "Convolution")
_SQUASHING = ("Sigmoid", "Softmax", "LogSoftmax", "LogSigmoid", "Softplus", "Logsumexp", "BinaryCrossEntropyWithLogits")
_SHAKEN_TENSORS = 8
# The mild one shows code that overflows under the others, as `exp(z) / (1 + exp(z))` does.
_SHAKES = (2.0, 30.0, 3000.0)


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_probability(self) -> bool:
        return 0 <= self.low < self.high <= 1.001


def range_of(output: Tensor, run: Callable[[], Tensor]) -> Range:
    """The values that `output` can take, whatever is learnt. `run` computes it again.

    The parameters nearest to the output are shaken, and then shaken harder. An end that does not move is a bound.
    """
    node = output.grad_fn
    while node is not None and _is(node, _VIEWS):
        node = node.next_functions[0][0]
    if node is None or _is(node, _AFFINE):
        return Range()
    parameters = _nearest_parameters(node)
    try:
        mild, near, far = (_shaken_range(parameters, size, run, output) for size in _SHAKES)
    except Exception:
        # Such values are not the model's fault. It is taken at its word, that its output is scores.
        return Range()
    low, high = min(mild.low, near.low, far.low), max(mild.high, near.high, far.high)
    return Range(
        -math.inf if far.low < 3 * min(near.low, -1) else low, math.inf if far.high > 3 * max(near.high, 1) else high
    )


def _is(node: Any, names: tuple[str, ...]) -> bool:
    return type(node).__name__.startswith(names)


def _nearest_parameters(start: Any) -> list[Tensor]:
    found: list[Tensor] = []
    queue, seen = deque([start]), {start}
    while queue and len(found) < _SHAKEN_TENSORS:
        node = queue.popleft()
        if isinstance(parameter := getattr(node, "variable", None), torch.nn.Parameter):
            found.append(parameter)
        fresh = [each for each, _ in node.next_functions if each is not None and each not in seen]
        seen.update(fresh)
        queue.extend(fresh)
    return list(dict.fromkeys(found))


@torch.no_grad()
def _shaken_range(parameters: list[Tensor], size: float, run: Callable[[], Tensor], output: Tensor) -> Range:
    generator = torch.Generator(CPU).manual_seed(0)
    originals = [each.detach().clone() for each in parameters]
    seen = [_ends(output)]
    try:
        for _ in range(2):
            for parameter in parameters:
                parameter.copy_(torch.randn(parameter.shape, generator=generator, device=CPU) * size)
            seen.append(_ends(run()))
            # With the signs turned, so that a rectifier shows both its sides.
            for parameter in parameters[:2]:
                parameter.neg_()
            seen.append(_ends(run()))
    finally:
        for parameter, original in zip(parameters, originals, strict=True):
            parameter.copy_(original)
    return Range(min(each.low for each in seen), max(each.high for each in seen))


def _ends(output: Tensor) -> Range:
    """NaN says nothing about either."""
    values = output.detach()
    is_nan = values.isnan()
    return Range(values.masked_fill(is_nan, math.inf).min().item(), values.masked_fill(is_nan, -math.inf).max().item())


def sums_to_one(output: Tensor, dim: int) -> bool:
    values = output.detach().to(CPU).double()
    return values.shape[dim] > 1 and bool((values >= 0).all() and ((values.sum(dim) - 1).abs() < 1e-4).all())


def class_dim_of(output: Tensor) -> int | None:
    """Where the last layer puts its features: a convolution second, a linear layer last, unless they are swapped."""
    node, is_swapped = output.grad_fn, False
    while node is not None:
        if _is(node, (*_AFFINE, "Mm", "Bmm")):
            return 1 if _is(node, ("Convolution",)) != is_swapped else -1
        is_swapped ^= _is(node, _TRANSPOSES)
        node = next((each for each, _ in node.next_functions if each is not None and each.next_functions), None)
    return None


def is_squashed(leaf: Tensor, loss: Tensor) -> bool:
    """Whether `loss` takes `leaf` through a sigmoid or a softmax, and not through a logarithm first."""
    stack, seen = [(loss.grad_fn, False)], set()
    while stack:
        node, is_within = step = stack.pop()
        if node is None or step in seen:
            continue
        seen.add(step)
        if is_within and getattr(node, "variable", None) is leaf:
            return True
        is_undone = _is(node, ("LogBackward", "LogitBackward", "Log1p"))
        is_within = _is(node, (*_SQUASHING, "ExpBackward")) or (is_within and not is_undone)
        stack += [(each, is_within) for each, _ in node.next_functions]
    return False
