"""Small labelled sets from public data. Each writer returns heft's data options."""

import csv
import gzip
import struct
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

TOPICS = ["computers", "food", "law", "politics", "sports"]


def write_png(path: Path, pixels: bytes, side: int) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + pixels[at : at + side] for at in range(0, len(pixels), side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def write_first(folder: Path, pictures: Iterable[tuple[int, bytes]], each: int, side: int) -> None:
    counts: Counter[int] = Counter()
    for label, pixels in pictures:
        counts[label] += 1
        if counts[label] <= each:
            write_png(folder / str(label) / f"{counts[label]}.png", pixels, side)


def fashion(source: Path, out: Path) -> list[object]:
    """From Debian's dataset-fashion-mnist: the first five classes, 200 images and 500 held out."""
    for prefix, part, each in (("train", "train", 40), ("t10k", "val", 100)):
        pixels = gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
        pictures = ((label, pixels[784 * i : 784 * (i + 1)]) for i, label in enumerate(labels) if label < 5)
        write_first(out / part, pictures, each, 28)
    return ["--data", out]


def digits(source: Path, out: Path) -> list[object]:
    """From scikit-learn's digits.csv.gz: 200 images from its start, and 300 held out from its end."""
    rows = [[int(cell) for cell in line.split(b",")] for line in gzip.decompress(source.read_bytes()).split()]
    pictures = [(row[64], bytes(value * 255 // 16 for value in row[:64])) for row in rows]
    write_first(out / "train", pictures, 20, 8)
    write_first(out / "val", reversed(pictures), 30, 8)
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
    return tables(out, out)


def tables(source: Path, _out: Path) -> list[object]:
    """A folder with train.csv and test.csv, as Banking77 has."""
    return ["--data", source / "train.csv", "--eval-data", source / "test.csv"]


SETS = {writer.__name__: writer for writer in (fashion, digits, fortunes, tables)}
