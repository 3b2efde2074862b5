#!/usr/bin/env python3
"""Draws the README's picture of memory by method, from the JSON of `heft measure` on the CPU:

heft measure --model smollm2-135m --batch-size 1 --seq-len 128 --steps 1 --json |
    tools/bench/memory_picture.py > docs/memory-by-method.svg
"""

import json
import sys
from html import escape

from common import MIB, Json, cpu_name

COLOURS = {  # those of report.html
    "weights": "#0a67a8",
    "master weights": "#8fcdf2",
    "gradients": "#9e2a3c",
    "optimizer": "#3db795",
    "activations, workspace": "#ef9a10",
    "program": "#b4bac4",
}
REGIONS = ("weights", "master", "gradients", "optimizer", "arena")  # in the order of COLOURS
PAPER, INK, SOFT, RULE = "#ffffff", "#1a1d23", "#545b68", "#d9dde3"
DARK_STYLE = (
    "@media (prefers-color-scheme: dark) { .paper { fill: #14161a; stroke: #363b45 } "
    ".ink { fill: #eceef2 } .soft { fill: #a9b0bc } }"
)
WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH, BARS_TOP, ROW, BAR = 760, 16, 68, 500, 68, 27, 20
LETTER_WIDTH = 6.8  # generous for the legend, whatever the reader's font


def text(x: float, y: float, content: str, size: int = 12, soft: bool = False) -> str:
    colour = f'class="soft" fill="{SOFT}"' if soft else f'class="ink" fill="{INK}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" {colour}>{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def legend(y: int) -> list[str]:
    marks, x = [], float(MARGIN)
    for name, colour in COLOURS.items():
        marks += [box(x, y - 10, 11, 11, colour), text(x + 15, y, name)]
        x += 32 + LETTER_WIDTH * len(name)
    return marks


def bar(run: Json, y: int, scale: float) -> list[str]:
    """Each region is as long as its resident pages, and the rest of the process's peak is the program."""
    memory = run["memory"]
    sizes = [memory["measured_regions"][region] for region in REGIONS]
    marks, x = [text(MARGIN, y + 15, run["method"], 13)], float(BARS_LEFT)
    for size, colour in zip([*sizes, memory["measured"] - sum(sizes)], COLOURS.values(), strict=True):
        marks += [box(x, y, size * scale, BAR, colour)] if size else []
        x += size * scale
    peak = f"{memory['measured'] / MIB:,.0f} MiB"
    predicted = f"predicted {memory['predicted'] / MIB:,.0f}"
    return [
        *marks,
        text(x + 6, y + 15, peak, 13),
        text(x + 16 + 7.2 * len(peak), y + 15, predicted, soft=True),
    ]


def draw(runs: list[Json]) -> str:
    options = runs[0]["options"]
    title = f"Peak memory of training {options['model']}, as the operating system measured it"
    command = " ".join(f"--{name} {options[name]}" for name in ("model", "batch-size", "seq-len", "steps"))
    scale = BARS_WIDTH / max(run["memory"]["measured"] for run in runs)
    bottom = BARS_TOP + ROW * len(runs)
    height = bottom + 42
    marks = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" role="img">',
        f"<title>{escape(title)}</title><style>{DARK_STYLE}</style>",
        f'<rect class="paper" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" '
        f'fill="{PAPER}" stroke="{RULE}"/>',
        text(MARGIN, 28, title, 15),
        *legend(53),
        *(mark for index, run in enumerate(runs) for mark in bar(run, BARS_TOP + ROW * index, scale)),
        text(MARGIN, bottom + 13, f"heft measure {command}", soft=True),
        text(MARGIN, bottom + 30, f"{cpu_name()}: {runs[0]['device']}", soft=True),
        "</svg>",
    ]
    return "\n".join(marks)


def main() -> None:
    runs = json.load(sys.stdin)["runs"]
    for run in runs:
        if "error" in run:
            sys.exit(f"{run['method']} did not finish: {run['error']}")
    print(draw(runs))


if __name__ == "__main__":
    main()
