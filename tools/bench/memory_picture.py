#!/usr/bin/env python3
"""Draws the README's picture of memory by method, from the JSON of `heft measure` on the CPU:

heft measure --model smollm2-135m --batch-size 1 --seq-len 128 --steps 1 --json |
    tools/bench/memory_picture.py > docs/memory-by-method.svg
"""

import json
import sys

from common import MIB, Json, cpu_name
from svg import BARS_TOP, MARGIN, ROW, legend, picture, stack, text

COLOURS = {  # those of report.html
    "weights": "#0a67a8",
    "master weights": "#8fcdf2",
    "gradients": "#9e2a3c",
    "optimizer": "#3db795",
    "activations, workspace": "#ef9a10",
    "program": "#b4bac4",
}
REGIONS = ("weights", "master", "gradients", "optimizer", "arena")  # in the order of COLOURS
BARS_LEFT, BARS_WIDTH = 68, 500


def bar(run: Json, y: int, scale: float) -> list[str]:
    """Each region is as long as its resident pages, and the rest of the process's peak is the program."""
    memory = run["memory"]
    sizes = [memory["measured_regions"][region] for region in REGIONS]
    widths = [size * scale for size in (*sizes, memory["measured"] - sum(sizes))]
    x = BARS_LEFT + sum(widths)
    peak = f"{memory['measured'] / MIB:,.0f} MiB"
    predicted = f"predicted {memory['predicted'] / MIB:,.0f}"
    return [
        text(MARGIN, y + 15, run["method"], 13),
        *stack(BARS_LEFT, y, widths, COLOURS),
        text(x + 6, y + 15, peak, 13),
        text(x + 16 + 7.2 * len(peak), y + 15, predicted, soft=True),
    ]


def draw(runs: list[Json]) -> str:
    options = runs[0]["options"]
    title = f"Peak memory of training {options['model']}, as the operating system measured it"
    command = " ".join(f"--{name} {options[name]}" for name in ("model", "batch-size", "seq-len", "steps"))
    scale = BARS_WIDTH / max(run["memory"]["measured"] for run in runs)
    bars = [mark for index, run in enumerate(runs) for mark in bar(run, BARS_TOP + ROW * index, scale)]
    notes = [f"heft measure {command}", f"{cpu_name()}: {runs[0]['device']}"]
    return picture(title, [*legend(COLOURS), *bars], BARS_TOP + ROW * len(runs), notes)


def main() -> None:
    runs = json.load(sys.stdin)["runs"]
    for run in runs:
        if "error" in run:
            sys.exit(f"{run['method']} did not finish: {run['error']}")
    print(draw(runs), end="")


if __name__ == "__main__":
    main()
