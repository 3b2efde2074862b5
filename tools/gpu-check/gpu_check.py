"""Builds heft for the GPU here, checks it on that card, and writes one results file.

A part that fails or runs out of time does not stop the rest, and makes the exit status 1. With --only,
each part but the build ends within 10 minutes.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import part_benchmark
import part_budgets
import part_build
import part_fp8
import part_kernels
import part_machine
import part_memory
import part_published
import part_ranks
import part_sanitizer
import part_slopes
import part_training
from harness import ROOT, Failed, Harness, Results, Skipped


class Part(NamedTuple):
    name: str
    check: Callable[[Harness], None]
    seconds: int  # its share of the time; it may also use what the parts before it left


PARTS = [
    Part("build", part_build.check, 110),
    Part("machine", part_machine.check, 10),
    Part("kernels", part_kernels.check, 40),
    Part("training", part_training.check, 60),
    Part("memory", part_memory.check, 110),
    Part("fp8", part_fp8.check, 180),
    Part("decoders", part_benchmark.check_decoders, 480),
    Part("classifiers", part_benchmark.check_classifiers, 300),
    Part("published", part_published.check, 240),
    Part("sanitizer", part_sanitizer.check, 70),
    Part("slopes", part_slopes.check, 240),
    Part("ranks", part_ranks.check, 180),
    Part("budgets", part_budgets.check, 570),
]


def locate(program: str) -> str:
    """Parts run in a folder of their own. Links are kept, since a virtual environment depends on them."""
    return os.path.abspath(program) if os.sep in program else program


def parse_options() -> argparse.Namespace:
    names = [part.name for part in PARTS]
    parser = argparse.ArgumentParser(prog="tools/gpu-check.sh", description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda", help="the card, such as cuda:1")
    add("--simulator", action="store_true", help="use no card: run at tiny sizes on the CUDA simulator")
    add("--results", type=Path, help="default: out/gpu-check.txt, or out/gpu-check-PART.txt with --only")
    add("--only", nargs="+", choices=names, default=names, metavar="PART", help=f"of {', '.join(names)}")
    add("--skip", nargs="+", choices=names, default=[], metavar="PART", help="all but these")
    add("--python", default=sys.executable, type=locate, help="a Python with PyTorch, for the benchmark")
    add("--patience", type=float, default=1, metavar="FACTOR", help="multiplies the time limits")
    options = parser.parse_args()
    named = [] if options.only == names else options.only
    options.results = options.results or ROOT / "out" / f"{'-'.join(['gpu-check', *named])}.txt"
    return options


def run_part(part: Part, harness: Harness) -> str:
    """Returns the verdict."""
    results = harness.results
    before = results.verdicts.copy()
    try:
        part.check(harness)
    except Skipped as reason:
        results.record("skipped", str(reason))
    except Failed as reason:
        results.record("FAILED", str(reason))
    except Exception:
        results.record("FAILED", traceback.format_exc())
    added = results.verdicts - before
    if added["FAILED"]:
        return "FAILED"
    if added["skipped"]:
        return "passed in part" if added["ok"] else "skipped"
    return "passed"


def run_parts(options: argparse.Namespace, results: Results) -> list[str]:
    """Returns a line of summary for each part."""
    build = ROOT / os.environ.get("HEFT_BUILD_DIR", "build-gpu-check")
    start = time.monotonic()
    allotted = 0.0
    summary = []
    for part in PARTS:
        if part.name in options.skip or part.name not in options.only:
            summary.append(f"{part.name:<13}skipped, as asked")
            continue
        if part.name != "build" and not (build / "heft").exists():
            results.verdicts["FAILED"] += 1
            summary.append(f"{part.name:<13}not run, since there is no {build / 'heft'}; run the build part")
            continue
        results.write(f"\n== {part.name}")
        share = part.seconds * options.patience
        allotted += share
        began = time.monotonic()
        deadline = max(start + allotted, began + share)
        with tempfile.TemporaryDirectory(prefix="heft-gpu-check-") as scratch:
            harness = Harness(
                results, build, Path(scratch), options.device, options.simulator, options.python, deadline
            )
            verdict = run_part(part, harness)
        summary.append(f"{part.name:<13}{verdict:<16}{time.monotonic() - began:4.0f} s")
    return summary


def main() -> None:
    options = parse_options()
    try:
        options.results.parent.mkdir(parents=True, exist_ok=True)
        file = options.results.open("w", encoding="utf-8")
    except OSError as error:
        sys.exit(f"{options.results}: cannot write it: {error.strerror}; give another --results")
    with file:
        results = Results(file, "[simulated] " if options.simulator else "")
        where = "the CUDA SIMULATOR: no GPU ran any of this" if options.simulator else options.device
        results.write(f"heft's GPU check, {time.strftime('%Y-%m-%d %H:%M %Z')}, on {where}")
        summary = run_parts(options, results)
        failed = results.verdicts["FAILED"] > 0
        passed = "Passed in part" if any("skipped" in line for line in summary) else "Passed"
        results.write("\n".join(["", f"== {'FAILED' if failed else passed} on {where}", *summary]))
    print(f"\nThe results are in {options.results}")
    sys.exit(failed)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
