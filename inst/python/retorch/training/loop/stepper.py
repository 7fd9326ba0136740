"""One step of training on some batches, or of validation on one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from retorch.bridge.calls.callbacks import as_one_call
from retorch.compat import tree_map_only
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.graphs import updates
from retorch.memory import collector, retry
from retorch.tensors.creation import place_of
from retorch.training import calling
from retorch.training.checks import Checks, DivergedError
from retorch.training.config import Note
from retorch.training.data import batches
from retorch.training.data.sources import Share
from retorch.training.distributed.world import World
from retorch.training.loop.steps import Step
from retorch.training.loop.tally import Tally
from retorch.training.objectives.objective import Objective, Scored
from retorch.training.planning.probe import without_effect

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
        self._call = calling.Caller(model, self.checks)
        # The most rows that go through the model at once, since it ran out of memory.
        self.most_rows: int | None = None
        self.is_observed = False  # by callbacks, which may read the gradients
        self.joins_rows = False  # whether the loss has to see all rows of a step together, as Cox's does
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

    def train(self, step: Step, tally: Tally) -> None:
        """One step of the optimizer."""
        pieces = [] if step.is_whole else self._within_memory(self._find_gradients, step, step.most_rows)
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(lambda: self._within_memory(self._loss_for_lbfgs, step, step.most_rows))
        elif self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        for piece in pieces:
            tally.add(*piece)
        if step.is_whole:
            # The epoch has no other step, so its history is that of the new weights.
            with without_effect(self.model, self.objective.modules):
                for share in step.shares:
                    self.evaluate(share, tally, is_checked=True)

    def evaluate(self, share: Share, tally: Tally, is_checked: bool = False) -> None:
        with torch.no_grad():
            for rows, loss, scored in self._within_memory(self._score, share, share.rows):
                tally.add(rows, self.checks.finite(loss) if is_checked else loss, scored)

    def outputs(self, share: Share) -> list[Scored]:
        """Without the loss, and without the other ranks."""
        return self._within_memory(
            lambda own: [self.forward(self.model, part) for part, _ in self._parts(own)], share, share.rows
        )

    def _within_memory(self, work: Callable[[Any], T], given: Share | Step, most_rows: int) -> T:
        has_collected = False
        while True:
            rows = min(self.most_rows or most_rows, most_rows)
            try:
                return work(given)
            except Exception as error:
                # The other ranks are already waiting for this one's gradients.
                if not retry.is_out_of_memory(error) or self._world.world_size > 1 or (rows <= 1 and has_collected):
                    raise
            # Outside the handler, whose traceback holds the activations.
            updates.drop_gradients(self.optimizer)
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

    def _score(self, share: Share) -> list[tuple[int, torch.Tensor, Scored]]:
        parts = ((rows, self.forward(self.runnable(), part)) for part, rows in self._parts(share))
        return [(rows, self._loss(scored), scored) for rows, scored in parts]

    def _find_gradients(self, step: Step) -> list[Piece]:
        return [(rows, self.checks.finite(loss), scored) for rows, loss, scored, _ in self._backward(step)]

    def _loss_for_lbfgs(self, step: Step) -> float:
        # Across ranks, none may leave the pass early.
        parts = [(float(loss.item()) * weight, weight) for _, loss, _, weight in self._backward(step)]
        loss, mass = self._world.all_reduce([sum(each) for each in zip(*parts, strict=True)])
        loss = loss / mass if self._counts_labels(step) else loss
        if math.isfinite(loss):
            return loss
        if not self.optimizer.param_groups[0]["line_search_fn"]:
            raise DivergedError(loss)
        # It was only a trial step, and the search will try a shorter one.
        updates.drop_gradients(self.optimizer)
        return math.inf

    def _backward(self, step: Step) -> Iterator[tuple[int, torch.Tensor, Scored, Any]]:
        """Adds up the gradients of a step. Gives each piece's rows, loss and result, and its weight in the sum."""
        updates.zero_grad(self.optimizer)
        ranks, counts_labels, mass = self._world.world_size, self._counts_labels(step), 0.0
        joint = None
        if self.joins_rows and (step.count > 1 or ranks > 1 or (self.most_rows or math.inf) < step.most_rows):
            joint, slopes = self._joint_loss(step)
        for number, share in enumerate(step.shares, 1):
            batch_loss: Any = 0.0
            for part, rows in self._parts(share):
                with self._world.without_sync(self._shared) if number < step.count else _AS_IT_IS, as_one_call():
                    scored = self.forward(self._shared, part)
                    size = self.objective.shares(rows, scored)[0] if counts_labels else rows
                    weight: Any = self._weight(size, step.all_rows, joint is not None)
                    if joint is None:
                        loss = self._loss(scored)
                        # The ranks' gradients are averaged, and their shares may differ in size.
                        weighted = loss if not counts_labels and ranks * weight == 1 else loss * (ranks * weight)
                        (self.scaler.scale(weighted) if self.scaler else weighted).backward()
                    else:
                        loss, pairs = joint, zip(self.objective.heads(scored.output), next(slopes), strict=True)
                        torch.stack([(head * slope).sum() for head, slope in pairs]).sum().mul(ranks).backward()
                mass += weight
                if step.after_batch:
                    batch_loss += loss.detach() * (bool(rows) if self.objective.is_sum else rows / share.all_rows)
                yield rows, loss, scored, weight
            if step.after_batch:
                step.after_batch(number, batch_loss)
        self._finish_gradients(mass if counts_labels else None)

    def _counts_labels(self, step: Step) -> bool:
        """Whether a batch's loss is a mean over its labels or their weights, whose total is known only at the end."""
        if step.count == 1 or self.objective.is_sum or len(self.objective.criteria) > 1:
            return False
        criterion = self.objective.criteria[0]
        is_weighted = criterion.is_weighted(None) or criterion.mean_mass != 1
        return criterion.has_labels and not (criterion.is_own or is_weighted)

    def _weight(self, size: Any, all_rows: int, is_joint: bool) -> Any:
        return (bool(size) if self.objective.is_sum and not is_joint else size / all_rows) / self.objective.loss_scale

    def _finish_gradients(self, mass: Any) -> None:
        if self._loss_parameters:
            self._world.average_gradients(self._loss_parameters)
        if mass is None and not self._clip:
            return
        parameters = [*self.model.parameters(), *self._loss_parameters]
        if mass is not None:
            mass = self._world.all_reduce([float(mass)])[0] if self._world.world_size > 1 else mass
            for gradient in (each.grad for each in parameters if each.grad is not None):
                gradient /= mass
        if self._clip:
            if self.scaler:
                self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, self._clip)

    def _joint_loss(self, step: Step) -> tuple[torch.Tensor, Iterator[list[torch.Tensor]]]:
        """The loss of all pieces and ranks together, and for each of this rank's pieces its slopes in the outputs.

        Only the outputs are held. The model then runs again, piece by piece and with the same random numbers.
        """
        objective, world = self.objective, self._world
        with without_effect(self.model, self.objective.modules), torch.no_grad():
            parts = (each for share in step.shares for each in self._parts(share))
            own = [(rows, self.forward(self.runnable(), part)) for part, rows in parts]
        own = [(rows, tree_map_only(torch.Tensor, torch.Tensor.detach, scored)) for rows, scored in own]
        heads = [[head.requires_grad_() for head in objective.heads(scored.output)] for _, scored in own]
        # A share without rows only stands in.
        real = [scored for rows, scored in own if rows]
        with torch.no_grad():
            ranks = world.all_gather(batches.moved(real, CPU) if world.world_size > 1 else [])
        pieces: list[Scored] = []
        for rank, theirs in enumerate(ranks):
            pieces += real if rank == world.rank else batches.moved(theirs, self.device)
        with self.autocasting():
            loss = objective(*batches.joined(pieces), self.model.training)
        weighted = loss / objective.loss_scale
        (self.scaler.scale(weighted) if self.scaler else weighted).backward()
        return loss.detach(), ([torch.zeros_like(h) if h.grad is None else h.grad for h in each] for each in heads)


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
