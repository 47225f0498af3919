#!/usr/bin/env python3
"""Checks what the manual points to, and what points to it: the relative links and anchors of each
Markdown file, the repository paths that it gives as code, and the pages that sources name."""

import fnmatch
import posixpath
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("bench", "cli", "cmake", "docs", "examples", "include", "scripts", "src", "tests", ".ci")

FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
INDENTED = re.compile(r"^ {4}[^`\n]*$", re.MULTILINE)
CODE = re.compile(r"`[^`]+`")
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")
EXTERNAL = re.compile(r"[a-z][a-z0-9+.-]*:")
HEADING = re.compile(r"^#+ +(.*)", re.MULTILINE)
REPOSITORY_PATH = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, FOLDERS))})/[\w./*-]*")
PLACEHOLDER = re.compile(r"(?<![A-Z])(NAME|AREA)(?![A-Z])")
PAGE = re.compile(r"(?<![\w-])docs/[\w./-]+\.md(?:#[\w-]+)?")


@cache
def files() -> frozenset[str]:
    """Those that a checkout would have once the work in progress is committed."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, encoding="utf-8").split("\0")
    return frozenset(name for name in names if (ROOT / name).is_file())


@cache
def files_and_folders() -> frozenset[str]:
    return files() | {folder.as_posix() for name in files() for folder in Path(name).parents}


def read(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8", errors="replace")


def without(pattern: re.Pattern[str], text: str) -> str:
    """Blanks the matches, and keeps every other character on its line."""
    return pattern.sub(lambda match: re.sub(r".", " ", match[0]), text)


@cache
def anchors(page: str) -> frozenset[str]:
    """As GitHub makes them: a repeated heading gets -1, -2 and so on."""
    headings = HEADING.findall(without(FENCED, read(page)))
    slugs = Counter(
        re.sub(r"[^\w -]", "", LINK.sub("", heading).strip().lower()).replace(" ", "-")
        for heading in headings
    )
    return frozenset(
        f"{slug}-{i}" if i else slug for slug, count in slugs.items() for i in range(count)
    )


def target_fault(folder: str, target: str, own_name: str) -> str | None:
    path, _, anchor = unquote(target).partition("#")
    name = posixpath.normpath(posixpath.join(folder, path)) if path else own_name
    if name not in files_and_folders():
        return f"{target}: there is no {name}"
    if anchor and name.endswith(".md") and anchor not in anchors(name):
        return f"{target}: {name} has no such heading"
    return None


def markdown_faults(name: str, text: str) -> Iterator[tuple[int, str]]:
    prose = without(FENCED, text)
    for link in LINK.finditer(without(CODE, prose)):
        if EXTERNAL.match(link[1]):
            continue
        if fault := target_fault(posixpath.dirname(name), link[1], name):
            yield link.start(), fault
    for code in [*CODE.finditer(prose), *INDENTED.finditer(prose), *FENCED.finditer(text)]:
        for path in REPOSITORY_PATH.finditer(code[0]):
            pattern = path[0].rstrip("./")
            if not PLACEHOLDER.search(pattern) and not fnmatch.filter(files_and_folders(), pattern):
                yield code.start() + path.start(), f"there is no {pattern}"


def source_faults(name: str, text: str) -> Iterator[tuple[int, str]]:
    for mention in PAGE.finditer(text):
        if fault := target_fault("", mention[0], name):
            yield mention.start(), fault


def all_faults() -> Iterator[str]:
    for name in sorted(files()):
        text = read(name)
        check = markdown_faults if name.endswith(".md") else source_faults
        for offset, fault in sorted(check(name, text)):
            line = text.count("\n", 0, offset) + 1
            yield f"{name}:{line}: {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(all_faults()) or None)
