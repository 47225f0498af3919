"""A U-Net that labels each pixel. A step's size is the height of images of 4 by 3."""

import torch
import torch.nn.functional as F
from feed import Feed, pixels
from torch import Tensor, nn

from .family import Batch, Family, Sizes
from .parts import conv_and_norm


def double_conv(inputs: int, outputs: int) -> nn.Module:
    first, second = conv_and_norm(inputs, outputs, 3), conv_and_norm(outputs, outputs, 3)
    return nn.Sequential(*first, nn.ReLU(), *second, nn.ReLU())


def pad_like(x: Tensor, like: Tensor) -> Tensor:
    return F.pad(x, (0, like.shape[3] - x.shape[3], 0, like.shape[2] - x.shape[2]))


class Level(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down, self.up = double_conv(inputs, width), double_conv(2 * width, width)
        self.grow = nn.ConvTranspose2d(2 * width, width, 2, 2)


class Model(Family):
    channels_last = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        widths = [3, *(sizes.width << i for i in range(sizes.layers))]
        self.levels = nn.ModuleList(Level(widths[i], widths[i + 1]) for i in range(sizes.layers))
        self.bottom = double_conv(widths[-1], 2 * widths[-1])
        self.head = nn.Conv2d(sizes.width, sizes.classes, 1)

    def batch(self, feed: Feed, size: int) -> Batch:
        shape = self.sizes.batch, size, 4 * size // 3
        return feed.images(*shape), feed.integers(self.sizes.classes, *shape)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        x, skips = pixels(images), []
        for level in self.levels:
            skips.append(level.down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for i in reversed(range(len(skips))):
            level, skip = self.levels[i], skips[i]
            x = level.up(torch.cat([skip, pad_like(level.grow(x), skip)], 1))
        return F.cross_entropy(self.head(x), labels)
