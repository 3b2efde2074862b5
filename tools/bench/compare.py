#!/usr/bin/env python3
"""Measures the speed and peak memory of heft and PyTorch, in turns on the same work.

  --work train     steps of a language model, BERT, ViT or a ResNet, against PyTorch eager and compiled
  --work threads   heft's steps on --threads, against one
  --work start     the time from heft's launch to the beginning of its first step, with the files in the cache
  --work generate  greedy generation against transformers', with loading left out

A ratio is taken within each round, so that a change in the machine's load falls on both sides. The first
steps and compilation are left out of a speed. PyTorch's batches are ready before its clock starts, while heft
reads, decodes and resizes as it goes. On a CPU that multiplies in bf16, each tries it and keeps the faster.

heft's share is the model's FLOPs a second, over the best rate of large matrix products in that round:
OpenBLAS's just before and after heft's turn, or PyTorch's.

A peak includes loading, and heft's includes saving too. On the CPU it is Linux's figure for the one process.
On a GPU it is the rise in the card's used memory, so keep other programs off the card.

PyTorch gets the C library's usual allocator. LD_PRELOAD or GLIBC_TUNABLES may change that, and are printed.
"""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from compare_options import CPU_MODEL, make_parser, parse_options
from compare_report import configuration, print_markdown, print_text, summarise
from processes import Json
from races import RACES, Round
from workloads import prepare

SMOLLM2_LONG = f"--model {CPU_MODEL} --batch-size 1 --seq-len 2048 --steps 2 --untimed-steps 1"
SUITE = {  # an option on the command line wins over these
    "start": f"--work start --model {CPU_MODEL}",
    "generate": f"--work generate --model {CPU_MODEL}",
    "threads": f"--work threads --model {CPU_MODEL}",
    "smollm2": f"--model {CPU_MODEL}",
    "gpt2": "--model openai-community/gpt2",
    "resnet": "--model microsoft/resnet-50",
    "vit": "--model google/vit-base-patch16-224",
    "bert": "--model google-bert/bert-base-uncased",
    "smollm2-long": SMOLLM2_LONG,
}


def read_rounds(path: Path | None, key: Json) -> list[Round]:
    if not path or not path.exists():
        return []
    rounds = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        try:
            record = json.loads(line)
            if record["key"] == key:
                rounds.append(record["round"])
        except (ValueError, KeyError, TypeError):
            sys.exit(
                f"{path}, line {number}: this is not a round; delete the line, or name another --results"
            )
    return rounds


def append_round(path: Path | None, key: Json, turns: Round) -> None:
    if path:
        with path.open("a") as file:
            print(json.dumps({"key": key, "round": turns}), file=file)


def run_case(options: argparse.Namespace) -> Json:
    settings = configuration(options)
    with (
        closing(RACES[options.work](options)) as race,
        tempfile.TemporaryDirectory(prefix="heft-") as scratch,
    ):
        key = settings | {"Programs": {name: race.precisions(name) for name in race.programs}}
        rounds = read_rounds(options.results, key)
        if len(rounds) < options.rounds:
            prepare(options, Path(scratch))
        while len(rounds) < options.rounds:
            rounds.append(race.run_round(rounds))
            append_round(options.results, key, rounds[-1])
            speeds = ", ".join(f"{name} {turn['speed']:.2f}" for name, turn in rounds[-1].items())
            print(f"{settings['Work']}; round {len(rounds)} of {options.rounds}: {speeds}", file=sys.stderr)
    return summarise(options, settings, rounds)


def main() -> None:
    parser, arguments = make_parser(__doc__), sys.argv[1:]
    asked = parser.parse_args(arguments)
    if set(asked.suite or ()) - set(SUITE):
        parser.error(f"the cases of --suite are {', '.join(SUITE)}")
    cases = [""] if asked.suite is None else [SUITE[name] for name in asked.suite or SUITE]
    results = []
    for case in cases:
        options = parse_options(parser, case.split() + arguments)
        results += [run_case(argparse.Namespace(**vars(options), method=each)) for each in options.methods]
    if asked.json:
        print(json.dumps({"results": results}))
    elif asked.suite is not None:
        print_markdown(results)
    else:
        for result in results:
            print_text(result)


if __name__ == "__main__":
    main()
