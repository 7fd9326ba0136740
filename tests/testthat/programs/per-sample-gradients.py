# Private training: each row's gradient is clipped on its own, and noise is added to their sum.
import torch
from torch import nn
from torch.func import functional_call, grad, vmap

torch.manual_seed(9)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(4, 6)
        self.out = nn.Linear(6, 3)
        self.register_buffer("center", torch.linspace(-1, 1, 4))

    def forward(self, x):
        return self.out(torch.tanh(self.hidden(x - self.center)) / 2)


model = Net()
x = torch.randn(10, 4)
y = torch.randint(0, 3, (10,))
params = {name: p.detach() for name, p in model.named_parameters()}
buffers = dict(model.named_buffers())


def row_loss(params, buffers, row, label):
    logits = functional_call(model, (params, buffers), (row.unsqueeze(0),))
    return nn.functional.cross_entropy(logits, label.unsqueeze(0)) + 0.01 * torch.sum(params["out.weight"] ** 2)


row_gradients = vmap(grad(row_loss), in_dims=(None, None, 0, 0))
losses = []
for _step in range(4):
    gradients = row_gradients(params, buffers, x, y)
    norms = torch.cat([g.flatten(1) for g in gradients.values()], dim=1).norm(dim=1)
    shrink = (1 / norms).clamp(max=1)
    for name in params:
        total = torch.einsum("i,i...->...", shrink, gradients[name])
        params[name] = params[name] - 0.5 * (total + 0.1 * torch.randn_like(total)) / len(y)
    losses.append(vmap(row_loss, in_dims=(None, None, 0, 0))(params, buffers, x, y).mean().item())

model.load_state_dict(params, strict=False)
result = {"losses": losses, "norms": norms, "gradients": gradients["out.bias"], "logits": model(x)}
