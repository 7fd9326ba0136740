"""The parts of training that stand alone: how a model ends, Cox's likelihood, arguments, and records."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from retorch.models.cox import CoxLoss
from retorch.rvalues import RNamedList, ROther, RVector
from retorch.training import calling, records
from retorch.training.config import Target
from retorch.training.pipeline import Link, Outcome, Pipeline, Scaling
from retorch.training.planning import activations


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (lambda z: z, (-math.inf, math.inf)),
        (lambda z: z / 1000 + 0.5, (-math.inf, math.inf)),
        (torch.sigmoid, (0, 1)),
        (lambda z: z.exp() / (1 + z.exp()), (0, 1)),
        (torch.special.ndtr, (0, 1)),
        (lambda z: 5 * z.tanh(), (-5, 5)),
        (torch.relu, (0, math.inf)),
        (torch.exp, (0, math.inf)),
        (functional.logsigmoid, (-math.inf, 0)),
    ],
)
@pytest.mark.parametrize("seed", range(5))
def test_the_range_of_a_model_is_that_of_its_last_function(last, expected, seed):
    torch.manual_seed(seed)
    model, x = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1)), torch.randn(4, 3)
    before = [each.clone() for each in model.parameters()]
    assert activations.range_of(last(model(x)), lambda: last(model(x))) == pytest.approx(expected, abs=1e-2)
    assert all(map(torch.equal, model.parameters(), before))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda p: functional.binary_cross_entropy_with_logits(p, torch.ones(2)), True),
        (lambda p: (1 + (-p).exp()).log().mean(), True),
        (lambda p: functional.binary_cross_entropy(p, torch.ones(2)), False),
        (lambda p: functional.binary_cross_entropy_with_logits(p.logit(), torch.ones(2)), False),
        (lambda p: (-(1 - p.log().exp()) * p.log()).mean(), False),
    ],
)
def test_a_second_sigmoid_in_a_loss_is_seen(loss, expected):
    leaf = torch.tensor([0.2, 0.7], requires_grad=True)
    assert activations.is_squashed(leaf, loss(leaf)) is expected


def efron(scores, rows, weights):
    """Straight from the definition. A row is start, stop, status and stratum."""
    total = 0.0
    for time, stratum in {(stop, stratum) for _, stop, status, stratum in rows if status}:
        at_risk = [i for i, row in enumerate(rows) if row[0] < time <= row[1] and row[3] == stratum]
        tied = [i for i in at_risk if rows[i][1] == time and rows[i][2]]
        risk, tied_risk = (sum(weights[i] * math.exp(scores[i]) for i in each) for each in (at_risk, tied))
        total += sum(weights[i] * scores[i] for i in tied)
        mean_weight = sum(weights[i] for i in tied) / len(tied)
        total -= mean_weight * sum(math.log(risk - k / len(tied) * tied_risk) for k in range(len(tied)))
    return -total / len(rows)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(
        st.tuples(
            *(st.integers(0, 3), st.integers(1, 3), st.booleans(), st.integers(0, 2)),
            *(st.floats(-3, 3), st.floats(0.1, 5)),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_cox_loss_is_efrons(drawn):
    rows = [(start, start + length, status, stratum) for start, length, status, stratum, *_ in drawn]
    scores, weights = ([row[column] for row in drawn] for column in (4, 5))
    tensors = (torch.tensor(each, dtype=torch.float64) for each in (scores, rows, weights))
    assert CoxLoss(has_strata=True)(*tensors).item() == pytest.approx(efron(scores, rows, weights), abs=1e-8)


def test_cox_loss_has_a_gradient_of_zero_without_events():
    scores = torch.tensor([50.0, -50.0], requires_grad=True)
    CoxLoss()(scores, torch.tensor([[1.0, 0], [2, 0]])).backward()
    assert scores.grad.tolist() == [0, 0]


class Encoder(nn.Module):
    def forward(self, ids, mask=None, kinds=None, **more):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("names", "positional", "named"),
    [
        (["mask", "tokens"], [], {"mask": 0, "ids": 1}),
        (["a", "b"], [0, 1], {}),
        (["ids", "attention"], [], {"ids": 0, "mask": 1}),
        (["ids", "mask", "stray"], [], {"ids": 0, "mask": 1, "stray": 2}),
        (["mask"], [], {"mask": 0}),
    ],
)
def test_inputs_go_by_name_and_then_in_order(names, positional, named):
    inputs = {name: torch.tensor([float(index)]) for index, name in enumerate(names)}
    given_in_order, given_by_name = calling.Caller(Encoder()).arguments(inputs)
    assert [each.item() for each in given_in_order] == positional
    assert {name: each.item() for name, each in given_by_name.items()} == named


def test_an_offset_is_added_in_the_outcomes_units():
    link = Link(Outcome("numbers", "mse", "identity", scaling=Scaling([100.0], [10.0])))
    assert link(torch.tensor([[2.0]]), torch.tensor([5.0])).item() == 125


def test_a_record_of_r_takes_the_types_of_its_dataclass():
    target = records.read(Target, RNamedList(["levels", "columns", "labels"], ["a", ROther("text", ["x", "y"]), None]))
    assert target == Target(levels=["a"], columns=["x", "y"])
    scaling = RNamedList(["center", "scale"], [RVector("integer", np.array([1, 2])), 3.0])
    pipeline = records.read(Pipeline, {"scalings": [None, scaling], "outcomes": []})
    assert pipeline == Pipeline([None, Scaling([1.0, 2.0], [3.0])], [])
    assert records.read(Pipeline, records.write(pipeline)) == pipeline
