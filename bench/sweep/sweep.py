#!/usr/bin/env python3
"""Times single layers of odd sizes, forward and backward, in Kiln and in eager PyTorch.

Run it with a Python that has torch. A ratio is PyTorch's best time over Kiln's. The two must also
agree on the size of every result. On CUDA, PyTorch's kernels are replayed as a graph, as Kiln's
are. WebGPU is compared in f32 with PyTorch on CUDA, or on the CPU if there is none.
"""

import argparse
import math
import os
import statistics
import sys
import time
from pathlib import Path

import torch
import twin
from cases import Case, draw_cpu_cases
from gpu_cases import ELEMENTS, draw_gpu_cases
from kiln_side import Kiln, fill_kernel_cache

ROOT = Path(__file__).resolve().parents[2]
TOLERANCES = {"f32": 2e-3, "tf32": 1e-2, "bf16": 5e-2}
DROPOUT_TOLERANCE = 5e-2  # the two sides draw different masks
CPU_TURNS = 2
WIDTH = 60

# By default glibc returns large blocks to the system, and PyTorch pays for fresh pages every step.
UNTRIMMED_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="kinds of layer (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda", "webgpu"], default="cpu")
    parser.add_argument("--kiln-sweep", type=Path, default=ROOT / "build" / "kiln-sweep")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="one or more")
    parser.add_argument("--rounds", type=int, help="for each seed (default: 3, or 1 on a GPU)")
    parser.add_argument(
        "--elements", type=int, default=ELEMENTS, help="of a layer's largest tensor on a GPU"
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(os.cpu_count() or 1, 12),
        help="processes that fill Kiln's kernel cache first, on a GPU; with 0 it tunes undisturbed",
    )
    return parser.parse_args()


def chosen_cases(arguments: argparse.Namespace) -> list[Case]:
    def drawn(seed: int) -> list[Case]:
        if arguments.device == "cpu":
            return draw_cpu_cases(seed, arguments.rounds or 3)
        f32_only = arguments.device == "webgpu"
        return draw_gpu_cases(seed, arguments.rounds or 1, arguments.elements, f32_only)

    cases = [case for seed in arguments.seed for case in drawn(seed)]
    if chosen := [case for case in cases if not arguments.kinds or case.kind in arguments.kinds]:
        return chosen
    sys.exit(f"sweep.py: no layers; the kinds are {', '.join(sorted({c.kind for c in cases}))}")


def compare(kiln: Kiln, peer_device: str, case: Case) -> tuple[float, bool]:
    """Prints a layer's line, and gives its ratio and whether the two sides agree."""
    # Taking turns spreads a noisy neighbour over both.
    turns = [
        (kiln.measure(case), twin.measure(case, peer_device))
        for _ in range(CPU_TURNS if kiln.device == "cpu" else 1)
    ]
    (kernels, kiln_ms, *kiln_sums), (torch_ms, *torch_sums) = (
        min(side) for side in zip(*turns, strict=True)
    )
    has_dropout = case.kind == "attention" and any(case.settings[2:])
    tolerance = DROPOUT_TOLERANCE if has_dropout else TOLERANCES[case.precision]
    pairs = zip(kiln_sums, torch_sums, strict=True)
    agree = all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs)
    figures = f"{kernels:>8.0f}{kiln_ms:>10.3f}{torch_ms:>13.3f}{torch_ms / kiln_ms:>8.2f}"
    remark = "" if agree else f"  Kiln's sums are {kiln_sums}, not {torch_sums}"
    print(f"{case.line():<{WIDTH}}{figures}{remark}", flush=True)
    return torch_ms / kiln_ms, agree


def summarise(ratios: list[tuple[float, str]]) -> None:
    if len(ratios) > 10:
        print("The ten worst:")
        for ratio, line in sorted(ratios)[:10]:
            print(f"{ratio:>8.2f}  {line}")
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    ratio, line = min(ratios)
    print(f"{len(ratios)} layers: geometric mean {mean:.2f}, worst {ratio:.2f} ({line})")


def main() -> None:
    arguments = parse_arguments()
    if arguments.device == "cpu" and not UNTRIMMED_HEAP.keys() <= os.environ.keys():
        os.execve(
            sys.executable, [sys.executable, "-B", *sys.argv], {**os.environ, **UNTRIMMED_HEAP}
        )
    if not arguments.kiln_sweep.is_file():
        sys.exit(f"sweep.py: {arguments.kiln_sweep} is missing; run make build")
    cases = chosen_cases(arguments)
    torch.set_num_threads(arguments.threads)
    peer_device = "cuda" if arguments.device != "cpu" and torch.cuda.is_available() else "cpu"
    print(f"Kiln on {arguments.device}, PyTorch {torch.__version__} on {peer_device}", flush=True)
    if arguments.device != "cpu" and arguments.jobs > 0:
        start = time.perf_counter()
        fill_kernel_cache(arguments.kiln_sweep, arguments.device, cases, arguments.jobs)
        print(f"Compiling and tuning took {time.perf_counter() - start:.0f} s")

    headings = f"{'kernels':>8}{'Kiln, ms':>10}{'PyTorch, ms':>13}{'ratio':>8}"
    print(f"{'layer, as kiln-sweep reads it':<{WIDTH}}{headings}", flush=True)
    kiln = Kiln(arguments.kiln_sweep, arguments.device, arguments.threads)
    ratios, faults = [], 0
    for case in cases:
        try:
            ratio, agree = compare(kiln, peer_device, case)
            ratios.append((ratio, case.line()))
            faults += not agree
        except RuntimeError as error:
            print(f"{case.line():<{WIDTH}}  failed: {error}", flush=True)
            faults += 1
    kiln.close()
    if ratios:
        summarise(ratios)
    if faults:
        sys.exit(f"sweep.py: {faults} of {len(cases)} layers failed or disagree with PyTorch")


if __name__ == "__main__":
    main()
