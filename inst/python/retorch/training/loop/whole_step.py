"""pt_fit(compile = TRUE): forward, backward and the optimizer's step as one graph of operators."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from retorch import compat
from retorch.errors.classify import essence
from retorch.graphs import cache, lowering, modules, steps, updates
from retorch.graphs.recorder import Trace
from retorch.memory import retry
from retorch.training import calling
from retorch.training.config import Note
from retorch.training.data import batches
from retorch.training.data.batches import Batch
from retorch.training.data.sources import Share
from retorch.training.loop.stepper import Piece, Stepper
from retorch.training.loop.steps import Step
from retorch.training.loop.tally import Tally
from retorch.training.objectives.objective import Scored
from retorch.training.planning.probe import without_effect


@dataclass
class _Captured:
    traces: list[Trace]
    trained: updates.Detached = field(default_factory=lambda: updates.Detached([]))
    update: updates.Update = lambda *_: None
    # From a batch to its loss, the gradients and the parts of a Scored. None if the step cannot be captured.
    graph: Callable[..., Any] | None = None
    # What the rehearsal has found, if it has to count as the step, since it ran R code whose effects would stay.
    rehearsed: list[Piece] = field(default_factory=list)


class CompiledStepper(Stepper):
    """For each shape of batch, a rehearsal records the model and the loss, which are lowered with backward.

    Where that cannot be, as across processes, their traces replay inside Stepper's step.
    """

    def __init__(self, model: torch.nn.Module, *args: Any) -> None:
        self._twin, self._losses = modules.compiled(model), cache.Cache()
        self._steps: dict[Hashable, _Captured] = {}
        super().__init__(modules.original_of(model), *args)
        self._obstacle = (
            "the fit runs under `pt_launch()`"
            if self._world.is_launched
            else "float16 scales its gradients"
            if self.scaler
            else "L-BFGS computes the loss several times a step"
            if isinstance(self.optimizer, torch.optim.LBFGS)
            else "the optimizer has a `zero_grad()` of its own"
            if updates.has_own_zero_grad(self.optimizer)
            else None
        )

    def runnable(self) -> torch.nn.Module:
        return self._twin

    def loss_of(self, scored: Scored) -> torch.Tensor:
        loss: torch.Tensor = self._losses.call(self.objective, *scored, self.model.training)
        return loss

    def reconsider(self, is_loss_changed: bool) -> None:
        if is_loss_changed:
            self._losses.clear()
        self._steps = {
            signature: step
            for signature, step in self._steps.items()
            if not is_loss_changed and all(trace.guards.hold() for trace in step.traces)
        }

    def train(self, step: Step, tally: Tally) -> None:
        if self._obstacle or self.most_rows:
            return self._train_uncaptured(step, tally, self._obstacle or "the batches are split to fit the memory")
        if step.count > 1:
            return self._train_uncaptured(step, tally, "the gradients of several batches are accumulated")
        (share,) = step.shares
        batch = self.objective.checked(batches.split(share.batch), self.checks)
        given, named = self._call.arguments(batch.inputs)
        labels = [each for each in (*batches.parts_of(batch.target), batch.weights, batch.offset) if each is not None]
        tensors = (*given, *named.values(), *labels)
        if not all(isinstance(each, torch.Tensor) for each in tensors):
            return self._train_uncaptured(step, tally, "an input is not a tensor")
        signature = (*named, *[(each.shape, each.dtype, each.stride()) for each in tensors])
        captured = self._steps.get(signature)
        if captured is None and len(self._steps) >= cache.MOST_TRACES:
            return self._train_uncaptured(step, tally, f"the batches have over {cache.MOST_TRACES} shapes")
        if captured is None:
            captured = self._steps[signature] = self._capture(share, given, named, labels)
        if captured.rehearsed:
            return self._finish_rehearsed(step, tally, captured.rehearsed.pop())
        if captured.graph is None:
            return super().train(step, tally)
        try:
            labels = [each.to(self.device) for each in labels]
            loss, gradients, *scored = captured.graph(*given, *named.values(), *labels)
            loss = self.checks.finite(loss)
            captured.update(captured.trained.current(), gradients)
        except RuntimeError as error:
            if not retry.is_out_of_memory(error):
                raise
            captured.graph = None
        else:
            if step.after_batch:
                step.after_batch(1, loss)
            return tally.add(share.rows, loss, Scored(*scored))
        return self._train_uncaptured(step, tally, "its graph ran out of memory")

    def _finish_rehearsed(self, step: Step, tally: Tally, piece: Piece) -> None:
        if step.after_batch:
            step.after_batch(1, piece[1])
        self.optimizer.step()
        tally.add(*piece)

    def _train_uncaptured(self, step: Step, tally: Tally, reason: str) -> None:
        self._fall_back(reason)
        super().train(step, tally)

    def _fall_back(self, reason: str, is_expected: bool = True) -> None:
        if self.capture_problem is None:
            self.capture_problem = reason
            text = f"The step is not captured as one graph, since {reason}. Only the model and the loss are compiled."
            if not is_expected:
                self.notes.append(Note(text, "compile"))
            elif self._world.is_main_process:
                self._inform(text)

    def _capture(
        self, share: Share, given: Sequence[Any], named: dict[str, Any], labels: list[torch.Tensor]
    ) -> _Captured:
        caches = (modules.cache_of(self._twin), self._losses)
        pieces: list[Piece] = []

        def cause() -> str | None:
            return (caches[0].cause or caches[1].cause) if pieces else None

        try:
            with without_effect(self.model, self.objective.modules, unless=cause):
                pieces += self._find_gradients(Step.of([share]))
                held = [p for group in self.optimizer.param_groups for p in group["params"]]
                layouts = {p: p.grad.layout for p in held if p.grad is not None}
        except Exception as error:
            # Any other error is the model's or the loss's, and would be met without compile too.
            if not retry.is_out_of_memory(error):
                raise
            self._fall_back("it ran out of memory")
            return _Captured([])
        if cause():
            # The cache has told the user.
            self.capture_problem = self.capture_problem or cause()
            return _Captured([], rehearsed=pieces)
        traces = [trace for each in caches if (trace := each.latest())]
        trained = list(layouts)
        step = _Captured(traces, updates.Detached(trained))
        if obstacle := self._obstacle_in(layouts, traces):
            self._fall_back(obstacle)
            return step
        form = batches.split(share.batch)._replace(inputs=())

        def gradients_of(*tensors: torch.Tensor) -> Any:
            left = iter(tensors)
            positional, keywords = [next(left) for _ in given], {name: next(left) for name in named}
            batch: Batch = form.map(lambda _: next(left))
            with self.autocasting():
                scored = self.objective.pair(calling.logits(self._twin(*positional, **keywords)), batch)
                loss = self.loss_of(scored)
            scale = self.objective.loss_scale
            gradients = self._clipped(torch.autograd.grad(loss if scale == 1 else loss / scale, trained))
            return loss, steps.laid_out(trained, gradients), *scored

        # Aliases, since an input and the target may be one tensor in this batch alone.
        example = [each.detach() for each in (*given, *named.values(), *(part.to(self.device) for part in labels))]
        tracer = lowering.Tracer(example, is_pure=False)
        try:
            with without_effect(self.model, self.objective.modules), tracer.tracing():
                outputs = gradients_of(*example)
            graph = tracer.finish(outputs)
        except Exception as error:
            tracer.obstacle = f"tracing it failed ({essence(str(error)).rstrip('.')})"
        if tracer.obstacle:
            self._fall_back(tracer.obstacle, is_expected=False)
            return step
        update = updates.update_for(self.optimizer, trained)
        step.update = _showing(update, trained) if self.is_observed else update
        step.graph = steps.as_function(graph)
        updates.drop_gradients(self.optimizer)
        return step

    def _obstacle_in(self, trained: dict[Any, torch.layout], traces: list[Trace]) -> str | None:
        if any(map(compat.gradient_hooks, trained)):
            return "a parameter has a gradient hook"
        # The twin's own hooks run outside its trace.
        if compat.forward_hooks(self.model):
            return "the model has a hook"
        if not trained or set(trained.values()) != {torch.strided}:
            return "the gradients are sparse or absent"
        if not all(trace.is_static for trace in traces):
            return "the model or the loss has a custom autograd function, looks at values, or assigns to `$data`"
        return None

    def _clipped(self, gradients: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if not self._clip:
            return gradients
        norm = torch.linalg.vector_norm(torch.stack([torch.linalg.vector_norm(each) for each in gradients]))
        factor = (self._clip / (norm + 1e-6)).clamp(max=1.0)
        return [each * factor for each in gradients]


def _showing(update: updates.Update, trained: Sequence[torch.Tensor]) -> updates.Update:
    def show_and_update(weights: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> None:
        updates.set_gradients(trained, gradients)
        update(weights, gradients)

    return show_and_update
