#!/usr/bin/env python3
"""Measures where the memory of one LoRA run goes on the CPU, in heft and in eager PyTorch with PEFT.

    tools/bench/pytorch_memory.py --python PYTHON_WITH_TORCH --picture docs/memory-against-pytorch.svg

PyTorch runs twice in each precision. The first run is as usual, and gives the peak. In the second, malloc
returns every freed tensor to Linux at once, so the resident size at each stage is what is really in use.
The stages' differences are the rows of the table. heft's rows are the resident pages of its regions.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from common import MIB, Json, cpu_name, make_parser, print_header, print_row, run
from svg import stacked_bars
from workload import Workload, write_rows

STEPS = 4
RETURN_AT_ONCE = "GLIBC_TUNABLES=glibc.malloc.mmap_threshold=4096:glibc.malloc.mmap_max=1000000"
COLOURS = {
    "program": "#b4bac4",
    "state": "#0a67a8",
    "activations": "#ef9a10",
    "logits and loss": "#f7dd9c",
    "freed, but held by malloc": "#9e2a3c",
}


def heft_parts(heft: Path, work: Workload, out: Path) -> list[int]:
    """Linux sees the arena whole, so the plan says how much of it is the logits' workspace."""
    report = run(heft, "train", *work.heft_options(), "--device", "cpu", "--out", out, "--json").report
    memory = report["memory"]
    regions, logits = memory["measured_regions"], memory["workspace"]
    planned = sum(regions.values())
    print(f"heft: last loss {report['loss']:.4f}", file=sys.stderr)
    return [memory["measured"] - planned, planned - regions["arena"], regions["arena"] - logits, logits, 0]


def pytorch_stages(python: str, work: Workload, precision: str, vocabulary: int) -> Json:
    request = {"train": asdict(work), "precision": precision, "vocabulary": vocabulary}
    request |= {"compile": False, "matmul_rate": False}
    command = [python, "-B", Path(__file__).with_name("pytorch_stages.py"), json.dumps(request)]
    usual, tight = run(*command).report, run("env", RETURN_AT_ONCE, *command).report
    print(f"{tight['versions']} in {precision}: last loss {tight['loss']:.4f}", file=sys.stderr)
    return tight | {"usual_peak": usual["peak"]}


def pytorch_parts(stages: Json) -> list[int]:
    levels = [stages[key] for key in ("without_model", "between_steps", "at_head", "peak", "usual_peak")]
    return [level - below for level, below in zip(levels, [0, *levels], strict=False)]


def print_parts(columns: dict[str, list[int]]) -> None:
    print_header("MiB", *columns)
    for row, name in enumerate(COLOURS):
        print_row(name, *(f"{parts[row] / MIB:,.0f}" for parts in columns.values()))
    print_row("peak", *(f"{sum(parts) / MIB:,.0f}" for parts in columns.values()))
    print_row("over heft's", *(f"{sum(parts) / sum(columns['heft']):.1f}x" for parts in columns.values()))


def print_saved(stages: dict[str, Json]) -> None:
    """PyTorch's own count, which explains its row of activations."""
    print_header("MiB that autograd saves, by module", *stages)
    for module in dict.fromkeys(module for each in stages.values() for module in each["saved"]):
        print_row(module, *(f"{each['saved'].get(module, 0) / MIB:,.0f}" for each in stages.values()))


def parse() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--python", default=sys.executable, help="a Python with torch, transformers and peft")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="(default: %(default)s)")
    add("--vocabulary", type=int, default=49152, help="the model's (default: %(default)s)")
    add("--batch-size", type=int, default=2, help="(default: %(default)s)")
    add("--seq-len", type=int, default=256, help="(default: %(default)s)")
    add("--threads", type=int, default=2, help="(default: %(default)s)")
    add("--picture", type=Path, help="an SVG file to write")
    return parser.parse_args()


def main() -> None:
    options = parse()
    sizes = options.batch_size, options.seq_len
    with tempfile.TemporaryDirectory(prefix="heft-bench-") as folder:
        data = write_rows(Path(folder, "rows.jsonl"), STEPS * sizes[0], sizes[1], options.vocabulary)
        work = Workload("language", "lora", *sizes, 0, STEPS, 1, options.threads, options.model, str(data))
        columns = {"heft": heft_parts(options.heft, work, Path(folder, "out"))}
        stages = {
            f"PyTorch, {precision}": pytorch_stages(options.python, work, precision, options.vocabulary)
            for precision in ("bf16", "fp32")
        }
    columns |= {name: pytorch_parts(each) for name, each in stages.items()}
    print_parts(columns)
    print()
    print_saved(stages)
    if options.picture:
        title = f"Peak memory of LoRA on {Path(options.model).name}, with batches of {work.batch}"
        note = f"tools/bench/pytorch_memory.py, on {options.threads} threads of an {cpu_name()}"
        options.picture.write_text(stacked_bars(title, COLOURS, columns, note))


if __name__ == "__main__":
    main()
