"""The models of the benchmark. models.R has the same in R."""

import math

from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        size = x.shape
        parts = self.qkv(self.norm1(x)).split(size[2], dim=2)
        qkv = [part.view(size[0], size[1], self.heads, -1).transpose(1, 2) for part in parts]
        weights = functional.softmax(qkv[0].matmul(qkv[1].transpose(-2, -1)) / math.sqrt(size[2] / self.heads), dim=-1)
        x = x + self.out(weights.matmul(qkv[2]).transpose(1, 2).reshape(size[0], size[1], size[2]))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


def transformer() -> nn.Module:
    return nn.Sequential(Block(64, 4), Block(64, 4))


class ConvNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 32, 3, padding=1)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1)
        self.conv3 = nn.Conv2d(64, 128, 3, padding=1)
        self.head = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.conv1(x).relu(), 2)
        x = functional.max_pool2d(self.conv2(x).relu(), 2)
        return self.head(self.conv3(x).relu().mean(dim=(2, 3)))
