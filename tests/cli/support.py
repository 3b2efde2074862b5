"""What the tests of the `heft` program share. It needs Python's standard library alone.

$HEFT names the program. A test file derives from HeftTestCase and ends by calling main().
"""

import json
import math
import os
import re
import resource
import shlex
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
HEFT = Path(os.environ.get("HEFT", ROOT / "build/heft")).resolve()
FIXTURES = ROOT / "tests/fixtures"
PARITY = FIXTURES / "parity"
FAMILIES = sorted(path.parent.name for path in PARITY.glob("*/gradients-full.safetensors"))  # of language
EXTRA_DATA = Path(os.environ.get("HEFT_EXTRA_DATA", ROOT / "../shared/data"))
MODEL, DATA = PARITY / "llama/model", PARITY / "llama/data.jsonl"  # where any will do
UP = "model.layers.1.mlp.up_proj.weight"  # one of its matrices
SANITIZED = os.environ.get("HEFT_SANITIZE", "").upper() in ("1", "ON", "TRUE", "YES")

EXIT_FAILURE, EXIT_USAGE, EXIT_DOES_NOT_FIT = 1, 2, 3
EXIT_SKIPPED = 77
TIMEOUT_SECONDS = 500
MIB, GIB = 2**20, 2**30

measures_memory = unittest.skipIf(SANITIZED, "sanitizers take memory of their own")


class HeftTestCase(unittest.TestCase):
    """Gives each test a folder of its own, `scratch`, and runs heft there, cut off from the Hub."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="heft-test-")
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name)

    def environment(self, arguments=()):
        """It hides the machine's GPUs, unless heft's `arguments` name a device."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        if "--device" not in arguments:
            inherited |= {"CUDA_VISIBLE_DEVICES": "", "HEFT_CUDA_PLUGIN": ""}
        return inherited | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(self.scratch / "hf-home")}

    def new_folder(self):
        """A path in `scratch` that does not exist yet."""
        return Path(tempfile.mkdtemp(dir=self.scratch)) / "out"

    def launch(self, arguments, wrapper, env):
        """What subprocess needs. `wrapper` is a command to run heft under; in `env`, None unsets."""
        variables = self.environment(arguments) | (env or {})
        return {
            "args": [str(word) for word in (*wrapper, HEFT, *arguments)],
            "cwd": self.scratch,
            "env": {name: str(value) for name, value in variables.items() if value is not None},
            "encoding": "utf-8",
            "errors": "replace",
        }

    def heft(self, *arguments, status=0, env=None, stdin="", wrapper=()):
        """Runs heft, checks its exit status and returns the finished process."""
        launch = self.launch(arguments, wrapper, env)
        run = subprocess.run(**launch, input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS)
        self.assertEqual(run.returncode, status, f"{shlex.join(run.args)}\n{run.stdout}{run.stderr}")
        return run

    def start(self, arguments, wrapper=(), env=None, **how):
        """Starts heft in the background, with its standard error on a pipe. The test's cleanup ends it."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = subprocess.Popen(**self.launch(arguments, wrapper, env), **streams | how)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def heft_json(self, *arguments, **options):
        return json.loads(self.heft(*arguments, "--json", **options).stdout)

    def train(self, model, data, *options, **run_options):
        """Trains on one thread into a new folder, and returns it."""
        out = self.new_folder()
        self.heft(*training(model, data, out), *options, **run_options)
        return out

    def loss(self, model, data=DATA, *options):
        """The loss in fp32."""
        arguments = ["--model", model, "--data", data, "--precision", "fp32", "--threads", 1]
        return self.heft_json("eval", *arguments, *options)["loss"]

    def copy_model(self, family, without=(), **members):
        """A copy of a parity model, whose config.json lacks the keys `without` and has `members`."""
        model = shutil.copytree(PARITY / family / "model", self.new_folder())
        config = read_json(model / "config.json")
        write_json(
            model / "config.json", {key: config[key] for key in config if key not in without} | members
        )
        return model

    def copy_adapter(self, family="llama", **members):
        """A copy of a parity adapter, whose adapter_config.json has `members`."""
        adapter = shutil.copytree(PARITY / family / "adapter", self.new_folder())
        update_json(adapter / "adapter_config.json", members)
        return adapter

    def scaled_model(self, factors):
        """A copy of MODEL in which each tensor that `factors` names is multiplied by its factor."""

        def scale(tensor, factor):
            return Tensor.from_values(tensor.dtype, tensor.shape, [factor * x for x in tensor.values()])

        return edit_weights(
            self.copy_model("llama"),
            lambda tensors: tensors | {name: scale(tensors[name], by) for name, by in factors.items()},
        )

    def overflowing(self):
        """A model and one example whose fp16 gradient overflows at the first loss scales."""
        return self.scaled_model({"model.norm.weight": 30}), self.rows([{"input_ids": [3, 8, 13]}])

    def diverging(self, *lengths):
        """A model, and examples of these lengths. The loss of one with over 5 tokens is not finite."""
        model = fill_rows(self.copy_model("gpt2"), "transformer.wpe.weight", {5}, math.inf)
        return model, self.rows([{"input_ids": [3] * length} for length in lengths])

    def rows(self, records):
        """A new file of JSON Lines."""
        return write_jsonl(self.new_folder().with_name("rows.jsonl"), records)

    def assert_says(self, text, *facts):
        for fact in facts:
            self.assertTrue(says(text, fact), f"no {fact!r} in:\n{text}")

    def assert_refused(self, arguments, *facts, status=EXIT_FAILURE, **options):
        """heft exits with `status`, and its standard error says each of `facts`."""
        self.assert_says(self.heft(*arguments, status=status, **options).stderr, *facts)

    def assert_quick(self, action, seconds=1):
        """What `action` runs takes less CPU time. Other work only adds to it, so one try of three will do."""

        def cost():
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            action()
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

        self.assertTrue(any(cost() < seconds for _ in range(3)), f"it takes over {seconds} s of CPU time")

    def assert_same_steps(self, out, reference, relative=1e-5):
        for step, wanted in zip(read_steps(out), read_steps(reference), strict=True):
            self.assertEqual(step["tokens"], wanted["tokens"])
            for key in ("loss", "grad_norm"):
                what = f"{key} of step {step['step']}"
                self.assert_close(step[key], wanted[key], relative=relative, what=what)

    def assert_close(self, actual, expected, *, relative, what="the value"):
        """Returns the relative difference, after checking that it is at most `relative`."""
        self.assertIsNotNone(actual, f"{what} is not finite")
        difference = abs(actual - expected) / abs(expected)
        self.assertLessEqual(difference, relative, f"{what} is {actual}, not {expected}")
        return difference


def says(text, fact):
    """Whether output holds a fact. Tests name facts and not sentences, so that messages can be reworded.

    A string or a path may stand anywhere, in either case. A number must stand alone. The parts of a tuple
    must share a line, in any order. A compiled pattern is searched for.
    """
    if isinstance(fact, tuple):
        return any(all(says(line, part) for part in fact) for line in text.splitlines())
    if isinstance(fact, int | float):
        return bool(re.search(alone(fact), re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)))
    if isinstance(fact, re.Pattern):
        return bool(fact.search(text))
    return str(fact).lower() in text.lower()


def alone(value):
    """A pattern for a value that is no part of a longer word, number or path."""
    return rf"(?<![\w.:/-]){re.escape(str(value))}(?![\w-]|\.\d)"


def in_order(*values):
    """A fact: these stand on one line in this order, like an option, its old value and its new one."""
    return re.compile(".*".join(map(alone, values)))


def warnings_in(stderr):
    return "\n".join(line for line in stderr.splitlines() if line.startswith("warning:"))


class Advice(NamedTuple):
    size: float
    unit: int
    fits: bool
    options: list


def advice_in(text):
    """The changes that heft offers a run that does not fit."""
    rows = re.findall(r"^ *([\d.]+) ([MG])iB +(\S.*?) +(--.*?)(?:  \(.*)?$", text, re.MULTILINE)
    units = {"M": MIB, "G": GIB}
    return [Advice(float(n), units[u], verdict == "fits", words.split()) for n, u, verdict, words in rows]


def medians(measure, runs):
    """The median of each figure that `measure` returns.

    Identical runs' peaks differ by up to 2 MiB, with where their huge pages happen to fall.
    """
    return [statistics.median(figures) for figures in zip(*(measure() for _ in range(runs)), strict=True)]


def wait_until(condition, seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def training(model, data, out):
    return ["train", "--model", model, "--data", data, "--out", out, "--threads", 1]


def contents(folder):
    """The bytes of each file at a folder's top, by name."""
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_json(path, value):
    Path(path).write_text(json.dumps(value), encoding="utf-8")
    return path


def update_json(path, members):
    return write_json(path, read_json(path) | members)


def read_jsonl(path):
    with open(path, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def write_jsonl(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def read_steps(out):
    """The lines of a run's metrics.jsonl that are training steps."""
    return [line for line in read_jsonl(Path(out) / "metrics.jsonl") if "loss" in line]


def read_evaluations(out):
    return [line for line in read_jsonl(Path(out) / "metrics.jsonl") if "eval_loss" in line]


def read_summary(out):
    return read_json(Path(out) / "summary.json")


def weights_file(out):
    """That of a model or an adapter."""
    (path,) = Path(out).glob("*model.safetensors")
    return path


class Tensor(NamedTuple):
    dtype: str  # as safetensors spells it
    shape: list
    data: bytes

    @classmethod
    def from_values(cls, dtype, shape, values):
        """Rounds to nearest for F32 and F16, and truncates for BF16."""
        if dtype == "BF16":
            return cls(dtype, shape, b"".join(struct.pack("<f", value)[2:] for value in values))
        return cls(dtype, shape, struct.pack(f"<{len(values)}{STRUCT_CODES[dtype]}", *values))

    def values(self):
        if self.dtype == "BF16":
            widened = b"".join(b"\0\0" + self.data[i : i + 2] for i in range(0, len(self.data), 2))
            return Tensor("F32", self.shape, widened).values()
        return [value for (value,) in struct.iter_unpack("<" + STRUCT_CODES[self.dtype], self.data)]


STRUCT_CODES = {"F32": "f", "F16": "e"}


def read_safetensors(path):
    """Returns a Tensor for each name."""
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    data = content[start:]
    return {
        name: Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def write_safetensors(path, tensors):
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + len(tensor.data)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.data
    encoded = json.dumps(header).encode()
    Path(path).write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


def edit_weights(model, edit, file="model.safetensors"):
    """Replaces a model's tensors by what `edit` makes of them, and returns the model."""
    path = Path(model) / file
    write_safetensors(path, edit(read_safetensors(path)))
    return model


def converted(dtype):
    """An edit for edit_weights()."""
    return lambda tensors: {n: Tensor.from_values(dtype, t.shape, t.values()) for n, t in tensors.items()}


def fill_rows(model, name, rows, value):
    """Sets whole rows of one of a model's matrices to `value`, and returns the model."""

    def edit(tensors):
        dtype, shape, _ = tensors[name]
        values = [value if i // shape[1] in rows else old for i, old in enumerate(tensors[name].values())]
        return tensors | {name: Tensor.from_values(dtype, shape, values)}

    return edit_weights(model, edit)


class CountingResult(unittest.TextTestResult):
    passes = 0

    def addSuccess(self, test):
        super().addSuccess(test)
        self.passes += 1


def main():
    """Runs the calling file's tests. If all were skipped, it tells CTest so by the exit status."""
    runner = unittest.TextTestRunner(verbosity=2, resultclass=CountingResult)
    result = unittest.main(testRunner=runner, exit=False).result
    if not result.wasSuccessful() or not (result.passes or result.skipped):
        sys.exit(EXIT_FAILURE)
    sys.exit(0 if result.passes else EXIT_SKIPPED)
