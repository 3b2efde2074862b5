"""What each part of the GPU check is given: a way to run commands in its time, and to record findings."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TextIO

from common import ROOT, Json
from workload import write_rows

PARITY = ROOT / "tests/fixtures/parity"
LOG_BYTES = 15 << 20  # of the commands' output
VOCABULARY = 256  # no preset has fewer tokens
QUOTED_LINES = 40
POLL_SECONDS = 0.2
KILL_SECONDS = 3  # a process that is stuck in the driver may never end
OUT_OF_TIME = "out of time (--patience 2 doubles the limits)"


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Outcome(NamedTuple):
    command: str
    problem: str | None  # None if the status is 0
    output: str
    errors: str

    def failure(self) -> Failed:
        lines = (self.errors or self.output).splitlines()
        if len(lines) > 2 * QUOTED_LINES:
            lines[QUOTED_LINES:-QUOTED_LINES] = ["[...]"]
        return Failed("\n".join([f"{self.problem}: {self.command}", *lines]))


@dataclass
class Results:
    """The findings and the log of commands. Both are flushed at once, so that a killed run leaves them."""

    file: TextIO
    log_file: BinaryIO
    label: str  # put before each line of a finding
    verdicts: Counter[str] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def write(self, text: str) -> None:
        print(text, file=self.file, flush=True)
        print(text, flush=True)

    def record(self, verdict: Literal["ok", "FAILED", "skipped", ""], text: str) -> None:
        self.verdicts[verdict] += 1
        for index, line in enumerate(text.strip().splitlines()):
            self.write(f"{'' if index else verdict:<9}{self.label}{line}")

    def log(self, heading: str, *outputs: bytes) -> None:
        """An output that would take over a quarter of the space left loses its middle."""
        with self.lock:
            self.log_file.write(f"\n{heading}\n".encode(errors="replace"))
            for output in outputs:
                half = max(LOG_BYTES - self.log_file.tell(), 0) // 8
                if len(output) > 2 * half:
                    output = output[:half] + b"\n[...]\n" + output[len(output) - half :]
                self.log_file.write(output if output.endswith(b"\n") or not output else output + b"\n")
            self.log_file.flush()


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends its whole group. SIGTERM comes first, on which make deletes what is half written."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        time.sleep(POLL_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(KILL_SECONDS)


@dataclass
class Harness:
    results: Results
    options: argparse.Namespace  # the command line's, which all parts share
    scratch: Path
    deadline: float  # by time.monotonic()
    variables: dict[str, str] = field(default_factory=dict)  # that a part adds to the environment

    @property
    def device(self) -> str:
        return str(self.options.device)

    @property
    def simulated(self) -> bool:
        return bool(self.options.simulator)

    @property
    def heft(self) -> Path:
        return Path(self.options.build, "heft")

    @property
    def plugin(self) -> Path:
        return self.heft.with_name("libheft-cudasim.so" if self.simulated else "libheft-cuda.so")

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

    @contextmanager
    def threads(self, count: int) -> Iterator[ThreadPoolExecutor]:
        """For commands that run side by side. An exception, such as Ctrl-C's, ends them and the part."""
        with ThreadPoolExecutor(count) as pool:
            try:
                yield pool
            except BaseException:
                self.deadline = 0
                raise

    def environment(self) -> dict[str, str]:
        ours = {"HEFT_BUILD_DIR": str(self.heft.parent), "HEFT_CUDA_PLUGIN": str(self.plugin)}
        ours |= {"TMPDIR": str(self.scratch)} | ({} if self.options.model else {"HF_HUB_OFFLINE": "1"})
        inherited = dict(os.environ)
        if self.simulated:
            inherited.pop("CUDA_VISIBLE_DEVICES", None)  # it names real GPUs
        return inherited | ours | self.variables

    def attempt(self, *command: object, with_errors: bool = False, stdin: int | None = None) -> Outcome:
        """Runs a command and logs it. `with_errors` joins standard error to the output."""
        words, began = [str(word) for word in command], time.monotonic()
        problem: str | None = "interrupted"
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                problem = self._execute(
                    words, stdin, output.fileno(), (output if with_errors else errors).fileno()
                )
            finally:
                output.seek(0)
                errors.seek(0)
                printed = [output.read(), errors.read()]
                ending = f"{problem or 'exit status 0'}, after {time.monotonic() - began:.1f} s"
                self.results.log(f"$ {shlex.join(words)}\n[{ending}]", *printed)
        return Outcome(shlex.join(words), problem, *(each.decode(errors="replace") for each in printed))

    def run(self, *command: object, with_errors: bool = False) -> str:
        """Returns the output. Raises Failed unless the status is 0."""
        outcome = self.attempt(*command, with_errors=with_errors)
        if outcome.problem:
            raise outcome.failure()
        return outcome.output

    def _execute(self, words: list[str], stdin: int | None, output: int, errors: int) -> str | None:
        """Returns what went wrong. Nothing that the command started outlives it, to hold on to the GPU."""
        if time.monotonic() >= self.deadline:
            return OUT_OF_TIME
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=output,
                stderr=errors,
                cwd=self.scratch,
                env=self.environment(),
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot start ({error.strerror})"
        try:
            while time.monotonic() < self.deadline:  # which another thread may bring forward
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(POLL_SECONDS)
                    return f"exit status {status}" if status else None
            return OUT_OF_TIME
        finally:
            stop(process)

    def heft_json(self, *arguments: object) -> Json:
        report: Json = json.loads(self.run(self.heft, *arguments, "--json"))
        return report

    def gpu(self) -> Json:
        """What `heft devices` says of the GPU that is checked. It is empty if that is not listed."""
        name = self.device if ":" in self.device else f"{self.device}:0"
        return next((each for each in self.heft_json("devices")["devices"] if each["device"] == name), {})

    def measure_all(self, *arguments: object) -> Json:
        """The report of `heft measure`, once every run in it has finished."""
        report = self.heft_json("measure", *arguments, "--device", self.device)
        for run in report["runs"]:
            if not run.get("fits", True):
                raise Skipped("it does not fit in the GPU's free memory")
            if "error" in run:
                raise Failed(run["error"])
        return report

    def measure(self, *arguments: object) -> Json:
        """Its only run."""
        run: Json = self.measure_all(*arguments)["runs"][0]
        return run

    def write_rows(self, count: int, length: int) -> Path:
        return write_rows(self.scratch / "rows.jsonl", count, length, VOCABULARY)

    def train(self, *arguments: object, out: Path | None = None) -> tuple[Json, list[Json]]:
        """Returns the run's summary and the lines of its metrics.jsonl. Without `out`, nothing is kept."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            out = out or Path(folder) / "out"
            summary = self.heft_json("train", *arguments, "--out", out)
            metrics = (out / "metrics.jsonl").read_bytes()
        self.results.log(f"{out}/metrics.jsonl:", metrics)
        return summary, [json.loads(line) for line in metrics.splitlines()]

    def save_random(self, model: str | Path, *options: object) -> Path:
        """Saves random weights for a preset or a model, in little memory, and returns their folder."""
        out = Path(tempfile.mkdtemp(dir=self.scratch)) / "random"
        method = ["--method", "adam8", "--precision", "bf16", "--optimizer", "sgd", "--momentum", 0]
        step = ["--lr", 0, "--steps", 1, "--batch-size", 2]
        device = "cpu" if self.simulated else self.device
        self.train("--model", model, "--from-scratch", *method, *step, *options, "--device", device, out=out)
        return out
