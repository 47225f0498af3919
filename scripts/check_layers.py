#!/usr/bin/env python3
"""Checks that each folder of src/ includes only itself and the folders before it in LAYERS."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = [
    "base",
    "kernel",
    "backend",
    "graph",
    "compile",
    "runtime",
    "tensor",
    "ops",
    "autodiff",
    "nn",
    "optim",
    "store",
    "data",
    "onnx",
    "distributed",
    "train",
]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def includes(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            yield number, match[1]


def faults(path: Path, forbidden: list[str]) -> Iterator[str]:
    for number, name in includes(path):
        if ".." in name.split("/"):
            yield f"{path.relative_to(ROOT)}:{number}: name {name} from src/, without .."
        elif name.partition("/")[0] in forbidden:
            yield f"{path.relative_to(ROOT)}:{number}: {name} belongs to a later layer"


def all_faults() -> Iterator[str]:
    for path in sorted((ROOT / "include").rglob("*.h")):
        yield from faults(path, LAYERS)
    for path in sorted((ROOT / "src").rglob("*")):
        if path.suffix not in {".c", ".h", ".inc"}:
            continue
        layer = path.relative_to(ROOT / "src").parts[0]
        if layer in LAYERS:
            yield from faults(path, LAYERS[LAYERS.index(layer) + 1 :])
        else:
            yield f"{path.relative_to(ROOT)}: its folder is not in LAYERS"


if __name__ == "__main__":
    sys.exit("\n".join(all_faults()) or None)
