"""A vision transformer on patches of 16 by 16, which classifies by a token of its own."""

import torch
from torch import Tensor, nn

from .family import Sizes
from .parts import ImageClassifier, PreNormBlock, add_positions, feed_forward, small_embedding

PATCH = 16


class Model(ImageClassifier):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.class_token = nn.Parameter(torch.zeros(1, 1, sizes.width))
        self.patches = nn.Conv2d(3, sizes.width, PATCH, PATCH)
        self.position = small_embedding((sizes.most // PATCH) ** 2 + 1, sizes.width)
        mlps = [feed_forward(sizes.width, sizes.hidden) for _ in range(sizes.layers)]
        self.blocks = nn.Sequential(*(PreNormBlock(sizes, False, mlp) for mlp in mlps))
        self.norm, self.head = nn.LayerNorm(sizes.width), nn.Linear(sizes.width, sizes.classes)

    def logits(self, x: Tensor) -> Tensor:
        patches = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(x.shape[0], 1, -1), patches], 1)
        return self.head(self.norm(self.blocks(add_positions(x, self.position))[:, 0]))
