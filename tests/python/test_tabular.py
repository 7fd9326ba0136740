"""The network of pt_mlp(), and how its members are kept apart."""

import math
from dataclasses import replace

import pytest
import torch

from retorch.models.tabular import Design, TabularMLP, robust_scaling
from retorch.training.config import Config, Data
from retorch.training.data import spool
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.fit import Fit
from retorch.training.mlp.ensemble import Average
from retorch.training.pipeline import Scaling

DESIGN = Design(8, 2, 0.1, "silu", 0.0, 5, levels=[0, 3, 0])
GENERATOR = torch.Generator().manual_seed(1)
TABLE = torch.randn(40, 3, generator=GENERATOR)
TABLE[:, 1] = torch.arange(40) % 3 + 1
TABLE[::7, :2] = math.nan


def network():
    torch.manual_seed(1)
    return TabularMLP(DESIGN, TABLE, 2, len(TABLE)).eval()


def started(design, table, target):
    torch.manual_seed(1)
    fit = Fit(Config(seed=1, epochs=2, batch_size=8))
    fit.load(Data(Examples(Batch((table,), target)), is_frame=True, design=design))
    return fit.start(fit.tabular_model())


def one_pass(loop, seed):
    return [torch.cat(each) for each in zip(*(share.batch.inputs for share in loop.training.shares(seed)), strict=True)]


def test_scaling_ignores_outliers_and_gaps_and_leaves_codes():
    nan = math.nan
    table = torch.tensor([[1, 2, 3, 4, 1e9, nan], [0, 0, 0, 0, 0, 8], [7] * 6, [nan] * 6, [1, 2, 3, 4, 5, 6]]).T
    scaling = Scaling(*robust_scaling(table.split(2, 1), [0, 0, 0, 0, 6]))
    assert scaling.center == [3, 0, 7, 0, 0]
    assert scaling.scale == [2, 4, math.inf, math.inf, 1]


def test_a_code_outside_the_table_counts_as_missing():
    rows = torch.tensor([[0.5, code, 0.5] for code in (math.nan, 0, -1, 4, math.inf, 3)])
    output = network()(rows)
    torch.testing.assert_close(output[1:5], output[:1].expand(4, -1))
    assert not torch.allclose(output[5], output[0])


def test_a_member_alone_gives_what_it_does_among_the_others():
    model = network()
    alone = torch.cat([model.each(TABLE, slice(i, i + 1)) for i in range(DESIGN.members)])
    torch.testing.assert_close(alone.mean(0), model(TABLE))


def test_it_exports_with_a_free_batch_size():
    model = network()
    program = torch.export.export(model, (TABLE[:4],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.testing.assert_close(program.module()(TABLE), model(TABLE))


def test_a_member_learns_nothing_from_its_own_fold():
    loop = started(DESIGN, TABLE, TABLE[:, 2:])
    table, folds = one_pass(loop, None)
    rows = Batch((table[folds == 2], folds[folds == 2]), table[folds == 2, 2:])
    stepper = loop.stepper
    stepper.model.train()
    stepper.loss_of(stepper.forward(stepper.model, rows)).backward()
    assert stepper.model.output.weight.grad.flatten(1).any(1).tolist() == [True, True, False, True, True]


def test_rows_keep_their_folds_in_another_order():
    folds = [one_pass(started(DESIGN, table, table[:, 2:]), None)[1] for table in (TABLE, TABLE.flip(0))]
    assert torch.equal(folds[0], folds[1].flip(0))


def test_rows_keep_their_folds_when_shuffled():
    loop = started(DESIGN, TABLE, TABLE[:, 2:])
    (table, folds), (shuffled, shuffled_folds) = one_pass(loop, None), one_pass(loop, 1)
    assert not torch.equal(folds, shuffled_folds)
    assert torch.equal(folds[table[:, 2].argsort()], shuffled_folds[shuffled[:, 2].argsort()])


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_one_member_trains_on_very_few_rows(rows):
    loop = started(replace(DESIGN, members=1), TABLE[:rows], TABLE[:rows, 2:])
    loop.run()
    assert math.isfinite(loop.history[-1]["loss"])


def test_the_average_follows_the_latest_steps():
    layer = torch.nn.Linear(1, 1, bias=False)
    average = Average(layer)
    for step in range(1, 101):
        average.weights[0].fill_(step)
        average.update()
    average.swap()
    assert 80 < layer.weight.item() < 90
    average.swap()
    assert layer.weight.item() == 100


def test_a_spool_trains_with_folds_that_its_rows_keep(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BLOCK_BYTES", 4000)
    table = torch.randn(600, 1, generator=torch.Generator().manual_seed(1), dtype=torch.float64).sort(0).values
    rows = spool.Spool(str(tmp_path), 600, 1)
    rows.add(Batch((table,), 3 * table))
    design = replace(DESIGN, levels=[0], dropout=0.0)
    torch.manual_seed(1)
    fit = Fit(Config(seed=1, epochs=4, batch_size=32))
    fit.load(Data(rows, is_frame=True, design=design, standardise_outcome=None))
    loop = fit.start(fit.tabular_model())
    (first, folds), (second, later_folds) = one_pass(loop, 1), one_pass(loop, 2)
    assert torch.equal(folds[first[:, 0].argsort()], later_folds[second[:, 0].argsort()])
    assert folds.bincount().min() > 90
    assert len(loop.validation.data) < 300
    fit.run()
    assert fit.result().beats_constant
    assert loop.history[-1]["valid_loss"] < 0.05
