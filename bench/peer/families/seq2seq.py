"""An encoder-decoder transformer of torch.nn's layers. A step's size is the sources' length."""

import torch
import torch.nn.functional as F
from feed import Feed
from torch import Tensor, nn

from .family import Batch, Family, Sizes
from .parts import add_positions, within_lengths


def target_length(source_length: int) -> int:
    return source_length + source_length // 4


class Model(Family):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.token = nn.Embedding(sizes.classes, sizes.width)
        self.position = nn.Embedding(target_length(sizes.most), sizes.width)
        layer = sizes.width, sizes.heads, sizes.hidden, sizes.dropout
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(*layer, batch_first=True), sizes.layers
        )
        self.decoder = nn.TransformerDecoder(
            nn.TransformerDecoderLayer(*layer, batch_first=True), sizes.layers
        )
        self.head = nn.Linear(sizes.width, sizes.classes)

    def batch(self, feed: Feed, size: int) -> Batch:
        count, classes = self.sizes.batch, self.sizes.classes
        return (
            feed.integers(classes, count, size),
            feed.lengths(count, size // 2, size),
            feed.integers(classes, count, target_length(size)),
        )

    def embed(self, tokens: Tensor) -> Tensor:
        return add_positions(self.token(tokens), self.position)

    def forward(self, sources: Tensor, lengths: Tensor, targets: Tensor) -> Tensor:
        padding, predicted = ~within_lengths(lengths, sources.shape[1]), targets.shape[1] - 1
        later = torch.ones(predicted, predicted, dtype=torch.bool, device=targets.device).triu(1)
        memory = self.encoder(self.embed(sources), src_key_padding_mask=padding)
        decoded = self.decoder(
            self.embed(targets[:, :-1]),
            memory,
            tgt_mask=later,
            tgt_is_causal=True,
            memory_key_padding_mask=padding,
        )
        logits = self.head(decoded).flatten(0, 1)
        return F.cross_entropy(logits, targets[:, 1:].flatten(), label_smoothing=0.1)
