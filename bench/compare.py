#!/usr/bin/env python3
"""Runs Kiln and its peers in turns, and prints how many times as fast Kiln is.

Run it with a Python that has torch. Each time is the median over the turns. On the CPU,
PyTorch runs with the default allocator and with a heap that is never trimmed, and the better of the
two counts. On a GPU the peers use CUDA.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

BENCH = Path(__file__).resolve().parent

# By default glibc returns large blocks to the system, and PyTorch pays for fresh pages every step.
UNTRIMMED_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}

PEERS = ["eager", "graph", "compile", "compile+graph", "onnxruntime"]

# The endings of the workloads that a device runs only when they are named.
TOO_LARGE = {"cpu": ("-bf16", "-4096"), "webgpu": ("-bf16",)}


@dataclass(frozen=True)
class Runner:
    """A program that takes workloads' names and prints a JSON line for each."""

    label: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)

    def run(self, *arguments: str) -> tuple[str, float]:
        """Its output, and its peak resident size in MiB."""
        command = [*self.command, *arguments]
        with subprocess.Popen(
            command, env={**os.environ, **self.environment}, stdout=subprocess.PIPE, text=True
        ) as process:
            output = process.stdout.read() if process.stdout else ""
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"compare.py: {' '.join(command)} failed")
        return output, usage.ru_maxrss / 1024

    def figures(self, names: list[str], key: str) -> dict[str, float]:
        lines = map(json.loads, self.run(*names)[0].splitlines())
        return {line["workload"]: float(line[key]) for line in lines}


Table = dict[str, dict[str, float]]


def best_medians(runners: list[Runner], rounds: list[list[dict[str, float]]]) -> Table:
    """For each workload and label, the least median among the runners with that label."""
    table: Table = {}
    for runner, turns in zip(runners, zip(*rounds, strict=True), strict=True):
        for name in turns[0]:
            median = statistics.median(turn[name] for turn in turns)
            row = table.setdefault(name, {})
            row[runner.label] = min(median, row.get(runner.label, median))
    return table


def step_times(runners: list[Runner], names: list[str], turns: int) -> Table:
    """Taking turns spreads a noisy neighbour over all the runners."""
    rounds = [[runner.figures(names, "step_ms") for runner in runners] for _ in range(turns)]
    return best_medians(runners, rounds)


def peak_memory(runners: list[Runner], names: list[str], device: str) -> Table:
    """A process for each workload, since a peak does not come down."""

    def peak(runner: Runner, name: str) -> float:
        if device == "cpu":
            return runner.run(name)[1]
        return runner.figures([name], "device_mib")[name]

    return best_medians(runners, [[{name: peak(r, name) for name in names} for r in runners]])


def start_ms(kiln: Runner) -> float:
    """A whole process that takes two steps and exits, so a bound on reaching the first."""

    def once() -> float:
        start = time.perf_counter()
        kiln.run("mnist", "--seconds=0")
        return 1e3 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(5))


def print_table(table: Table, unit: str, as_json: bool) -> None:
    peers = [peer for peer in PEERS if any(peer in row for row in table.values())]
    if not as_json:
        print(f"{'workload':<16}{'Kiln, ' + unit:>11}", end="")
        print("".join(f"{peer + ', ' + unit:>19}{'ratio':>7}" for peer in peers), end="")
        print(f"{'to the best':>13}")
    for name, row in table.items():
        if as_json:
            print(json.dumps({"workload": name, "unit": unit, **row}))
            continue
        cells = [
            f"{row[peer]:>19.3f}{row[peer] / row['kiln']:>7.2f}" if peer in row else " " * 26
            for peer in peers
        ]
        best = min((row[peer] for peer in peers if peer in row), default=math.nan)
        print(f"{name:<16}{row['kiln']:>11.3f}{''.join(cells)}{best / row['kiln']:>13.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all that suit the device)")
    parser.add_argument("--kiln-bench", type=Path, default=BENCH.parent / "build" / "kiln-bench")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or webgpu")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=PEERS,
        help="default: eager, with graph on a GPU, and onnxruntime on the CPU if it is installed",
    )
    parser.add_argument("--threads", type=int, help="default: the cores that Kiln would use")
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument(
        "--memory", action="store_true", help="compare peak memory, and time a process's start"
    )
    parser.add_argument("--json", action="store_true", help="print JSON lines, not a table")
    arguments = parser.parse_args()
    if arguments.turns < 1:
        parser.error("--turns must be at least 1")
    return arguments


def default_threads(kiln_bench: str) -> int:
    """Kiln's count, which unlike PyTorch's obeys a container's quota."""
    runner = Runner("kiln", [kiln_bench, "--seconds=0", "--device=cpu"])
    return int(runner.figures(["mlp"], "threads")["mlp"])


def peer_runners(arguments: argparse.Namespace, options: list[str]) -> list[Runner]:
    on_cpu = arguments.device == "cpu"
    peers = arguments.peers or ["eager"]
    if not arguments.peers and not arguments.memory:
        if not on_cpu:
            peers.append("graph")
        elif importlib.util.find_spec("onnxruntime"):
            peers.append("onnxruntime")
    runners = []
    for peer in peers:
        script = "onnx_runtime.py" if peer == "onnxruntime" else "workloads.py"
        command = [sys.executable, "-B", str(BENCH / "peer" / script), *options]
        if peer != "onnxruntime":
            command += [f"--device={'cpu' if on_cpu else 'cuda'}", f"--mode={peer}"]
        runners.append(Runner(peer, command))
        if on_cpu and peer != "onnxruntime" and not arguments.memory:
            runners.append(Runner(peer, command, UNTRIMMED_HEAP))
    return runners


def main() -> None:
    arguments = parse_arguments()
    if not arguments.kiln_bench.is_file():
        sys.exit(f"compare.py: {arguments.kiln_bench} is missing; run make build")
    if importlib.util.find_spec("torch") is None:
        sys.exit(f"compare.py: {sys.executable} has no torch; install it or use another Python")

    kiln_bench = str(arguments.kiln_bench.resolve())
    threads = default_threads(kiln_bench) if arguments.threads is None else arguments.threads
    options = [f"--threads={threads}", f"--seconds={arguments.seconds}"]
    kiln = Runner("kiln", [kiln_bench, f"--device={arguments.device}", *options])
    runners = [kiln, *peer_runners(arguments, options)]

    unsuited = TOO_LARGE.get(arguments.device.partition(":")[0], ())
    every = kiln.run("--list")[0].split()
    names = arguments.names or [name for name in every if not name.endswith(unsuited)]
    if not arguments.memory:
        print_table(step_times(runners, names, arguments.turns), "ms", arguments.json)
        return
    print_table(peak_memory(runners, names, arguments.device), "MiB", arguments.json)
    if not arguments.json:
        print(f"A process with two steps of mnist takes {start_ms(kiln):.0f} ms.")


if __name__ == "__main__":
    main()
