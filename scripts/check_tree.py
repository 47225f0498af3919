#!/usr/bin/env python3
"""Checks that the tree stays easy to find one's way in: no folder is a heap, no name means two
structs, and each source file opens by saying what it is for."""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAX_SOURCES = 25
SOURCES = {".c", ".cpp", ".cu", ".wgsl", ".py", ".sh"}
COMMENTS = {".py": ('"""',), ".sh": ("#",), ".cmake": ("#",)} | dict.fromkeys(
    (".c", ".h", ".cpp", ".cu", ".wgsl"), ("/*", "//")
)
STRUCT = re.compile(r"\b(?:struct|union)\s+(\w+)\s*\{")
LIBRARY = ("src", "include", "cli")


def tracked_files() -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True)
    return [path for path in map(Path, listed.stdout.splitlines()) if (ROOT / path).is_file()]


def text_of(path: Path) -> str:
    return (ROOT / path).read_text(encoding="utf-8")


def heaps(files: list[Path]) -> Iterator[str]:
    folders = [path.parent for path in files if path.suffix in SOURCES]
    for folder in sorted(set(folders)):
        if (count := folders.count(folder)) > MAX_SOURCES:
            yield f"{folder}: {count} sources are more than {MAX_SOURCES}; split it by subject"


def shared_struct_names(files: list[Path]) -> Iterator[str]:
    """One file may define a struct twice, for different systems."""
    places: dict[str, set[str]] = defaultdict(set)
    for path in files:
        if path.suffix in {".c", ".h"} and path.parts[0] in LIBRARY:
            for name in STRUCT.findall(text_of(path)):
                places[name].add(path.as_posix())
    for name, paths in sorted(places.items()):
        if len(paths) > 1:
            yield f"struct {name} is defined in {' and '.join(sorted(paths))}; rename one"


def missing_openings(files: list[Path]) -> Iterator[str]:
    for path in files:
        if path.suffix not in COMMENTS:
            continue
        text = re.sub(r"\A#!.*\n", "", text_of(path))
        if text and not text.startswith(COMMENTS[path.suffix]):
            yield f"{path}: open with a comment that says what the file is for"


if __name__ == "__main__":
    tree = tracked_files()
    sys.exit("\n".join([*heaps(tree), *shared_struct_names(tree), *missing_openings(tree)]) or None)
