#!/usr/bin/env python3
"""Times the PyTorch side of twins as kiln-bench times Kiln's, and prints one JSON line for each.

It asks kiln-bench for the sizes. A step copies a fresh batch from the host, trains on it and reads
the loss. `graph` replays the whole step as a CUDA graph, or for a family that cannot be captured
whole, the forward and backward passes of its static part.
"""

import argparse
import importlib
import itertools
import json
import math
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from families.family import Batch, Family, Sizes
from feed import Feed
from timing import captured, mean_ms, median_of_rounds
from torch import Tensor


class Trainer:
    def __init__(self, sizes: Sizes, device: str, mode: str, weights: Path | None) -> None:
        self.sizes, self.device, self.feed = sizes, device, Feed()
        torch.manual_seed(0)
        with torch.device(device):
            self.model: Family = importlib.import_module(f"families.{sizes.family}").Model(sizes)
        if weights:
            self.model.load_state_dict(torch.load(weights, map_location=device))
        if self.model.channels_last:
            self.model.to(memory_format=torch.channels_last)
        self.mode, self.whole_graph = mode, "graph" in mode and not self.model.static_part
        self.optimizer = self.model.optimizer(capturable=self.whole_graph)
        self.model.batch(self.feed, sizes.most)  # fills the pools, so that no timed step does
        self.train: Callable[[Batch], Tensor] = lambda batch: self.update(self.to_device(batch))

    def compile_and_capture(self) -> None:
        part = self.model.get_submodule(self.model.static_part)
        if "compile" in self.mode:
            part.forward = torch.compile(part.forward, dynamic=self.sizes.changes)
        if self.whole_graph:
            self.capture_step()
        elif "graph" in self.mode:
            self.capture_part(part)

    def batch(self, index: int) -> Batch:
        self.feed.begin_step(index)
        return self.model.batch(self.feed, self.sizes.cycle[index % len(self.sizes.cycle)])

    def to_device(self, batch: Batch) -> Batch:
        return tuple(
            item if isinstance(item, list) else item.to(self.device, non_blocking=True)
            for item in batch
        )

    def autocast(self) -> torch.autocast:
        enabled = self.sizes.precision == "bf16"
        return torch.autocast(self.device, torch.bfloat16, enabled=enabled, cache_enabled=False)

    def update(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        with self.autocast():
            loss = self.model(*batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def capture_step(self) -> None:
        inputs, losses = self.to_device(self.batch(0)), []
        replay = captured(lambda: losses.append(self.update(inputs)))

        def train(batch: Batch) -> Tensor:
            for target, source in zip(inputs, batch, strict=True):
                assert not isinstance(target, list), "a captured step takes only tensors"
                target.copy_(source, non_blocking=True)
            replay()
            return losses[-1]

        self.train = train

    def capture_part(self, part: torch.nn.Module) -> None:
        samples: list[Tensor] = []

        def note_inputs(_: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
            samples.extend(x.detach().clone().requires_grad_(x.requires_grad) for x in inputs)

        with self.autocast():
            with part.register_forward_pre_hook(note_inputs):
                self.model(*self.to_device(self.batch(0)))
            torch.cuda.make_graphed_callables(part, tuple(samples))

    def losses(self) -> Iterator[float]:
        """Takes a step for each. The warm-up's batches come twice."""
        for index in itertools.chain(range(self.sizes.warm_up_batches), itertools.count()):
            yield self.train(self.batch(index)).item()


def configure(sizes: Sizes) -> None:
    torch.backends.cuda.matmul.allow_tf32 = sizes.precision != "f32"
    torch.backends.cudnn.allow_tf32 = sizes.precision != "f32"
    # cuDNN tunes a convolution and compiles an attention for each shape, which must recur to pay.
    sizes_recur = len(set(sizes.cycle)) == 1
    torch.backends.cudnn.benchmark = sizes_recur
    torch.backends.cuda.enable_cudnn_sdp(sizes_recur)


def measure(sizes: Sizes, arguments: argparse.Namespace) -> dict[str, object]:
    if "graph" in arguments.mode and sizes.changes:
        raise SystemExit(f"{sizes.workload}: its shapes change, so it cannot be captured")
    configure(sizes)
    trainer = Trainer(sizes, arguments.device, arguments.mode, arguments.check)
    losses, warm_up_steps = trainer.losses(), 2 * sizes.warm_up_batches
    if arguments.check:
        return {"losses": list(itertools.islice(losses, warm_up_steps))}

    step = losses.__next__  # it reads the loss, and so waits for the device
    first_ms = mean_ms(trainer.compile_and_capture, 1) + mean_ms(step, 1)
    figures: dict[str, object] = {"first_ms": round(first_ms, 1)}
    mean_ms(step, warm_up_steps - 1)
    if sizes.changes:
        cycles = [mean_ms(step, len(sizes.cycle)) for _ in range(arguments.cycles)]
        figures["step_ms"] = round(sum(cycles) / len(cycles), 4)
        figures["last_cycle_ms"] = round(cycles[-1], 4)
    else:
        figures["step_ms"] = round(median_of_rounds(step, arguments.seconds), 4)
    if not math.isfinite(loss := step()):
        raise SystemExit(f"{sizes.workload}: the loss became {loss}")
    on_cuda = arguments.device == "cuda"
    return {
        **figures,
        "parameters": sum(parameter.numel() for parameter in trainer.model.parameters()),
        "device_mib": torch.cuda.max_memory_allocated() / 2**20 if on_cuda else 0,
        "torch": torch.__version__,
    }


def described(name: str, arguments: argparse.Namespace) -> Sizes:
    command = [arguments.kiln_bench, name, "--describe", f"--device={arguments.device}"]
    for flag in ("size", "precision", "check"):
        if value := getattr(arguments, flag):
            command.append(f"--{flag}={value}")
    answer = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if answer.returncode != 0:
        raise SystemExit(answer.returncode)
    return Sizes(**json.loads(answer.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="see kiln-bench --list-twins")
    parser.add_argument(
        "--kiln-bench", type=Path, default=Path(__file__).resolve().parents[2] / "build/kiln-bench"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument(
        "--mode", default="eager", choices=["eager", "compile", "graph", "compile+graph"]
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--size", choices=["small", "large"])
    parser.add_argument("--precision", choices=["f32", "tf32", "bf16"])
    parser.add_argument("--cycles", type=int, default=1)
    parser.add_argument(
        "--check", type=Path, help="print the first losses, from what kiln-bench --check saved"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for name in arguments.names:
        figures = measure(described(name, arguments), arguments)
        line = {"workload": name, "device": arguments.device, "mode": arguments.mode, **figures}
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
