"""Makes the calls on a HeftRun, and turns their statuses and messages into Python's.

All calls run in turn on one thread, as heft.h asks. The caller only waits, so it hears Ctrl-C at once, and it
passes the messages on: Python would drop an exception that was raised inside a callback.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import os
import re
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any, ClassVar

from heft._errors import BY_STATUS, Error, RunWarning, UsageError
from heft._library import NoteCallback, ProgressCallback, library

Inbox = SimpleQueue[Callable[[], object]]  # what the caller's thread is to do

STACK_BYTES = 8 << 20  # a program's; under `ulimit -s unlimited` a thread would get a quarter of it
PROGRESS_SECONDS = 10

logger = logging.getLogger("heft")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def readable(message: bytes) -> str:
    """A message can quote a user's file, so what could upset a terminal is escaped."""
    text = message.decode(errors="backslashreplace").replace("heft_create()", "heft.Run()")
    text = re.sub(r"\bheft_(\w+\(\))", r"Run.\1", text)
    return re.sub(r"[\0-\b\v-\x1f\x7f-\x9f]", lambda control: f"\\x{ord(control[0]):02x}", text)


def note(text: str) -> None:
    if logger.hasHandlers():
        logger.info("%s", text)
    elif logger.isEnabledFor(logging.INFO):
        print("heft:", text, file=sys.stderr)


def warn(text: str) -> None:
    """Names the user's line, not one of this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, RunWarning, stacklevel=level)


class Job:
    """Unlike a Future, it has no lock that Ctrl-C could leave taken."""

    def __init__(self, work: Callable[[], object], inbox: Inbox) -> None:
        self.work, self.inbox = work, inbox
        self.done = False
        self.result: object = None
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            self.result = self.work()
        except Exception as error:
            self.error = error
        self.done = True
        self.inbox.put(lambda: None)  # wakes the caller


def serve(jobs: SimpleQueue[Job]) -> None:
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT}
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
    while True:
        jobs.get().run()


@functools.cache
def jobs_of(process: int) -> SimpleQueue[Job]:
    """Starts the thread. A forked process needs its own."""
    jobs: SimpleQueue[Job] = SimpleQueue()
    usual = threading.stack_size(STACK_BYTES)
    try:
        threading.Thread(target=serve, args=(jobs,), name="heft", daemon=True).start()
    finally:
        threading.stack_size(usual)
    return jobs


class Handle:
    last_call: ClassVar[Job | None] = None  # of any run

    def __init__(self) -> None:
        self.library = library()
        self.process = os.getpid()
        self.inbox = Inbox()
        self.heard = time.monotonic()
        self.callbacks = (
            NoteCallback(lambda _, text: self.inbox.put(lambda: note(readable(text)))),
            NoteCallback(lambda _, text: self.inbox.put(lambda: warn(readable(text)))),
            ProgressCallback(self.on_progress),
        )
        self.pointer: int | None = None
        self.wait(self.submit(self.create))

    def create(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # a call may still be running as Python exits
        self.pointer = self.library.heft_create()
        for kind, callback in zip(("note", "warning", "progress"), self.callbacks):
            getattr(self.library, f"heft_on_{kind}")(self.pointer, callback, None)

    def destroy(self) -> None:
        if self.pointer:
            self.library.heft_destroy(self.pointer)
            self.pointer = None
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(self))

    def on_progress(self, _: object, what: bytes, done: int, total: int) -> None:
        if time.monotonic() - self.heard >= PROGRESS_SECONDS:
            self.heard = time.monotonic()
            self.inbox.put(lambda: note(f"{readable(what)}: {done >> 20:,} of {total >> 20:,} MiB"))

    def submit(self, work: Callable[[], object]) -> Job:
        job = Job(work, self.inbox)
        jobs_of(self.process).put(job)
        return job

    def wait(self, job: Job) -> Any:
        """If this is interrupted, the job goes on, and the next wait passes on its messages."""
        while not (job.done and self.inbox.empty()):
            with contextlib.suppress(Empty):  # another thread may have taken the wake-up
                self.inbox.get(timeout=0.1)()
        if job.error:
            raise job.error
        return job.result

    def call(self, name: str, *arguments: object) -> tuple[Any, str]:
        """The result of heft_NAME(), and the run's message after it."""

        def work() -> tuple[Any, bytes]:
            if not self.pointer:
                raise UsageError("this run is closed; heft.Run() makes another")
            result = getattr(self.library, f"heft_{name}")(self.pointer, *arguments)
            return result, self.library.heft_message(self.pointer)

        if os.getpid() != self.process:
            raise UsageError("this run belongs to the process that made it; heft.Run() makes another")
        Handle.last_call = job = self.submit(work)
        result, message = self.wait(job)
        return result, readable(message)

    def do(self, name: str, *arguments: object) -> None:
        """For a function that returns a status."""
        status, message = self.call(name, *arguments)
        if status:
            raise BY_STATUS.get(status, Error)(message)

    def is_busy(self) -> bool:
        """Whether a call that was interrupted is still running."""
        return bool(self.last_call and not self.last_call.done)

    def close(self, wait: bool) -> None:
        """A forked process leaves its parent's files alone."""
        if os.getpid() == self.process:
            closed = self.submit(self.destroy)
            if wait:
                self.wait(closed)
