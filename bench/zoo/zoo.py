#!/usr/bin/env python3
"""Runs real ONNX models in Kiln and in ONNX Runtime on the CPU, and prints Markdown tables.

Run it with a Python that has the packages of requirements.txt. Models are fetched or exported on
first use. Each side runs in a process of its own, and a cell is "Kiln / ONNX Runtime". Memory is
how much the peak resident size grew. The exit status is 1 if a model fails or disagrees.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from agreement import worst_error
from cache import prepare
from catalog import MODELS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
COLUMNS = {
    "load_ms": "Load, ms",
    "first_ms": "First run, ms",
    "steady_ms": "Steady, ms",
    "unseen_ms": "New shapes, ms",
    "peak_mib": "Memory, MiB",
}
TIME_LIMIT = 300

Figures = dict[str, float]


@dataclass(frozen=True)
class Result:
    ours: Figures
    theirs: Figures
    error: float

    def ratio(self, column: str) -> float | None:
        """Above 1 where Kiln is better. A model of fixed sizes has no time on new shapes."""
        return self.theirs[column] / self.ours[column] if self.ours[column] else None


def figures_of(command: list[str], outputs: Path, threads: int) -> Figures:
    outputs.mkdir(exist_ok=True)
    environment = {**os.environ, "KILN_DEVICE": "cpu", "KILN_THREADS": str(threads)}
    done = subprocess.run(
        [*command, outputs], env=environment, stdout=subprocess.PIPE, timeout=TIME_LIMIT, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def best_of(turns: list[Figures]) -> Figures:
    return {column: min(turn[column] for turn in turns) for column in COLUMNS}


def measure(name: str, threads: int, options: argparse.Namespace) -> Result:
    arguments = [str(options.cache / name), str(options.seconds)]
    kiln = [str(options.kiln_zoo), *arguments]
    peer = [sys.executable, str(HERE / "ort_side.py"), str(threads), *arguments]
    with tempfile.TemporaryDirectory() as work:
        ours, theirs = Path(work, "kiln"), Path(work, "peer")
        turns = [
            (figures_of(kiln, ours, threads), figures_of(peer, theirs, threads))
            for _ in range(options.turns)
        ]
        error = worst_error(ours, theirs, MODELS[name].compared)
    return Result(best_of([turn[0] for turn in turns]), best_of([turn[1] for turn in turns]), error)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def shown(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}"


def print_result(name: str, result: Result, agrees: bool) -> None:
    cells = [
        f"{shown(result.ours[column])} / {shown(result.theirs[column])}"
        if result.ratio(column)
        else ""
        for column in COLUMNS
    ]
    error = f"{result.error:.0e}{'' if agrees else ' DISAGREES'}"
    print_row(name, error, *cells, f"{result.ratio('steady_ms'):.2f}")


def print_means(title: str, results: list[Result]) -> None:
    ratios = [[ratio for r in results if (ratio := r.ratio(column))] for column in COLUMNS]
    cells = [f"{statistics.geometric_mean(some):.2f}" if some else "" for some in ratios]
    if results:
        print_row(f"**Geometric mean of {len(results)} ratios, {title}**", "", *cells, "")


def print_table(names: list[str], threads: int, options: argparse.Namespace) -> bool:
    """Whether every model ran and agreed."""
    print(f"\nThreads: {threads}\n")
    print_row("Model", "Error", *COLUMNS.values(), "Steady ratio")
    print("|---" * (len(COLUMNS) + 3) + "|")
    results, is_right = {}, True
    for name in names:
        try:
            results[name] = measure(name, threads, options)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            print_row(name, f"FAILED in {Path(error.cmd[0]).name}")
            is_right = False
            continue
        agrees = results[name].error <= MODELS[name].tolerance
        print_result(name, results[name], agrees)
        is_right &= agrees
    print_means("f32", [r for name, r in results.items() if MODELS[name].precision == "f32"])
    print_means("others", [r for name, r in results.items() if MODELS[name].precision != "f32"])
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only names that match")
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "zoo")
    parser.add_argument("--kiln-zoo", type=Path, default=ROOT / "build" / "kiln-zoo")
    parser.add_argument("--threads", type=int, nargs="+", help="default: 1, and all")
    parser.add_argument("--seconds", type=float, default=0.4, help="of the steady runs")
    parser.add_argument("--turns", type=int, default=1, help="of which the best counts")
    parser.add_argument("--list", action="store_true", help="only say where each model is from")
    options = parser.parse_args()
    names = [name for name in MODELS if re.search(options.pattern, name)]
    if not names:
        parser.error(f"no model matches {options.pattern}")
    if options.list:
        print("\n".join(f"{name:24}{MODELS[name].origin}" for name in names))
        return
    if not options.kiln_zoo.exists():
        parser.error(f"there is no {options.kiln_zoo}: run make first")
    for name in names:
        prepare(name, options.cache)
    counts = options.threads or sorted({1, len(os.sched_getaffinity(0))})
    outcomes = [print_table(names, threads, options) for threads in counts]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
