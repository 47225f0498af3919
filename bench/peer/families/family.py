"""What a twin is on PyTorch's side: its sizes, and the interface of its model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from feed import Feed
from torch import Tensor, nn

# Host tensors go to the device at each step; lists stay on the host.
Batch = tuple[Tensor | list[int], ...]


@dataclass(frozen=True)
class Sizes:
    """A line of `kiln-bench NAME --describe`; ../../twins/twins.h explains the fields."""

    workload: str
    family: str
    precision: str
    batch: int
    width: int
    hidden: int
    layers: int
    heads: int
    classes: int
    dropout: float
    most: int
    changes: bool
    warm_up_batches: int
    cycle: list[int]


class Family(nn.Module, ABC):
    """A model whose `forward` takes the items of a batch and gives the loss."""

    # The child that is compiled or captured, where the whole step cannot be.
    static_part = ""
    channels_last = False

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes

    @abstractmethod
    def batch(self, feed: Feed, size: int) -> Batch: ...

    def optimizer(self, capturable: bool) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(trained, 1e-4, fused=True, capturable=capturable)
