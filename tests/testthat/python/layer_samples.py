"""Samples for the layers that PyTorch's module_db leaves out: constructor arguments, then inputs."""

import torch
from torch import nn

# Abstract, or a wrapper that needs a GPU to do anything.
NOT_LAYERS = {"Module", "Container", "RNNCellBase", "DataParallel"}


def sample(args, *shapes, **kwargs):
    generator = torch.Generator().manual_seed(0)
    inputs = tuple(torch.randn(shape, generator=generator) if type(shape) is tuple else shape for shape in shapes)
    return (args, kwargs, inputs or None, {})


def image(rank):
    return (2, 4) + (6,) * rank


EXTRA_LAYERS = {
    "AdaptiveLogSoftmaxWithLoss": [sample((16, 10, [3, 6]), (2, 16), torch.tensor([1, 7]), div_value=2.0)],
    "AlphaDropout": [sample((0.3,), (2, 4)), sample((1,), (2, 4))],
    "ChannelShuffle": [sample((2,), image(2))],
    "CosineSimilarity": [sample((), (2, 4), (2, 4), dim=0)],
    "CrossMapLRN2d": [sample((3,), image(2), k=2)],
    "Dropout": [sample((0,), (2, 4)), sample((0.5,), (2, 4))],
    "EmbeddingBag": [sample((10, 3), torch.tensor([[1, 2]]), padding_idx=0, max_norm=1.0)],
    "FeatureAlphaDropout": [sample((0.3,), image(2))],
    "Flatten": [sample((1, -1), image(2))],
    "Fold": [sample(((4, 5), 2), (1, 12, 12)), sample(((4, 5),), (1, 12, 12), kernel_size=(2, 2), stride=1)],
    "Hardsigmoid": [sample((), (2, 4))],
    "Identity": [sample((54,), (2, 4))],
    "LazyLinear": [sample((3,), (2, 4))],
    "LinearCrossEntropyLoss": [sample((4, 3), (2, 4), torch.tensor([0, 2]))],
    "ModuleDict": [sample(({"a": nn.Linear(2, 2)},))],
    "ModuleList": [sample(([nn.Linear(2, 2), nn.ReLU()],))],
    "NLLLoss2d": [sample((), (1, 3, 2, 2), torch.zeros(1, 2, 2, dtype=torch.long), ignore_index=2)],
    "PairwiseDistance": [sample((1,), (2, 4), (2, 4))],
    "ParameterDict": [sample(({"a": nn.Parameter(torch.ones(2))},))],
    "ParameterList": [sample(([nn.Parameter(torch.ones(2))],))],
    "PixelShuffle": [sample((2,), image(2))],
    "PixelUnshuffle": [sample((2,), image(2))],
    "RNNBase": [sample(("LSTM", 4, 3, 2))],
    "RReLU": [sample((0, 1), (2, 4))],
    "Sequential": [sample((nn.Linear(4, 2), nn.ReLU()), (2, 4))],
    "SyncBatchNorm": [sample((4,), momentum=1)],
    "TransformerDecoder": [sample((nn.TransformerDecoderLayer(4, 2, 8), 2), (3, 2, 4), (5, 2, 4))],
    "TripletMarginLoss": [sample((1, 2), (2, 4), (2, 4), (2, 4))],
    "TripletMarginWithDistanceLoss": [sample((), (2, 4), (2, 4), (2, 4), margin=2)],
    "Unflatten": [sample((1, (2, 2)), (2, 4)), sample((1, (4,)), (2, 4))],
    "Unfold": [sample((2,), image(2), padding=(1, 0)), sample(((2, 3), 1, 1, 2), image(2))],
    "Upsample": [sample((12,), image(2)), sample(((3, 9),), image(2)), sample((), image(2), scale_factor=(2, 3))],
    "UpsamplingBilinear2d": [sample((), image(2), scale_factor=2)],
    "UpsamplingNearest2d": [sample(((3, 9),), image(2))],
}
for rank in (1, 2, 3):
    pooled, indices = getattr(nn, f"MaxPool{rank}d")(2, return_indices=True)(sample((), image(rank))[2][0])
    EXTRA_LAYERS[f"Dropout{rank}d"] = [sample((0.3,), image(rank))]
    EXTRA_LAYERS[f"LazyBatchNorm{rank}d"] = [sample((), image(rank), momentum=1)]
    EXTRA_LAYERS[f"LazyInstanceNorm{rank}d"] = [sample((1,), image(rank))]
    EXTRA_LAYERS[f"MaxUnpool{rank}d"] = [sample((2,), pooled, indices), sample(((2,) * rank, 2), pooled, indices)]
