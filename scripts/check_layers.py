#!/usr/bin/env python3
"""Checks that each folder of src/ includes only itself and the folders before it in LAYERS, and
that the core reaches the operating system only through src/base/system/."""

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
    "io",
    "config",
    "weights",
    "hub",
    "data",
    "onnx",
    "distributed",
    "train",
]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')

CORE = LAYERS[: LAYERS.index("optim") + 1]
SYSTEM_LAYER = ("src/base/system/", "src/base/threads.h", "src/base/memory.c")
SYSTEM_HEADER = re.compile(
    r"(sys|linux|mach)/.*|(dirent|dlfcn|fcntl|malloc|poll|pthread|sched|semaphore|signal|strings"
    r"|threads|time|unistd|windows)\.h"
)
SYSTEM_USE = re.compile(
    r"(?<![\w.>])(pthread_\w+|PTHREAD_\w+|_Thread_local|PATH_MAX|(?:malloc|calloc|realloc|free"
    r"|aligned_alloc|posix_memalign|strn?dup|v?asprintf|open_memstream|fopen|freopen|tmpfile"
    r"|realpath|setenv|flockfile)(?=\())"
)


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


def system_faults(path: Path) -> Iterator[str]:
    shown = path.relative_to(ROOT).as_posix()
    if shown.startswith(SYSTEM_LAYER):
        return
    uses = [(number, name) for number, name in includes(path) if SYSTEM_HEADER.fullmatch(name)]
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        uses += [(number, name) for name in SYSTEM_USE.findall(line)]
    for number, name in uses:
        yield f"{shown}:{number}: instead of {name}, use base/system.h, threads.h or memory.h"


def all_faults() -> Iterator[str]:
    for path in sorted((ROOT / "include").rglob("*.h")):
        yield from faults(path, LAYERS)
    for path in sorted((ROOT / "src").rglob("*")):
        if path.suffix not in {".c", ".h", ".inc"}:
            continue
        layer = path.relative_to(ROOT / "src").parts[0]
        if layer in CORE:
            yield from system_faults(path)
        if layer in LAYERS:
            yield from faults(path, LAYERS[LAYERS.index(layer) + 1 :])
        else:
            yield f"{path.relative_to(ROOT)}: its folder is not in LAYERS"


if __name__ == "__main__":
    sys.exit("\n".join(all_faults()) or None)
