"""The count of tensors, among whatever PyTorch's tracers have left behind."""

import gc

import torch
from torch._subclasses import FakeTensorMode

from retorch.memory import gauges

CPU = torch.device("cpu")


class Undefined(torch.Tensor):
    """As an export leaves them on torch 2.6."""

    @property
    def grad(self):
        raise RuntimeError("cannot call get_autograd_meta() on undefined tensor")


def test_only_real_memory_counts():
    gc.collect()
    before = gauges.count_all_tensors()[CPU]
    with FakeTensorMode():
        fake = torch.empty(10**9)
    odd, real = torch.empty(0).as_subclass(Undefined), torch.ones(10**6, requires_grad=True)
    real.sum().backward()
    assert gauges.count_all_tensors()[CPU] - before == 2 * real.nbytes
    del fake, odd
