"""BERT, fine-tuned to classify padded sequences, with dropout. A step's size is the length."""

from feed import Feed
from torch import Tensor, nn

from .family import Batch, Family, Sizes
from .parts import (
    SelfAttention,
    add_positions,
    feed_forward,
    label_loss,
    small_embedding,
    within_lengths,
)

POSITIONS, LABELS = 512, 2


class BertLayer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.attention, self.mlp = SelfAttention(sizes), feed_forward(sizes.width, sizes.hidden)
        self.norm1, self.norm2 = nn.LayerNorm(sizes.width), nn.LayerNorm(sizes.width)
        self.dropout = nn.Dropout(sizes.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norm1(x + self.dropout(self.attention(x, mask)))
        return self.norm2(x + self.dropout(self.mlp(x)))


class Model(Family):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.token = small_embedding(sizes.classes, sizes.width)
        self.position = small_embedding(POSITIONS, sizes.width)
        self.norm, self.dropout = nn.LayerNorm(sizes.width), nn.Dropout(sizes.dropout)
        self.layers = nn.ModuleList(BertLayer(sizes) for _ in range(sizes.layers))
        self.pooler, self.head = nn.Linear(sizes.width, sizes.width), nn.Linear(sizes.width, LABELS)

    def batch(self, feed: Feed, size: int) -> Batch:
        count = self.sizes.batch
        tokens = feed.integers(self.sizes.classes, count, size)
        return tokens, feed.lengths(count, size // 2, size), feed.integers(LABELS, count)

    def forward(self, tokens: Tensor, lengths: Tensor, labels: Tensor) -> Tensor:
        mask = within_lengths(lengths, tokens.shape[1])[:, None, None]
        x = self.dropout(self.norm(add_positions(self.token(tokens), self.position)))
        for layer in self.layers:
            x = layer(x, mask)
        return label_loss(self.head(self.dropout(self.pooler(x[:, 0]).tanh())), labels)
