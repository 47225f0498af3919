"""GraphSAGE with mean aggregation. A step's size is its graph's count of nodes."""

import itertools

import torch
from feed import ANY_INTEGER, Feed
from torch import Tensor, nn

from .family import Batch, Family, Sizes
from .parts import label_loss

FEATURES, EDGES_PER_NODE = 128, 10


class SageLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own, self.neighbours = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, False)

    def forward(self, x: Tensor, sources: Tensor, targets: Tensor, degrees: Tensor) -> Tensor:
        sums = torch.zeros_like(x).index_add_(0, targets, x.index_select(0, sources))
        return self.own(x) + self.neighbours(sums / degrees)


class Model(Family):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        widths = [FEATURES, *[sizes.width] * (sizes.layers - 1), sizes.classes]
        self.layers = nn.ModuleList(SageLayer(*pair) for pair in itertools.pairwise(widths))

    def batch(self, feed: Feed, size: int) -> Batch:
        return (
            feed.floats(size, FEATURES),
            feed.integers(ANY_INTEGER, 2, EDGES_PER_NODE * size),
            feed.integers(self.sizes.classes, size),
        )

    def forward(self, x: Tensor, ends: Tensor, labels: Tensor) -> Tensor:
        sources, targets = (ends % x.shape[0]).unbind()
        counts = x.new_zeros(x.shape[0]).index_add_(0, targets, x.new_ones(targets.shape))
        degrees = counts.clamp(min=1)[:, None]
        for i, layer in enumerate(self.layers):
            x = layer(x.relu() if i else x, sources, targets, degrees)
        return label_loss(x, labels)
