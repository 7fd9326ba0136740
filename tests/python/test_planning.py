"""What a fit finds out about a model before it trains, and that the model is none the worse for it."""

import copy
import random
from collections import deque

import numpy as np
import psutil
import pytest
import torch
from test_training_fit import train
from torch import nn
from torch.nn import functional

from retorch.conditions import RetorchError
from retorch.training.config import Data
from retorch.training.data import spool
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.pipeline import Pipeline
from retorch.training.planning.probe import without_effect
from retorch.training.predict import Stages, predict


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def data_of(inputs, target, **fields):
    return Data(Examples(Batch(inputs if isinstance(inputs, tuple) else (inputs,), target)), **fields)


def predicted(result, *inputs, batch_size=7, layer=None):
    stages = Stages(Pipeline(result.scalings, result.outcomes, shapes=result.shapes, mixes_rows=result.mixes_rows))
    return predict(result.model, stages, Examples(Batch(inputs)), batch_size, "prob", layer)


class Net(nn.Module):
    def __init__(self, forward, **members):
        super().__init__()
        self.steps = forward
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.steps(self, *inputs)


class Notes:
    calls = 0


class Restless(nn.Module):
    """It changes all that a module can hold, and its output shows it."""

    def __init__(self):
        super().__init__()
        self.layer, self.calls, self.notes = nn.Linear(2, 1), 0, Notes()
        self.lists, self.array, self.own = {"sizes": [], "last": deque(maxlen=9)}, np.zeros(1), random.Random(1)
        for name in ("replaced", "resized", "swapped", "written"):
            self.register_buffer(name, torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        self.notes.calls += 1
        self.array += 1
        for each in self.lists.values():
            each.append(len(x))
        setattr(self, f"call_{self.calls}", True)
        self.replaced = self.replaced + 1
        self.resized.resize_(len(self.resized) + 1).fill_(1)
        self.swapped.data = torch.cat([self.swapped, torch.ones(1)])
        self.written.numpy()[0] += 1
        self.layer.weight.data.mul_(0.9)
        return self.layer(x) + (self.own.random() + random.random() + np.random.rand() + torch.rand(())) / 100

    def state(self):
        fields = self.calls, self.notes.calls, self.array.tolist(), self.lists, self.own.random()
        return fields, [name for name in vars(self) if "call_" in name], [each.tolist() for each in self.buffers()]


class CountingLoss(nn.Module):
    calls = 0

    def forward(self, output, target):
        self.calls += 1
        return functional.mse_loss(output, target)


def test_a_fit_leaves_a_model_and_its_loss_as_a_hand_loop_does():
    x, y, model, loss = drawn(8, 2), drawn(8, 1), Restless(), CountingLoss()
    twin = copy.deepcopy(model)

    def seed():
        return torch.manual_seed(1), random.seed(1), np.random.seed(1)

    seed()
    train(model, data_of(x, y), loss=loss, optimizer="sgd", lr=0.1, batch_size=8, shuffle=False)
    after = torch.rand(()), random.random(), np.random.rand()
    seed()
    optimizer = torch.optim.SGD(twin.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        functional.mse_loss(twin(x), y).backward()
        optimizer.step()
    assert after == (torch.rand(()), random.random(), np.random.rand())
    assert (model.state(), loss.calls) == (twin.state(), 3)
    torch.testing.assert_close(model.layer.weight, twin.layer.weight)


def test_gradients_modes_and_large_weights_come_back_and_are_not_copied():
    model = nn.Sequential(nn.Linear(5000, 5000), nn.Linear(5000, 100))
    model[1].bias.grad = gradient = torch.ones(100)
    model.register_buffer("grown", torch.ones(10**5))
    model.register_buffer("expanded", torch.ones(1).expand(3))
    weight, used = model[1].weight.detach().clone(), psutil.Process().memory_info().rss
    with without_effect(model):
        assert psutil.Process().memory_info().rss - used < model[0].weight.nbytes / 2
        model[1](drawn(1, 5000)).sum().backward()
        model.eval().requires_grad_(False)[1].weight.data.zero_()
        model.grown.resize_(10**6).zero_()
        model.expanded[0] = 2
    assert torch.equal(model[1].weight, weight)
    assert (model.training, model[1].weight.requires_grad, model[1].weight.grad) == (True, True, None)
    assert model[1].bias.grad is gradient
    assert model[0].weight.data.resize_(5001, 5000).zero_().sum() == 0
    assert [each.sum() for each in (gradient, model.grown, model.expanded)] == [100, 10**5, 3]


def test_layers_that_are_built_at_the_first_call_are_kept_and_trained():
    def building(self, x):
        if not hasattr(self, "late"):
            self.late = nn.Linear(2, 1)
            nn.init.zeros_(self.late.weight)
        return self.late(self.first(x))

    def counting(self, x):
        self.calls += 1
        return self.lazy(x)

    data = data_of(drawn(8, 2), drawn(8, 1))
    assert train(Net(building, first=nn.Linear(2, 2)), data).model.late.weight.any()
    model = train(Net(counting, lazy=nn.LazyLinear(1), calls=0), data).model
    assert (model.calls, type(model.lazy)) == (3, nn.Linear)


def routed(self, x, noise=0.0):
    output = x.new_zeros(len(x), 4)
    for expert, rows in ((self.one, x[:, 0] > 0), (self.other, x[:, 0] <= 0)):
        output[rows] = expert(x[rows]) + noise * torch.randn_like(x[rows])
    return output


def sequence(layer):
    return Net(lambda self, x: self.layer(x.reshape(-1, 2, 2))[0].flatten(1), layer=layer)


def attention(**settings):
    layer = nn.TransformerEncoderLayer(2, 1, 8, norm_first=True, **settings)
    return nn.Sequential(nn.Unflatten(1, (2, 2)), layer, nn.Flatten())


MIXING = {
    "softmax": lambda: nn.Softmax(0),
    "centring": lambda: Net(lambda _, x: x - x.mean(0)),
    "detached maximum": lambda: Net(lambda _, x: x / x.detach().abs().max()),
    "batch statistics": lambda: nn.BatchNorm1d(4, track_running_stats=False),
    "recurrent": lambda: sequence(nn.GRU(2, 2)),
    "attention": attention,
    "closed gate": lambda: Net(lambda self, x: x + self.gate * x.mean(0), gate=nn.Parameter(torch.zeros(1))),
    "with noise": lambda: Net(lambda _, x: x - x.mean(0) + torch.randn_like(x)),
}
ROW_BY_ROW = {
    "batch norm and dropout": lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()),
    "noise": lambda: Net(lambda _, x: x + torch.randn_like(x) + np.random.rand()),
    "recurrent": lambda: sequence(nn.GRU(2, 2, batch_first=True)),
    "attention": lambda: attention(batch_first=True),
    "routing": lambda: Net(routed, one=nn.Linear(4, 4), other=nn.Linear(4, 4)),
    "routing with noise": lambda: Net(lambda self, x: routed(self, x, 1), one=nn.Linear(4, 4), other=nn.Linear(4, 4)),
    "mixup in training": lambda: Net(lambda self, x: (x + x.flip(0)) / 2 if self.training else x),
}


@pytest.mark.parametrize("batch_size", [2, 16, 1000])
@pytest.mark.parametrize("name", MIXING)
def test_a_model_that_mixes_rows_is_refused(name, batch_size):
    # The first rows are all alike.
    x = torch.cat([torch.ones(16, 4), drawn(48, 4)])
    torch.manual_seed(1)
    with pytest.raises(RetorchError, match="mixes the rows"):
        train(nn.Sequential(MIXING[name](), nn.Linear(4, 1)), data_of(x, drawn(64, 1)), batch_size=batch_size)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_other_models_are_not(name, dtype):
    torch.manual_seed(1)
    model = nn.Sequential(ROW_BY_ROW[name](), nn.Linear(4, 1)).to(dtype)
    assert not train(model, data_of(drawn(64, 4), drawn(64, 1)), epochs=1).mixes_rows


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("form", [torch.Tensor.to_dense, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, None])
def test_the_rows_of_a_graph_are_neither_shuffled_nor_cut(form):
    x, edges = drawn(20, 2), (drawn(20, 20) > 1).float()
    y, inputs = edges @ x @ torch.tensor([[1.0], [-2.0]]), (x, form(edges)) if form else (x,)
    model = Net(lambda self, x, given=edges: given @ self.layer(x), layer=nn.Linear(2, 1))
    result = train(model, data_of(inputs, y), optimizer="lbfgs")
    np.testing.assert_allclose(predicted(result, *inputs), y, atol=1e-2)
    assert result.beats_constant


def test_so_it_is_for_a_graph_without_edges():
    model = Net(lambda self, x, edges: edges @ self.layer(x), layer=nn.Linear(2, 1))
    assert train(model, data_of((drawn(9, 2), torch.eye(9)), drawn(9, 1))).mixes_rows


def last_step(self, x):
    return self.head(self.layer(x)[0][:, -1])


def stepping(self, x):
    state = None
    for step in x.unbind(1):
        state = self.layer(step, state)
    return state


def apart(self, x):
    return self.one(x[:, :, :1]).mean(1) + self.other(x[:, :, 1:2]).mean(1) + self.last(x[:, :, 2:]).mean(1)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (Net(lambda self, x: self.layer(x).mean(2), layer=nn.Conv1d(5, 1, 2)), [5, 1]),
        (Net(lambda self, x: self.layer(x.mT.contiguous() / 2).mean(2), layer=nn.Conv1d(3, 1, 2)), [1, 3]),
        (Net(lambda self, x: self.layer(x[:, None]).mean((2, 3)), layer=nn.Conv2d(1, 1, 2)), None),
        (Net(last_step, layer=nn.LSTM(3, 2, batch_first=True), head=nn.Linear(2, 1)), [1, 3]),
        (Net(stepping, layer=nn.GRUCell(3, 1)), [1, 3]),
        (Net(lambda self, x: (x @ self.weight.T).mean(1), weight=nn.Parameter(torch.ones(1, 3))), [1, 3]),
        (Net(apart, one=nn.Linear(1, 1), other=nn.Linear(1, 1), last=nn.Linear(1, 1)), [1, 3]),
        (Net(lambda self, x: self.layer(x[:, :, :1]).mean(1), layer=nn.Linear(1, 1)), [1, 3]),
        (nn.Sequential(nn.Flatten(), nn.Linear(15, 1)), [5, 3]),
    ],
)
def test_the_first_layer_says_where_the_channels_are(model, shape):
    x = drawn(40, 5, 3).double() * torch.tensor([1, 1e3, 1e-3]) + torch.arange(5)[:, None]
    result = train(model, data_of(x, drawn(40, 1), standardise_inputs=True), epochs=1)
    pooled = [0, *(dim for dim, size in enumerate(shape or [1, 1], 1) if size == 1)]
    assert (result.scalings[0].shape, [note for note in result.notes if "channels" in note.text]) == (shape, [])
    np.testing.assert_allclose(result.scalings[0].center, x.mean(pooled).flatten())
    np.testing.assert_allclose(result.scalings[0].scale, x.std(pooled).flatten())


def test_without_a_layer_each_element_has_a_scale_and_the_fit_says_so():
    model = Net(lambda self, x: (x * self.gain).sum((1, 2)), gain=nn.Parameter(torch.ones(1)))
    result = train(model, data_of(drawn(40, 5, 3), drawn(40), standardise_inputs=True), epochs=1)
    assert result.scalings[0].shape == [5, 3]
    assert "each of the 5 x 3 elements" in result.notes[0].text


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (Net(lambda self, x: x + self.layer(x), layer=nn.Conv1d(5, 5, 1)), [5, 1]),
        (nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3)), [1, 3]),
        (nn.Sequential(nn.Flatten(), nn.Linear(15, 15), nn.Unflatten(1, (5, 3))), [5, 3]),
    ],
)
def test_the_last_layer_says_where_those_of_the_outcome_are(model, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BLOCK_BYTES", 2000)
    x = drawn(40, 5, 3).double()
    y, rows = x * torch.tensor([1, 1e3, 1e-3]), spool.Spool(str(tmp_path), 40, 1)
    rows.add(Batch((x,), y))
    result = train(model, Data(rows, standardise_inputs=True, standardise_outcome=True), epochs=1)
    pooled = [0, *(dim for dim, size in enumerate(shape, 1) if size == 1)]
    assert result.outcomes[0].scaling.shape == shape
    np.testing.assert_allclose(result.outcomes[0].scaling.scale, y.std(pooled).flatten())


@pytest.mark.parametrize("loss", ["mae", "quantile"])
@pytest.mark.parametrize("y", [drawn(101, 1), (drawn(101, 1) - 1).relu()])
def test_an_outlier_does_not_move_the_scale_of_a_robust_loss(loss, y):
    clean, bad = (
        train(nn.Linear, data_of(drawn(101, 2, seed=1), each, standardise_outcome=True), loss=loss, epochs=1)
        for each in (y, y.masked_fill(y == y.max(), 99999))
    )
    assert clean.outcomes[0].scaling == bad.outcomes[0].scaling
    assert clean.outcomes[0].scaling.center == [y.median()]


@pytest.mark.parametrize("rows", [1, 3, 5])
def test_a_layer_gives_its_rows_first_wherever_it_has_them(rows):
    def time_first(self, x):
        return self.head(self.layer(x.transpose(0, 1))[0][-1].relu_())

    model, x = Net(time_first, layer=nn.GRU(2, 3), head=nn.Linear(3, 1)), drawn(rows, 5, 2)
    result = train(model, data_of(drawn(9, 5, 2), drawn(9, 1)), epochs=1)
    for own, expected in zip(predicted(result, x, layer="layer"), model.layer(x.transpose(0, 1)), strict=True):
        np.testing.assert_allclose(own, expected.detach().transpose(0, 1), atol=1e-6)
    assert not model.layer._forward_hooks


def test_a_layer_of_a_model_that_dynamo_has_compiled():
    x, model = drawn(9, 2), nn.Sequential(nn.Linear(2, 3), nn.ReLU(inplace=True), nn.Linear(3, 1))
    result = train(torch.compile(model, backend="eager"), data_of(x, drawn(9, 1)), epochs=1)
    predicted(result, x)
    np.testing.assert_allclose(predicted(result, x, layer="0"), model[0](x).detach(), atol=1e-6)
