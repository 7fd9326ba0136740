"""Why a function cannot be traced, and what to write instead."""

from __future__ import annotations

from retorch.conditions import RetorchError

_OUTSIDE = "Or move that part out of the compiled function."


class RefusalError(RetorchError):
    """`reason` is one word for the cause. R has it as a field."""

    @property
    def is_about_values(self) -> bool:
        return self.fields["reason"] in ("value_read", "dynamic_size")


def _refusal(reason: str, text: str, *hints: str) -> RefusalError:
    return RefusalError("compile", f"Cannot compile: {text}.", *hints, reason=reason)


def value_read(method: str) -> RefusalError:
    how = "a copy to R, as in `as.array()`, `print()` or `sd()`" if method == "numpy" else f"`{method.strip('_')}()`"
    hint = "For an `if`, use `torch$where()`. To print or keep a number, return the tensor."
    return _refusal(
        "value_read", f"the function reads a tensor's values (by {how}), which a graph would freeze", hint, _OUTSIDE
    )


def dynamic_size(operator: str) -> RefusalError:
    hint = "Keep the size fixed: multiply by the mask, or use `torch$where()`."
    return _refusal(
        "dynamic_size", f"the size of the result of {operator} depends on a tensor's values", hint, _OUTSIDE
    )


def unseen(what: str) -> RefusalError:
    return _refusal("unseen", f"{what} cannot be recorded", "Move that part out of the compiled function.")


def training_step() -> RefusalError:
    hint = "Compile up to the loss, and step outside. `pt_fit(compile = TRUE)` captures a whole step."
    return _refusal(
        "training_step",
        "the function uses an optimizer, or a `$grad` that is NULL, whose state a graph would freeze",
        hint,
    )


def changed_field(module: str, name: str) -> RefusalError:
    hint = f"Make it a buffer, and change it in place, as with `self${name}$copy_(value)`."
    return _refusal("changed_field", f"{module} assigns `self${name}` as it runs, which a graph would not repeat", hint)


def random_numbers() -> RefusalError:
    hint = "Draw PyTorch's, as with `pt_randn()`, or pass them in a tensor."
    return _refusal(
        "random_numbers", "the function draws NumPy's or Python's random numbers, which a graph would freeze", hint
    )


def too_much_state(name: str, limit: int) -> RefusalError:
    text = f"the function uses a {name} that holds over {limit:,} values, which are too many to check at each call"
    return _refusal("too_much_state", text, "Take what it needs from that object outside, and pass it as an argument.")
