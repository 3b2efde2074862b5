"""The parts `memory`, `slopes` and `budgets`: the driver measures what heft and its manual predict."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from common import GIB, MIB, Json
from harness import PARITY, Harness, Skipped


class Job(NamedTuple):
    """A language model with random weights."""

    preset: str
    batch_size: int
    seq_len: int
    method: str = ""  # and any other options

    def __str__(self) -> str:
        return f"{self.method}, {self.preset}, {self.batch_size} x {self.seq_len} tokens"

    def options(self) -> list[object]:
        model = ["--model", self.preset, "--from-scratch", "--method", *self.method.split()]
        return [*model, "--batch-size", self.batch_size, "--seq-len", self.seq_len]


class Budget(NamedTuple):
    job: Job
    most_gib: float
    with_overhead: bool = False


METHODS = ["fp32", "mixed", "adam8", "lora", "qlora", "mixed --precision fp16"]
JOBS = [Job("qwen2.5-0.5b", rows, 1024) for rows in (4, 2, 1)] + [Job("smollm2-135m", 1, 512)]
# A plan is allocated whole, so the simulator can run very short rows in a plan of a realistic size. In one of
# a few MiB, the uncertainty would hide a missing region.
SIMULATED_JOB, SIMULATED_ROW_TOKENS = Job("tiny", 48, 1024), 2
IMAGES = ["--data", PARITY / "images"]
CLASSIFIERS: dict[str, list[object]] = {
    "resnet-50": [*IMAGES, "--batch-size", 16, "--image-size", 224],
    "vit-base": [*IMAGES, "--batch-size", 16],
    "bert-base": ["--batch-size", 16, "--seq-len", 128],
}
SIMULATED_CLASSIFIERS = {"resnet-8": [*IMAGES, "--batch-size", 20480, "--image-size", 8]}
STEPS = 3
PAGE = 2 * MIB
SLACK = 0.001  # below the lower bound

SLOPES = {  # bytes per parameter, and the tolerance
    "fp32": (16.0, 0.02 * 16.0),
    "mixed": (16.0, 0.02 * 16.0),
    "adam8": (6.03, 0.02 * 6.03),
    "adam8+step-in-backward+precision=bf16": (4.03, 0.02 * 4.03),  # it refuses an older GPU's fp16
    "mixed+optimizer=adafactor+step-in-backward+precision=bf16": (2, 0.03 * 2),
    "lora": (2.02, 0.03),
    "qlora": (0.53, 0.03),
}

FULL = "adam8 --precision bf16 --step-in-backward --grad-checkpoint --offload activations"
QLORA = "qlora --grad-checkpoint --offload activations,embeddings --lora-rank"
BUDGETS = [
    Budget(Job("llama-3.2-3b", 2, 4096, FULL), 14.5),
    Budget(Job("llama-3.1-8b", 2, 2048, f"{FULL},optimizer"), 18.5),
    Budget(Job("llama-3.1-8b", 2, 2048, f"{QLORA} 8"), 5.6),
    Budget(Job("llama-3.1-8b", 1, 8192, f"{QLORA} 32"), 8, with_overhead=True),
    Budget(Job("llama-3.1-8b", 1, 131072, f"{QLORA} 32"), 17),
]
SIMULATED_BUDGETS = [Budget(SIMULATED_JOB._replace(method=f"{FULL},optimizer"), 0.5)]
LONGEST_ROW = 8192  # shorter rows take the same memory, and a step on far longer ones takes minutes
HOST_RESERVE = 2 * GIB  # for heft itself, and the rest of the machine


def in_regions(memory: Json) -> int:
    """What the driver gave for the plan's regions on the GPU."""
    return sum(size for region, size in memory["measured_regions"].items() if region not in ("host", "disk"))


def expect_predicted(harness: Harness, name: object, run: Json, plan: Json | None = None) -> None:
    """`run` and `plan` are the "memory" of reports. Without `plan`, the run's own prediction is judged."""
    plan = plan or run
    predicted, uncertainty, measured = plan["predicted"], plan.get("uncertainty", 0), run["measured"]
    # A region that is smaller than a page is predicted a whole one, but the driver may give it a share.
    shared_pages = sum(0 < plan[region] < PAGE for region in ("weights", "master", "gradients", "optimizer"))
    least = predicted - uncertainty - shared_pages * PAGE
    sizes = {key: plan[key] for key in ("planned", "overhead", "predicted")}
    sizes |= {"uncertainty": uncertainty, "measured": measured, "of it in the regions": in_regions(run)}
    harness.expect(
        least * (1 - SLACK) <= measured <= predicted,
        f"{name}: measured {measured / MIB:.0f} MiB, expected {least / MIB:.0f} to {predicted / MIB:.0f}; "
        f"predicted is off by {predicted / measured - 1:+.2%}\n"
        f"MiB: {', '.join(f'{key} {size / MIB:.1f}' for key, size in sizes.items())}",
    )


def check_largest(harness: Harness, method: str, choices: list[Job], steps: int) -> tuple[Job, Json]:
    """Runs the first job that fits, and expects it to take the memory predicted."""
    length: list[object] = ["--steps", steps]
    if harness.simulated:
        choices, length = (
            [SIMULATED_JOB],
            ["--steps", 1, "--data", harness.write_rows(1, SIMULATED_ROW_TOKENS)],
        )
    for job in (each._replace(method=method) for each in choices):
        with suppress(Skipped):
            run = harness.measure(*job.options(), *length)
            expect_predicted(harness, job, run["memory"])
            return job, run
    raise Skipped(f"not even {choices[-1].preset} fits in the GPU's free memory")


def check_memory(harness: Harness) -> None:
    for method in METHODS:
        with harness.case(method):
            check_largest(harness, method, JOBS, STEPS)
    for preset, batch in (SIMULATED_CLASSIFIERS if harness.simulated else CLASSIFIERS).items():
        with harness.case(preset):
            run = harness.measure(
                "--model", preset, "--from-scratch", "--method", "mixed", *batch, "--steps", STEPS
            )
            expect_predicted(harness, f"mixed, {preset}", run["memory"])


def check_slopes(harness: Harness) -> None:
    """The slope of each method's peak against the parameters, over models of growing depth."""
    if harness.simulated:
        harness.measure_all("--slope", "--methods", "qlora", "--model", "tiny", "--seq-len", 2, "--steps", 1)
        raise Skipped("the experiment runs, but a tiny model grows by less than the driver's pages")
    for method, (expected, tolerance) in SLOPES.items():
        with harness.case(method):
            slope = harness.measure_all("--slope", "--methods", method, "--steps", 2)["slopes"][0]["measured"]
            harness.expect(
                abs(slope - expected) <= tolerance,
                f"{method}: {slope:.3f} bytes per parameter (expected {expected} within {tolerance:.2f})",
            )


def host_available() -> int:
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields["MemAvailable"].split()[0]) * 1024


def row_tokens(harness: Harness, job: Job) -> int:
    return SIMULATED_ROW_TOKENS if harness.simulated else min(job.seq_len, LONGEST_ROW)


def measure_large(harness: Harness, job: Job) -> Json:
    """The run of as few steps as give a speed. It is skipped if the host or the GPU has no room."""
    plan = harness.heft_json("plan", *job.options(), "--device", harness.device)
    if not harness.simulated and plan["memory"]["host"] + HOST_RESERVE > host_available():
        raise Skipped(f"the host has no {plan['memory']['host'] / GIB:.1f} GiB to pin")
    if not plan["fits"]:
        sizes = (f"{plan['memory'][key] / GIB:.1f} GiB" for key in ("predicted", "host"))
        raise Skipped("there is no room for {} on the GPU and {} on the host".format(*sizes))
    data = harness.write_rows(job.batch_size, row_tokens(harness, job))
    return harness.measure(*job.options(), "--data", data, "--steps", 1 if harness.simulated else 2)


def check_budget(harness: Harness, budget: Budget) -> None:
    job = budget.job
    memory = measure_large(harness, job)["memory"]
    pinned = memory["measured_regions"]["host"]
    taken = memory["measured"] if budget.with_overhead else in_regions(memory)
    harness.expect(
        taken <= budget.most_gib * GIB,
        f"{job}: {taken / GIB:.2f} GiB {'in all' if budget.with_overhead else 'in the regions'} "
        f"(limit {budget.most_gib}), on rows of {row_tokens(harness, job)} tokens\n"
        f"host MiB: planned {memory['host'] / MIB:.1f}, resident {pinned / MIB:.1f}",
    )
    expect_predicted(harness, job, memory)


def check_budgets(harness: Harness) -> None:
    """Large models, with every memory switch."""
    for budget in SIMULATED_BUDGETS if harness.simulated else BUDGETS:
        with harness.case(str(budget.job)):
            check_budget(harness, budget)
