"""ConvNeXt. Its third stage has three times `layers` blocks, and each other stage `layers`."""

import torch
from torch import Tensor, nn

from .family import Sizes
from .parts import ImageClassifier, feed_forward

CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class Permute(nn.Module):
    def __init__(self, order: tuple[int, ...]) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.order)


def channel_norm(width: int) -> list[nn.Module]:
    return [Permute(CHANNELS_LAST), nn.LayerNorm(width), Permute(CHANNELS_FIRST)]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm, self.mlp = nn.LayerNorm(width), feed_forward(width, 4 * width)
        self.scale = nn.Parameter(torch.full((width,), 0.5))

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.norm(self.depthwise(x).permute(CHANNELS_LAST))
        return x + (self.mlp(mixed) * self.scale).permute(CHANNELS_FIRST)


class Model(ImageClassifier):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        width = sizes.width
        layers = [nn.Conv2d(3, width, 4, 4), *channel_norm(width)]
        for stage, depth in enumerate((1, 1, 3, 1)):
            if stage > 0:
                layers += [*channel_norm(width), nn.Conv2d(width, 2 * width, 2, 2)]
                width *= 2
            layers += [Block(width) for _ in range(depth * sizes.layers)]
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(width)]
        self.layers = nn.Sequential(*layers, nn.Linear(width, sizes.classes))

    def logits(self, x: Tensor) -> Tensor:
        return self.layers(x)
