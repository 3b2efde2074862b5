"""For each method and each classifier, the memory that `heft plan` predicts is what the driver measures."""

import json
import random
from pathlib import Path
from typing import NamedTuple

from harness import MIB, PARITY, Harness, Json, Skipped


class Work(NamedTuple):
    shape: str
    batch_size: int
    seq_len: int


METHODS = ["fp32", "mixed", "mixed --precision fp16", "lora"]
# The first that fits the card is run.
WORK = [Work("qwen2.5-0.5b", rows, 1024) for rows in (4, 2, 1)] + [Work("smollm2-135m", 1, 512)]
# A plan is allocated whole, so short rows cost the simulator little in a plan of a card's size. In one of a
# few MiB, 1% of the overhead would cover a missing region.
SIMULATED_WORK = [Work("tiny", 48, 1024)]
SIMULATED_ROW_TOKENS = 2
IMAGES = ["--data", PARITY / "images"]
CLASSIFIERS: dict[str, list[object]] = {
    "resnet-50": [*IMAGES, "--batch-size", 16, "--image-size", 224],
    "vit-base": [*IMAGES, "--batch-size", 16],
    "bert-base": ["--batch-size", 16, "--seq-len", 128],
}
SIMULATED_CLASSIFIERS = {"resnet-8": [*IMAGES, "--batch-size", 20480, "--image-size", 8]}
STEPS = 3
VOCABULARY = 256  # no shape has fewer tokens
TOLERANCE = 0.01


def options_for(harness: Harness, method: str, work: Work) -> list[object]:
    return [
        *("--model", work.shape, "--from-scratch", "--method", *method.split()),
        *("--batch-size", work.batch_size, "--seq-len", work.seq_len, "--device", harness.device),
    ]


def plan_largest(harness: Harness, method: str, choices: list[Work]) -> tuple[Work, Json]:
    for work in choices:
        plan = harness.heft_json("plan", *options_for(harness, method, work))
        if plan["fits"]:
            return work, plan["memory"]
    raise Skipped(f"not even {work.shape} fits in the card's free memory")


def write_rows(harness: Harness, count: int, length: int, *, labelled: bool = False) -> Path:
    rng = random.Random(0)
    rows: list[Json] = [{"input_ids": rng.choices(range(VOCABULARY), k=length)} for _ in range(count)]
    if labelled:
        rows = [row | {"label": number % 2} for number, row in enumerate(rows)]
    data = harness.scratch / "rows.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return data


def expect_predicted(harness: Harness, name: str, plan: Json, run: Json) -> None:
    """Each of `plan` and `run` is a report's memory."""
    error = plan["predicted"] / run["measured"] - 1
    sizes = {key: plan[key] for key in ("planned", "overhead", "predicted")} | {"measured": run["measured"]}
    sizes["of it in the regions"] = in_regions(run)
    harness.expect(
        abs(error) <= TOLERANCE,
        f"{name}: predicted is off by {error:+.2%} (limit {TOLERANCE:.0%})\n"
        f"MiB: {', '.join(f'{key} {size / MIB:.1f}' for key, size in sizes.items())}",
    )


def in_regions(memory: Json) -> int:
    """What the driver gave for the plan's regions on the card."""
    return sum(size for region, size in memory["measured_regions"].items() if region != "host")


def check_method(harness: Harness, method: str) -> None:
    work, plan = plan_largest(harness, method, SIMULATED_WORK if harness.simulated else WORK)
    length = SIMULATED_ROW_TOKENS if harness.simulated else work.seq_len
    data = write_rows(harness, STEPS * work.batch_size, length)
    summary, _ = harness.train(*options_for(harness, method, work), "--data", data, "--lr", 1e-5)
    name = f"{method}, {work.shape}, {work.batch_size} x {work.seq_len} tokens"
    expect_predicted(harness, name, plan, summary["memory"])


def check_classifier(harness: Harness, shape: str, work: list[object]) -> None:
    options = ["--model", shape, "--from-scratch", "--method", "mixed", *work, "--device", harness.device]
    if "--data" not in work:
        options += ["--data", write_rows(harness, 16, 128, labelled=True)]
    plan = harness.heft_json("plan", *options)
    if not plan["fits"]:
        raise Skipped("it does not fit in the card's free memory")
    summary, _ = harness.train(*options, "--steps", STEPS, "--lr", 1e-5)
    expect_predicted(harness, f"mixed, {shape}", plan["memory"], summary["memory"])


def check(harness: Harness) -> None:
    for method in METHODS:
        with harness.case(method):
            check_method(harness, method)
    for shape, work in (SIMULATED_CLASSIFIERS if harness.simulated else CLASSIFIERS).items():
        with harness.case(shape):
            check_classifier(harness, shape, work)
