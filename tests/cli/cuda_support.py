"""What the tests of heft on a simulated GPU share. tests/cudasim/simulator/settings.h has the settings."""

import itertools
import re
import unittest

from support import HEFT, PARITY, HeftTestCase, read_json, read_summary, write_json

SIMULATOR = HEFT.parent / "libheft-cudasim.so"
TO_DEVICE, TO_HOST = "2", "3"  # the streams of copies
TRACED_STEPS = 3
ON_CPU = ["--device", "cpu", "--threads", 1]

needs_simulator = unittest.skipUnless(
    SIMULATOR.exists(), "the simulator is not built; it needs the CUDA toolkit"
)


def parity_inputs(family, *, adapter=False):
    folder = PARITY / family
    inputs = ["--model", folder / "model", "--data", folder / "data.jsonl"]
    inputs += ["--batch-size", 2, "--seq-len", 64]
    return [*inputs, "--adapter", folder / "adapter"] if adapter else inputs


def simulated(**settings):
    """The variables for a simulated GPU, as in simulated(card="sm_75")."""
    variables = {f"HEFT_CUDASIM_{name.upper()}": value for name, value in settings.items()}
    return variables | {"HEFT_CUDA_PLUGIN": SIMULATOR, "CUDA_VISIBLE_DEVICES": None, "OMP_NUM_THREADS": 1}


def total(events, kind):
    return sum(int(event[1]) for event in events if event[0] == kind)


def copied_aside(events):
    """The bytes that came to the device on the stream for that, and those that left on theirs."""
    return [
        sum(int(event[1]) for event in events if event[0] == kind and event[2] == stream)
        for kind, stream in (("upload", TO_DEVICE), ("download", TO_HOST))
    ]


@needs_simulator
class CudaTestCase(HeftTestCase):
    def three_layers(self, **sizes):
        """Options for a new model with an untied head, whose matrices are large enough for 8-bit moments."""
        config = read_json(PARITY / "qwen2/model/config.json")
        del config["layer_types"]
        config |= {"num_hidden_layers": 3, "hidden_size": 64, "intermediate_size": 75} | sizes
        model = write_json(self.scratch / "config.json", config)
        data = PARITY / "qwen2/data.jsonl"
        return ["--model", model, "--from-scratch", "--data", data, "--batch-size", 2, "--seq-len", 16]

    def train_on_gpu(self, *options, **settings):
        """Returns the folder of the result."""
        out = self.new_folder()
        self.heft("train", *options, "--device", "cuda", "--out", out, env=simulated(**settings))
        return out

    def train_on_cpu(self, *options):
        out = self.new_folder()
        self.heft("train", *options, *ON_CPU, "--out", out)
        return out

    def memory_on_gpu(self, *options, **settings):
        return read_summary(self.train_on_gpu(*options, **settings))["memory"]

    def trace(self, *options, steps=TRACED_STEPS, **settings):
        """The events and the ledger of traced()."""
        return self.traced(*options, "--steps", steps, **settings)[1:]

    def traced(self, *options, **settings):
        """The run's folder; its events, as lists of words, from its first allocation on; and its ledger.

        The check of the kernels comes before that, and frees all that it takes.
        """
        path = self.new_folder()
        out = self.train_on_gpu(*options, trace=path, **settings)
        events = [line.split() for line in path.read_text().splitlines()]
        signs = {"allocate": 1, "free": -1}
        held = list(itertools.accumulate(signs[e[0]] * int(e[1]) if e[0] in signs else 0 for e in events))
        self.assertEqual(held[-1], 0, "memory was not freed")
        start = max(i for i in range(1, len(events)) if held[i] and not held[i - 1])
        return out, events[start:], read_summary(out)["memory"]

    def check_steps_only_queue(self, events, steps=TRACED_STEPS):
        """A step is uploads and work; then the host reads its loss and its gradient norm."""
        letters = dict.fromkeys(("launch", "product", "split", "copy", "fill", "upload", "heuristic"), "q")
        letters |= {"wait": "w"}

        def letter(event):
            if event[0] == "download":
                return "q" if event[2] == TO_HOST else "r" if event[1] == "4" else "?"
            return letters.get(event[0], "?")

        work = [i for i, event in enumerate(events) if event[0] in ("launch", "product")]
        text = "".join(map(letter, events[work[0] : work[-1] + 1]))
        self.assertEqual(re.sub("q+", "Q", re.sub("rw+", "R", text)), "RR".join("Q" * steps))
