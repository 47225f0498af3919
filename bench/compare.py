#!/usr/bin/env python3
"""Runs Kiln and its peers in turns, and prints how many times as fast Kiln is.

Run it with a Python that has torch. Each time is the median over the turns. On the CPU,
PyTorch runs with the default allocator and with a heap that is never trimmed, and the better of the
two counts. On a GPU the peers use CUDA. Before a twin is timed, both sides' losses are compared.
The exit status is 1 if they differ or Kiln fails; a peer's failure only shows in the table.
"""

import argparse
import importlib.util
import json
import math
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from runner import RunError, Runner

BENCH = Path(__file__).resolve().parent

# By default glibc returns large blocks to the system, and PyTorch pays for fresh pages every step.
UNTRIMMED_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}

PEERS = ["eager", "graph", "compile", "compile+graph", "onnxruntime"]

# The endings of the workloads that a device runs only when they are named.
TOO_LARGE = {"cpu": ("resnet18-bf16", "gpt2-bf16", "-4096"), "webgpu": ("-bf16",)}

# The largest relative difference between the two sides' losses, by precision.
TOLERANCES = {"f32": 5e-5, "tf32": 5e-3, "bf16": 5e-2}

# With batch norm and ReLU, an update magnifies rounding: PyTorch in f32 drifts from itself in f64.
LEAST_TOLERANCES_AFTER_UPDATE = {"mobilenet": 1e-2, "unet-ragged": 5e-4}

# For each label, a figure or why there is none.
Row = dict[str, float | str]


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.on_cpu = arguments, arguments.device == "cpu"
        self.kiln_bench = str(arguments.kiln_bench.resolve())
        plain = Runner("kiln", [self.kiln_bench], arguments.time_limit)
        self.workloads = plain.run("--list")[0].split()
        self.twins = plain.run("--list-twins")[0].split()
        # Kiln's count, unlike PyTorch's, obeys a container's quota.
        threads = arguments.threads or plain.line("mlp", "--seconds=0", "--device=cpu")["threads"]
        self.options = [f"--threads={threads}", f"--seconds={arguments.seconds}"]
        self.twin_options = [f"--cycles={arguments.cycles}"] + [
            f"--{flag}={value}"
            for flag in ("size", "precision")
            if (value := vars(arguments)[flag])
        ]
        command = [self.kiln_bench, f"--device={arguments.device}", *self.options]
        self.kiln = replace(plain, command=command + self.twin_options)
        self.peers: list[str] = arguments.peers or self.default_peers()

    def default_peers(self) -> list[str]:
        if self.arguments.memory:
            return ["eager"]
        if not self.on_cpu:
            return ["eager", "graph"]
        return ["eager", "onnxruntime"] if importlib.util.find_spec("onnxruntime") else ["eager"]

    def names(self) -> list[str]:
        if not self.arguments.names and self.arguments.check_only:
            return self.twins
        unsuited = TOO_LARGE.get(self.arguments.device.partition(":")[0], ())
        suited = [name for name in self.workloads if not name.endswith(unsuited)]
        names: list[str] = []
        for name in self.arguments.names or suited:
            if name not in ["twins", *self.workloads, *self.twins]:
                sys.exit(f"compare.py: no workload is called '{name}'")
            names += self.twins if name == "twins" else [name]
        return names

    def peer(self, label: str, name: str) -> Runner:
        script, options = "onnx_runtime.py", list(self.options)
        if label != "onnxruntime":
            script = "workloads.py"
            options += [f"--device={'cpu' if self.on_cpu else 'cuda'}", f"--mode={label}"]
        if name in self.twins:
            script = "run_twins.py"
            options += [f"--kiln-bench={self.kiln_bench}", *self.twin_options]
        command = [sys.executable, "-B", str(BENCH / "peer" / script), *options]
        return Runner(label, command, self.arguments.time_limit)

    def applies(self, label: str, name: str) -> bool:
        if label == "onnxruntime":
            return name == "resnet18-infer"
        if "graph" not in label:
            return True
        changes = name in self.twins and self.kiln.line(name, "--describe")["changes"]
        return not self.on_cpu and not changes

    def runners(self, name: str) -> list[Runner]:
        runners = [self.kiln]
        for label in self.peers:
            if self.applies(label, name):
                runners.append(self.peer(label, name))
                if self.on_cpu and label != "onnxruntime" and not self.arguments.memory:
                    runners.append(replace(runners[-1], environment=UNTRIMMED_HEAP))
        return runners

    def figure(self, runner: Runner, name: str) -> float:
        if self.arguments.memory and self.on_cpu:
            return runner.run(name)[1]
        return float(runner.line(name)["device_mib" if self.arguments.memory else "step_ms"])

    def row(self, name: str) -> Row:
        """For each label, the least median among its runners.

        Taking turns spreads a noisy neighbour over all the runners. One that fails takes no more.
        """
        row: Row = {}
        working: list[tuple[Runner, list[float]]] = [(each, []) for each in self.runners(name)]
        for _ in range(1 if self.arguments.memory else self.arguments.turns):
            for runner, figures in list(working):
                try:
                    figures.append(self.figure(runner, name))
                except RunError as error:
                    print(f"compare.py: {name}: {runner.label} {error}", file=sys.stderr)
                    row[runner.label] = str(error)
                    working.remove((runner, figures))
        for label in dict.fromkeys(runner.label for runner, _ in working):
            row[label] = min(statistics.median(f) for each, f in working if each.label == label)
        return row

    def losses_agree(self, name: str) -> bool:
        """Trains both sides from Kiln's initial weights; by default at the small size, in f32."""
        size, precision = "small", "f32"
        if self.arguments.check_only:
            size, precision = self.arguments.size or size, self.arguments.precision or precision
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"--check={folder}/weights.pt", f"--size={size}", f"--precision={precision}"]
            try:
                ours = self.kiln.line(name, *flags)["losses"]
                theirs = self.peer("eager", name).line(name, *flags)["losses"]
            except RunError as error:
                print(f"compare.py: {name}: THE CHECK OF LOSSES {error}", file=sys.stderr)
                return False
        differences = [abs(a - b) / abs(b) for a, b in zip(ours, theirs, strict=True)]
        first = TOLERANCES[precision]
        later = max(first, LEAST_TOLERANCES_AFTER_UPDATE.get(name, 0))
        agree = differences[0] <= first and all(each <= later for each in differences)
        if not agree:
            print(
                f"compare.py: {name}: THE LOSSES DIFFER (allowed: {first}, then {later})\n"
                f"  Kiln:    {ours}\n  PyTorch: {theirs}",
                file=sys.stderr,
            )
        elif self.arguments.check_only:
            print(f"{name:<16}losses agree within {max(differences):.1e}", flush=True)
        return agree

    def start_ms(self) -> float:
        """A whole process that takes two steps and exits, so a bound on reaching the first."""

        def once() -> float:
            start = time.perf_counter()
            self.kiln.run("mnist", "--seconds=0")
            return 1e3 * (time.perf_counter() - start)

        return statistics.median(once() for _ in range(5))


def heading(peers: list[str], unit: str) -> str:
    cells = "".join(f"{peer + ', ' + unit:>19}{'ratio':>7}" for peer in peers)
    return f"{'workload':<16}{'Kiln, ' + unit:>11}{cells}{'to the best':>13}"


def table_line(name: str, row: Row, peers: list[str]) -> str:
    def cell(label: str, width: int) -> str:
        value = row.get(label, "")
        return f"{value:>{width}}" if isinstance(value, str) else f"{value:>{width}.3f}"

    def ratio(theirs: float | str | None, width: int) -> str:
        ours = row["kiln"]
        if isinstance(theirs, float) and isinstance(ours, float):
            return f"{theirs / ours:>{width}.2f}"
        return " " * width

    figures = [value for peer in peers if isinstance(value := row.get(peer), float)]
    cells = "".join(cell(peer, 19) + ratio(row.get(peer), 7) for peer in peers)
    return f"{name:<16}{cell('kiln', 11)}{cells}{ratio(min(figures, default=None), 13)}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="workloads or twins; 'twins' is all twins (default: workloads that suit the device)",
    )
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
    parser.add_argument("--time-limit", type=float, default=600, help="seconds for each process")
    parser.add_argument(
        "--memory", action="store_true", help="compare peak memory, and time a process's start"
    )
    parser.add_argument("--json", action="store_true", help="print JSON lines, not a table")
    twins = parser.add_argument_group("twins")
    twins.add_argument("--size", choices=["small", "large"], help="default: small on the CPU")
    twins.add_argument("--precision", choices=list(TOLERANCES), help="default: the twin's own")
    twins.add_argument("--cycles", type=int, default=1, help="to time where sizes change")
    checks = twins.add_mutually_exclusive_group()
    checks.add_argument("--no-check", action="store_true", help="do not compare the losses")
    checks.add_argument(
        "--check-only", action="store_true", help="only compare losses, at --size and --precision"
    )
    arguments = parser.parse_args()
    if arguments.turns < 1 or arguments.cycles < 1:
        parser.error("--turns and --cycles must be at least 1")
    if not 0 < arguments.time_limit < math.inf:
        parser.error("--time-limit must be positive")
    return arguments


def compare(arguments: argparse.Namespace) -> list[str]:
    """Prints each row as soon as it is known, and gives the names of those that went wrong."""
    comparison, wrong = Comparison(arguments), []
    names, unit = comparison.names(), "MiB" if arguments.memory else "ms"
    if arguments.check_only:
        if others := [name for name in names if name not in comparison.twins]:
            sys.exit(f"compare.py: only twins have a check of losses, not {others[0]}")
        return [name for name in names if not comparison.losses_agree(name)]
    if not arguments.json:
        print(heading(comparison.peers, unit), flush=True)
    for name in names:
        is_sound = (
            arguments.no_check or name not in comparison.twins or comparison.losses_agree(name)
        )
        row: Row = comparison.row(name) if is_sound else {"kiln": "bad check"}
        if isinstance(row["kiln"], str):
            wrong.append(name)
        as_json = json.dumps({"workload": name, "unit": unit, **row})
        print(as_json if arguments.json else table_line(name, row, comparison.peers), flush=True)
    if arguments.memory and not arguments.json:
        print(f"A process with two steps of mnist takes {comparison.start_ms():.0f} ms.")
    return wrong


def main() -> None:
    arguments = parse_arguments()
    if not arguments.kiln_bench.is_file():
        sys.exit(f"compare.py: {arguments.kiln_bench} is missing; run make build")
    if importlib.util.find_spec("torch") is None:
        sys.exit(f"compare.py: {sys.executable} has no torch; install it or use another Python")
    try:
        wrong = compare(arguments)
    except RunError as error:
        sys.exit(f"compare.py: {arguments.kiln_bench} {error}")
    if wrong:
        sys.exit(f"compare.py: FAILED: {' '.join(wrong)}")


if __name__ == "__main__":
    main()
