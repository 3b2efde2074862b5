#!/usr/bin/env python3
"""Trains BERT with LoRA for one epoch in heft and in PEFT, with the same settings, and prints each accuracy.

The files are CSV with a header, and the defaults suit Banking77. Each program draws its own order, dropout
and first weights, so the two differ as two seeds of one program do.

With --defaults it trains --model in heft alone, with no settings but --threads and any --extra, on one of the
sets of small_sets.py: accuracy.py --defaults fashion /usr/share/datasets/fashion-mnist --model MODEL
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from small_sets import SETS

HERE = Path(__file__).resolve().parent
SETTINGS: dict[str, Any] = {  # options of both programs
    "model": "google-bert/bert-base-uncased",
    "text-column": "text",
    "label-column": "category",
    "batch-size": 16,
    "seq-len": 128,
    "lr": 1e-3,
    "warmup-steps": 60,
    "lora-rank": 16,
    "seed": 0,
    "threads": 2,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("train", type=Path, help="the rows to train on, or the source of the --defaults set")
    add("test", type=Path, nargs="?", help="the rows to judge by")
    add("--defaults", choices=SETS, help="judge heft's defaults on this set")
    add("--extra", default="", help="more options for that run, as in --extra='--method lora'")
    add("--only", choices=["heft", "peft"], help="run just this one")
    add("--heft", type=Path, default=HERE.parents[1] / "build/heft", help="the program")
    add("--python", default=sys.executable, help="a Python with torch, transformers and peft")
    add("--out", type=Path, help="a folder in which to keep heft's result")
    add("--precision", default="fp32", help="heft's (default: %(default)s, as PEFT's always is)")
    for name, value in SETTINGS.items():
        add(f"--{name}", dest=name, type=type(value), default=value, help="(default: %(default)s)")
    options = parser.parse_args()
    if not options.defaults and not options.test:
        parser.error("give the rows to judge by, or --defaults")
    return options


def run(name: str, command: list[object]) -> dict[str, Any]:
    words = [str(word) for word in command]
    start = time.perf_counter()
    done = subprocess.run(words, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"This failed with status {done.returncode}: {shlex.join(words)}")
    result: dict[str, Any] = json.loads(done.stdout)
    print(
        f"{name}: accuracy {result['eval_accuracy']:.2%}, with {result['trainable_parameters']:,} parameters "
        f"trained, in {(time.perf_counter() - start) / 60:.1f} minutes "
        f"({result.get('description') or result['device']})",
        flush=True,
    )
    return result


def judge_defaults(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="heft-bench-") as scratch:
        data = SETS[options.defaults](options.train, Path(scratch))
        own = ["--threads", options.threads, "--out", options.out or Path(scratch, ".out"), "--json"]
        run(
            "heft",
            [options.heft, "train", "--model", options.model, *data, *own, *shlex.split(options.extra)],
        )


def compare_with_peft(options: argparse.Namespace) -> None:
    settings = [str(word) for name in SETTINGS for word in (f"--{name}", getattr(options, name))]
    print(f"One epoch, a linear schedule, all linear layers: {shlex.join(settings)}", flush=True)
    work = ["--data", options.train, "--eval-data", options.test, *settings]
    if options.only != "peft":
        with tempfile.TemporaryDirectory(prefix="heft-bench-") as scratch:
            own = ["--method", "lora", "--schedule", "linear", "--precision", options.precision]
            ours = run(
                "heft", [options.heft, "train", *work, *own, "--out", options.out or scratch, "--json"]
            )
    if options.only != "heft":
        theirs = run("PEFT", [options.python, "-B", HERE / "peft_classifier.py", *work])
    if options.only:
        return
    if ours["trainable_parameters"] != theirs["trainable_parameters"]:
        sys.exit("the two programs did not train the same parameters")
    print(f"heft less PEFT: {100 * (ours['eval_accuracy'] - theirs['eval_accuracy']):+.2f} points")


if __name__ == "__main__":
    given = parse_options()
    (judge_defaults if given.defaults else compare_with_peft)(given)
