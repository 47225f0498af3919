#!/usr/bin/env python3
"""Checks the public headers against tests/api/record.txt.

A line is a function, a field with its position, a constant or a macro. --update records new lines,
and drops those that are gone if the newest section of CHANGELOG.md names them.
scripts/check_api.sh checks that the libraries export exactly these functions.
"""

import re
import sys
from collections.abc import Iterator

from headers import HEADERS, Api, read_api

RECORD = HEADERS.parents[1] / "tests" / "api" / "record.txt"
CHANGELOG = HEADERS.parents[1] / "CHANGELOG.md"


def lines_of(api: Api) -> Iterator[str]:
    for name, function in api.functions.items():
        yield f"function {name}: {function.spelling('')}"
    for name, function in api.callbacks.items():
        yield f"callback {name}: {function.spelling('(*)')}"
    for name, fields in api.structs.items():
        for position, field in enumerate(fields):
            length = f"[{field.length}]" if field.length else ""
            yield f"struct {name} {position:02}: {field.type} {field.name}{length}"
    for name, constants in api.enums.items():
        yield from (f"enum {name}: {key} = {value}" for key, value in constants.items())
    for name, number in api.macros.items():
        yield f"macro {name}" + ("" if number is None else f" = {number}")


def is_announced(line: str) -> bool:
    """Whether the newest section names the line's function, type or macro."""
    newest = CHANGELOG.read_text().split("\n## ")[1]
    return re.split("[ :]", line)[1] in re.findall(r"\w+", newest)


def main() -> int:
    declared, recorded = set(lines_of(read_api())), set(RECORD.read_text().splitlines())
    if sys.argv[1:] == ["--update"]:
        recorded = declared | {line for line in recorded - declared if not is_announced(line)}
        RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded)))
    for line in sorted(recorded - declared):
        print(
            f"gone or changed; put its upgrade step in CHANGELOG.md, then --update: {line}",
            file=sys.stderr,
        )
    for line in sorted(declared - recorded):
        print(f"not recorded; run scripts/api_record.py --update: {line}", file=sys.stderr)
    return 0 if declared == recorded else 1


if __name__ == "__main__":
    sys.exit(main())
