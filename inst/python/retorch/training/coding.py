"""What the numbers in a data set stand for, so that other data can be coded as the training data was."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

import torch

from retorch.conditions import RetorchError


@dataclass
class Coding:
    """Of one part: its name, its levels if it was a factor, and its column names if it had them."""

    name: str = ""
    levels: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)

    def convert(self, part: torch.Tensor, own: Coding) -> torch.Tensor:
        """`part`, which is coded by `own`, in this coding."""
        label = f"`{own.name}`" if own.name else "The data"
        if self.levels and own.levels and self.levels != own.levels:
            known = {level: code for code, level in enumerate(self.levels)}
            recoded = torch.tensor([known.get(level, -1) for level in own.levels], device=part.device)[part]
            if unseen := [own.levels[code] for code in part[recoded < 0].unique().tolist()]:
                message = f'{label} has a level that training did not see: "{unseen[0]}".'
                raise RetorchError("argument", message, "Set it to NA to get NA for those rows.", levels=unseen)
            return recoded
        # Columns whose names have nothing in common go by position.
        if self.columns == own.columns or set(self.columns).isdisjoint(own.columns):
            return part
        if absent := [column for column in self.columns if column not in own.columns]:
            hint = "To go by position, drop the names with `unname()`."
            raise RetorchError("argument", f"{label} has no column `{absent[0]}`.", hint, column=absent)
        return part[:, [own.columns.index(column) for column in self.columns]]


def read(text: str) -> list[Coding]:
    return [Coding(**each) for each in json.loads(text)]


def write(codings: list[Coding]) -> str:
    return json.dumps([asdict(each) for each in codings])


def matches(trained: list[Coding], given: list[Coding]) -> list[tuple[int, Coding]]:
    """For each trained part that is there, its place among `given`: by name if the inputs have theirs."""
    names = [each.name for each in given]
    if len(trained) > 1 and all(each.name and each.name in names for each in trained[:-1]):
        return [(names.index(each.name), each) for each in trained if each.name in names]
    return list(enumerate(trained[: len(given)]))
