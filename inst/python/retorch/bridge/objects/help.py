"""The signature and the documentation of a member, for an editor."""

from __future__ import annotations

import inspect
import re
from typing import Any

from retorch.bridge.signatures.lookup import signature_of
from retorch.entry_points import entry_point


@entry_point()
def describe(owner: object, name: str) -> dict[str, Any] | None:
    # Some properties of a tensor warn or raise when they are read.
    is_property = inspect.isdatadescriptor(getattr(type(owner), name, None))
    member = getattr(type(owner) if is_property else owner, name, None)
    if member is None:
        return None
    text = inspect.getdoc(member) or ""
    signature, arguments = None, []
    if callable(member):
        # A function written in C has its signature at the head of its docstring.
        heading = re.match(rf"[\w.]*{re.escape(name)}(\(.*?\))\s*(->.*?)?(\n\n|$)", text, re.DOTALL)
        text = text[heading.end() :] if heading else text
        signature = name + (" ".join(heading[1].split()) if heading else _python_signature(member))
        known = [
            label for form in signature_of(member).overloads for label, _ in (*form.positional, *form.keywords.items())
        ]
        arguments = [label for label in dict.fromkeys(known) if label.isidentifier() and label != "self"]
    summary, _, details = re.sub(r":\w+:(?=`)", "", text).strip().partition("\n\n")
    return {
        "signature": signature,
        "description": " ".join(summary.split()),
        "details": details,
        "args": arguments,
        "arg_descriptions": [_about(label, details) for label in arguments],
    }


def _python_signature(member: Any) -> str:
    try:
        parameters = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return "(...)"
    return f"({', '.join(str(each.replace(annotation=each.empty)) for each in parameters)})"


def _about(argument: str, details: str) -> str:
    found = re.search(rf"^( +){re.escape(argument)}(?: \(.*?\))?: (.*(?:\n\1 +.*)*)", details, re.MULTILINE)
    return " ".join(found[2].split()) if found else ""
