#!/usr/bin/env python3
"""Measures the peak memory and CPU time of `heft data` on a large Parquet file and on its JSON Lines twin.

    tools/bench/parquet_scale.py --model HuggingFaceTB/SmolLM2-135M-Instruct --megabytes 1000

pyarrow writes the Parquet file, with its defaults. heft decodes every column of both files, but is told to
train on a one-word title, since tokenising the rest would take most of the time. The script needs pyarrow,
GNU time, and four times the size in TMPDIR and in RAM.
"""

import importlib
import itertools
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import Json, make_parser, print_header, print_row, run
from data_scale import paragraphs

SAMPLE_ROWS = 10000  # from which the size of a row is estimated


def chats() -> Iterator[Json]:
    source = paragraphs()
    while True:
        yield {"messages": [{"role": role, "content": next(source)} for role in ("user", "assistant")]}


def token_ids() -> Iterator[Json]:
    rng = random.Random(0)
    while True:
        yield {"ids": rng.choices(range(30000), k=512)}


def write_twins(folder: Path, rows: Iterator[Json], count: int) -> tuple[Path, Path]:
    lines, parquet = folder / "data.jsonl", folder / "data.parquet"
    with lines.open("w") as file:
        for row in itertools.islice(rows, count):
            print(json.dumps({"title": "Hello there", "body": row}), file=file)
    table = importlib.import_module("pyarrow.json").read_json(lines)
    importlib.import_module("pyarrow.parquet").write_table(table, parquet)
    return lines, parquet


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", required=True, help="whose tokenizer is used")
    parser.add_argument("--megabytes", type=int, default=1000, help="of the Parquet file, roughly")
    parser.add_argument("--rows", choices=["chats", "ids"], default="chats")
    options = parser.parse_args()
    rows = chats() if options.rows == "chats" else token_ids()
    print_header("File", "MB", "Rows", "Peak MiB", "CPU seconds")
    with tempfile.TemporaryDirectory(prefix="heft-parquet-scale-") as name:
        folder, usage = Path(name), Path(name, "usage")
        sample_bytes = write_twins(folder, rows, SAMPLE_ROWS)[1].stat().st_size
        for data in write_twins(folder, rows, SAMPLE_ROWS * options.megabytes * 10**6 // sample_bytes):
            command = [options.heft, "data", "--model", options.model, "--data", data, "--json"]
            command += ["--text-column", "title", "--show", 0]
            count = run("time", "--format", "%M %U %S", "--output", usage, *command).report["examples"]
            kib, user, system = map(float, usage.read_text().split())
            megabytes = f"{data.stat().st_size / 10**6:,.0f}"
            print_row(data.name, megabytes, f"{count:,}", f"{kib / 1024:.1f}", f"{user + system:.1f}")


if __name__ == "__main__":
    main()
