"""Llama, frozen but for a low-rank adapter on each linear layer."""

from torch import Tensor, nn

from . import llama
from .family import Sizes

RANK = 16


class AdaptedLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.lora_A, self.lora_B = nn.Linear(inputs, RANK, False), nn.Linear(RANK, outputs, False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + self.lora_B(self.lora_A(x))


class Model(llama.Model):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, AdaptedLinear)
        for name, parameter in self.named_parameters():
            parameter.requires_grad_("lora_" in name)
