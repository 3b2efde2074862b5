"""heft beside PyTorch, on the same random weights and data, by tools/bench/compare.py."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from harness import GIB, MIB, PARITY, ROOT, Harness, Json, Skipped


class Race(NamedTuple):
    shape: str
    method: str
    batch_size: int  # it is halved until PyTorch fits
    seq_len: int  # 0 for images
    # Generous estimates of what PyTorch needs, which is more than heft does.
    fixed_gib: int
    example_mib: int
    plain: bool = False  # the baseline has the model without transformers
    noisy: bool = False  # dropout, which each program draws for itself, moves the loss of so few targets


DECODERS = [
    Race("smollm2-135m", "full", 16, 1024, 3, 3072, plain=True),
    Race("smollm2-135m", "lora", 16, 1024, 1, 3072, plain=True),
    Race("gpt2", "full", 16, 1024, 3, 3072),
    Race("gpt2", "lora", 16, 1024, 1, 3072),
    Race("qwen2.5-0.5b", "full", 8, 1024, 10, 5120, plain=True),
    Race("qwen3-0.6b", "lora", 8, 1024, 2, 6144),
]
CLASSIFIERS = [
    Race("resnet-50", "full", 128, 0, 1, 100),
    Race("vit-base", "full", 128, 0, 3, 150),
    Race("bert-base", "full", 128, 128, 3, 100, noisy=True),
]
TARGET_RATIO = 1.3
LOSS_TOLERANCE = 0.02
REHEARSAL = ["--steps", 2, "--untimed-steps", 1, "--pytorch-device", "cpu", "--precision", "bf16"]
PROBE = """
from importlib.util import find_spec
if find_spec("torch"):
    import torch
    print("cuda" if torch.version.cuda else "cpu", *filter(find_spec, ("transformers", "peft")))
"""


def find_pytorch(harness: Harness) -> bool:
    """Returns whether transformers and PEFT come with it."""
    found = set(harness.run(harness.python, "-c", PROBE).split())
    if "cuda" not in found and not ("cpu" in found and harness.simulated):
        raise Skipped(f"{harness.python} has no PyTorch for this device; name one that has with --python")
    return {"transformers", "peft"} <= found


def compare(harness: Harness, method: str, *options: object) -> Json:
    program = [sys.executable, "-B", ROOT / "tools/bench/compare.py", "--json", "--rounds", 1]
    programs = ["--heft", harness.heft, "--python", harness.python, "--device", harness.device]
    work = ["--pytorch", "eager", "--no-product-rate", "--methods", method]
    report = json.loads(harness.run(*program, *programs, *work, *options))["results"][0]
    result: Json = report["programs"]
    settings = report["configuration"] | {"Baseline": result["eager"]["description"]}
    harness.note("\n".join(f"{name}: {text}" for name, text in settings.items()))
    return result | {"ratio": result["eager"]["ratio"]["median"], "unit": report["unit"]}


def expect_same_loss(harness: Harness, name: str, result: Json) -> None:
    ours, theirs = result["heft"]["loss"], result["eager"]["loss"]
    harness.expect(
        abs(ours - theirs) <= LOSS_TOLERANCE * theirs,
        f"{name}: the last loss is {ours:.4f}, and PyTorch's {theirs:.4f} (limit {LOSS_TOLERANCE:.0%})",
    )


def largest_batch(harness: Harness, race: Race) -> int:
    free = harness.heft_json("plan", "--model", race.shape, "--device", harness.device)["memory"]["budget"]
    size = race.batch_size
    while size and race.fixed_gib * GIB + size * race.example_mib * MIB > free:
        size //= 2
    if not size:
        raise Skipped(f"PyTorch cannot train it in {free / GIB:.1f} GiB")
    return size


def describe(result: Json) -> str:
    def one(run: Json) -> str:
        peak = f"{run['peak_bytes'] / MIB:.0f} MiB" if run["peak_bytes"] else "unknown memory"
        return f"{run['speed']['median']:.0f} {result['unit']} in {peak} ({run['precision']})"

    return f"heft {one(result['heft'])}; PyTorch {one(result['eager'])}"


def run_race(harness: Harness, name: str, race: Race) -> None:
    options: list[object] = ["--shape", race.shape, "--batch-size", largest_batch(harness, race)]
    options += ["--seq-len", race.seq_len] if race.seq_len else []
    options += ["--threads", len(os.sched_getaffinity(0))]  # heft decodes images as it goes
    result = compare(harness, race.method, *options)
    if not race.noisy:
        expect_same_loss(harness, name, result)
    harness.expect(
        result["ratio"] >= TARGET_RATIO,
        f"{name}: {result['ratio']:.3f} times as fast as PyTorch (target {TARGET_RATIO})\n{describe(result)}",
    )


def run_races(harness: Harness, races: list[Race], has_transformers: bool) -> None:
    for race in races:
        name = f"{race.shape} {race.method}"
        with harness.case(name):
            if not race.plain and not has_transformers:
                raise Skipped(f"{harness.python} has no transformers and peft")
            run_race(harness, name, race)


def tiny_resnet(harness: Harness) -> Path:
    """With a bilinear resize: the fixture's is by nearest pixel, on which the two programs disagree."""
    model = Path(shutil.copytree(PARITY / "resnet-basic/model", harness.scratch / "resnet"))
    settings = model / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"resample": 2}))
    return model


def rehearse(harness: Harness, name: str, method: str, *options: object) -> None:
    """The same programs with PyTorch on the CPU. Their speeds mean nothing, and are not recorded."""
    expect_same_loss(harness, name, compare(harness, method, *options, *REHEARSAL))


def check_decoders(harness: Harness) -> None:
    has_transformers = find_pytorch(harness)
    if harness.simulated:
        rehearse(harness, "tiny lora", "lora", "--shape", "tiny", "--batch-size", 1, "--seq-len", 16)
    else:
        run_races(harness, DECODERS, has_transformers)


def check_classifiers(harness: Harness) -> None:
    has_transformers = find_pytorch(harness)
    if harness.simulated:
        model = ["--model", tiny_resnet(harness), "--num-labels", 4]
        rehearse(harness, "a ResNet", "full", *model, "--batch-size", 4)
    else:
        run_races(harness, CLASSIFIERS, has_transformers)
