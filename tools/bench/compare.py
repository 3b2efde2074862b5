#!/usr/bin/env python3
"""Times heft and PyTorch on the CPU, in turns on the same work, and prints a Markdown table.

  --work train     steps of a language model or a classifier, against PyTorch eager and compiled
  --work threads   heft's steps on --threads, against one thread
  --work start     the time from heft's launch to its first step, with the files in the page cache
  --work generate  greedy generation against transformers', without loading

Ratios are taken within a round, so that a change in the machine's load falls on both sides. A figure is the
median of the rounds, with their range. Speeds leave out compilation and the first step. PyTorch's batches are
ready before its clock starts, while heft reads, decodes and resizes as it goes. On a CPU that multiplies in
bf16, each program tries it and keeps its faster precision.

MFU is heft's model FLOP/s over the best rate of large matmuls in that round, OpenBLAS's or PyTorch's.
A peak is the largest resident size of the process. It includes loading, and heft's includes saving too.
GLIBC_TUNABLES or LD_PRELOAD can change PyTorch's allocator, and are printed.
"""

import argparse
import json
import os
import random
import statistics
import string
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from common import BF16_FLAGS, MIB, Json, cpu_flags, cpu_name, make_parser, print_header, print_row, run
from programs import Program, heft_generation, heft_training, pytorch, pytorch_training
from workload import Workload, write_rows

SUITE = {  # an option on the command line wins over these
    "start": "--work start",
    "generate": "--work generate",
    "threads": "--work threads",
    "smollm2": "",
    "gpt2": "--model openai-community/gpt2",
    "resnet": "--model microsoft/resnet-50",
    "vit": "--model google/vit-base-patch16-224",
    "bert": "--model google-bert/bert-base-uncased",
    "smollm2-long": "--batch-size 1 --seq-len 2048 --steps 2",
}
CLASSES = {"language": 0, "text": 2, "images": 1000}  # by task
TEXT_WORDS = 20_000
COMPILE_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "heft/torch-compile"
TUNING_VARIABLES = ("OMP_WAIT_POLICY", "OPENBLAS_CORETYPE", "LD_PRELOAD", "GLIBC_TUNABLES")

Round = dict[str, Json]  # each program's turn, by its name; heft's comes first


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser, modes = make_parser(__doc__), ["eager", "compile"]
    add = parser.add_argument
    add("--suite", nargs="*", metavar="CASE", help=f"the manual's cases, or some of: {' '.join(SUITE)}")
    add("--work", choices=WORK, default="train")
    add("--python", default=sys.executable, help="a Python with torch, transformers and peft")
    add("--pytorch", nargs="+", choices=[*modes, "blocks"], default=modes, help="blocks compiles each apart")
    add("--pytorch-checkpoints", action="store_true", help="gradient checkpointing, for PyTorch alone")
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="a Hub id or a folder (default: %(default)s)")
    add("--preset", help="a built-in model with random weights, in its place")
    add("--methods", nargs="+", choices=["full", "lora"], help="(default: both; full for a classifier)")
    add("--precision", choices=["fp32", "bf16", "fp16"], help="of every program (default: its fastest)")
    add("--heft-precision", help="of heft alone")
    add("--batch-size", type=int, help="(default: 2; 8 for a classifier)")
    add("--seq-len", type=int, help="(default: 256; 128 for a classifier)")
    add("--vocabulary", type=int, default=30000, help="token ids are drawn below this")
    add("--new-tokens", type=int, default=64, help="to generate (default: %(default)s)")
    add("--threads", type=int, default=2, help="(default: %(default)s)")
    add("--steps", type=int, default=4, help="per turn, of which the first is untimed (default: %(default)s)")
    add("--rounds", type=int, default=3, help="(default: %(default)s)")
    add("--no-mfu", dest="mfu", action="store_false", help="do not measure the matmul rate")
    add("--json", action="store_true", help="print every turn's figures instead")
    options = parser.parse_args(arguments)
    if set(options.suite or ()) - set(SUITE):
        parser.error(f"the cases of --suite are {', '.join(SUITE)}")
    if options.steps < 2 or options.rounds < 1:
        parser.error("at least 2 steps and 1 round are needed")
    return options


def save_model(options: argparse.Namespace, out: Path, *data: object) -> str:
    """Saves a preset's random weights, or the model with a head for the data's classes."""
    source = ["--model", options.preset, "--from-scratch"] if options.preset else ["--model", options.model]
    no_update = ["--optimizer", "sgd", "--momentum", 0, "--lr", 0, "--steps", 1, "--batch-size", 2]
    run(options.heft, "train", *source, *data, *no_update, "--device", "cpu", "--out", out, "--json")
    return str(out)


def prepare(options: argparse.Namespace, scratch: Path) -> Workload:
    model, vocabulary = options.preset or options.model, options.vocabulary
    task = run(options.heft, "plan", "--model", model, "--device", "cpu", "--json").report["task"]
    if options.preset and not CLASSES[task]:
        model = save_model(options, scratch / "model", "--data", write_rows(scratch / "ids.jsonl", 2, 2, 2))
        vocabulary = min(vocabulary, json.loads(Path(model, "config.json").read_text())["vocab_size"])
    batch_size, seq_len = (8, 128) if CLASSES[task] else (2, 256)
    sizes = options.batch_size or batch_size, options.seq_len or seq_len
    work = Workload(task, "full", *sizes, CLASSES[task], options.steps, 1, options.threads)
    data = work.write_data(scratch, vocabulary)
    if work.classes:
        model = save_model(options, scratch / "model", "--data", data, "--method", "fp32")
    return replace(work, model=model, data=str(data), pytorch_checkpoints=options.pytorch_checkpoints)


def precisions(options: argparse.Namespace, work: Workload, *, of_heft: bool) -> list[str]:
    if given := (options.heft_precision if of_heft else None) or options.precision:
        return [given]
    if options.work == "generate":  # reading the weights takes the time, so bf16 may win on any processor
        return ["fp32", "bf16"]
    if of_heft and work.method == "lora":
        return ["bf16"]  # its default
    return ["fp32", "bf16"] if BF16_FLAGS & cpu_flags() else ["fp32"]


def training(options: argparse.Namespace, work: Workload) -> dict[str, Program]:
    programs = {
        "heft": heft_training(options.heft, precisions(options, work, of_heft=True), work, options.mfu)
    }
    for mode in options.pytorch:
        rate = options.mfu and mode == options.pytorch[0]
        programs[mode] = pytorch_training(
            options.python, precisions(options, work, of_heft=False), work, mode, rate
        )
    return programs


def threads(options: argparse.Namespace, work: Workload) -> dict[str, Program]:
    ours = precisions(options, work, of_heft=True)
    return {
        "heft": heft_training(options.heft, ours, work),
        "heft on 1 thread": heft_training(options.heft, ours, replace(work, threads=1)),
    }


def start(options: argparse.Namespace, work: Workload) -> dict[str, Program]:
    """It reads text where it can, since a user's start loads the tokenizer."""
    work = replace(work, steps=1, untimed_steps=0)
    if not work.classes and (not Path(work.model).is_dir() or Path(work.model, "tokenizer.json").exists()):
        rng, text = random.Random(0), Path(work.data).with_name("text.txt")
        words = ("".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 8))) for _ in range(TEXT_WORDS))
        text.write_text(" ".join(words))
        work = replace(work, data=str(text))
    heft = heft_training(options.heft, precisions(options, work, of_heft=True), work)
    heft.take_turn()  # so that no round includes the model's download
    return {"heft": heft}


def generation(options: argparse.Namespace, work: Workload) -> dict[str, Program]:
    """Both clocks run from the prompt's ids to the last new token."""
    ours, theirs = (precisions(options, work, of_heft=which) for which in (True, False))
    heft = heft_generation(options.heft, ours, work.model, options.new_tokens, work.threads)
    request = {"model": work.model, "tokens": options.new_tokens, "threads": work.threads}
    request |= {"prompts": [heft.take_turn()["prompt_ids"]], "batch_size": 1}
    return {"heft": heft, "transformers": pytorch(options.python, theirs, {"generate": request})}


WORK = {"train": training, "threads": threads, "start": start, "generate": generation}


def run_rounds(title: str, programs: dict[str, Program], count: int) -> list[Round]:
    """The order is reversed in each round, so that a drift in the machine's load falls on all."""
    rounds: list[Round] = []
    try:
        for number in range(count):
            turns = {name: programs[name].take_turn() for name in list(programs)[:: -1 if number % 2 else 1]}
            if len({turn.get("trainable_parameters") for turn in turns.values()}) > 1:
                sys.exit(f"{title}: the programs do not train the same parameters")
            rounds.append({name: turns[name] for name in programs})
            speeds = ", ".join(f"{name} {turn['speed']:.2f}" for name, turn in rounds[-1].items())
            print(f"{title}; round {number + 1} of {count}: {speeds}", file=sys.stderr)
    finally:
        for program in programs.values():
            program.stop()
    return rounds


def run_case(options: argparse.Namespace) -> Iterable[Json]:
    """Yields a result for each method."""
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(options.threads)))
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(COMPILE_CACHE))
    with tempfile.TemporaryDirectory(prefix="heft-bench-") as scratch:
        work, generates = prepare(options, Path(scratch)), options.work == "generate"
        methods = options.methods or (["full"] if work.classes or generates else ["full", "lora"])
        for method in methods:
            size = f"{options.new_tokens} tokens" if generates else f"{method}, {work.batch}"
            title = f"{options.work}: {options.preset or options.model}, {size}"
            rounds = run_rounds(
                title, WORK[options.work](options, replace(work, method=method)), options.rounds
            )
            yield {"work": options.work, "title": title, "unit": work.unit, "rounds": rounds}


def spread(values: Iterable[float], style: str) -> str:
    ordered = sorted(values)
    return f"{statistics.median(ordered):{style}} ({ordered[0]:{style}} to {ordered[-1]:{style}})"


def remarks(result: Json, name: str) -> Iterable[str]:
    rounds = result["rounds"]
    first = rounds[0][name]
    rates = [max(turn.get("matmul_rate", 0) for turn in each.values()) for each in rounds]
    if result["work"] == "start":
        yield f"first step after {spread((each[name]['start_seconds'] for each in rounds), '.2f')} s"
    if name == "heft" and all(rates):
        mfu = spread(
            (each[name]["flop_rate"] / rate for each, rate in zip(rounds, rates, strict=True)), ".0%"
        )
        yield f"MFU {mfu} of {statistics.median(rates) / 1e9:,.0f} GFLOP/s"
    if "predicted_bytes" in first:
        yield f"predicted {first['predicted_bytes'] / MIB:,.0f} MiB"
    if first.get("compile_seconds"):
        yield f"compiled in {first['compile_seconds']:.0f} s"
    if first.get("loss") is not None:
        yield f"loss {first['loss']:.4f}"


def print_results(options: argparse.Namespace, results: list[Json]) -> None:
    print_header("Work", "Program", "Speed", "heft's ratio", "Peak, MiB", "Notes")
    for result in results:
        for name in result["rounds"][0]:
            turns = [each[name] for each in result["rounds"]]
            speed = spread((turn["speed"] for turn in turns), ",.0f" if turns[0]["speed"] >= 100 else ".2f")
            ratio = spread((each["heft"]["speed"] / each[name]["speed"] for each in result["rounds"]), ".2f")
            print_row(
                result["title"] if name == "heft" else "",
                f"{name}, {turns[0]['precision']}",
                f"{speed} {result['unit']}/s",
                "" if name == "heft" else ratio,
                f"{max(turn['peak_bytes'] for turn in turns) / MIB:,.0f}",
                "; ".join(remarks(result, name)),
            )
    facts = [cpu_name(), *sorted(({"avx2", "avx512f"} | BF16_FLAGS) & cpu_flags())]
    facts += [f"{options.threads} threads", f"{options.rounds} rounds"]
    facts += [f"{name}={os.environ[name]}" for name in TUNING_VARIABLES if name in os.environ]
    facts += {
        turn["versions"] for each in results for turn in each["rounds"][0].values() if "versions" in turn
    }
    print(f"\n{', '.join(facts)}")


def main() -> None:
    arguments = sys.argv[1:]
    options = parse_options(arguments)
    cases = [""] if options.suite is None else [SUITE[name] for name in options.suite or SUITE]
    results = [result for case in cases for result in run_case(parse_options(case.split() + arguments))]
    if options.json:
        print(json.dumps({"results": results}))
    else:
        print_results(options, results)


if __name__ == "__main__":
    main()
