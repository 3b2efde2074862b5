"""What each part of the GPU check is given: a way to run commands in its time, and to record findings."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TextIO

ROOT = Path(__file__).resolve().parents[2]
PARITY = ROOT / "tests/fixtures/parity"
MIB = 1 << 20
GIB = 1 << 30
QUOTED_LINES = 40

Json = dict[str, Any]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


@dataclass
class Results:
    """Goes to the terminal and the file line by line, so that a run that is killed leaves what it found."""

    file: TextIO
    label: str  # put before each line of a finding
    verdicts: Counter[str] = field(default_factory=Counter)

    def write(self, text: str) -> None:
        print(text, flush=True)
        print(text, file=self.file, flush=True)

    def record(self, verdict: Literal["ok", "FAILED", "skipped", ""], text: str) -> None:
        self.verdicts[verdict] += 1
        for index, line in enumerate(text.strip().splitlines()):
            self.write(f"{'' if index else verdict:<9}{self.label}{line}")


@dataclass
class Harness:
    results: Results
    build: Path
    scratch: Path
    device: str
    simulated: bool
    python: str  # one that may have PyTorch
    deadline: float  # by time.monotonic()
    variables: dict[str, str] = field(default_factory=dict)  # that a part adds to the environment

    @property
    def heft(self) -> Path:
        return self.build / "heft"

    def note(self, text: str) -> None:
        self.results.record("", text)

    def expect(self, holds: bool, text: str) -> None:
        self.results.record("ok" if holds else "FAILED", text)

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        """Records a failure or a skip within it, and lets the part go on."""
        try:
            yield
        except Failed as reason:
            self.results.record("FAILED", f"{name}: {reason}")
        except Skipped as reason:
            self.results.record("skipped", f"{name}: {reason}")

    def environment(self) -> dict[str, str]:
        plugin = self.build / ("libheft-cudasim.so" if self.simulated else "libheft-cuda.so")
        ours = {"HF_HUB_OFFLINE": "1", "HEFT_BUILD_DIR": str(self.build), "TMPDIR": str(self.scratch)}
        inherited = dict(os.environ)
        if self.simulated:
            inherited.pop("CUDA_VISIBLE_DEVICES", None)  # it names real cards
        return inherited | ours | self.variables | {"HEFT_CUDA_PLUGIN": str(plugin)}

    def run(self, *command: object, with_errors: bool = False) -> str:
        """Returns standard output, with standard error if asked. Raises Failed unless the status is 0."""
        words = [str(word) for word in command]
        if time.monotonic() >= self.deadline:
            raise Failed("no time was left for it; --patience 2 doubles the limits")
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            problem = self._execute(words, output.fileno(), (output if with_errors else errors).fileno())
            output.seek(0)
            errors.seek(0)
            printed, complaints = (file.read().decode(errors="replace") for file in (output, errors))
        if problem:
            lines = (complaints or printed).splitlines()
            if len(lines) > 2 * QUOTED_LINES:
                lines[QUOTED_LINES:-QUOTED_LINES] = ["[...]"]
            raise Failed("\n".join([f"{problem}: {shlex.join(words)}", *lines]))
        return printed

    def _execute(self, words: list[str], output: int, errors: int) -> str | None:
        """Returns what went wrong. Nothing that the command started outlives it, to hold on to the card."""
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=self.scratch,
                env=self.environment(),
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot start ({error.strerror})"
        try:
            status = process.wait(self.deadline - time.monotonic())
            return f"exit status {status}" if status else None
        except subprocess.TimeoutExpired:
            return "out of time (--patience 2 doubles the limits)"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)

    def heft_json(self, *arguments: object) -> Json:
        report: Json = json.loads(self.run(self.heft, *arguments, "--json"))
        return report

    def measure(self, *arguments: object) -> Json:
        """One run of `heft measure`."""
        run: Json = self.heft_json("measure", *arguments)["runs"][0]
        if not run.get("fits", True):
            raise Skipped("it does not fit in the card's free memory")
        if "error" in run:
            raise Failed(run["error"])
        return run

    def train(self, *arguments: object) -> tuple[Json, list[Json]]:
        """Returns the run's summary and the lines of its metrics.jsonl. What it saved is deleted."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            out = Path(folder) / "out"
            summary = self.heft_json("train", *arguments, "--out", out)
            return summary, [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
