"""A survey tells apart any two states in which a chunk could give different results."""

import pytest
import torch

from retorch.caching import survey
from retorch.conditions import RetorchError


def objects():
    torch.manual_seed(1)
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(net.parameters())
    return [net, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1), torch.ones(2), torch.ones(2)]


def sealed(roots):
    found = survey.Survey()
    found.add(roots)
    return found, survey.seal(found, roots)


def test_equal_objects_have_one_digest():
    found, digest = sealed(objects())
    assert digest == sealed(objects())[1]
    assert found.changed() == []


@pytest.mark.parametrize(
    "change",
    [
        lambda roots: roots[0][0].weight.data.add_(1),
        lambda roots: setattr(roots[0][0].bias, "grad", torch.zeros(2)),
        lambda roots: roots[0][0].bias.requires_grad_(False),
        lambda roots: roots[0][1].running_mean.numpy().fill(3),
        lambda roots: roots[0][1].eval(),
        lambda roots: roots[1].param_groups[0].update(lr=0.5),
        lambda roots: setattr(roots[2], "gamma", 0.5),
        lambda roots: roots[3].set_(roots[4]),
        lambda roots: roots[3].unsqueeze_(0),
    ],
)
def test_a_change_in_place_is_seen(change):
    roots = objects()
    found, digest = sealed(roots)
    change(roots)
    assert found.changed()
    assert sealed(roots)[1] != digest


def test_what_cannot_be_read_is_refused():
    for opaque in (iter(each for each in ()), torch.ones(1, requires_grad=True) * 2):
        with pytest.raises(RetorchError, match="it uses a"):
            sealed([opaque])
