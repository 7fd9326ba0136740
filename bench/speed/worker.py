"""The cases of bench/speed/worker.R in plain Python. Reads "case device repeats", and answers in seconds."""

import sys
import time
from collections.abc import Callable
from functools import cache

import models
import torch
from torch import nn

Run = Callable[[int], None]


def passes(net: nn.Module, x: torch.Tensor, is_mixed: bool = False) -> Run:
    net.to(x.device)

    def run(repeats: int) -> None:
        for _ in range(repeats):
            net.zero_grad()
            if is_mixed:
                with torch.autocast(x.device.type):
                    loss = net(x).square().mean()
            else:
                loss = net(x).square().mean()
            loss.backward()

    return run


def repeating(call: Callable[[torch.Tensor], object], x: torch.Tensor) -> Run:
    def run(repeats: int) -> None:
        for _ in range(repeats):
            call(x)

    return run


def by_hand(device: str) -> Run:
    x, y, *start = (torch.randn(shape, device=device) for shape in [(64, 1000), (64, 10), (1000, 100), (100, 10)])

    def run(repeats: int) -> None:
        w1, w2 = start
        for _ in range(repeats):
            h = x @ w1
            h_relu = h.clamp(min=0)
            error = h_relu @ w2 - y
            loss = (error**2).sum()
            grad_y = 2 * error
            grad_w2 = h_relu.t() @ grad_y
            grad_h = grad_y @ w2.t()
            grad_h[h < 0] = 0
            w1 = w1 - 1e-6 * (x.t() @ grad_h)
            w2 = w2 - 1e-6 * grad_w2
            loss.item()

    return run


def small_net(device: str) -> Run:
    x, y = torch.randn(100, 10, device=device), torch.rand(100, 1, device=device).round()

    def run(repeats: int) -> None:
        net = nn.Sequential(nn.Linear(10, 15), nn.ReLU(), nn.Linear(15, 1), nn.Sigmoid()).to(device)
        criterion, optimizer = nn.MSELoss(), torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(repeats):
            optimizer.zero_grad()
            loss = criterion(net(x), y)
            loss.backward()
            optimizer.step()
            loss.item()

    return run


CASES: dict[str, Callable[[str], Run]] = {
    "by_hand": by_hand,
    "small_net": small_net,
    "transformer": lambda device: passes(models.transformer(), torch.randn(8, 32, 64, device=device)),
    "mixed_blocks": lambda device: passes(models.transformer(), torch.randn(8, 32, 64, device=device), True),
    "conv": lambda device: passes(models.ConvNet(), torch.randn(16, 3, 32, 32, device=device)),
    "mixed_conv": lambda device: passes(models.ConvNet(), torch.randn(256, 3, 64, 64, device=device), True),
    "upload": lambda device: repeating(lambda x: x.to(device), torch.randn(3000, 3000)),
    "download": lambda device: repeating(lambda x: x.cpu(), torch.randn(3000, 3000, device=device)),
    "product": lambda device: repeating(lambda x: x @ x, torch.randn(4096, 4096, device=device)),
}


@cache
def prepared(case: str, device: str) -> Run:
    torch.manual_seed(1)
    return CASES[case](device)


def seconds(run: Run, device: str, repeats: int) -> float:
    clock = time.process_time if device == "cpu" else time.perf_counter
    start = clock()
    run(repeats)
    torch.ones(1, device=device).item()
    return clock() - start


torch.set_num_threads(1)
for line in sys.stdin:
    case, device, repeats = line.split()
    print(seconds(prepared(case, device), device, int(repeats)), flush=True)
