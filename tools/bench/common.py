"""What the benchmarks share: running commands, describing the processor, and writing PNG files."""

import argparse
import json
import os
import platform
import shlex
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
MIB, GIB = 1 << 20, 1 << 30
BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}  # the last is Arm's

Json = dict[str, Any]


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--heft", type=Path, default=ROOT / "build/heft", help="the program")
    return parser


class Finished(NamedTuple):
    report: Json
    peak_bytes: int  # resident, as Linux counts it


def run(*command: object) -> Finished:
    """Runs a command that prints one JSON object. If it fails, so does the script."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        try:
            process = subprocess.Popen(words, stdout=output, stderr=log)
        except OSError as error:
            sys.exit(f"{words[0]}: cannot run it: {error.strerror}")
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode:
            sys.exit(f"{log.read()}\nThis failed with status {process.returncode}: {shlex.join(words)}")
        return Finished(json.load(output), usage.ru_maxrss * 1024)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    """Starts a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def cpu_fields() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def cpu_flags() -> set[str]:
    fields = cpu_fields()
    return set((fields.get("flags") or fields.get("Features", "")).split())


def cpu_name() -> str:
    return cpu_fields().get("model name", platform.machine())


def write_png(path: Path, pixels: bytes, side: int) -> None:
    """A square of 8-bit pixels: grey or RGB, according to their size."""

    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    stride = len(pixels) // side
    header = struct.pack(">IIBBBBB", side, side, 8, 0 if stride == side else 2, 0, 0, 0)
    rows = b"".join(b"\0" + pixels[at : at + stride] for at in range(0, len(pixels), stride))
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
