"""Runs that are signalled, resumed from their checkpoints, or typed at on a terminal."""

import atexit
import contextlib
import fcntl
import functools
import os
import select
import shutil
import subprocess
import tempfile
import termios
from pathlib import Path

from support import DATA, FIXTURES, HEFT, MODEL, HeftTestCase, read_jsonl, read_summary, training, wait_until

SAVED = FIXTURES / "checkpoint"

# In memory if there is space, since on a disk these tests spend most of their time waiting for fsync.
if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2**30:
    tempfile.tempdir = "/dev/shm"

WAIT_SECONDS = 120
FIGURES = ("steps", "loss", "eval_loss", "eval_loss_before", "skipped_steps")


def checkpoints(out):
    """The steps of a folder's checkpoints."""
    names = (path.name.removeprefix("checkpoint-") for path in out.glob("checkpoint-*"))
    return sorted(int(name) for name in names if name.isdigit())


def is_asleep(pid):
    """Whether every thread of a process waits, or has ended."""
    try:
        stats = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
    except OSError:  # a thread has just ended
        return False
    return all(stat.rpartition(")")[2].split()[0] in "SZ" for stat in stats)


def has_logged(out):
    """Whether a run has written the line of a step."""
    log = out / (".unfinished" if (out / "summary.json").exists() else "") / "metrics.jsonl"
    return log.exists() and b"grad_norm" in log.read_bytes()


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
    summary = read_summary(out)
    return {
        "weights": [path.read_bytes() for path in out.glob("*.safetensors")],
        "metrics": [line | {"seconds": 0} for line in read_jsonl(out / "metrics.jsonl")],
        "summary": {key: summary.get(key) for key in FIGURES},
        "files": sorted(path.name for path in out.iterdir() if not path.name.startswith("checkpoint-")),
    }


class CheckpointTestCase(HeftTestCase):
    def environment(self, arguments=()):
        return super().environment(arguments) | {"OMP_NUM_THREADS": "1", "TMPDIR": str(self.scratch)}

    def command(self, out, *options, model=MODEL, data=DATA):
        return [*training(model, data, out), *options]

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
        """Signals a held run, and waits until its handler has done all that it can."""
        process.send_signal(number)
        status = Path(f"/proc/{process.pid}/status")
        wait_until(lambda: "ShdPnd:\t0000000000000000" in status.read_text() and is_asleep(process.pid))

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

    def assert_already_finished(self, *arguments, **options):
        run = self.heft(*arguments, **options)
        self.assertEqual((run.stdout + run.stderr).count("already"), 1, run.stdout + run.stderr)

    def assert_same_outcome(self, out, unbroken):
        got, wanted = outcome(out), outcome(unbroken)
        self.assertEqual(len(wanted["weights"]), 1)
        self.assertTrue(got.pop("weights") == wanted.pop("weights"), "the weights differ")
        self.assertEqual(got, wanted)


class Terminal:
    """heft with its three streams on one terminal. The test's cleanup ends it."""

    def __init__(self, test, *arguments, env=None):
        self.test, self.unread = test, b""
        self.master, slave = os.openpty()
        self.process = subprocess.Popen(
            [str(word) for word in (HEFT, *arguments)],
            cwd=test.scratch,
            env=test.environment() | {"TERM": "xterm", "NO_COLOR": ""} | (env or {}),
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        test.addCleanup(self.close)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def receive(self):
        """Returns False once heft has closed the terminal."""
        ready, _, _ = select.select([self.master], [], [], WAIT_SECONDS)
        self.test.assertTrue(ready, f"heft fell silent after {self.unread!r}")
        try:
            piece = os.read(self.master, 1 << 16)
        except OSError:
            return False
        self.unread = (self.unread + piece).replace(b"\r\n", b"\n")
        return bool(piece)

    def read_until(self, text):
        """What is shown before `text` next appears."""
        while text.encode() not in self.unread:
            self.test.assertTrue(self.receive(), f"no {text!r} in {self.unread!r}")
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode(errors="replace")

    def wait_until_asleep(self):
        """Until heft waits for a key."""
        wait_until(lambda: is_asleep(self.process.pid))

    def finish(self, status=0):
        """Checks the exit status, and returns the rest of what was shown."""
        while self.receive():
            pass
        self.test.assertEqual(self.process.wait(WAIT_SECONDS), status, self.unread)
        return self.unread.decode(errors="replace")
