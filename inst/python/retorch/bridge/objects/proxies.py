"""R code under torch.fx, whose proxies have no shape and no dtype.

Where PyTorch's step is known to mean what R's does, the graph gets that. Any other step calls R when the graph runs.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch import fx

from retorch.bridge.calls import arguments, callbacks
from retorch.bridge.objects import operators
from retorch.bridge.signatures import wants
from retorch.compat import tree_leaves
from retorch.conditions import RetorchError
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction
from retorch.tensors import following

_ARITHMETIC = ("+", "-", "*", "/", "^")
_MATH = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "lgamma", "sin", "cos", "tan", "sinh", "cosh"),
    *("tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
# Numbers that R has worked out may be sizes.
_RESULT = wants.WHOLE_IS_INT | wants.sequence(wants.WHOLE_IS_INT) | wants.OPEN
# What a node is known to give: a result of R's, which may have marks; a layer's or other floats; a size; anything.
_KIND, _FROM_R, _PLAIN, _SIZE, _UNKNOWN = "retorch", "from R", "plain", "size", "unknown"


@entry_point()
def native(name: str, operands: list[Any]) -> Any:
    """PyTorch's own step for R's function `name`. None unless they agree, as they do not on integers or on marks."""
    kinds = {_kind(each) for each in operands if isinstance(each, fx.Proxy)}
    if _FROM_R in kinds or not all(isinstance(each, fx.Proxy | float | int) for each in operands):
        return None
    if name in _MATH and len(operands) == 1 and _SIZE not in kinds:
        return _known(getattr(torch, name)(operands[0]), _PLAIN)
    if name in _ARITHMETIC and (_PLAIN in kinds or kinds == {_SIZE}):
        step = operators.binary(name, *operands) if len(operands) == 2 else operators.unary(operands[0], name)
        return _known(step, _PLAIN if _PLAIN in kinds else _SIZE)
    return None


@entry_point()
def in_r(name: str, function: RFunction, proxies: list[fx.Proxy]) -> Any:
    """A step that calls `function` with the values of `proxies`."""
    call = callbacks.wrap(function, lambda value, given: arguments.convert_returned(value, given, _RESULT))

    def step(*values: Any) -> Any:
        result = call(*values)
        if isinstance(values[0], fx.Proxy) or not any(isinstance(each, fx.Proxy) for each in tree_leaves(result)):
            return result
        message = f"Under torch.fx, a function that `{name}()` calls has read a tensor from around it."
        raise RetorchError("compile", message, "Pass that tensor as an argument.")

    step.__name__ = "r_" + re.sub(r"\W", "", name.replace(".", "_"))
    _kind(proxies[0])
    return _known(proxies[0].tracer.create_proxy("call_function", step, tuple(proxies), {}), _FROM_R)


def _known(proxy: Any, kind: str) -> Any:
    proxy.node.meta[_KIND] = kind
    return proxy


def _kind(proxy: fx.Proxy) -> Any:
    """Judges the nodes that are new. Those that take a result of R's carry its marks on, as `$` does."""
    graph = proxy.node.graph
    for node in reversed(list(takewhile(lambda node: _KIND not in node.meta, reversed(graph.nodes)))):
        is_from_r = any(each.meta[_KIND] == _FROM_R for each in node.all_input_nodes)
        if is_from_r and node.op != "call_module":
            node.meta[_KIND] = _FROM_R
            node.op, node.target = "call_function", _following(node.target)
        else:
            home = getattr(node.target, "__module__", "")
            is_plain = node.op == "call_module" or home in ("torch.nn.functional", "torch._C._nn")
            node.meta[_KIND] = (
                _PLAIN if is_plain else _SIZE if node.target == "size" and len(node.args) > 1 else _UNKNOWN
            )
    return proxy.node.meta[_KIND]


def _following(target: Any) -> Callable[..., Any]:
    def step(*args: Any, **kwargs: Any) -> Any:
        callee, given = (getattr(args[0], target), args[1:]) if isinstance(target, str) else (target, args)
        return following.call(callee, [*args, *kwargs.values()], partial(callee, *given, **kwargs))

    step.__name__ = "r_" + (target if isinstance(target, str) else target.__name__)
    return step
