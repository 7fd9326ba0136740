# A small GPT that learns the letters of a sentence, and then samples from them.
import math

import torch
from torch import nn
from torch.nn import functional

torch.manual_seed(4)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = config["heads"]
        self.qkv = nn.Linear(config["width"], 3 * config["width"])
        self.out = nn.Linear(config["width"], config["width"])
        self.register_buffer("mask", torch.tril(torch.ones(config["context"], config["context"]))[None, None])

    def forward(self, x):
        n = x.size(1)
        parts = self.qkv(x).split(x.size(2), dim=2)
        parts = [part.view(x.size(0), n, self.heads, x.size(2) // self.heads).transpose(1, 2) for part in parts]
        scores = parts[0] @ parts[1].transpose(-2, -1) / math.sqrt(parts[1].size(-1))
        scores = scores.masked_fill(self.mask[:, :, :n, :n] == 0, -math.inf)
        mixed = functional.dropout(scores.softmax(dim=-1), 0.1, self.training) @ parts[2]
        return self.out(mixed.transpose(1, 2).contiguous().view(x.shape))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config["width"]
        self.attend = nn.Sequential(nn.LayerNorm(width), Attention(config))
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 16), nn.GELU(), nn.Linear(16, width))

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.tables = nn.ModuleDict({"token": nn.Embedding(config["letters"], config["width"])})
        self.position = nn.Parameter(torch.zeros(1, config["context"], config["width"]))
        self.blocks = nn.ModuleList([Block(config) for _ in range(config["depth"])])
        self.head = nn.Linear(config["width"], config["letters"], bias=False)
        self.tables.token.weight = self.head.weight
        self.apply(self.reset)

    def reset(self, layer):
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, mean=0, std=0.2)

    def forward(self, tokens, targets=None):
        x = self.tables["token"](tokens) + self.position[:, : tokens.size(1)]
        for block in self.blocks:
            x = block(x)
        logits = self.head(x)
        if targets is None:
            return logits
        return functional.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1))

    def generate(self, tokens, count, temperature=1, top_k=None):
        for _ in range(count):
            logits = self(tokens[:, -self.config["context"] :])[:, -1, :] / temperature
            if top_k is not None:
                best = torch.topk(logits, min(top_k, logits.size(-1))).values
                logits[logits < best[:, [-1]]] = -math.inf
            tokens = torch.cat((tokens, torch.multinomial(logits.softmax(-1), num_samples=1)), dim=1)
        return tokens


text = list("a banana and an ananas and a bandana")
alphabet = list(dict.fromkeys(text))
data = torch.tensor([alphabet.index(letter) for letter in text], dtype=torch.long)
config = {"letters": len(alphabet), "context": 6, "width": 8, "heads": 2, "depth": 2}
model = GPT(config)
matrices = [p for p in model.parameters() if p.dim() >= 2]
others = [p for p in model.parameters() if p.dim() < 2]
optimizer = torch.optim.AdamW([{"params": matrices, "weight_decay": 1}, {"params": others, "weight_decay": 0}])
losses = []
for step in range(1, 7):
    for group in optimizer.param_groups:
        group["lr"] = 0.02 * min(1, step / 3)
    starts = torch.randint(len(data) - config["context"], (4,)).tolist()
    x = torch.stack([data[i : i + config["context"]] for i in starts])
    y = torch.stack([data[i + 1 : i + 1 + config["context"]] for i in starts])
    loss = model(x, y)
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

model.eval()
with torch.no_grad():
    sampled = model.generate(torch.zeros((3, 1), dtype=torch.long), 10, temperature=2, top_k=3)
count = sum(p.numel() for p in model.parameters())
result = {"losses": losses, "sampled": sampled, "count": count, "tokens": model.tables.token.weight}
