"""The kinds of work that compare.py times. A round gives each program a turn, and each turn has a `speed`."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

from machine import cpu_multiplies_bf16
from processes import HERE, Json, Worker, measure

LEARNING_RATE = 5e-5
LORA_RANK = 16
PROMPT = "Here is a long and detailed history of the printing press, from its invention to the present day."

Round = dict[str, Json]  # a turn for each program's name; heft's comes first


class Race:
    """A program that has several precisions tries them all in the first round, and keeps its fastest."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.programs: dict[str, Callable[[str], Json]] = {}  # each takes a turn in the precision given
        self.workers: dict[tuple[str, str], Worker] = {}  # by program and precision

    def precisions(self, program: str) -> list[str]:
        options = self.options
        if given := (options.heft_precision if program.startswith("heft") else None) or options.precision:
            return [given]
        return ["bf16"] if options.device != "cpu" else self.cpu_precisions(program)

    def cpu_precisions(self, program: str) -> list[str]:
        if program.startswith("heft") and self.options.method == "lora":
            return ["bf16"]  # its default
        return ["fp32", "bf16"] if cpu_multiplies_bf16() else ["fp32"]

    def ask_worker(self, program: str, precision: str, script: str, *arguments: object) -> Json:
        options = self.options
        if (program, precision) not in self.workers:
            common = [
                "--model",
                options.model,
                "--device",
                options.pytorch_device,
                "--threads",
                options.threads,
            ]
            self.workers[program, precision] = Worker(
                options, script, *common, "--precision", precision, *arguments
            )
        return self.workers[program, precision].take_turn()

    def fastest_turn(self, program: str, precisions: list[str]) -> Json:
        turns = [self.programs[program](precision) | {"precision": precision} for precision in precisions]
        fastest = max(turns, key=lambda turn: float(turn["speed"]))
        for precision in precisions:
            if precision != fastest["precision"] and (program, precision) in self.workers:
                self.workers[program, precision].stop()
        return fastest | {"speeds_tried": {turn["precision"]: turn["speed"] for turn in turns}}

    def run_round(self, earlier: list[Round]) -> Round:
        """The order is reversed each time, so that a drift in the machine's load falls on all."""
        order = list(self.programs)[:: -1 if len(earlier) % 2 else 1]
        turns = {
            name: self.fastest_turn(
                name, [earlier[0][name]["precision"]] if earlier else self.precisions(name)
            )
            for name in order
        }
        return {name: turns[name] for name in self.programs}

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop()


def training_options(options: argparse.Namespace) -> list[object]:
    """Those that heft and pytorch_baseline.py share."""
    return [
        *("--data", options.data, "--steps", options.steps, "--batch-size", options.batch_size),
        *("--lr", LEARNING_RATE, "--lora-rank", LORA_RANK),
        *(("--dropout", options.dropout) if options.dropout is not None else ()),
    ]


def units_a_step(options: argparse.Namespace) -> int:
    return int(options.batch_size * (1 if options.num_labels else options.seq_len))


def train_heft(options: argparse.Namespace, threads: int, precision: str) -> Json:
    method = "lora" if options.method == "lora" else "fp32" if precision == "fp32" else "mixed"
    command = [
        *(options.heft, "train", "--model", options.model, *training_options(options), "--method", method),
        *(["--no-augment"] if options.task == "images" else ["--seq-len", options.seq_len]),
        *("--precision", precision, "--device", options.device, "--threads", threads),
        *("--schedule", "constant", "--no-shuffle", "--out", options.out, "--overwrite", "--json"),
    ]
    launched = time.time()
    report, peak = measure(command, options)
    log = options.out / "metrics.jsonl"
    steps = [json.loads(line)["seconds"] for line in log.read_text().splitlines()]
    seconds = statistics.mean(steps[options.untimed_steps :])
    return {
        "speed": units_a_step(options) / seconds,
        "step_seconds": seconds,
        "start_seconds": log.stat().st_mtime - launched - sum(steps),  # the log is written as a step ends
        "peak_bytes": peak,
        "planned_bytes": report["memory"]["planned"],
        "predicted_bytes": report["memory"]["predicted"],
    } | {key: report[key] for key in ("loss", "trainable_parameters", "model_flops")}


class Training(Race):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.programs = {"heft": self.heft} | {mode: partial(self.pytorch, mode) for mode in options.pytorch}

    def openblas_rate(self) -> Json:
        options = self.options
        if not options.product_rate or options.device != "cpu":
            return {}
        return measure([sys.executable, "-B", HERE / "product_rate.py", options.threads], options)[0]

    def heft(self, precision: str) -> Json:
        before = self.openblas_rate()
        turn = train_heft(self.options, self.options.threads, precision)
        rates = {name: max(rate, before[name]) for name, rate in self.openblas_rate().items()}
        return turn | {"product_rates": rates}

    def pytorch(self, mode: str, precision: str) -> Json:
        options = self.options
        turn = self.ask_worker(
            mode,
            precision,
            "pytorch_baseline.py",
            *training_options(options),
            *("--task", options.task),
            *("--method", options.method, "--untimed-steps", options.untimed_steps),
            *(["--compile"] if mode == "compile" else []),
            *(["--product-rate"] if options.product_rate and mode == options.pytorch[0] else []),
        )
        return turn | {"speed": units_a_step(options) / turn["step_seconds"]}

    def run_round(self, earlier: list[Round]) -> Round:
        turns = super().run_round(earlier)
        if len({turn["trainable_parameters"] for turn in turns.values()}) > 1:
            sys.exit(f"{self.options.method}: the programs do not train the same parameters")
        return turns


class Threads(Race):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.programs = {
            "heft": partial(train_heft, options, options.threads),
            "heft, 1 thread": partial(train_heft, options, 1),
        }


class Start(Race):
    """An untimed launch comes first, so that no round includes the model's download."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.programs = {"heft": self.heft}
        self.has_launched = False

    def heft(self, precision: str) -> Json:
        if not self.has_launched:
            train_heft(self.options, self.options.threads, precision)
            self.has_launched = True
        return train_heft(self.options, self.options.threads, precision)


class Generation(Race):
    """Both clocks run from the prompt's ids to the last new token. transformers makes as many as heft did."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.programs = {"heft": self.heft, "transformers": self.transformers}
        self.answer: Json = {}

    def cpu_precisions(self, program: str) -> list[str]:
        return ["fp32", "bf16"]  # reading the weights takes the time, so bf16 may win on any processor

    def heft(self, precision: str) -> Json:
        options = self.options
        command = [
            *(options.heft, "generate", "--model", options.model, "--raw", "--prompt", PROMPT),
            *("--max-tokens", options.new_tokens, "--temperature", 0, "--precision", precision),
            *("--device", options.device, "--threads", options.threads, "--json"),
        ]
        answer, peak = measure(command, options)
        self.answer = self.answer or answer
        if len(answer["token_ids"]) != options.new_tokens:
            sys.exit(f"the model ends its text after {len(answer['token_ids'])} tokens; lower --new-tokens")
        return {"speed": answer["tokens_per_second"], "peak_bytes": peak}

    def transformers(self, precision: str) -> Json:
        if not self.answer:  # a run that goes on from --results may begin with this turn
            self.heft(precision)
        work = ["--new-tokens", self.options.new_tokens, "--prompt-ids", *self.answer["prompt_ids"]]
        return self.ask_worker("transformers", precision, "pytorch_generate.py", *work)


RACES: dict[str, type[Race]] = {"train": Training, "threads": Threads, "start": Start, "generate": Generation}
