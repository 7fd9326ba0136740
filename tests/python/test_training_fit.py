"""A fit from its typed configuration to its typed result, with no R."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

from retorch.conditions import RetorchError
from retorch.training import records
from retorch.training.config import Config, Data, Target
from retorch.training.data import rows
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.fit import Fit
from retorch.training.loop import tally, whole_step
from retorch.training.pipeline import Pipeline
from retorch.training.predict import Stages, predict

GENERATOR = torch.Generator().manual_seed(1)
X = torch.randn(60, 2, dtype=torch.float64, generator=GENERATOR) * 10 + 50
Y = (X @ torch.tensor([[300.0], [-200.0]], dtype=torch.float64)) + 1000 * torch.randn(60, 1, generator=GENERATOR)
LABELS = (Y[:, 0] > Y.median()).long()
WEIGHTS = torch.rand(60, dtype=torch.float64, generator=GENERATOR)


def examples(target=Y, weights=None):
    return Examples(Batch((X,), target, weights))


def frame(target=Y, weights=None, **fields):
    defaults = {"is_frame": True, "standardise_inputs": True, "standardise_outcome": None}
    return Data(examples(target, weights), **defaults | fields)


def train(model, data, **settings):
    torch.manual_seed(1)
    fit = Fit(Config(seed=1, **{"epochs": 3} | settings))
    fit.load(data)
    fit.start(model if isinstance(model, nn.Module) else model(fit.sizes()[0][0], fit.sizes()[1]))
    notes = fit.take_notes()
    fit.run()
    result = fit.result()
    result.notes[:0] = notes
    return result


def predictions(result):
    record = {"scalings": records.write(result.scalings), "outcomes": records.write(result.outcomes)}
    return predict(result.model, Stages(records.read(Pipeline, record)), examples(None), 16, "prob")


def categories(result):
    return {note.category for note in result.notes if note.category}


def test_a_weighted_linear_fit_is_weighted_least_squares():
    result = train(nn.Linear, frame(weights=WEIGHTS), optimizer="lbfgs", batch_size=60, precision="float64")
    design, root = np.c_[np.ones(60), X], WEIGHTS.sqrt().numpy()[:, None]
    expected = design @ np.linalg.lstsq(design * root, Y.numpy() * root, rcond=None)[0]
    np.testing.assert_allclose(predictions(result), expected, atol=1)
    assert (result.outcomes[0].kind, result.outcomes[0].loss, result.beats_constant) == ("numbers", "mse", True)


def test_a_last_sigmoid_changes_nothing_but_the_link():
    data = frame(LABELS, targets=[Target(levels=["low", "high"])])
    plain = train(lambda n, _: nn.Linear(n, 1), data, lr=0.1)
    squashed = train(lambda n, _: nn.Sequential(nn.Linear(n, 1), nn.Sigmoid()), data, lr=0.1)
    np.testing.assert_allclose(predictions(squashed), predictions(plain), atol=1e-5)
    assert [each.outcomes[0].output for each in (plain, squashed)] == ["scores", "probs"]


def test_a_module_notices_other_preprocessing_unless_it_is_handed_on():
    first = train(nn.Linear, frame(), lr=0.2)
    other = Examples(Batch((X[:20],), Y[:20]))
    anew = Data(other, is_frame=True, standardise_inputs=True, standardise_outcome=None)
    assert "preprocessing" in categories(train(copy.deepcopy(first.model), anew, lr=1e-12))
    kept = Data(other, is_frame=True, scalings=first.scalings, outcomes=first.outcomes)
    second = train(copy.deepcopy(first.model), kept, lr=1e-12)
    assert "preprocessing" not in categories(second)
    np.testing.assert_allclose(predictions(second), predictions(first), rtol=1e-6)


def test_an_untrained_fit_is_worse_than_a_constant():
    result = train(nn.Linear, Data(examples()), lr=1e-9)
    assert (result.beats_constant, categories(result)) == (False, {"worse_than_constant"})


def test_a_checkpoint_resumes_with_its_own_scaling_and_refuses_other_weights(tmp_path):
    def absolute(output, target):
        return (output - target).abs()

    def run(epochs, weights=WEIGHTS, **settings):
        return train(nn.Linear, frame(weights=weights), epochs=epochs, loss=absolute, patience=9, **settings)

    run(2, checkpoint=str(tmp_path))
    resumed, whole = run(4, checkpoint=str(tmp_path)), run(4)
    assert (resumed.history, resumed.outcomes) == (whole.history, whole.outcomes)
    assert whole.outcomes[0].scaling is not None
    with pytest.raises(RetorchError, match="another set of weights"):
        run(5, WEIGHTS + 1, checkpoint=str(tmp_path))


def test_the_result_says_whether_the_step_was_captured(monkeypatch):
    assert train(nn.Linear, frame(), compile=True).captured is True
    monkeypatch.setattr(whole_step.steps, "laid_out", lambda *_: 1 / 0)
    result = train(nn.Linear, frame(), compile=True)
    assert result.captured is False
    assert "division by zero" in result.capture_problem
    assert "compile" in categories(result)


def test_a_metric_gets_all_rows_or_says_that_it_did_not(monkeypatch):
    said = []

    def run():
        settings = {"metrics": {"rows": lambda output, _: len(output)}, "batch_size": 20, "inform": said.append}
        return train(nn.Linear, frame(), **settings).history["rows"]

    assert (run(), said) == ([60] * 3, [])
    monkeypatch.setattr(tally, "MOST_BYTES", 1)
    assert run() == [20] * 3
    assert len(said) == 1
    assert "`rows` is computed in parts" in said[0]


def test_auc_counts_a_tie_as_half():
    model = nn.Linear(1, 1)
    nn.init.ones_(model.weight)
    data = Examples(Batch((torch.tensor([[0.0], [1.0], [1.0], [2.0]]),), torch.tensor([False, False, True, True])))
    assert train(model, Data(data), metrics={"auc": "auc"}, lr=1e-12).history["auc"] == [3.5 / 4] * 3


def test_rows_are_known_again_in_any_order():
    order = torch.randperm(60, generator=GENERATOR)
    keys = rows.fingerprints([X, Y])
    assert (rows.fingerprints([X[order], Y[order]]) == keys[order]).all()
    assert not set(keys) & {*rows.fingerprints([X.roll(1, 0), Y]), *rows.fingerprints([-X, Y])}
    assert len(set(rows.fingerprints([X.repeat(2, 1)]))) == 120


def test_a_nan_names_its_batch():
    with pytest.raises(RetorchError, match="epoch 1, batch 2"):
        train(nn.Linear, Data(examples(Y.index_fill(0, torch.tensor([40]), math.inf))), shuffle=False)
