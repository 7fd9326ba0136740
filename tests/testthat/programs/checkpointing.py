# Gradient checkpointing, which runs parts of the forward pass again during backward, with the same dropout.
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

torch.manual_seed(10)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inner = nn.Linear(width, width)
        self.drop = nn.Dropout(0.3)
        self.calls = 0

    def forward(self, x, scale=1):
        self.calls += 1
        return x + scale * self.drop(torch.sin(self.inner(x)))


class Deep(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.blocks = nn.ModuleList([Residual(width) for _ in range(depth)])
        self.tail = nn.Sequential(*[Residual(width) for _ in range(4)])
        self.head = nn.Linear(width, 2)

    def gate(self, x):
        both = self.head(x)
        return both[:, 0], torch.sigmoid(both[:, 1])

    def forward(self, x):
        for i in range(len(self.blocks)):
            x = checkpoint(self.blocks[i], x, scale=1 / (i + 1), use_reentrant=False)
        x = checkpoint(lambda h, power: torch.tanh(h) ** power, x, 3, use_reentrant=False)
        x = checkpoint_sequential(self.tail, 2, x, use_reentrant=False)
        parts = checkpoint(self.gate, x, use_reentrant=False)
        return parts[0] * parts[1]


model = Deep(4, 3)
x = torch.randn(12, 4, requires_grad=True)
y = torch.randn(12)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
losses = []
for _step in range(4):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

result = {
    "losses": losses,
    "calls": [block.calls for block in [*model.blocks, *model.tail]],
    "input_gradient": x.grad,
    "weights": nn.utils.parameters_to_vector(model.parameters()),
}
