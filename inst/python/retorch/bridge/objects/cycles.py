"""Python's half of R/memory-cycles.R: an object that holds an R function keeps, for a moment, what that one uses."""

from __future__ import annotations

import gc
import weakref
from typing import Any

from retorch.bridge.wire.results import Reference
from retorch.rvalues import RFunction, RValue


class Loan:
    """The Python objects within one variable of R's."""

    def __init__(self, objects: list[Any]) -> None:
        self.objects = objects


class Trial:
    def __init__(self) -> None:
        # By type(), since isinstance() would wake lazy proxies.
        self._holders = [each for each in gc.get_objects() if issubclass(type(each), RFunction | RValue)]
        self._loans: list[Loan] = []
        self._survivors: list[weakref.ref[Loan]] = []

    def boxes(self) -> tuple[object, ...]:
        """That of each holder."""
        return tuple(each.box if isinstance(each, RFunction) else each.capsule for each in self._holders)

    def lend(self, objects: list[Any], holders: list[int]) -> None:
        """`holders` count from 1, as the loans do."""
        self._loans.append(loan := Loan(objects))
        self._survivors.append(weakref.ref(loan))
        for number in holders:
            vars(self._holders[number - 1]).setdefault("loans", []).append(loan)

    def collect(self) -> None:
        holders = [weakref.ref(each) for each in self._holders]
        self._holders, self._loans = [], []
        gc.collect()
        self._loans = [loan for each in self._survivors if (loan := each())]
        for each in holders:
            if (holder := each()) is not None:
                vars(holder).pop("loans", None)

    def take_back(self, number: int) -> tuple[Reference, ...] | None:
        """None if no holder of the loan is left."""
        loan = self._survivors[number - 1]()
        return None if loan is None else tuple(map(Reference, loan.objects))

    def close(self) -> None:
        self._holders, self._loans = [], []
