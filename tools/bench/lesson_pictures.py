#!/usr/bin/env python3
"""Draws two pictures of docs/memory.md. The second takes the JSON of the command in its step 5.

tools/bench/lesson_pictures.py block > docs/activations-of-a-block.svg
heft measure ... --json | tools/bench/lesson_pictures.py sweep > docs/memory-by-length.svg
"""

import argparse
import json
import math
import sys

from common import MIB, Json, cpu_name
from svg import BAR, BARS_TOP, MARGIN, ROW, WIDTH, box, legend, picture, rule, text

HIDDEN, KEYS, MLP = 576, 192, 1536  # SmolLM2-135M's widths
KEPT, AGAIN = "kept for the backward pass", "freed, and computed again"
FATES = {KEPT: "#ef9a10", AGAIN: "#b4bac4"}
BLOCK = [
    ("the block's input", "h", HIDDEN, KEPT),
    ("RMSNorm", "h", HIDDEN, AGAIN),
    ("queries, keys and values", "h + 2k", HIDDEN + 2 * KEYS, KEPT),
    ("attention's output", "h", HIDDEN, KEPT),
    ("projected, plus the input", "h", HIDDEN, KEPT),
    ("RMSNorm", "h", HIDDEN, AGAIN),
    ("the MLP's gate and up", "2m", 2 * MLP, KEPT),
    ("SiLU(gate) \xd7 up", "m", MLP, AGAIN),
]
BLOCK_LEFT, BLOCK_WIDTH = 190, 460

SERIES = ["#2b8fdb", "#e0590b", "#3db795", "#c05bc4", "#8a8a00"]
LEFT, RIGHT, TOP, BOTTOM, TICKS = 84, WIDTH - 96, 76, 296, 5


def block() -> str:
    marks, y, scale = legend(FATES), BARS_TOP, BLOCK_WIDTH / (2 * MLP)
    for name, formula, width, fate in BLOCK:
        marks += [text(MARGIN, y + 15, name, 13), box(BLOCK_LEFT, y, width * scale, BAR, FATES[fate])]
        marks += [text(BLOCK_LEFT + width * scale + 6, y + 15, f"{formula} = {width:,}", 13)]
        y += ROW
    kept = sum(width for _, _, width, fate in BLOCK if fate == KEPT)
    note = f"Kept: 4h + 2k + 2m = {kept:,} numbers. The block's output is the next one's input."
    return picture("The numbers that one block of SmolLM2-135M computes for each token", marks, y, [note])


def ticks(most: float) -> range:
    """From 0 to at least `most`, by a power of two."""
    step = 2 ** max(math.ceil(math.log2(most / TICKS)), 0)
    return range(0, math.ceil(most / step) * step + 1, step)


def sweep(runs: list[Json]) -> str:
    across = ticks(max(run["seq-len"] for run in runs))
    up = ticks(max(run["memory"]["predicted"] for run in runs) / MIB)

    def at(tokens: float, mebibytes: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * tokens / across[-1], BOTTOM - (BOTTOM - TOP) * mebibytes / up[-1]

    colours = dict(zip(dict.fromkeys(run["method"] for run in runs), SERIES, strict=False))
    marks = [*legend(colours), text((LEFT + RIGHT) / 2, BOTTOM + 38, "tokens", anchor="middle")]
    for size in up:
        y = at(0, size)[1]
        marks += [rule(LEFT, y, RIGHT, y), text(LEFT - 8, y + 4, f"{size:,} MiB", soft=True, anchor="end")]
    marks += [text(at(tick, 0)[0], BOTTOM + 20, f"{tick:,}", soft=True, anchor="middle") for tick in across]
    for method, colour in colours.items():
        own = sorted((run for run in runs if run["method"] == method), key=lambda run: int(run["seq-len"]))
        line, dots = (
            [at(run["seq-len"], run["memory"][key] / MIB) for run in own] for key in ("predicted", "measured")
        )
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in line)
        marks += [f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>']
        marks += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colour}"/>' for x, y in dots]
        peak = f"{own[-1]['memory']['measured'] / MIB:,.0f} MiB"
        marks += [text(dots[-1][0] + 10, dots[-1][1] + 4, peak, 13)]
    note = f"Lines are predicted and dots measured. {cpu_name()}: {runs[0]['device']}"
    return picture(
        f"Peak memory of training {runs[0]['options']['model']}, by length", marks, BOTTOM + 48, [note]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", choices=["block", "sweep"])
    print(block() if parser.parse_args().picture == "block" else sweep(json.load(sys.stdin)["runs"]), end="")


if __name__ == "__main__":
    main()
