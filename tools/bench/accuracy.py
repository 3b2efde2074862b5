#!/usr/bin/env python3
"""Trains a classifier with heft's defaults on a small set cut from public data, and prints its accuracy.

    tools/bench/accuracy.py fashion /usr/share/datasets/fashion-mnist --model microsoft/resnet-50

Other options go to `heft train`.
"""

import csv
import gzip
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from common import make_parser, run, write_png

TOPICS = ["computers", "food", "law", "politics", "sports"]


def write_first(folder: Path, images: Iterable[tuple[int, bytes]], each: int, side: int) -> None:
    counts: Counter[int] = Counter()
    for label, pixels in images:
        counts[label] += 1
        if counts[label] <= each:
            write_png(folder / str(label) / f"{counts[label]}.png", pixels, side)


def fashion(source: Path, out: Path) -> list[object]:
    """From Debian's dataset-fashion-mnist: the first five classes, 200 images and 500 held out."""
    for prefix, part, each in (("train", "train", 40), ("t10k", "val", 100)):
        pixels = gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
        images = ((label, pixels[784 * i : 784 * (i + 1)]) for i, label in enumerate(labels) if label < 5)
        write_first(out / part, images, each, 28)
    return ["--data", out]


def digits(source: Path, out: Path) -> list[object]:
    """From scikit-learn's digits.csv.gz: 200 images from its start, and 300 held out from its end."""
    rows = [[int(cell) for cell in line.split(b",")] for line in gzip.decompress(source.read_bytes()).split()]
    images = [(row[64], bytes(value * 255 // 16 for value in row[:64])) for row in rows]
    write_first(out / "train", images, 20, 8)
    write_first(out / "val", reversed(images), 30, 8)
    return ["--data", out]


def fortunes(source: Path, out: Path) -> list[object]:
    """From the folder of Debian's fortunes: short ones on five topics, 200 and 200 held out."""
    texts = {
        topic: [text for text in (source / topic).read_text().split("\n%\n") if 0 < len(text) < 250]
        for topic in TOPICS
    }
    for start, name in enumerate(("train.csv", "test.csv")):
        rows = [(text, topic) for topic in TOPICS for text in texts[topic][start::2][:40]]
        with open(out / name, "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    only_reports = ["--keep", "last", "--eval-every", "0"]
    return ["--data", out / "train.csv", "--eval-data", out / "test.csv", *only_reports]


SETS = {writer.__name__: writer for writer in (fashion, digits, fortunes)}  # each returns heft's data options


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("source", type=Path, help="the public data")
    options, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="heft-bench-") as data, tempfile.TemporaryDirectory() as out:
        data_options = SETS[options.set](options.source, Path(data))
        result = run(options.heft, "train", *data_options, "--out", out, "--json", *others).report
    print(f"accuracy {result['eval_accuracy']:.2%} after {result['steps']} steps ({result['device']})")


if __name__ == "__main__":
    main()
