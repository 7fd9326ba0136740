"""What Python sees of the arguments of a `forward` that is written in R. R itself still matches and defaults them."""

from __future__ import annotations

import keyword
import re
import types
from collections.abc import Callable
from inspect import Parameter, Signature
from itertools import takewhile
from typing import Any


class InR(str):
    """The code of a default that R works out."""

    __repr__ = str.__str__


def show(method: Callable[..., Any], arguments: list[list[Any]]) -> dict[str, str]:
    """Gives R's name for each argument that Python spells in another way.

    An argument is its name, the code of its default, and that default itself if it is a constant.
    """
    spellings = _spellings([name for name, *_ in arguments])
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
    kind: Any = Parameter.POSITIONAL_OR_KEYWORD
    for name, code, *constant in arguments:
        if name == "...":
            parameters.append(Parameter(spellings["...args"], Parameter.VAR_POSITIONAL))
            kind = Parameter.KEYWORD_ONLY
            continue
        # By position, Python allows no argument without a default after one that has one.
        may_lack = kind == Parameter.KEYWORD_ONLY or parameters[-1].default is Parameter.empty
        default = (
            constant[0] if constant else InR(f"<R: {code or 'missing'}>") if code or not may_lack else Parameter.empty
        )
        parameters.append(Parameter(spellings[name], kind, default=default))
    if kind == Parameter.KEYWORD_ONLY:
        parameters.append(Parameter(spellings["...kwargs"], Parameter.VAR_KEYWORD))
    vars(method).update(__signature__=Signature(parameters), __wrapped__=_for_fx(parameters))
    return {spellings[name]: name for name, *_ in arguments if spellings.get(name, name) != name}


def _spellings(names: list[str]) -> dict[str, str]:
    taken = {"self", *filter(_is_identifier, names)}
    spellings: dict[str, str] = {}
    for name in [*(each for each in names if each != "..."), "...args", "...kwargs"]:
        spelling = re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", name.removeprefix("..."))
        while not _is_identifier(name) and (spelling in taken or not _is_identifier(spelling)):
            spelling += "_"
        taken.add(spellings.setdefault(name, name if _is_identifier(name) else spelling))
    return spellings


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _for_fx(parameters: list[Parameter]) -> Callable[..., Any]:
    """torch.fx reads the code of the unwrapped method. It gets the arguments that a graph can take by position."""
    inputs = list(takewhile(lambda p: p.kind == p.POSITIONAL_OR_KEYWORD and type(p.default) is not InR, parameters))
    names = tuple(each.name for each in inputs)
    code = (lambda: None).__code__.replace(co_argcount=len(names), co_nlocals=len(names), co_varnames=names)
    function = types.FunctionType(code, {}, "forward")
    vars(function).update(__signature__=Signature(inputs), is_for_fx=True)
    return function
