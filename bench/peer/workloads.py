#!/usr/bin/env python3
"""The benchmark workloads, defined in PyTorch: the work Kiln must do and the time it must beat.

Prints one JSON line a workload. `step_ms` is the median of five timed rounds, each ended by a
device sync; `first_ms` is the first step alone, compilation included. A training step is forward,
backward and one Adam update on a batch that is already on the device. `graph` replays the whole
step as one hand-captured CUDA graph: the most that a PyTorch expert can get, at the price of static
shapes.
"""

import argparse
import json
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from timing import Step, captured, mean_ms, median_of_rounds
from torch import Tensor, nn

Batch = tuple[Tensor, Tensor]
Loss = Callable[[Tensor, Tensor], Tensor]


class GuideCnn(nn.Module):
    """The MNIST network of Burn's guide."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 16, 3)
        self.linear1, self.linear2 = nn.Linear(1024, 512), nn.Linear(512, 10)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(self.dropout(self.conv2(self.dropout(self.conv1(x)))))
        x = F.adaptive_avg_pool2d(x, 8).flatten(1)
        return self.linear2(F.relu(self.dropout(self.linear1(x))))


class TasNet(nn.Module):
    """Time-domain speech separation: gated encoder, causal LSTM mask estimator, linear decoder."""

    def __init__(
        self,
        basis: int = 500,
        segment: int = 40,
        hidden: int = 1000,
        layers: int = 4,
        speakers: int = 2,
    ) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(segment, basis, False), nn.Linear(segment, basis, False)
        self.norm = nn.LayerNorm(basis)
        self.lstm = nn.LSTM(basis, hidden, layers, batch_first=True)
        self.mask = nn.Linear(hidden, speakers * basis)
        self.decoder = nn.Linear(basis, segment, False)
        self.speakers = speakers

    def forward(self, mixture: Tensor) -> Tensor:
        """[batch, segments, segment] to [batch, segments, speakers, segment]."""
        scale = mixture.norm(dim=-1, keepdim=True) + 1e-8
        weights = F.relu(self.value(mixture / scale)) * torch.sigmoid(self.gate(mixture / scale))
        masks = self.mask(self.lstm(self.norm(weights))[0]).unflatten(-1, (self.speakers, -1))
        return self.decoder(masks.softmax(-2) * weights.unsqueeze(-2)) * scale.unsqueeze(-1)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.skip = (
            nn.Identity()
            if stride == 1
            else nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x))


def resnet18() -> nn.Module:
    stages = [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]
    blocks = [b for i, o, s in stages for b in (Residual(i, o, s), Residual(o, o, 1))]
    return nn.Sequential(
        nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *blocks,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )


class Decoder(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.heads = heads

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(
            F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        )
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.token, self.position = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        nn.init.normal_(self.token.weight, std=0.02)
        self.layers = nn.Sequential(*[Decoder(width, heads) for _ in range(layers)])
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(
            self.norm(self.layers(self.token(tokens) + self.position.weight)), self.token.weight
        )


class HandWrittenCell(nn.Module):
    """A gated recurrent cell spelled out op by op, as a researcher writes a new one."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.gates, self.head = nn.Linear(2 * width, 4 * width), nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:  # [steps, batch, width]
        h = c = torch.zeros_like(x[0])
        for step in x:
            i, f, g, o = self.gates(torch.cat([step, h], 1)).chunk(4, 1)
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            h = torch.sigmoid(o) * torch.tanh(c)
        return self.head(h)


def classify(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten())


def labelled(shape: tuple[int, ...], classes: int, batch: int | None = None) -> Batch:
    return torch.randn(shape), torch.randint(classes, (batch or shape[0],))


def tokens(vocabulary: int, *shape: int) -> Batch:
    return torch.randint(vocabulary, shape), torch.randint(vocabulary, shape)


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    )


# A name that ends in -bf16 runs in bf16 mixed precision.
TRAINING: dict[str, Callable[[], tuple[nn.Module, Batch, Loss]]] = {
    "mlp": lambda: (mlp(), labelled((32, 64), 10), classify),
    "mnist": lambda: (GuideCnn(), labelled((64, 1, 28, 28), 10), classify),
    "cell": lambda: (HandWrittenCell(), labelled((32, 16, 128), 10, batch=16), classify),
    "tasnet": lambda: (TasNet(), (torch.randn(2, 100, 40), torch.randn(2, 100, 2, 40)), F.mse_loss),
    "resnet18": lambda: (resnet18(), labelled((8, 3, 224, 224), 1000), classify),
    "gpt-small": lambda: (Gpt(256, 128, 256, 4, 4), tokens(256, 8, 128), classify),
    "resnet18-bf16": lambda: (resnet18(), labelled((256, 3, 224, 224), 1000), classify),
    "resnet18-small-bf16": lambda: TRAINING["resnet18"](),
    "gpt-small-bf16": lambda: TRAINING["gpt-small"](),
    "gpt2-bf16": lambda: (Gpt(50304, 1024, 768, 12, 12), tokens(50304, 16, 1024), classify),
}


def training_step(name: str, device: str, compiled: bool) -> Step:
    model, (x, y), loss = TRAINING[name]()
    model, x, y = model.to(device), x.to(device), y.to(device)
    if name.startswith("resnet"):
        model, x = (
            model.to(memory_format=torch.channels_last),
            x.to(memory_format=torch.channels_last),
        )
    adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True, capturable=device == "cuda")

    def forward() -> Tensor:
        with torch.autocast(
            device, torch.bfloat16, enabled=name.endswith("-bf16"), cache_enabled=False
        ):
            return loss(model(x), y)

    forward = torch.compile(forward) if compiled else forward

    def step() -> None:
        adam.zero_grad()
        forward().backward()
        adam.step()

    return step


def kernel_step(name: str, device: str, compiled: bool) -> Step:
    """`matmul`: f32, 1024 cubed. `gelu`: the tanh form op by op on 2^24 floats.

    `matmul-4096`: 4096 cubed, without TF32. `resnet18-infer`: one image.
    """
    if name.startswith("matmul"):
        size = 1024 if name == "matmul" else 4096
        a, b = torch.randn(2, size, size, device=device)

        def work() -> Tensor:
            return a @ b
    elif name == "gelu":
        x = torch.randn(1 << 24, device=device)

        def work() -> Tensor:
            return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
    else:
        model = resnet18().eval().to(device, memory_format=torch.channels_last)
        image = torch.randn(1, 3, 224, 224, device=device).to(memory_format=torch.channels_last)

        def work() -> Tensor:
            return model(image)

    return torch.no_grad()(torch.compile(work) if compiled else work)


def measure(name: str, device: str, mode: str, seconds: float) -> dict[str, str | float]:
    sync = torch.cuda.synchronize if device == "cuda" else lambda: None
    step = (training_step if name in TRAINING else kernel_step)(name, device, "compile" in mode)
    sync()
    start = time.perf_counter()
    step = captured(step) if "graph" in mode else step
    mean_ms(step, 1, sync)
    first_ms = (time.perf_counter() - start) * 1e3
    step_ms = median_of_rounds(step, seconds, sync)
    return {
        "workload": name,
        "device": device,
        "mode": mode,
        "step_ms": round(step_ms, 4),
        "first_ms": round(first_ms, 1),
        "device_mib": torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else 0,
        "torch": torch.__version__,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    kernels = ["matmul", "matmul-4096", "gelu", "resnet18-infer"]
    parser.add_argument("names", nargs="+", choices=[*TRAINING, *kernels])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument(
        "--mode", default="eager", choices=["eager", "compile", "graph", "compile+graph"]
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--seconds", type=float, default=2, help="time to spend measuring each workload"
    )
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.backends.cudnn.benchmark = True
    for workload in args.names:
        # The other f32 workloads may use TF32 on a GPU, on both sides.
        torch.backends.cuda.matmul.allow_tf32 = workload != "matmul-4096"
        print(json.dumps(measure(workload, args.device, args.mode, args.seconds)), flush=True)
