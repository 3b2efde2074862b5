#!/usr/bin/env python3
"""Measures the peak memory and CPU time of reading data of growing sizes.

    tools/bench/data_scale.py --model HuggingFaceTB/SmolLM2-135M-Instruct --megabytes 10,100,1000

It runs `heft data`, which reads and tokenises a whole file as `heft train` does before its first step. The
text is made-up words of Zipf's distribution. It needs GNU time, and five times the largest size in TMPDIR.
"""

import argparse
import itertools
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from common import make_parser, print_header, print_row, run

SYLLABLES = [first + vowel for first in ["", *"bcdfghlmnprstvw", "th", "st"] for vowel in "aeiou"]


class Form(NamedTuple):
    file: str
    record: Callable[[str, str], str]  # from two paragraphs
    opening: str = ""
    between: str = "\n"
    closing: str = "\n"


def as_document(first: str, second: str) -> str:
    return json.dumps({"text": f"{first}\n{second}"})


def as_chat(first: str, second: str) -> str:
    return json.dumps(
        {"messages": [{"role": "user", "content": first}, {"role": "assistant", "content": second}]}
    )


FORMS = {
    "text": Form("data.txt", "{}\n{}".format),
    "jsonl": Form("data.jsonl", as_document),
    "array": Form("data.json", as_document, "[", ", ", "]"),
    "chat": Form("chat.jsonl", as_chat),
}


def paragraphs() -> Iterator[str]:
    rng = random.Random(0)
    words = ["".join(rng.choices(SYLLABLES, k=1 + len(str(rank)) // 2)) for rank in range(50000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sentences = [
        " ".join(rng.choices(words, cum_weights=weights, k=14)).capitalize() + "." for _ in range(20000)
    ]
    while True:
        yield " ".join(rng.choices(sentences, k=8))


def write_data(path: Path, form: Form, size: int) -> None:
    source = paragraphs()
    with path.open("w", encoding="ascii") as file:
        written = file.write(form.opening + form.record(next(source), next(source)))
        while written < size:
            written += file.write(form.between + form.record(next(source), next(source)))
        file.write(form.closing)


def measure(options: argparse.Namespace, data: Path) -> tuple[int, float, float]:
    """Tokens, peak MiB and CPU seconds. A child of Python's own would count Python's memory in its peak."""
    usage = data.with_name("usage")
    command = [options.heft, "data", "--model", options.model, "--data", data, "--show", "0", "--json"]
    result = run("time", "--format", "%M %U %S", "--output", usage, *command).report
    kib, user, system = map(float, usage.read_text().split())
    return result["tokens"], kib / 1024, user + system


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", required=True, help="whose tokenizer and chat template are used")
    parser.add_argument("--megabytes", default="10,100,1000")
    parser.add_argument("--forms", default=",".join(FORMS))
    options = parser.parse_args()
    print_header("Form", "MB", "Tokens", "Peak MiB", "CPU seconds", "Seconds per GB")
    for name in options.forms.split(","):
        for megabytes in map(int, options.megabytes.split(",")):
            with tempfile.TemporaryDirectory(prefix="heft-data-scale-") as folder:
                data = Path(folder) / FORMS[name].file
                write_data(data, FORMS[name], megabytes * 10**6)
                tokens, peak, seconds = measure(options, data)
            rate = seconds * 1000 / megabytes
            print_row(name, megabytes, f"{tokens:,}", f"{peak:.1f}", f"{seconds:.1f}", f"{rate:.0f}")


if __name__ == "__main__":
    main()
