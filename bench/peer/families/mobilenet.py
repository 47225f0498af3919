"""MobileNetV2. `width` is its stem's channels, 32 in the paper, and the others scale with it."""

from torch import Tensor, nn

from .family import Sizes
from .parts import ImageClassifier, conv_and_norm

PAPER_WIDTH, PAPER_LAST_WIDTH = 32, 1280

# Expansion, channels, blocks and stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class Residual(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def block(inputs: int, outputs: int, expansion: int, stride: int) -> nn.Module:
    hidden = expansion * inputs
    layers = [*conv_and_norm(inputs, hidden, 1), nn.ReLU6()] if expansion > 1 else []
    layers += [*conv_and_norm(hidden, hidden, 3, stride, hidden), nn.ReLU6()]
    body = nn.Sequential(*layers, *conv_and_norm(hidden, outputs, 1))
    return Residual(body) if stride == 1 and inputs == outputs else body


class Model(ImageClassifier):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        inputs, last = sizes.width, PAPER_LAST_WIDTH * sizes.width // PAPER_WIDTH
        layers = [*conv_and_norm(3, inputs, 3, 2), nn.ReLU6()]
        for expansion, channels, blocks, stride in STAGES:
            outputs = channels * sizes.width // PAPER_WIDTH
            for i in range(blocks):
                layers.append(block(inputs, outputs, expansion, 1 if i else stride))
                inputs = outputs
        layers += [*conv_and_norm(inputs, last, 1), nn.ReLU6(), nn.AdaptiveAvgPool2d(1)]
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(last, sizes.classes))

    def logits(self, x: Tensor) -> Tensor:
        return self.layers(x)
