"""A language model whose tokens each go to 2 of 8 experts, with none dropped."""

import itertools

import torch
from torch import Tensor, nn

from .family import Sizes
from .parts import LanguageModel, PreNormBlock, add_positions, feed_forward, small_embedding

EXPERTS, CHOSEN = 8, 2


def unstack_experts(_: nn.Module, state: dict[str, Tensor], prefix: str, *_rest: object) -> None:
    """Kiln keeps each parameter of all experts in one tensor."""
    for (name, place), part in itertools.product((("up", 0), ("down", 2)), ("weight", "bias")):
        for i, value in enumerate(state.pop(f"{prefix}{name}.{part}")):
            state[f"{prefix}experts.{i}.{place}.{part}"] = value


class Mixture(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, EXPERTS)
        self.experts = nn.ModuleList(feed_forward(width, hidden) for _ in range(EXPERTS))
        self.register_load_state_dict_pre_hook(unstack_experts)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        scores, chosen = self.router(tokens).topk(CHOSEN)
        gates, total = scores.softmax(-1, dtype=tokens.dtype), torch.zeros_like(tokens)
        for i, expert in enumerate(self.experts):
            rows, ranks = (chosen == i).nonzero(as_tuple=True)
            if rows.shape[0] > 0:
                result = expert(tokens.index_select(0, rows))
                total.index_add_(0, rows, result * gates[rows, ranks, None])
        return total.view_as(x)


class Model(LanguageModel):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.token = nn.Embedding(sizes.classes, sizes.width)
        self.position = small_embedding(sizes.most, sizes.width)
        mlps = [Mixture(sizes.width, sizes.hidden) for _ in range(sizes.layers)]
        self.blocks = nn.Sequential(*(PreNormBlock(sizes, True, mlp) for mlp in mlps))
        self.norm, self.head = nn.LayerNorm(sizes.width), nn.Linear(sizes.width, sizes.classes)

    def logits(self, tokens: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(add_positions(self.token(tokens), self.position))))
