"""DLRM: 26 embedding tables with sparse gradients and 13 dense features, trained with Adagrad."""

import itertools

import torch
import torch.nn.functional as F
from feed import Feed
from torch import Tensor, nn

from .family import Batch, Family, Sizes
from .parts import small_embedding

TABLES, FEATURES = 26, 13
VECTORS = TABLES + 1


def mlp(*widths: int) -> nn.Module:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*[layer for pair in pairs for layer in (nn.ReLU(), nn.Linear(*pair))][1:])


class Interaction(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        places = [row * VECTORS + column for row in range(VECTORS) for column in range(row)]
        self.register_buffer("pairs", torch.tensor(places))
        self.bottom = mlp(FEATURES, hidden, hidden // 2, width)
        self.top = mlp(width + len(places), hidden, hidden // 2, 1)

    def forward(self, x: Tensor, rows: Tensor) -> Tensor:
        own = self.bottom(x).relu()
        vectors = torch.cat([own[:, None], rows], 1)
        products = (vectors @ vectors.transpose(1, 2)).flatten(1)
        return self.top(torch.cat([own, products.index_select(1, self.pairs)], 1))


class Model(Family):
    static_part = "dense"  # sparse gradients can be neither compiled nor captured

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.tables = nn.ModuleList(
            small_embedding(sizes.classes, sizes.width, sparse=True) for _ in range(TABLES)
        )
        self.dense = Interaction(sizes.width, sizes.hidden)

    def optimizer(self, capturable: bool) -> torch.optim.Optimizer:
        # In a group of their own, the dense parameters are updated together.
        groups = [{"params": part.parameters()} for part in (self.tables, self.dense)]
        return torch.optim.Adagrad(groups, 1e-3)

    def batch(self, feed: Feed, size: int) -> Batch:
        count = self.sizes.batch
        return (
            feed.floats(count, FEATURES),
            feed.integers(self.sizes.classes, TABLES, count),
            feed.integers(2, count, 1),
        )

    def forward(self, x: Tensor, indices: Tensor, clicks: Tensor) -> Tensor:
        rows = [table(index) for table, index in zip(self.tables, indices, strict=True)]
        logits = self.dense(x, torch.stack(rows, 1))
        return F.binary_cross_entropy_with_logits(logits, clicks.float())
