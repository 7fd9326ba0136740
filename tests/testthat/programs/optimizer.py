# An adaptive optimizer and a warm-up scheduler, which are saved halfway and go on as new objects.
import io
import math

import torch
from torch import nn

torch.manual_seed(11)


class Adaptive(torch.optim.Optimizer):
    def __init__(self, params, lr=0.01, betas=(0.9, 0.99), decay=0):
        super().__init__(params, {"lr": lr, "betas": betas, "decay": decay})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is None:
                    continue
                state = self.state[p]
                if len(state) == 0:
                    state["count"] = 0
                    state["mean"] = torch.zeros_like(p)
                    state["square"] = torch.zeros_like(p)
                state["count"] += 1
                state["mean"].lerp_(p.grad, 1 - group["betas"][0])
                state["square"] = group["betas"][1] * state["square"] + (1 - group["betas"][1]) * p.grad**2
                spread = torch.sqrt(state["square"] / (1 - group["betas"][1] ** state["count"])) + 1e-3
                p.mul_(1 - group["lr"] * group["decay"]).addcdiv_(state["mean"], spread, value=-group["lr"])


class WarmCosine(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, optimizer, warm, total):
        self.warm = warm
        self.total = total
        super().__init__(optimizer)

    def get_lr(self):
        rise = min(1, (self.last_epoch + 1) / self.warm)
        return [lr * rise * (1 + math.cos(math.pi * self.last_epoch / self.total)) / 2 for lr in self.base_lrs]


model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
model[0].bias.requires_grad = False
groups = [{"params": list(model[0].parameters()), "decay": 1}, {"params": list(model[2].parameters()), "lr": 0.2}]
x = torch.randn(20, 3)
y = x.prod(dim=1, keepdim=True)
losses = []
rates = []


def train(optimizer, scheduler, steps):
    for _step in range(steps):
        optimizer.zero_grad()
        loss = torch.mean((model(x) - y) ** 2)
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
        rates.extend(scheduler.get_last_lr())


optimizer = Adaptive(groups, lr=0.1)
scheduler = WarmCosine(optimizer, warm=3, total=10)
train(optimizer, scheduler, 4)
file = io.BytesIO()
torch.save({"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}, file)

file.seek(0)
saved = torch.load(file)
optimizer = Adaptive([{"params": model[0].parameters()}, {"params": model[2].parameters()}])
scheduler = WarmCosine(optimizer, warm=1, total=100)
optimizer.load_state_dict(saved["optimizer"])
scheduler.load_state_dict(saved["scheduler"])
train(optimizer, scheduler, 4)
state = optimizer.state[model[0].weight]
result = {"losses": losses, "rates": rates, "count": state["count"], "square": state["square"], "fitted": model(x)}
