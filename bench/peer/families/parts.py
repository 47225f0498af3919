"""Layers, batches and losses that several families share, as in ../../twins/parts.c."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from feed import Feed, pixels
from torch import Tensor, nn

from .family import Batch, Family, Sizes


def small_embedding(count: int, width: int, sparse: bool = False) -> nn.Embedding:
    embedding = nn.Embedding(count, width, sparse=sparse)
    nn.init.normal_(embedding.weight, std=0.02)
    return embedding


def add_positions(x: Tensor, positions: nn.Embedding) -> Tensor:
    return x + positions.weight[: x.shape[1]]


def within_lengths(lengths: Tensor, length: int) -> Tensor:
    return torch.arange(length, device=lengths.device) < lengths[:, None]


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.qkv = nn.Linear(sizes.width, 3 * sizes.width)
        self.out = nn.Linear(sizes.width, sizes.width)
        self.heads, self.dropout = sizes.heads, sizes.dropout

    def forward(self, x: Tensor, mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        q, k, v = (split_heads(part, self.heads) for part in self.qkv(x).chunk(3, -1))
        heads = F.scaled_dot_product_attention(q, k, v, mask, self.dropout, is_causal)
        return self.out(join_heads(heads))


def feed_forward(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class PreNormBlock(nn.Module):
    def __init__(self, sizes: Sizes, is_causal: bool, mlp: nn.Module) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(sizes.width), nn.LayerNorm(sizes.width)
        self.attention, self.mlp, self.is_causal = SelfAttention(sizes), mlp, is_causal

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x), is_causal=self.is_causal)
        return x + self.mlp(self.norm2(x))


def conv_and_norm(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten())


class ImageClassifier(Family):
    """A step's size is the images' side."""

    channels_last = True

    def batch(self, feed: Feed, size: int) -> Batch:
        count = self.sizes.batch
        return feed.images(count, size, size), feed.integers(self.sizes.classes, count)

    @abstractmethod
    def logits(self, x: Tensor) -> Tensor: ...

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return label_loss(self.logits(pixels(images)), labels)


class LanguageModel(Family):
    """A step's size is the length."""

    def batch(self, feed: Feed, size: int) -> Batch:
        return tuple(feed.integers(self.sizes.classes, self.sizes.batch, size) for _ in range(2))

    @abstractmethod
    def logits(self, tokens: Tensor) -> Tensor: ...

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        return label_loss(self.logits(tokens), targets)
