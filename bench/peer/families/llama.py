"""Llama with grouped attention and tied embeddings."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .family import Sizes
from .parts import LanguageModel, join_heads, small_embedding, split_heads

HEADS_PER_GROUP, ROTARY_BASE, EPSILON = 4, 500000, 1e-5

MakeLinear = Callable[[int, int], nn.Module]


def plain_linear(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos.to(x.dtype) + torch.cat([-second, first], -1) * sin.to(x.dtype)


class Block(nn.Module):
    def __init__(self, sizes: Sizes, linear: MakeLinear) -> None:
        super().__init__()
        width, shared = sizes.width, sizes.width // HEADS_PER_GROUP
        self.norm1, self.norm2 = nn.RMSNorm(width, EPSILON), nn.RMSNorm(width, EPSILON)
        self.query, self.out = linear(width, width), linear(width, width)
        self.key, self.value = linear(width, shared), linear(width, shared)
        self.gate, self.up = linear(width, sizes.hidden), linear(width, sizes.hidden)
        self.down, self.heads = linear(sizes.hidden, width), sizes.heads

    def attend(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        groups = self.heads // HEADS_PER_GROUP
        query = rotated(split_heads(self.query(x), self.heads), cos, sin)
        key = rotated(split_heads(self.key(x), groups), cos, sin)
        value = split_heads(self.value(x), groups)
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return self.out(join_heads(heads))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attend(self.norm1(x), cos, sin)
        normed = self.norm2(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Model(LanguageModel):
    def __init__(self, sizes: Sizes, linear: MakeLinear = plain_linear) -> None:
        super().__init__(sizes)
        self.token = small_embedding(sizes.classes, sizes.width)
        self.blocks = nn.ModuleList(Block(sizes, linear) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, EPSILON)
        depth = sizes.width // sizes.heads
        speeds = ROTARY_BASE ** (-torch.arange(0, depth, 2) / depth)
        angles = (torch.arange(sizes.most)[:, None] * speeds).repeat(1, 2)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def logits(self, tokens: Tensor) -> Tensor:
        x = self.token(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return F.linear(self.norm(x), self.token.weight)
