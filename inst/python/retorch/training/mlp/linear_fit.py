"""Fits the linear model of a TabularMLP under any loss: least squares finds its direction, and the loss its size."""

from __future__ import annotations

import copy

import torch
from torch import Tensor

from retorch.devices.selection import CPU
from retorch.models import least_squares
from retorch.models.linear import LinearModel
from retorch.training.data.batches import Batch, moved, parts_of
from retorch.training.data.sparse import SparseRows
from retorch.training.objectives import losses
from retorch.training.objectives.objective import Objective

# The prior's standard deviation of the linear predictor. Classes that are apart would else send it to infinity.
_LARGEST = 5.0
# Under a loss that outliers do not move, a residual counts up to so many times the median one.
_FARTHEST = 6


def solved(
    model: LinearModel, objective: Objective, rows: Batch, constant: Tensor, folds: Tensor, count: int
) -> LinearModel:
    """A copy of `model`, whose member `i` is fitted without fold `i` of the `count`."""
    (table,), rows = parts_of(rows.inputs), rows._replace(inputs=())
    weights = (torch.ones(len(table), device=CPU) if rows.weights is None else rows.weights.to(CPU)).float()
    new = copy.deepcopy(model).to(CPU)
    matrix, origin = _features(new, table)
    found = least_squares.cross_validated(matrix, _residuals(objective, rows, constant, weights), weights, folds, count)
    fitted = torch.unflatten(matrix @ found.slopes.flatten(1), 1, found.intercepts.shape) + found.intercepts
    size, shift = _size_and_shift(objective, rows, constant, fitted[torch.arange(len(folds), device=CPU), folds])
    members = len(new.weight)
    new.weight.copy_(size * found.slopes.transpose(0, 1)[:members])
    new.bias.copy_(shift + size * found.intercepts[:members, None] - origin @ new.weight.float())
    return new.to(model.weight.device)


def _features(model: LinearModel, table: Tensor | SparseRows) -> tuple[Tensor, Tensor]:
    """Less an origin, which for a sparse table is what its zeros have become."""
    if not isinstance(table, SparseRows):
        return model.features(table.to(CPU)).float(), torch.zeros(1, len(model.columns), device=CPU).float()
    origin = model.features(table.zeros()).float()
    blocks = [(model.features(block).float() - origin).to_sparse() for block in table.row_blocks()]
    return torch.cat(blocks).coalesce(), origin


def _residuals(objective: Objective, rows: Batch, constant: Tensor, weights: Tensor) -> Tensor:
    """Which way each row would move the outputs from the constant. Rows x outputs, with a mean square of 1."""
    (criterion,) = objective.criteria
    with torch.enable_grad():
        output = constant.repeat(len(weights), 1).requires_grad_()
        scored = objective.pair(output, rows)
        descent = -torch.autograd.grad(objective(*scored, False), output)[0].to(CPU).float()
    residuals = descent / weights.masked_fill(weights == 0, 1)[:, None]
    if isinstance(criterion.loss, losses.DISTANCES) and not isinstance(criterion.loss, torch.nn.MSELoss):
        # Their gradient has little but the sign.
        scores = criterion.link.scores(output.detach(), scored.offset)
        target = scored.target.reshape(len(scores), -1)
        residuals = (target.repeat_interleave(scores.shape[1] // target.shape[1], 1) - scores).to(CPU).float()
        residuals = residuals - residuals.median(0).values
        limit = _FARTHEST * residuals.abs().median(0).values
        residuals = torch.where(limit > 0, residuals.clamp(-limit, limit), residuals)
    return residuals / residuals.square().mean().sqrt().clamp_min(1e-30)


def _size_and_shift(objective: Objective, rows: Batch, constant: Tensor, fitted: Tensor) -> tuple[float, Tensor]:
    """For `fitted`, which is of held-out rows, so that the penalty's shrinkage is undone only as far as is right."""
    spread = float(fitted.square().mean().sqrt().clamp_min(1e-6))
    fitted = moved(fitted / spread, constant.device, constant.dtype)
    size, shift = constant.new_zeros((), requires_grad=True), constant.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([size, shift], max_iter=40, line_search_fn="strong_wolfe")
    best = (torch.inf, 0.0, constant)

    def evaluate() -> float:
        nonlocal best
        loss = objective(*objective.pair(size * fitted + shift, rows), False)
        loss = loss + (size / _LARGEST).square() / (2 * len(fitted))
        size.grad, shift.grad = torch.autograd.grad(loss, [size, shift])
        if (value := float(loss.detach())) < best[0] and size >= 0:
            best = (value, float(size.detach()), shift.detach().clone())
        return value

    optimizer.step(evaluate)
    return best[1] / spread, best[2].to(CPU).float()
