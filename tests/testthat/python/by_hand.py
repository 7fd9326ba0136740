"""inst/examples/gradients-by-hand.R in plain PyTorch."""

import torch


def final_loss(device):
    torch.manual_seed(1)
    x, y, w1, w2 = (torch.randn(shape, device=device) for shape in [(64, 1000), (64, 10), (1000, 100), (100, 10)])
    for _ in range(500):
        h = x @ w1
        h_relu = h.clamp(min=0)
        error = h_relu @ w2 - y
        loss = error.pow(2).sum().item()
        grad_w2 = h_relu.t() @ (2 * error)
        grad_h = (2 * error) @ w2.t()
        grad_h[h < 0] = 0
        w1 -= 1e-6 * (x.t() @ grad_h)
        w2 -= 1e-6 * grad_w2
    return loss
