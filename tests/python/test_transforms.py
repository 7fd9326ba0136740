"""retorch's own derivatives under torch.func, against finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.func import grad, jacfwd, jacrev, vmap

from retorch.arrays import decompositions, multivariate, qr
from retorch.conditions import RetorchError
from retorch.lifting.chain_rule import power, with_strong_zeros
from retorch.tensors.copies import refusing

Function = Callable[[Tensor], Tensor]
POINT = torch.tensor([0.7, 1.3, 2.1], dtype=torch.float64)
DATA = torch.tensor([[2, -1, 0.5], [3, 1, -2], [0.3, 4, 1], [1, 2, 5]], dtype=torch.float64)


def dropped(x: Tensor) -> Tensor:
    """The first element is NaN, and the square root has an infinite slope at a constant."""
    logs = with_strong_zeros(lambda a, b: (a - 1).sqrt() * b, [x, x.flip(0)])
    zero = with_strong_zeros(torch.sqrt, [with_strong_zeros(torch.mul, [x, torch.zeros_like(x)])])
    return (torch.where(x > 1, logs, 0) + zero).sum()


def eigen(matrix: Tensor, symmetric: bool) -> Tensor:
    values, vectors = decompositions.eigen(matrix, symmetric, False)
    return (vectors.abs().square() * DATA[:3] * values).real.sum()


def svd(matrix: Tensor) -> Tensor:
    d, u, v = decompositions.svd(matrix, 3, 3)
    return ((u * d.log()) @ v.mT).sin().sum()


CASES: dict[str, Function] = {
    "dropped": dropped,
    "power": lambda x: (power(x, x.flip(0)) + power(torch.zeros_like(x), x + 2)).sum(),
    "symmetric eigen": lambda x: eigen(DATA[:3] + x.outer(x), True),
    "complex eigen": lambda x: eigen(DATA[:3] * x, False),
    "tall svd": lambda x: svd(DATA * x),
    "wide svd": lambda x: svd((DATA * x).mT),
    "qr": lambda x: qr.decompose(DATA + x.square(), 1e-7)[0].sin().sum(),
    "dist": lambda x: multivariate.distances(DATA * x, "euclidean", 2).sum(),
}


def differences(f: Function, step: float = 1e-4) -> Function:
    return lambda x: torch.stack([f(x + each) - f(x - each) for each in torch.eye(3).to(x) * step]) / (2 * step)


def assert_close(actual: Any, expected: Tensor) -> None:
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_every_nesting_of_transforms(name: str) -> None:
    f = CASES[name]
    points = torch.stack([POINT, POINT * 1.1])
    gradients, hessian = torch.stack([differences(f)(each) for each in points]), differences(differences(f))(POINT)
    assert_close(vmap(f)(points), torch.stack([f(each) for each in points]))
    assert_close(grad(lambda x: vmap(f, 1)(x.T).sum())(points), gradients)
    for inner in (jacrev, jacfwd):
        assert_close(vmap(inner(f))(points), gradients)
        for outer in (jacrev, jacfwd):
            assert_close(outer(inner(f))(POINT), hessian)
    assert_close(vmap(jacfwd(jacrev(f)))(points.flip(0))[1], hessian)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(f(forward_ad.make_dual(POINT, POINT))).tangent, gradients[0] @ POINT)


@pytest.mark.parametrize("name", CASES)
def test_batched_rows_of_a_hessian(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(multivariate, "_BLOCK", 12)
    x = POINT.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(CASES[name](x), x, create_graph=True)
    rows = vmap(lambda row: torch.autograd.grad(gradient, x, row, retain_graph=True)[0])(torch.eye(3).to(x))
    assert_close(rows, differences(differences(CASES[name]))(POINT))


@pytest.mark.parametrize("transform", [jacrev, jacfwd])
def test_a_lost_gradient_is_refused(transform: Any) -> None:
    with pytest.raises(RetorchError, match="lost"):
        transform(lambda x: refusing(x.detach(), [x], "f", ["It is lost."]))(POINT)
