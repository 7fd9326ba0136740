"""A lowered graph gives what its function gives, at other points than the one that was traced."""

import random

import pytest
import torch

from retorch.graphs import assumptions, lowering, source
from retorch.graphs.derivatives import differentiate
from retorch.graphs.replay import Replay

WIDE = torch.float64


def lowered(function, *inputs):
    replay = Replay(function, 0)
    replay(inputs[0], inputs[1:])
    return replay


def with_derivative(function, kind="gradient"):
    def run(x, *data):
        x = x.detach().requires_grad_()
        value = function(x, *data)
        return torch.cat([differentiate(value, [x], kind, False, 100).flatten(), value.detach().flatten()])

    return run


def drawn_function(draw, size):
    order, places = torch.randperm(size), torch.randint(size, (size,))
    constant, first = torch.randn(size, dtype=WIDE), torch.tensor([size // 2])
    steps = [
        lambda a, b: a + b,
        lambda a, b: a * b - 1,
        lambda a, b: 2 - a / (b * b + 1),
        lambda a, b: a.tanh() * constant,
        lambda a, b: (a * a + 0.5).log() + b.sigmoid(),
        lambda a, b: (a.abs() + 1).sqrt() ** 3,
        lambda a, b: torch.where(a > b, a.sin(), b * 1),
        lambda a, b: torch.maximum(a, -b),
        lambda a, b: a[order] + b[places],
        lambda a, b: a.flip(0) * b[0],
        lambda a, b: torch.cat([a[1:], b[:1]]),
        lambda a, b: a.index_put((first,), b[-1:]),
        lambda a, b: a - b.sum() / size,
        lambda a, b: (a[:, None] @ b[None]).triu().sum(0) / size,
        lambda a, b: (a[:, None] - b).t().reshape(-1)[:size],
        lambda a, b: a.cumsum(0) / size,
        lambda a, b: a.clone().mul_(2).add_(b),
        lambda a, b: (lambda c: (c[:1], c.mul_(3))[0] + b)(torch.ones_like(a) + 1),
        lambda a, b: a - b.max(),
        lambda a, b: torch.zeros_like(a).add_(b) + torch.zeros_like(a),
        lambda a, b: assumptions.where(a > -100, a, b),
    ]
    plan = [(draw.choice(steps), draw.randrange(i + 2), draw.randrange(i + 2)) for i in range(8)]

    def function(x, data):
        values = [x, data]
        for step, left, right in plan:
            values.append(step(values[left], values[right]).tanh())
        return sum((each * constant).sum() for each in values)

    return function


@pytest.mark.parametrize("kind", ["gradient", "Hessian"])
@pytest.mark.parametrize("size", [1, 3, 40])
def test_drawn_functions_agree_at_new_points_and_on_new_data(size, kind):
    torch.manual_seed(size)
    draw = random.Random(size)
    for _ in range(25 if kind == "gradient" else 6):
        function = with_derivative(drawn_function(draw, size), kind)
        replay = lowered(function, *torch.randn(2, size, dtype=WIDE))
        for _ in range(2):
            x, *data = torch.randn(2, size, dtype=WIDE)
            torch.testing.assert_close(replay(x, data), function(x, *data))
        # Some second derivatives of the oldest PyTorch read a number.
        assert replay.lowered_calls == 2 or (replay.obstacle and kind == "Hessian" and torch.__version__ < "2.7")


def test_a_large_step_overwrites_nothing_that_is_still_needed():
    def function(x, data):
        shared = (x * data.exp()).exp()
        view = (other := shared + 1).view(2, -1)
        return torch.cat([(shared * 2).log() + shared, other * 3, view[1], x + 1, data * 2])

    x, *data = torch.rand(2, 5000, dtype=WIDE)
    replay = lowered(function, x + 1, *data)
    for _ in range(2):
        torch.testing.assert_close(replay(x, data), function(x, *data))
    assert replay.lowered_calls == 2


def test_terms_of_the_data_and_repeated_terms_are_computed_once():
    calls = []

    @lowering.whole
    def counted(x):
        calls.append(len(x))
        return x + 1

    x, data = torch.ones(50), [torch.ones(60)]
    replay = lowered(lambda x, y: counted(x) + counted(x) + counted(y).sum(), x, *data)
    calls.clear()
    for _ in range(3):
        replay(x, data)
    assert calls == [60, 50, 50, 50]


@pytest.mark.parametrize("dtype", [WIDE, torch.float32])
def test_a_value_or_a_size_that_was_read_is_a_guard(dtype):
    for function in (lambda x: x * 2 if x.sum() > 0 else x * 3, lambda x: x.new_full((1,), len(x[x > 0]))):
        x = torch.ones(3, dtype=dtype)
        replay = lowered(function, x)
        assert torch.equal(replay(2 * x, ()), function(2 * x))
        assert torch.equal(replay(-x, ()), function(-x))
        assert replay.lowered_calls == 1


def test_an_assumption_that_fails_is_not_made_again():
    def function(x):
        return x.log() if assumptions.is_between(x) else torch.where(x > 0, x.log(), -1.0)

    x = torch.ones(50, dtype=WIDE)
    replay = lowered(function, x)
    assert torch.equal(replay(-x, ()), -x)
    replay.due = 0
    lowered_again = replay(-x, ())
    assert torch.equal(replay(x, ()), 0 * x) and torch.equal(replay(-x, ()), lowered_again)
    assert replay.lowered_calls == 2


@pytest.mark.parametrize("read", [lambda x: x.sum().item(), lambda x: x.tolist()[0], lambda x: float(x.numpy()[0])])
def test_a_run_that_takes_numbers_out_is_not_lowered(read):
    replay = lowered(lambda x: x * read(x), torch.ones(1))
    assert replay.obstacle == "it reads a tensor's values"
    assert replay(torch.full((1,), 3.0), ()) == 9


def test_floats_give_inf_and_nan_as_tensors_do():
    def function(x):
        return torch.stack([x[0].log(), 1 / x[1], x[2].exp(), x[0].sqrt(), x[0] ** 0.5, x[1] / x[1]])

    replay, x = lowered(function, torch.ones(3, dtype=WIDE)), torch.tensor([-1, 0, 1000], dtype=WIDE)
    torch.testing.assert_close(replay(x, ()), function(x), equal_nan=True)
    assert replay.lowered_calls == 1


@pytest.mark.parametrize("steps", [100, 400])
def test_a_loop_that_fills_a_vector_grows_in_step_with_its_length(steps, monkeypatch):
    monkeypatch.setattr(source, "_MOST_LINES", 97)

    def function(p, y):
        level, filled = p[:1], torch.zeros_like(y)
        for t in range(steps):
            level = p[1:] * level + y[t : t + 1]
            filled = filled.index_put((torch.tensor([t]),), level)
        return (filled * filled).sum()

    run, p, data = with_derivative(function), torch.tensor([0.3, 0.5], dtype=WIDE), [torch.randn(steps, dtype=WIDE)]
    replay = lowered(run, p + 0.1, *data)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = replay(p, data)
    torch.testing.assert_close(result, run(p, *data))
    assert len(profile.events()) < 60 and replay.program.size < 10 * steps


@pytest.mark.parametrize("rows", [2, 9])
def test_a_jacobian_is_the_same_by_rows_and_by_columns_in_any_batches(rows):
    def function(x):
        return (torch.arange(4.0 * rows).view(rows, 4).cos() @ x).sin()

    x = torch.rand(4, requires_grad=True)
    for elements in (1, 2**21 - 9, 2**30):
        found = differentiate(function(x), [x], "Jacobian", False, elements)
        torch.testing.assert_close(found, torch.func.jacrev(function)(x))
