"""Why a function cannot be traced, and what to write instead."""

from __future__ import annotations

from retorch.conditions import RetorchError

_OUTSIDE = "Or move that part out of the compiled function."


def _refusal(reason: str, *hints: str) -> RetorchError:
    return RetorchError("compile", f"Cannot compile: {reason}.", *hints)


def value_read(method: str) -> RetorchError:
    how = "a copy to R, as in `as.array()`, `print()` or `sd()`" if method == "numpy" else f"`{method.strip('_')}()`"
    hint = "For an `if`, use `torch$where()`. To print or keep a number, return the tensor."
    return _refusal(f"the function reads a tensor's values (by {how}), which a graph would freeze", hint, _OUTSIDE)


def dynamic_size(operator: str) -> RetorchError:
    hint = "Keep the size fixed: multiply by the mask, or use `torch$where()`."
    return _refusal(f"the size of the result of {operator} depends on a tensor's values", hint, _OUTSIDE)


def unseen(what: str) -> RetorchError:
    return _refusal(f"{what} cannot be recorded", "Move that part out of the compiled function.")


def training_step() -> RetorchError:
    hint = "Compile up to the loss, and step outside. `pt_fit(compile = TRUE)` captures a whole step."
    return _refusal("the function uses an optimizer, or a `$grad` that is NULL, whose state a graph would freeze", hint)


def changed_field(module: str, name: str) -> RetorchError:
    hint = f"Make it a buffer, and change it in place, as with `self${name}$copy_(value)`."
    return _refusal(f"{module} assigns `self${name}` as it runs, which a graph would not repeat", hint)
