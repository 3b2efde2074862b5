"""What the tests of checkpoints share."""

import atexit
import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from support import DATA, FIXTURES, HEFT, MODEL, HeftTestCase, read_json, read_jsonl, training

SAVED = FIXTURES / "checkpoint"

# In memory if there is room, since on a disk these tests spend most of their time waiting for fsync.
if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2**30:
    tempfile.tempdir = "/dev/shm"


def checkpoints(out):
    """The steps of a folder's checkpoints."""
    names = (path.name.removeprefix("checkpoint-") for path in out.glob("checkpoint-*"))
    return sorted(int(name) for name in names if name.isdigit())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def has_logged(out):
    """Whether a run has written the line of a step."""
    log = out / (".unfinished" if (out / "summary.json").exists() else "") / "metrics.jsonl"
    return log.exists() and log.stat().st_size > 0


def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b" " * 4096)
    os.set_blocking(writer, True)
    return reader, writer


@functools.cache
def holding_variables():
    """Builds hold_step.c, and returns the variables that preload it."""
    folder = tempfile.mkdtemp(dir=os.environ.get("TMPDIR", "/tmp"))  # /dev/shm may forbid programs
    atexit.register(shutil.rmtree, folder)
    source, library = Path(__file__).with_name("hold_step.c"), f"{folder}/hold_step.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source], check=True)
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": library, "ASAN_OPTIONS": sanitizer}


def outcome(out):
    """All of a finished run that does not depend on time or place."""
    summary = read_json(out / "summary.json")
    return {
        "weights": [path.read_bytes() for path in out.glob("*.safetensors")],
        "metrics": [line | {"seconds": 0} for line in read_jsonl(out / "metrics.jsonl")],
        "summary": {key: summary.get(key) for key in ("steps", "loss", "eval_loss", "skipped_steps")},
        "files": sorted(path.name for path in out.iterdir() if not path.name.startswith("checkpoint-")),
    }


class CheckpointTestCase(HeftTestCase):
    def environment(self, arguments=()):
        return super().environment(arguments) | {"OMP_NUM_THREADS": "1", "TMPDIR": str(self.scratch)}

    def command(self, out, *options, model=MODEL, data=DATA):
        return [*training(model, data, out), *options]

    def start(self, arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, wrapper=(), env=None):
        command = [str(word) for word in (*wrapper, HEFT, *arguments)]
        variables = self.environment() | (env or {})
        process = subprocess.Popen(command, cwd=self.scratch, env=variables, stdout=stdout, stderr=stderr)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def held_in_step_1(self, out, *options, wrapper=(), env=None, **inputs):
        """A run that hold_step.c keeps in its first step until its standard error, a full pipe, is read.

        Notes before that step would hold it too soon, so they must be none.
        """
        reader, writer = full_pipe()
        arguments = self.command(out, *options, "--device", "cpu", **inputs)
        process = self.start(arguments, stderr=writer, wrapper=wrapper, env=holding_variables() | (env or {}))
        os.close(writer)
        process.stderr = os.fdopen(reader)
        wait_until(lambda: process.poll() is not None or has_logged(out))
        return process

    def send(self, process, number):
        process.send_signal(number)
        status = Path(f"/proc/{process.pid}/status")
        wait_until(lambda: "ShdPnd:\t0000000000000000" in status.read_text())

    def ended(self, process, status):
        """Returns the rest of its standard error."""
        said = process.stderr.read().strip()
        self.assertEqual(process.wait(), status, said)
        return said

    def interrupted(self, finished, *steps):
        """A new folder as a run would leave it, if killed after it saved these steps of `finished`."""
        out = self.new_folder()
        for step in steps:
            shutil.copytree(finished / f"checkpoint-{step}", out / f"checkpoint-{step}")
        shutil.copy(finished / "metrics.jsonl", out)
        (out / ".unfinished").mkdir()
        return out

    def assert_same_outcome(self, out, unbroken):
        got, wanted = outcome(out), outcome(unbroken)
        self.assertEqual(len(wanted["weights"]), 1)
        self.assertTrue(got.pop("weights") == wanted.pop("weights"), "the weights differ")
        self.assertEqual(got, wanted)
