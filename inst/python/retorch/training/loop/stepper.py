"""One step of training, or of validation, on one batch."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from retorch.conditions import RetorchError
from retorch.graphs import updates
from retorch.memory import collector, retry
from retorch.tensors.creation import place_of
from retorch.training import calling
from retorch.training.checks import Checks, DivergedError
from retorch.training.config import Note
from retorch.training.data import batches
from retorch.training.data.sources import Share
from retorch.training.distributed.world import World
from retorch.training.loop.tally import Tally
from retorch.training.objectives.objective import Objective, Scored

T = TypeVar("T")

_AS_IT_IS = contextlib.nullcontext()

Piece = tuple[int, torch.Tensor | float, Scored]  # what a Tally takes


class Stepper:
    def __init__(
        self,
        model: torch.nn.Module,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        world: World,
        autocast: torch.dtype | None,
        clip: float | None,
        inform: Callable[[str], object],
    ) -> None:
        self.model, self.objective, self.optimizer = model, objective, optimizer
        self._world, self._autocast, self._clip, self._inform = world, autocast, clip, inform
        self.device = place_of(model).device or torch.get_default_device()
        self._shared = world.wrap(self.runnable(), self.device)
        self.scaler = torch.GradScaler(self.device.type) if autocast == torch.float16 else None
        # L-BFGS reads the loss itself.
        may_wait = self.device.type != "cpu" and not isinstance(optimizer, torch.optim.LBFGS)
        self.checks = Checks([model, objective.modules], optimizer, may_wait)
        self._call = calling.Caller(model, self.device, self.checks)
        # The most rows that go through the model at once, since it ran out of memory.
        self.most_rows: int | None = None
        self.is_observed = False  # by callbacks, which may read the gradients
        self.capture_problem: str | None = None
        self.notes: list[Note] = []
        self.average: Any = None  # of the weights, if one is kept
        own = {id(each) for each in model.parameters()}
        self._loss_parameters = [each for each in objective.modules.parameters() if id(each) not in own]

    def runnable(self) -> torch.nn.Module:
        return self.model

    def loss_of(self, scored: Scored) -> torch.Tensor:
        return self.objective(*scored, self.model.training)

    def reconsider(self, is_loss_changed: bool) -> None:
        """After a callback, which may have changed anything."""

    def finish(self) -> None:
        """Once the model has the weights that the fit will keep. It may be called again."""

    def during_epoch(self) -> contextlib.AbstractContextManager[Any]:
        return _AS_IT_IS

    def autocasting(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self._autocast) if self._autocast else _AS_IT_IS

    def train(self, share: Share, tally: Tally) -> None:
        pieces = self._within_memory(self._find_gradients, share)
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(lambda: self._loss_for_lbfgs(share))
        elif self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        for piece in pieces:
            tally.add(*piece)

    def evaluate(self, share: Share, tally: Tally) -> None:
        with torch.no_grad():
            for piece in self._within_memory(self._score, share):
                tally.add(*piece)

    def outputs(self, share: Share) -> list[Scored]:
        """Without the loss, and without the other ranks."""
        return self._within_memory(lambda own: [self.forward(self.model, p) for p, _ in self._parts(own)], share)

    def _within_memory(self, work: Callable[[Share], T], share: Share) -> T:
        has_collected = False
        while True:
            rows = min(self.most_rows or share.rows, share.rows)
            try:
                return work(share)
            except Exception as error:
                # The other ranks are already waiting for this one's gradients.
                if not retry.is_out_of_memory(error) or self._world.world_size > 1 or (rows <= 1 and has_collected):
                    raise
            # Outside the handler, whose traceback holds the activations.
            self.optimizer.zero_grad()
            self.checks.stop_waiting()
            collector.collect_everything()
            if has_collected:
                self.most_rows = math.ceil(rows / 2)
                self._inform(
                    f"Out of memory on {self.device}: each batch is split into parts of {self.most_rows} rows, "
                    "and their gradients are accumulated."
                )
            has_collected = True

    def _parts(self, share: Share) -> list[tuple[Any, int]]:
        if self.most_rows is None or share.rows <= self.most_rows:
            return [(share.batch, share.rows)]
        count = math.ceil(share.rows / self.most_rows)
        edges = [share.rows * index // count for index in range(count + 1)]
        return [
            (batches.some_rows(share.batch, slice(*edges[i : i + 2])), edges[i + 1] - edges[i]) for i in range(count)
        ]

    def forward(self, model: torch.nn.Module, rows: Any) -> Scored:
        batch = self.objective.checked(batches.split(rows), self.checks)
        with self.autocasting():
            return self.objective.pair(self._call(model, batch.inputs), batch)

    def _loss(self, scored: Scored) -> torch.Tensor:
        with self.autocasting():
            return self.loss_of(scored)

    def _score(self, share: Share) -> list[Piece]:
        parts = ((rows, self.forward(self.runnable(), part)) for part, rows in self._parts(share))
        return [(rows, self._loss(scored), scored) for rows, scored in parts]

    def _find_gradients(self, share: Share) -> list[Piece]:
        updates.drop_gradients(self.optimizer)
        pieces: list[Piece] = []
        for part, rows in self._parts(share):
            scored = self.forward(self._shared, part)
            loss = self._loss(scored)
            # The ranks' gradients are averaged, and their shares may differ in size.
            weight = self._world.world_size * self._share_of(rows, share)
            weighted = loss if weight == 1 else loss * weight
            (self.scaler.scale(weighted) if self.scaler else weighted).backward()
            pieces.append((rows, self.checks.finite(loss), scored))
        if self._loss_parameters:
            self._world.average_gradients(self._loss_parameters)
        if self._clip:
            if self.scaler:
                self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_([*self.model.parameters(), *self._loss_parameters], self._clip)
        return pieces

    def _share_of(self, rows: int, share: Share) -> float:
        return (bool(rows) if self.objective.is_sum else rows / share.all_rows) / self.objective.loss_scale

    def _loss_for_lbfgs(self, share: Share) -> float:
        try:
            pieces = self._find_gradients(share)
        except DivergedError:
            if self._world.world_size > 1 or not self.optimizer.param_groups[0]["line_search_fn"]:
                raise
            # It was only a trial step, and the search will try a shorter one.
            self.optimizer.zero_grad()
            return math.inf
        return self._world.all_reduce([sum(float(loss) * self._share_of(rows, share) for rows, loss, _ in pieces)])[0]


def autocast_for(precision: str | None, device: torch.device) -> torch.dtype | None:
    if precision == "mixed":
        precision = "float16" if device.type == "cuda" and not _has_bfloat16(device) else "bfloat16"
    dtype = {"float16": torch.float16, "bfloat16": torch.bfloat16}.get(precision or "")
    if dtype and device.type not in ("cpu", "cuda", "mps", "xpu"):
        raise RetorchError("unsupported_dtype", f"{device} has no mixed precision.", "Leave `precision` out.")
    return dtype


def _has_bfloat16(card: torch.device) -> bool:
    # PyTorch answers for the current card alone.
    with torch.cuda.device(card):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
