"""Steps over several batches, and the solver for one linear layer, on every kind of source."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from retorch.conditions import RetorchError
from retorch.models.cox import CoxLoss
from retorch.training.config import Config, Data, Target
from retorch.training.data import spool
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.data.random_state import RandomStreams
from retorch.training.data.sources import Source
from retorch.training.fit import Fit
from retorch.training.loop import review, solver, steps, whitening

ROWS = 101
GENERATOR = torch.Generator().manual_seed(1)
Z = torch.randn(ROWS, 3, generator=GENERATOR)
# Badly scaled, far from 0 and correlated.
X = torch.stack([2000 + 5 * Z[:, 0], 1e4 * (Z[:, 0] + 0.05 * Z[:, 1]), 1e-3 * Z[:, 2]], 1)
Y = Z.sum(1, keepdim=True) + torch.randn(ROWS, 1, generator=GENERATOR)
LABELS = (Y[:, 0] > -1).long() + (Y[:, 0] > 1)
TIMES = torch.cat([(-Y).exp(), torch.ones(ROWS, 1)], 1)
OPEN = ["optimizer", "epochs", "batch_size"]


class Rows(Dataset):
    def __init__(self, x=X, y=Y, noise=0.0):
        self.x, self.y, self.noise = x, y, noise

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return self.x[row], self.y[row] + self.noise * torch.randn(())


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


class Cramped(nn.Sequential):
    def forward(self, x):
        if len(x) > 20:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return super().forward(x)


def network(outputs=1, cls=nn.Sequential):
    torch.manual_seed(1)
    return cls(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, outputs))


def table(x=Z, y=Y, weights=None):
    return Examples(Batch((x,), y, weights))


def train(model, rows, is_survival=False, **settings):
    fit = Fit(Config(seed=1, **settings))
    try:
        fit.load(Data(rows, targets=[Target(is_survival=is_survival)], has_labels=True))
        fit.start(copy.deepcopy(model))
        fit.run()
        return fit.result()
    finally:
        fit.close()


def weights_of(result):
    return torch.cat([each.detach().flatten() for each in result.model.parameters()]).double()


def assert_same(first, second, tolerance=1e-5):
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=tolerance, atol=tolerance)


def least_squares(x):
    design = torch.cat([x, torch.ones(ROWS, 1)], 1).double()
    return torch.linalg.lstsq(design, Y.double(), driver="gelsd").solution[:, 0]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(steps, "PIECE_ROWS", 40)
    monkeypatch.setattr(spool, "BLOCK_BYTES", 500)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", ["memory", "spool", "data set", "loader", "stream"])
def test_a_linear_layer_is_least_squares_on_any_source(kind, tmp_path):
    spooled = spool.Spool(str(tmp_path), ROWS, 1)
    spooled.add(Batch((X,), Y))
    loader = DataLoader(Rows(), 30, shuffle=True)
    rows = {"memory": table(X), "spool": spooled, "data set": Rows(), "loader": loader, "stream": Stream()}[kind]
    result = train(nn.Linear(3, 1), rows, left_out=OPEN)
    torch.testing.assert_close(weights_of(result), least_squares(X), rtol=2e-3, atol=0)
    assert (result.ending, result.notes) == ("converged", [])
    assert result.history["loss"][-1] == pytest.approx(float((result.model(X) - Y).detach().square().mean()), 1e-4)


def test_columns_too_many_to_decorrelate_are_still_scaled(monkeypatch):
    monkeypatch.setattr(whitening, "MOST_COLUMNS", 2)
    result = train(nn.Linear(3, 1), table(X), left_out=OPEN, precision="float64")
    torch.testing.assert_close(weights_of(result), least_squares(X), rtol=1e-5, atol=0)


def test_each_pass_of_a_step_on_all_rows_has_the_same_noise():
    source = Source(Rows(noise=1.0), 40)
    streams = RandomStreams(torch.device("cpu"), [source.data], lambda *_: None)
    epochs = steps.Steps(source, None, None, streams)

    def outcomes(step):
        return torch.cat([share.batch[1] for share in step.shares])

    (first,) = epochs.of_epoch(1)
    noisy = outcomes(first)
    assert torch.equal(outcomes(first), noisy)
    assert not torch.equal(outcomes(next(epochs.of_epoch(2))), noisy)


def test_the_solver_resumes_and_says_when_it_has_not_converged(monkeypatch, tmp_path):
    monkeypatch.setattr(solver, "ITERATIONS_AN_EPOCH", 2)

    def run(**settings):
        return train(nn.Linear(3, 3), table(X, LABELS), **{"left_out": OPEN, "epochs": 40} | settings)

    first = run(epochs=2, checkpoint=str(tmp_path))
    assert [(note.category, note.is_warning) for note in first.notes] == [("unconverged", True)]
    resumed, whole = run(checkpoint=str(tmp_path), left_out=["optimizer", "batch_size"]), run()
    assert (resumed.ending, resumed.is_solved) == ("converged", True)
    assert resumed.history["loss"][-1] == pytest.approx(whole.history["loss"][-1], 1e-5)
    assert resumed.history["loss"][:2] == first.history["loss"]


def test_separated_classes_get_a_wide_margin():
    classes = torch.randint(2, (1100,), generator=GENERATOR)
    x = torch.randn(1100, 95, generator=GENERATOR) + 0.4 * classes[:, None]
    result = train(nn.Linear(95, 2), table(x[:100], classes[:100]), left_out=OPEN)
    is_right = (result.model(x).argmax(1) == classes).float()
    assert (is_right[:100].mean(), [note.category for note in result.notes]) == (1, ["separation"])
    assert is_right[100:].mean() > 0.9


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("cls", [nn.Sequential, Cramped])
def test_lbfgs_takes_all_rows_in_pieces(cls):
    settings = {"optimizer": "lbfgs", "epochs": 1, "precision": "float64"}
    at_once = train(network(), table(), batch_size=ROWS, **settings)
    assert_same(train(network(cls=cls), table(), left_out=["batch_size"], **settings), at_once)


ACCUMULATED = {
    "plain": (table(), {}),
    "weights and clip": (table(weights=Z[:, 0].exp().double()), {"clip": 0.1}),
    "sum": (table(), {"loss": nn.MSELoss(reduction="sum"), "lr": 1e-3}),
    "weighted labels": (table(y=LABELS), {"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 9.0, 3.0]))}),
    "ignored labels": (table(y=LABELS.masked_fill(Z[:, 1] > 0.8, -100)), {"loss": "cross_entropy"}),
    "cox": (table(y=TIMES), {"is_survival": True}),
    "compiled": (table(), {"compile": True}),
    "float16": (table(y=Y / 10), {"precision": "float16", "clip": 0.1}),
    "data set": (Rows(Z), {}),
}


@pytest.mark.parametrize("case", ACCUMULATED)
def test_accumulated_batches_are_one_larger_batch(case):
    rows, settings = ACCUMULATED[case]
    settings = {"optimizer": "sgd", "lr": 0.2, "epochs": 3} | settings
    model = network(3 if "labels" in case else 1)
    # The last group has two batches, and the last batch five rows.
    small, large = (train(model, rows, batch_size=n, accumulate=k, **settings) for n, k in ((12, 7), (84, 1)))
    tolerance = 1e-2 if case == "float16" else 1e-5
    assert_same(small, large, tolerance)
    assert small.history["loss"] == pytest.approx(large.history["loss"], tolerance)


def test_a_checkpoint_knows_accumulate(tmp_path):
    train(network(), table(), accumulate=2, epochs=1, checkpoint=str(tmp_path))
    with pytest.raises(RetorchError, match="`accumulate`: it was 2, and is now 1"):
        train(network(), table(), epochs=2, checkpoint=str(tmp_path))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_cox_network_is_the_same_for_any_order_and_any_memory(shuffle):
    order, settings = TIMES[:, 0].argsort(), {"optimizer": "sgd", "lr": 0.2, "epochs": 3, "shuffle": shuffle}
    expected = train(network(), table(y=TIMES), True, **settings)
    assert_same(train(network(), table(Z[order], TIMES[order]), True, **settings), expected, 0)
    assert_same(train(network(cls=Cramped), table(y=TIMES), True, **settings), expected)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: DataLoader(rows, 10)])
def test_a_sorted_data_set_trains_a_cox_model(wrap):
    order, settings = TIMES[:, 0].argsort(), {"optimizer": "sgd", "lr": 0.1, "batch_size": 10, "shuffle": False}
    best = train(nn.Linear(3, 1), table(y=TIMES), True, left_out=OPEN).history["loss"][-1]
    model = train(network(), wrap(Rows(Z[order], TIMES[order])), True, **settings).model
    assert CoxLoss()(model(Z), TIMES) < best + 0.1


def test_only_a_clear_fall_counts_as_still_improving():
    def curve(loss, noise=0.0, epochs=20):
        return [loss(t) + noise * math.sin(t * t) for t in range(epochs)]

    falling = [curve(lambda t: 2 - t / 20, 0.01), curve(lambda t: 0.9**t), curve(lambda t: -5 - t / 20), [2.0, 1.0]]
    level = [curve(lambda t: 0.5**t), curve(lambda t: 1 + 0.7**t, 0.02), curve(lambda t: 1, 0.1), [1.0, 0.98], [1.0]]
    assert all(map(review.is_still_falling, falling))
    assert not any(map(review.is_still_falling, level))
