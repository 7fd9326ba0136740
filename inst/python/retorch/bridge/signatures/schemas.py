"""Overloads of PyTorch's C++ operators, read from their schemas."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from retorch import compat
from retorch.bridge.signatures import table, wants
from retorch.bridge.signatures.overloads import Overload
from retorch.bridge.signatures.wants import Want

_TYPES = {
    "Tensor": wants.TENSOR,
    "int": wants.INT,
    "float": wants.FLOAT,
    "number": wants.NUMBER,
    "bool": wants.BOOL,
    "str": wants.TEXT,
    "ScalarType": wants.DTYPE,
    "Device": wants.DEVICE,
}


def aten_overloads(name: str, is_method: bool) -> list[Overload]:
    return from_schemas(compat.operator_schemas(name), is_method)


def from_schemas(schemas: Iterable[Any], is_method: bool = False) -> list[Overload]:
    overloads = []
    for schema in schemas:
        arguments = list(schema.arguments)
        if any(argument.is_out for argument in arguments):
            continue
        if is_method:
            receiver = next((argument for argument in arguments if argument.name == "self"), None)
            arguments = [argument for argument in arguments if argument is not (receiver or arguments[0])]
        overload = Overload()
        for argument in arguments:
            name = "input" if argument.name == "self" else argument.name
            want = _want(str(argument.real_type), argument.N)
            role = table.tensor_role(schema.name.removeprefix("aten::"), name)
            if want.tensor:
                want = replace(want, role=role)
            elif want.item and want.item.tensor and role == "operand":
                want = replace(want, item=replace(want.item, role=role))
            if argument.kwarg_only:
                overload.keywords[name] = want
            else:
                overload.positional.append((name, want))
            if not argument.has_default_value():
                overload.required |= {name}
        overloads.append(overload)
        # A lone list of ints may be spread, as in view(2, 3).
        if len(overload.positional) == 1 and (overload.positional[0][1].item or wants.OPEN).integer:
            name = overload.positional[0][0]
            overloads.append(Overload([], overload.keywords, (name, _want("int")), overload.required - {name}))
    return overloads


def _want(type_name: str, fixed_length: int | None = None) -> Want:
    if type_name.startswith("Optional["):
        return replace(_want(type_name[len("Optional[") : -1], fixed_length), optional=True)
    if type_name.startswith("List["):
        item = _want(type_name[len("List[") : -1])
        # For int[2], one int stands for both.
        return Want(item=item, as_tuple=True, optional=False) | (item if fixed_length and item.integer else Want())
    return replace(_TYPES.get(type_name, wants.OTHER), optional=False)
