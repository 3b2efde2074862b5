"""The part `finetune`: the quickstart's first steps follow the CPU's, then it all runs and answers."""

import json
import statistics
import time

from common import ROOT
from harness import Harness
from part_memory import expect_predicted
from part_training import expect_follows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRESET = "smollm2-135m"
DATA = ["--data", ROOT / "examples/about-heft.jsonl"]
QUESTION = "Could you explain what heft is?"
EPOCHS = 6
LIMITS = {"loss": 0.02, "grad_norm": 0.1}


def is_cached(harness: Harness) -> bool:
    one_token = ["--raw", "--prompt", QUESTION, "--max-tokens", 1, "--device", "cpu"]
    return not harness.attempt(harness.heft, "generate", "--model", MODEL, *one_token).problem


def choose_model(harness: Harness) -> list[object]:
    """Returns the options for the model and its batches."""
    if harness.options.model or (not harness.simulated and is_cached(harness)):
        model = harness.options.model or MODEL
        harness.note(f"{model}, with LoRA on examples/about-heft.jsonl")
        return ["--model", model, "--seq-len", 128]
    preset = "tiny" if harness.simulated else PRESET
    harness.note(
        f"The {preset} preset with RANDOM WEIGHTS and byte tokens, with LoRA on examples/about-heft.jsonl."
        f"\nIts answer means nothing. For a trained model, give --model {MODEL} or a folder."
    )
    rows = ["--seq-len", 256]
    folder = harness.save_random(preset, *DATA, *rows, "--chat-template", "plain")
    return ["--model", folder, *rows, *(["--batch-size", 1] if harness.simulated else [])]


def compare_with_cpu(harness: Harness, job: list[object]) -> None:
    job = [*job, "--steps", 2 if harness.simulated else 3]
    summary, gpu = harness.train(*job, "--device", harness.device)
    _, cpu = harness.train(*job, "--device", "cpu", "--precision", summary["options"]["precision"])
    for name, steps in ((harness.device, gpu), ("cpu", cpu)):
        harness.note(f"losses on {name}: {', '.join(str(step['loss']) for step in steps)}")
    expect_follows(harness, f"{len(gpu)} steps against the CPU", gpu, cpu, LIMITS)


def run_whole_job(harness: Harness, job: list[object]) -> None:
    length = ["--steps", 6] if harness.simulated else ["--epochs", EPOCHS]
    job = [*job, "--device", harness.device]
    plan = harness.heft_json("plan", *job)
    began = time.monotonic()
    summary, steps = harness.train(*job, *length, out=harness.scratch / "tuned")
    seconds = time.monotonic() - began
    losses = [step["loss"] for step in steps if not step.get("skipped")]
    third = len(losses) // 3
    first, last = statistics.mean(losses[:third]), statistics.mean(losses[-third:])
    harness.expect(
        last < first, f"{len(steps)} steps: mean loss {first:.3f} in the first third, {last:.3f} in the last"
    )
    if not harness.simulated:
        harness.note(f"{summary['tokens_per_second']:.0f} tokens/s; the whole command took {seconds:.1f} s")
    expect_predicted(harness, "the job, by heft plan", summary["memory"], plan["memory"])


def generate(harness: Harness) -> None:
    question = ["--prompt", QUESTION, "--max-tokens", 4 if harness.simulated else 48]
    model = ["--model", harness.scratch / "tuned", "--device", harness.device]
    answer = harness.heft_json("generate", *model, *question)
    count = len(answer["token_ids"])
    speed = "" if harness.simulated else f" at {answer['tokens_per_second']:.0f} tokens/s"
    harness.expect(count > 0, f"generate: {count} tokens{speed}\n{QUESTION} {answer['text']!a}")


def answer_file(harness: Harness) -> None:
    job = ["--model", harness.scratch / "tuned", *DATA, "--precision", "fp32", "--max-tokens", 8]

    def answers(*options: object) -> list[list[int]]:
        lines = harness.run(harness.heft, "generate", *job, *options).splitlines()
        return [json.loads(line)["token_ids"] for line in lines]

    batched, single = answers("--device", harness.device), answers("--device", "cpu", "--batch-size", 1)
    same = sum(ours == theirs for ours, theirs in zip(batched, single, strict=True))
    harness.expect(same == len(single), f"generate --data: {same} of {len(single)} answers are the CPU's")


def check_finetune(harness: Harness) -> None:
    job = [*choose_model(harness), *DATA, "--method", "lora", "--lr", 1e-3]
    with harness.case("against the CPU"):
        compare_with_cpu(harness, job)
    if harness.simulated and harness.options.model:
        harness.note("The rest of the job would take the simulator too long.")
        return
    run_whole_job(harness, job)
    generate(harness)
    if not harness.simulated:  # the test suite simulates it
        answer_file(harness)
