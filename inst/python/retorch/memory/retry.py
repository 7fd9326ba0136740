"""On out-of-memory: collect, and try once more where a second run cannot be told from the first."""

from __future__ import annotations

import re
import types
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import torch

from retorch.compat import TorchDispatchMode
from retorch.devices import availability
from retorch.errors.classify import classify_error
from retorch.memory import collector

_PURE_MODULES = ("torch.nn.functional", "torch.functional")
# These update running statistics, weights or their own input.
_IMPURE_WORDS = re.compile("batch_norm|instance_norm|embedding|rrelu|backward|fused")


def is_out_of_memory(error: BaseException) -> bool:
    """Also when it has come through an R function, whose condition keeps the words."""
    return classify_error(error) == "out_of_memory"


def run(
    callee: Callable[..., Any],
    values: Sequence[Any],
    keywords: Mapping[str, Any] = {},
    is_repeatable: bool = False,
    switches_modes: bool = False,
) -> Any:
    """Calls `callee`. The flags are an entry point's traits. Those of PyTorch's own functions are worked out here."""
    may_be_blind = not (is_repeatable or switches_modes) and availability.plugin_type()
    if (
        may_be_blind
        and _is_blind()
        and not is_repeatable_call(callee, values, keywords.keys())
        and not _is_context_method(callee)
    ):
        # Autograd's own threads could not call R's collector.
        with _RetryEachOperator(), torch.autograd.set_multithreading_enabled(False):  # type: ignore[no-untyped-call]
            return callee(*values, **keywords)
    try:
        return callee(*values, **keywords) if keywords else callee(*values)
    except (RuntimeError, MemoryError) as error:
        if not (is_out_of_memory(error) and (is_repeatable or is_repeatable_call(callee, values, keywords.keys()))):
            raise
    # Outside the handler, whose traceback holds the tensors of the first try.
    collector.collect_everything()
    return callee(*values, **keywords)


def is_repeatable_call(callee: Any, values: Sequence[Any], keywords: Set[str]) -> bool:
    name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
    module = getattr(callee, "__module__", None) or ""
    if isinstance(owner, torch.nn.Module):
        return name in ("to", "cuda", "cpu") and module.startswith("torch.")
    if name.endswith("_") or _IMPURE_WORDS.search(name) or "out" in keywords or "inplace" in keywords:
        return False
    if isinstance(callee, types.BuiltinFunctionType):
        return isinstance(owner, torch.Tensor) or module.partition(".")[0] == "torch"
    if not (isinstance(callee, types.FunctionType) and module.startswith(_PURE_MODULES)):
        return False
    return "inplace" not in callee.__code__.co_varnames[: len(values)]


def _is_context_method(callee: object) -> bool:
    """These may push or pop a dispatch mode of their own."""
    return getattr(callee, "__name__", "") in ("__enter__", "__exit__")


def _is_blind() -> bool:
    """Whether the added device cannot say how full it is, so that garbage cannot be kept to a share of it."""
    return not hasattr(availability.backend(availability.plugin_type() or ""), "mem_get_info")


class _RetryEachOperator(TorchDispatchMode):
    """A call with side effects cannot run twice, but the one operator that failed to allocate can."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        collector.collect_everything()
        return func(*args, **(kwargs or {}))
