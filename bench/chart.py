#!/usr/bin/env python3
"""Draws docs/images/speed.svg from the tables of docs/performance.md."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
PANELS = {"Two CPU cores": "Two CPU cores", "CUDA": "NVIDIA H200", "CUDA on an H100": "NVIDIA H100"}
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP = 400, 115, 230, 22, 60
LEAST, MOST = 0.8, 6


def ratios_under(heading: str, page: str) -> list[tuple[str, str]]:
    """Each workload of the section, with the last cell of its row: the ratio to the best peer."""
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `([\w-]+)` \| [\d.]+ \|.* ([\d.]+) \|$", section, re.MULTILINE)


def position(ratio: float) -> int:
    return LABEL_WIDTH + round(
        BAR_WIDTH * math.log(min(ratio, MOST) / LEAST) / math.log(MOST / LEAST)
    )


def panel(title: str, rows: list[tuple[str, str]]) -> list[str]:
    even = position(1)
    shapes = [f'<text x="{even}" y="{TOP - 10}" font-weight="bold">{title}</text>']
    for i, (name, ratio) in enumerate(rows):
        y, end = TOP + i * ROW_HEIGHT, position(float(ratio))
        shapes += [
            f'<text x="{LABEL_WIDTH}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<path d="M{even} {y + 8}H{end}" stroke="#c8551b" stroke-width="16"/>',
            f'<text x="{max(even, end) + 5}" y="{y + 13}">{ratio}</text>',
        ]
    return [*shapes, f'<path d="M{even} {TOP - 3}v{len(rows) * ROW_HEIGHT}" stroke="#555"/>']


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    tables = {title: ratios_under(heading, page) for heading, title in PANELS.items()}
    width = PANEL_WIDTH * len(tables)
    height = TOP + ROW_HEIGHT * max(map(len, tables.values())) + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"',
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-size="15">Times as fast as the best peer (log scale)</text>',
    ]
    for i, (title, rows) in enumerate(tables.items()):
        lines += [f'<g transform="translate({i * PANEL_WIDTH})">', *panel(title, rows), "</g>"]
    (DOCS / "images/speed.svg").write_text("\n".join([*lines, "</svg>\n"]))


if __name__ == "__main__":
    main()
