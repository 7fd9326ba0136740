"""What pt_mlp() takes from its held-out rows: how far to trust large factors, a linear model, and calibration."""

import math
from dataclasses import replace

import pytest
import torch

from retorch.models import least_squares
from retorch.models.calibration import Calibration
from retorch.models.tabular import Design, TabularMLP
from retorch.storage.state_dicts import fill
from retorch.training.checkpoints import versions
from retorch.training.config import Config, Data, Target
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.fit import Fit
from retorch.training.predict import Stages, predict


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(1)


def design_for(levels, **changes):
    return replace(Design(16, 1, 0.0, "gelu", 0.0, 5, levels), **changes)


def fitted(table, target, levels=None, is_plain=False, **settings):
    """Gives the network, and a function that predicts."""
    fit = Fit(Config(**{"seed": 1, "epochs": 2, "batch_size": 100, "patience": 10} | settings))
    design = design_for(levels or [0] * table.shape[1], is_plain=is_plain)
    classes = Target(levels=[] if target.is_floating_point() else ["a", "b"])
    rows = Examples(Batch((table.double(),), target))
    fit.load(Data(rows, targets=[classes], is_frame=True, design=design, standardise_outcome=None))
    loop = fit.start(fit.tabular_model())
    fit.run()
    stages, model = Stages(fit._pipeline), loop.stepper.model
    return model, lambda new: torch.from_numpy(predict(model, stages, Examples(Batch((new,))), 1000, "prob"))


def test_a_useless_factor_is_ignored_beside_a_useful_one():
    codes, effects = torch.randint(200, (3000, 2)), torch.randn(200)
    table, target = codes + 1.0, (effects[codes[:, 1]] + torch.randn(3000))[:, None]
    _, predicted = fitted(table[:1000], target[:1000], [200, 200], epochs=12, patience=None)
    other = torch.cat([table[:, :1].flip(0), table[:, 1:]], 1)
    assert (predicted(table) - predicted(other)).std() < 0.1
    assert (predicted(table) - target)[1000:].std() < 1.2


def test_two_factors_that_only_work_together_are_kept():
    codes, effects = torch.randint(24, (2500, 2)), torch.tensor([-1.0, 1.0]).repeat(12)
    table, target = codes + 1.0, effects[codes].prod(1, keepdim=True)
    _, predicted = fitted(table[:2000], target[:2000] + 0.3 * torch.randn(2000, 1), [24, 24], epochs=10, patience=None)
    assert (predicted(table) - target)[2000:].std() < 0.3


def test_least_squares_finds_a_few_columns_as_if_it_had_been_told_them():
    matrix, folds, weights = torch.randn(60, 300) + 3, torch.arange(60) % 5, torch.rand(60) + 0.5
    targets = 7 + 3 * matrix[:, :1] - 3 * matrix[:, 1:2] + 0.1 * torch.randn(60, 1)
    found = least_squares.cross_validated(matrix, targets, weights, folds, 5)
    root = (weights * (folds != 2)).sqrt()[:, None]
    exact = torch.linalg.lstsq(root * torch.cat([matrix[:, :2], torch.ones(60, 1)], 1), root * targets).solution
    torch.testing.assert_close(torch.cat([found.slopes[:2, 2], found.intercepts[2:3]]), exact, atol=0.01, rtol=0)
    assert not found.slopes[2:].any()


def test_least_squares_of_many_small_effects_is_near_the_best_ridge():
    matrix = torch.randn(560, 300) + torch.randn(560, 8) @ torch.randn(8, 300) * 0.3
    targets = matrix @ torch.linalg.svd(matrix, full_matrices=False).Vh[:8].sum(0)[:, None] + torch.randn(560, 1)
    seen = matrix[:60]
    found = least_squares.cross_validated(seen, targets[:60], torch.ones(60), torch.arange(60) % 5, 5)
    ridges = [seen.T @ torch.linalg.solve(seen @ seen.T + 10**k * torch.eye(60), targets[:60]) for k in range(4)]
    errors = [(matrix @ slopes - targets)[60:].std() for slopes in (found.slopes.mean(1), *ridges)]
    assert errors[0] < 1.3 * min(errors[1:])


@pytest.mark.parametrize("kind", ["numbers", "outlier", "classes"])
def test_a_wide_table_is_learnt_by_the_linear_model(kind):
    table = torch.randn(600, 150)
    table[:, 1] = torch.arange(600) % 3 + 1
    signal = (3 * table[:, 0] + 5 * (table[:, 1] == 2) - 2)[:, None]
    target = (signal[:, 0] > 0).long() if kind == "classes" else signal + 0.3 * torch.randn(600, 1)
    if kind == "outlier":
        target[0] = 300
    _, predicted = fitted(table[:80], target[:80], [0, 3] + [0] * 148, loss="mae" if kind == "outlier" else None)
    if kind == "classes":
        assert -predicted(table).gather(1, target[:, None])[80:].log().mean() < 0.25
    else:
        assert (predicted(table) - signal)[80:].square().mean().sqrt() < (1.5 if kind == "outlier" else 0.3)


def test_a_members_linear_model_has_not_seen_its_fold():
    table, target = torch.randn(60, 200), torch.randn(60, 1)
    _, predicted = fitted(table, target, lr=1e-9)
    # Rows that it had seen would show a perfect fit, and so earn it all the trust.
    assert predicted(torch.randn(500, 200)).std() < 0.3
    assert (predicted(table) - target).std() > 0.5


def test_calibration_gives_each_quantile_of_each_outcome_its_share():
    scale = torch.rand(8000, 1).double() * 10 + 0.1
    target = scale * torch.cat([torch.randn(8000, 1).exp(), torch.randn(8000, 1)], 1)
    # Those of the second outcome have crossed.
    outputs = scale * torch.tensor([0.0, 1.2, 7, 1, 0, -1])
    layer, shares = Calibration(2, 3).double(), [0.05, 0.5, 0.95]
    layer.fit(outputs[:4000], torch.zeros(0), target[:4000], torch.ones(4000).double(), shares)
    moved = layer(outputs[None])[0].reshape(-1, 2, 3).sort(2).values
    for rows in (slice(4000, None), scale[:, 0] > 5):
        below = (target[:, :, None] < moved)[rows].double().mean(0)
        torch.testing.assert_close(below, torch.tensor([shares] * 2).double(), atol=0.03, rtol=0)


def test_calibration_allows_for_the_noise_that_the_mean_of_the_members_lacks():
    target, quantiles = torch.randn(20000, 1).double(), torch.tensor([-1.0, 1.0]).double()
    noise = 0.4 * torch.randn(8, 20000, 1).double().expand(-1, -1, 2)
    layer = Calibration(1, 2).double()
    layer.fit(quantiles + noise[0], noise[1:], target, torch.ones(20000).double(), [0.05, 0.95])
    assert layer(quantiles.expand(1, 1, 2)).flatten().tolist() == pytest.approx([-1.645, 1.645], abs=0.05)


def test_an_outlier_never_sets_a_quantile():
    target, layer = torch.arange(30.0).double()[:, None], Calibration(1, 1).double()
    target[-1] = 1e6
    layer.fit(torch.zeros(30, 1).double(), torch.zeros(0), target, torch.ones(30).double(), [0.99])
    assert layer(torch.zeros(1, 1, 1).double()).item() == 28


def test_a_network_with_every_part_exports_and_is_the_mean_of_its_members():
    table = torch.cat([torch.randn(60, 20), torch.randint(1, 4, (60, 1))], 1)
    model, _ = fitted(table, table[:, :1] + torch.rand(60, 1), [0] * 20 + [3], loss="quantile")
    table[0] = math.nan
    assert model.linear.share > 0
    assert model.calibration.shifts.all()
    torch.testing.assert_close(model.each(table).mean(0), model(table))
    program = torch.export.export(model, (table[:4],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.testing.assert_close(program.module()(table), model(table))


def test_weights_without_the_optional_parts_load_and_predict_the_same():
    table = torch.randn(60, 20)
    old, new = (fitted(table, table[:, :1], is_plain=is_plain, loss="quantile")[0] for is_plain in (True, False))
    torch.testing.assert_close(fill(new, old.state_dict(), "the file")(table), old(table))


def test_a_checkpoint_of_version_2_goes_on_without_the_optional_parts():
    data = Data(None, design=design_for([0] * 30 + [50], layers=2))
    old, new = (TabularMLP(versions.data_as_read(data, version).design, torch.ones(9, 31), 1, 9) for version in (2, 3))
    assert (hasattr(old, "linear"), old.large_factors, old.first_dropped) == (False, (), 0)
    assert (hasattr(new, "linear"), new.large_factors, new.first_dropped) == (True, (0,), 1)
