"""What the tests of several ranks share: under a real mpirun, and with --gpus on simulated GPUs."""

import contextlib
import math
import os
import re
import shutil
import signal
import unittest
from pathlib import Path

from cuda_support import simulated
from process_support import CheckpointTestCase, checkpoints
from support import (
    DATA,
    HEFT,
    MODEL,
    PARITY,
    ROOT,
    HeftTestCase,
    read_json,
    read_safetensors,
    read_steps,
    training,
    wait_until,
    write_json,
)

MPIRUN = shutil.which("mpirun")
HAS_MPI = bool(MPIRUN) and (HEFT.parent / "libheft-mpi.so").exists()

needs_mpi = unittest.skipUnless(HAS_MPI, "there is no MPI here")

# Shared memory between the ranks, and loopback to mpirun. Naming the components saves probing for others.
MPI_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}

# Open MPI never frees some of its memory. Telling its leaks from heft's takes seconds a rank, so few runs do.
NO_LEAK_CHECK = "detect_leaks=0"
LEAK_CHECK = f"suppressions={ROOT}/tests/mpi/leaks.supp:print_suppressions=0:fast_unwind_on_malloc=0"

SMALL = ["--method", "fp32", "--lr", 1e-3, "--seq-len", 16, "--schedule", "constant"]
ENDLESS = 10**8  # steps
PROMPTLY = 30  # seconds, on a busy machine

STAGES = (0, 1, 2, 3)
FIVE_STEPS = ["--steps", 5, "--lr", 1e-3, "--schedule", "constant"]
FP32 = ["--method", "fp32"]
WEIGHTS_BOUND = 5e-6  # a thousandth of what those steps move a weight

# Softmax ignores it, so its gradient is rounding error, which Adam scales up to whole steps.
KEY_BIAS = re.compile(r"(k_proj|c_attn|key)\.bias")


def mpirun(ranks, leaks=NO_LEAK_CHECK):
    """A `wrapper` for HeftTestCase.heft() and its kin."""
    return ["env", f"LSAN_OPTIONS={leaks}", MPIRUN, "-n", ranks]


def gpus(count):
    """Options that go with env=simulated(cards=count)."""
    return ["--gpus", count, "--device", "cuda"]


class RanksTestCase(HeftTestCase):
    def environment(self, arguments=()):
        # Launchers that share a temporary folder race to make their own in it.
        return super().environment(arguments) | MPI_VARIABLES | {"TMPDIR": str(self.scratch)}

    def heft_on_ranks(self, ranks, *arguments, **options):
        """heft() on the CPU, under mpirun."""
        return self.heft(*arguments, wrapper=mpirun(ranks), **options)

    def heft_on_gpus(self, count, *arguments, status=0, **settings):
        """heft() with --gpus, on so many simulated GPUs."""
        return self.heft(
            *arguments, *gpus(count), status=status, env=simulated(**{"cards": count} | settings)
        )

    def train_on_ranks(self, ranks, model, data, *options, **run_options):
        """Returns the folder of the result, as does train_on_gpus()."""
        return self.train(model, data, *options, wrapper=mpirun(ranks), **run_options)

    def train_on_gpus(self, count, model, data, *options, **settings):
        out = self.new_folder()
        self.heft_on_gpus(count, *training(model, data, out), *options, **settings)
        return out


def own_lines(stderr):
    """heft's failures, without what mpirun adds."""
    return [line for line in stderr.splitlines() if line.startswith("heft: ")]


def children(pid):
    """In the order of their birth, which is that of the ranks."""
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def steps_logged(out):
    log = out / "metrics.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


class LaunchTestCase(RanksTestCase):
    """Starts runs that go on until something is done to them."""

    def command(self, out, *options, steps=ENDLESS, data=DATA):
        return [*training(MODEL, data, out), *SMALL, "--steps", steps, *options]

    def start_endless(self, out, *options, wrapper=(), env=None):
        """Starts an endless run in a process group of its own. Returns it and its ranks after two steps."""
        enough = steps_logged(out) + 2
        process = self.start(self.command(out, *options), wrapper, env, start_new_session=True)
        wait_until(lambda: process.poll() is not None or steps_logged(out) >= enough)
        if process.poll() is not None:
            self.fail(process.stderr.read())
        ranks = children(process.pid)
        for rank in ranks:
            self.addCleanup(self.end_if_left, os.pidfd_open(rank))
        return process, ranks

    def end_if_left(self, descriptor):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(descriptor, signal.SIGKILL)
        os.close(descriptor)

    def ended(self, process, ranks, status):
        """Checks that the run ends promptly and leaves no process. Returns its standard error."""
        stderr = process.communicate(timeout=PROMPTLY)[1]
        self.assertEqual(process.returncode, status, stderr)
        wait_until(lambda: not any(map(is_running, ranks)), PROMPTLY)
        return stderr

    def assert_resumes(self, out, *options):
        """The newest checkpoint is whole: one process on the CPU goes on from it."""
        step = checkpoints(out)[-1]
        process, _ = self.start_endless(out, *options, "--resume", "--grad-accum", 2)
        process.terminate()
        self.assert_says(
            self.ended(process, [], 128 + signal.SIGTERM), ("resuming", out / f"checkpoint-{step}")
        )
        self.assertEqual([line["step"] for line in read_steps(out)], list(range(1, checkpoints(out)[-1] + 1)))

    def assert_said_once(self, stderr, *facts, rank=None):
        """There is one failure, which holds `facts`, and starts with a rank's number only if given one."""
        (line,) = own_lines(stderr) or self.fail(stderr)
        self.assertRegex(line, r"^heft: (?!rank \d+:)" if rank is None else f"^heft: rank {rank}: ")
        self.assert_says(stderr, *facts)

    def assert_one_rank_speaks(self, stderr):
        """No line comes twice, but for warnings, which end a run again, and the rows of tables."""
        lines = [line for line in stderr.splitlines() if line and not line.startswith((" ", "warning:"))]
        self.assertCountEqual(lines, set(lines))
        self.assertEqual(stderr.count("step 1/"), 1)


def saved_tensors(folder):
    """Those of a result or a checkpoint, by name."""
    return {name: t for path in folder.glob("*.safetensors") for name, t in read_safetensors(path).items()}


class RanksParityTestCase(RanksTestCase, CheckpointTestCase):
    """Compares several ranks with one process."""

    def wide_model(self):
        """An untied model whose matrices have 8-bit moments, and on 2 or 3 ranks both shares and a rest."""
        config = read_json(PARITY / "qwen2/model/config.json") | {"hidden_size": 64, "intermediate_size": 75}
        untrained = write_json(self.scratch / "wide.json", config)
        return self.train(untrained, PARITY / "qwen2/data.jsonl", "--from-scratch", "--steps", 1)

    def assert_near_tensors(self, out, alone):
        """By the root of each fp32 tensor's mean squared difference."""
        got, wanted = saved_tensors(out), saved_tensors(alone)
        self.assertEqual({n: t[:2] for n, t in got.items()}, {n: t[:2] for n, t in wanted.items()})
        for name in wanted:
            if wanted[name].dtype != "F32" or KEY_BIAS.search(name):
                continue
            values = wanted[name].values()
            distance = math.dist(got[name].values(), values) / math.sqrt(len(values))
            self.assertLessEqual(distance, WEIGHTS_BOUND, name)

    def assert_same_tensors(self, out, other):
        got, wanted = saved_tensors(out), saved_tensors(other)
        self.assertTrue(wanted)
        self.assertEqual([name for name in got | wanted if got.get(name) != wanted.get(name)], [])
