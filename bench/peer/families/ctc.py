"""A speech recogniser: a bidirectional GRU with the CTC loss. A step's size is its frames."""

import torch.nn.functional as F
from feed import Feed
from torch import Tensor, nn

from .family import Batch, Family, Sizes

FEATURES, FRAMES_PER_LABEL = 80, 8


class Encoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.gru = nn.GRU(FEATURES, sizes.width, sizes.layers, bidirectional=True)
        self.head = nn.Linear(2 * sizes.width, sizes.classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.gru(x)[0])


class Model(Family):
    static_part = "encoder"  # the loss reads its lengths on the host

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.encoder = Encoder(sizes)

    def batch(self, feed: Feed, size: int) -> Batch:
        count, labels = self.sizes.batch, size // FRAMES_PER_LABEL
        return (
            feed.floats(size, count, FEATURES),
            feed.integers(self.sizes.classes - 1, count, labels),
            feed.lengths(count, 3 * size // 4, size).tolist(),
            feed.lengths(count, labels // 2, labels).tolist(),
        )

    def forward(self, x: Tensor, labels: Tensor, frames: list[int], lengths: list[int]) -> Tensor:
        # Class 0 is the blank.
        return F.ctc_loss(self.encoder(x).float().log_softmax(-1), labels + 1, frames, lengths)
