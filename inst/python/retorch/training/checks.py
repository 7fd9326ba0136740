"""Checks of losses and labels that wait on the device, and are read back a few times an epoch.

Reading one number makes the CPU wait until a GPU has done all that it was given. On the CPU nothing waits.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from retorch import compat
from retorch.memory import retry

READS_AN_EPOCH = 8
# Raises if the number shows a fault.
Judge = Callable[[float], None]


class DivergedError(Exception):
    """The loss is not finite. The weights are from before the batch."""

    def __init__(self, loss: float) -> None:
        super().__init__(loss)
        self.loss, self.batch = loss, 0


class Checks:
    """Training goes on past a fault until it is read, so the weights are copied after each read, to be put back."""

    def __init__(
        self,
        modules: Sequence[torch.nn.Module] = (),
        optimizer: torch.optim.Optimizer | None = None,
        may_wait: bool = False,
    ) -> None:
        self._modules, self._optimizer, self.may_wait = modules, optimizer, may_wait
        self._waiting: list[tuple[int, Tensor, Judge]] = []
        self._saved: list[tuple[dict[str, Any], str, Tensor, Tensor]] = []
        self._batch, self._due, self._span = 0, 0, 0
        self._is_training = self.is_waiting = False

    @contextlib.contextmanager
    def during_pass(self, count: int | None, is_training: bool) -> Iterator[None]:
        """`count` is the number of batches, if that is known."""
        self._is_training, self._batch, self._due = is_training, 0, 0
        self._span = math.ceil(count / READS_AN_EPOCH) if count else 0
        try:
            yield
            self.settle()
        except BaseException as error:
            # An earlier fault, which nobody has seen yet, is the likelier cause.
            try:
                with contextlib.suppress(RuntimeError):
                    self.settle()
            except Exception as fault:
                raise fault from None
            if isinstance(error, DivergedError):
                error.batch = error.batch or self._batch
            raise
        finally:
            self.is_waiting, self._waiting, self._saved = False, [], []

    def begin_batch(self) -> bool:
        """Whether the device was read. In a pass of unknown length, each wait is as long as all before it."""
        self._batch += 1
        if not self.may_wait or self._batch <= self._due:
            return False
        self.settle()
        span = (self._span or self._batch) if self._is_training else math.inf
        self._due = int(min(self._batch + span - 1, 2**62))
        self.is_waiting = span > 1 and (not self._is_training or self._save())
        return self._batch > 1

    def verify(self, number: Tensor, judge: Judge) -> None:
        if self.is_waiting and not number.is_cpu:
            self._waiting.append((self._batch, number.detach(), judge))
        else:
            judge(float(number.item()))

    def finite(self, loss: Tensor) -> Tensor | float:
        if self.is_waiting:
            self.verify(loss, _require_finite)
            return loss.detach()
        _require_finite(value := float(loss.item()))
        return value

    def settle(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting = self._waiting, []
        for (batch, _, judge), value in zip(waiting, read([each for _, each, _ in waiting]), strict=True):
            try:
                judge(value)
            except Exception as error:
                self._restore()
                if isinstance(error, DivergedError):
                    error.batch = batch
                raise

    def stop_waiting(self) -> None:
        """Gives up the copy of the weights, when memory has run out."""
        self.settle()
        self.may_wait, self.is_waiting, self._saved = False, False, []

    def _save(self) -> bool:
        self._saved = []
        homes = [home for root in self._modules for each in root.modules() for home in compat.members_of(each)[:2]]
        held = [(home, name, each) for home in homes for name, each in home.items() if _may_change(each)]
        try:
            copies = {each: each.detach().clone() for each in dict.fromkeys(each for _, _, each in held)}
            self._saved = [(home, name, each, copies[each]) for home, name, each in held]
        except RuntimeError as error:
            if not retry.is_out_of_memory(error):
                raise
            self.may_wait = False
        return self.may_wait

    def _restore(self) -> None:
        for home, name, tensor, copy in self._saved:
            # A forward() may have assigned another in its place.
            home[name] = tensor
            tensor.detach().copy_(copy)
        if self._saved and self._optimizer:
            # It has seen the bad gradients, and a copy of it would take twice the memory of the weights.
            self._optimizer.state.clear()


AT_ONCE = Checks()


def read(numbers: Sequence[Tensor | float]) -> list[float]:
    """With one copy from the device, however many they are."""
    tensors = [each.reshape(()) for each in numbers if isinstance(each, Tensor) and not each.is_cpu]
    if not tensors:
        return list(map(float, numbers))
    values = iter(torch.stack(tensors).cpu().tolist())
    return [float(next(values) if isinstance(each, Tensor) and not each.is_cpu else each) for each in numbers]


def _may_change(member: Tensor | None) -> bool:
    return member is not None and (member.requires_grad or not isinstance(member, torch.nn.Parameter))


def _require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise DivergedError(loss)
