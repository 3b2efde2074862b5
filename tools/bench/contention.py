#!/usr/bin/env python3
"""Times heft's default threads against one thread on busy cores, and against another build on idle ones.

    tools/bench/contention.py --before OLD_BUILD/heft

Run it on an idle machine: it starts the load itself. The two sides of a ratio take turns, and each figure is
the median of the rounds' ratios of speed, over whole commands. It fails if one is under its target.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
BUSY_TARGET, IDLE_TARGET = 0.9, 0.97
LOADS = ("idle", "1", "2", "4", "8", "pair")  # a number counts busy processes for each two cores

Options = dict[str, object]


class Work(NamedTuple):
    command: str  # or "library", which trains through libheft
    options: Options


def workloads(folder: Path, model: str) -> dict[str, Work]:
    """Each takes a second or two. The small ones have thousands of short parallel loops in a second."""
    data = folder / "texts.jsonl"
    rows = ({"text": " ".join(str(row * i) for i in range(64))[:62]} for row in range(64))
    data.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    small: Options = {"model": "tiny", "from-scratch": "true", "data": data, "seq-len": 64, "steps": 40}
    large: Options = {"model": model, "data": data, "seq-len": 64, "steps": 2}
    prompt: Options = {"prompt": "Once upon a time", "raw": "true"}
    return {
        "train-small": Work("train", small),
        "train-large": Work("train", large),
        "generate-small": Work("generate", prompt | {"model": folder / "small", "max-tokens": 1000}),
        "generate-large": Work("generate", prompt | {"model": model, "max-tokens": 48}),
        "library-small": Work("library", small),
        "library-large": Work("library", large),
    }


def train_through_library(library: str, options: Options) -> None:
    heft = ctypes.CDLL(library)
    heft.heft_create.restype, heft.heft_message.restype = ctypes.c_void_p, ctypes.c_char_p
    heft.heft_steps_left.restype = ctypes.c_int64
    run = ctypes.c_void_p(heft.heft_create())

    def check(status: int) -> None:
        if status != 0:
            sys.exit(heft.heft_message(run).decode())

    for name, value in options.items():
        check(heft.heft_set(run, name.encode(), str(value).encode()))
    check(heft.heft_start(run))
    while heft.heft_steps_left(run) > 0:
        check(heft.heft_step(run))


def seconds(heft: Path, work: Work, **more: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        out: Options = {} if work.command == "generate" else {"out": Path(folder) / "out"}
        options = work.options | out | {"device": "cpu"} | more
        words = [str(heft), work.command]
        words += [f"--{name}" if value == "true" else f"--{name}={value}" for name, value in options.items()]
        if work.command == "library":
            library = heft.with_name("libheft.so")
            words = [sys.executable, __file__, "--host", str(library), json.dumps(options, default=str)]
        plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
        start = time.perf_counter()
        result = subprocess.run(words, env=plain, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{' '.join(words)}\n{result.stderr}")
        return time.perf_counter() - start


def seconds_of_pair(heft: Path, work: Work, **more: object) -> float:
    with ThreadPoolExecutor(2) as pool:
        return statistics.mean(pool.map(lambda _: seconds(heft, work, **more), range(2)))


@contextmanager
def busy(count: int) -> Iterator[None]:
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def speed_ratio(ours: Callable[[], float], other: Callable[[], float], rounds: int) -> float:
    ratios = []
    for turn in range(rounds):
        taken = {side: side() for side in ((ours, other) if turn % 2 else (other, ours))}
        ratios.append(taken[other] / taken[ours])
    return statistics.median(ratios)


def measure(options: argparse.Namespace, work: Work, load: str) -> float:
    heft = options.heft
    if load == "idle":  # 3% is finer than one round's noise
        return speed_ratio(
            lambda: seconds(heft, work), lambda: seconds(options.before, work), 3 * options.rounds
        )
    timer = seconds_of_pair if load == "pair" else seconds
    with busy(0 if load == "pair" else max(int(load) * len(os.sched_getaffinity(0)) // 2, 1)):
        return speed_ratio(lambda: timer(heft, work), lambda: timer(heft, work, threads=1), options.rounds)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--heft", type=Path, default=ROOT / "build/heft", help="with libheft.so beside it")
    parser.add_argument("--before", type=Path, help="the build to compare with on idle cores, likewise")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="the large one")
    parser.add_argument("--works", nargs="+", help="such as train-small or library-large (default: all)")
    parser.add_argument("--loads", nargs="+", default=LOADS, choices=LOADS, help="pair is two hefts at once")
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    if sys.argv[1:2] == ["--host"]:
        train_through_library(sys.argv[2], json.loads(sys.argv[3]))
        return
    options = parse_options()
    loads = [load for load in options.loads if load != "idle" or options.before]
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        works = workloads(Path(folder), options.model)
        seconds(options.heft, works["train-small"], steps=1, out=Path(folder) / "small")
        print(f"{'':16}" + "".join(f"{load:>7}" for load in loads))
        for name in options.works or works:
            seconds(options.heft, works[name])  # fetches the model, and brings it into the file cache
            print(f"{name:16}", end="", flush=True)
            for load in loads:
                ratio = measure(options, works[name], load)
                missed += ratio < (IDLE_TARGET if load == "idle" else BUSY_TARGET)
                print(f"{ratio:7.2f}", end="", flush=True)
            print()
    sys.exit(f"{missed} under {IDLE_TARGET} when idle or {BUSY_TARGET} when busy" if missed else 0)


if __name__ == "__main__":
    main()
