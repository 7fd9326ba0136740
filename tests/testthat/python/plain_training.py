"""What pt_fit() must agree with, in plain PyTorch."""

import copy

import torch


def losses(model, x, y, loss, optimizer, lr, epochs, batch_size, clip=None, gamma=None):
    model = copy.deepcopy(model)
    optimizer = getattr(torch.optim, optimizer)(model.parameters(), lr=lr)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma or 1.0)
    means = []
    for _ in range(epochs):
        total = 0
        for inputs, target in zip(x.split(batch_size), y.split(batch_size), strict=True):
            optimizer.zero_grad()
            value = getattr(torch.nn.functional, loss)(model(inputs), target)
            value.backward()
            if clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            total += value.item() * len(inputs)
        scheduler.step()
        means.append(total / len(x))
    return means


def embeddings(name, sentences):
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(name)(**tokens).last_hidden_state
    means = torch.stack([row[mask.bool()].mean(0) for row, mask in zip(states, tokens.attention_mask, strict=True)])
    return means / means.norm(dim=1, keepdim=True)


class Cramped(torch.nn.Linear):
    """Runs out of memory on more than 10 rows."""

    def forward(self, x):
        if len(x) > 10:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return super().forward(x)


class Trap:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")
