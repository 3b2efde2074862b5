"""The parts `speed`, `decoders`, `families`, `classifiers` and `published`: heft beside other trainers.

Both programs get the same random weights and data. One PyTorch process serves a whole part. It imports while
heft runs, and takes the GPU only after that.
"""

import json
import os
import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from common import GIB, MIB, ROOT, Json
from harness import OUT_OF_TIME, PARITY, VOCABULARY, Failed, Harness, Outcome, Skipped
from part_memory import Job
from workload import IMAGE_SIDE, Workload


class Benchmark(NamedTuple):
    preset: str
    method: str
    batch_size: int  # it is halved until PyTorch fits
    seq_len: int  # 0 for images
    # Generous estimates of what PyTorch needs, which is more than heft does.
    fixed_gib: int
    example_mib: int
    classes: int = 0
    noisy: bool = False  # each program draws its own dropout, which moves the loss of so few targets

    def __str__(self) -> str:
        return f"{self.preset} {self.method}"


class HeftRun(NamedTuple):
    benchmark: Benchmark
    work: Workload
    report: Json


DECODERS = [
    Benchmark("smollm2-135m", "full", 16, 1024, 3, 3072),
    Benchmark("smollm2-135m", "lora", 16, 1024, 1, 3072),
    Benchmark("gpt2", "full", 16, 1024, 3, 3072),
    Benchmark("gpt2", "lora", 16, 1024, 1, 3072),
    Benchmark("qwen2.5-0.5b", "full", 8, 1024, 10, 5120),
    Benchmark("qwen3-0.6b", "lora", 8, 1024, 2, 6144),
]
FAMILIES = [  # each has a kernel that the decoders above lack
    Benchmark("gemma-3-1b", "lora", 4, 2048, 3, 14336),
    Benchmark("lfm2-350m", "full", 8, 1024, 7, 3072),
    Benchmark("qwen3.5-0.8b", "lora", 4, 1024, 2, 12288),
    Benchmark("granite-3.1-1b-a400m", "full", 8, 1024, 24, 5120),
]
CLASSIFIERS = [
    Benchmark("resnet-50", "full", 128, 0, 1, 100, classes=1000),
    Benchmark("vit-base", "full", 128, 0, 3, 150, classes=1000),
    Benchmark("bert-base", "full", 128, 128, 3, 100, classes=2, noisy=True),
]
SIMULATED_DECODERS = [Benchmark("tiny", method, 1, 16, 0, 0) for method in ("full", "lora")]
SIMULATED_CLASSIFIERS = [Benchmark("resnet-basic", "full", 4, 0, 0, 0, classes=4)]
PUBLISHED = {  # recorded, with no target
    Job("qwen2.5-0.5b", 32, 1024, "mixed"): "llmq's README has 149,000 on an H100",
    Job("qwen2.5-0.5b", 16, 1024, "mixed"): "llmq's README has 40,000 on an RTX 4090",
    Job("qwen3-0.6b", 2, 2048, "lora"): "Surogate's benchmarks have 53,900 on an H100",
    Job("qwen3-8b", 2, 2048, "lora"): "Surogate's benchmarks have 10,200 on an H100",
}
STEPS, UNTIMED_STEPS = 12, 3  # the second is PyTorch's; heft leaves out one
TOKEN_IDS = 30000
TARGET_RATIO = 1.3
LOSS_TOLERANCE = 0.02
# Prints the device that a Python's PyTorch was built for. It imports nothing, which would take seconds.
PROBE = """
from importlib.util import find_spec
from runpy import run_path
if all(map(find_spec, ("torch", "transformers", "peft"))):
    version = run_path(find_spec("torch").submodule_search_locations[0] + "/version.py")
    print("cuda" if version["cuda"] else "cpu")
"""


def fit_workload(harness: Harness, benchmark: Benchmark, free: int) -> Workload:
    size = benchmark.batch_size
    while size and benchmark.fixed_gib * GIB + size * benchmark.example_mib * MIB > free:
        size //= 2
    if not size:
        raise Skipped(f"PyTorch cannot train it in {free / GIB:.1f} GiB")
    task = "language" if not benchmark.classes else "text" if benchmark.seq_len else "images"
    steps = (2, 1) if harness.simulated else (STEPS, UNTIMED_STEPS)
    threads = len(os.sched_getaffinity(0))
    return Workload(task, benchmark.method, size, benchmark.seq_len, benchmark.classes, *steps, threads)


def tiny_resnet(harness: Harness) -> Path:
    """With a bilinear resize: the fixture's is by nearest pixel, on which the two programs disagree."""
    model = Path(shutil.copytree(PARITY / "resnet-basic/model", harness.scratch / "resnet"))
    settings = model / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"resample": 2}))
    return model


def prepare(harness: Harness, benchmark: Benchmark, work: Workload, made: dict[object, Path]) -> Workload:
    """Gives the workload its data and its model. Benchmarks share those that are `made` already."""
    if (inputs := replace(work, method="")) not in made:
        folder = Path(tempfile.mkdtemp(dir=harness.scratch))
        made[inputs] = work.write_data(folder, VOCABULARY if harness.simulated else TOKEN_IDS)
    if benchmark.preset not in made:
        source = tiny_resnet(harness) if benchmark in SIMULATED_CLASSIFIERS else benchmark.preset
        data = [made[inputs]] if work.classes else [harness.write_rows(2, 2), "--seq-len", 2]
        made[benchmark.preset] = harness.save_random(source, "--data", *data)
    return replace(work, model=str(made[benchmark.preset]), data=str(made[inputs]))


def run_heft(harness: Harness, benchmark: Benchmark, work: Workload, profile: bool) -> HeftRun:
    run = harness.measure(*work.heft_options())
    figures = (
        f"{run[f'{work.unit}_per_second']:.0f} {work.unit}/s in {run['memory']['measured'] / MIB:.0f} MiB"
    )
    what = f"{benchmark}, {work.batch}, {run['options']['precision']}, {work.steps} steps"
    harness.expect(run["loss"] is not None, f"{what}: heft {'ran' if harness.simulated else figures}")
    if profile:  # in a run of its own, since it slows the steps
        printed = harness.run(
            harness.heft, "measure", *work.heft_options(), "--device", harness.device, "--profile"
        )
        table = printed[printed.index("Profile of") :]
        harness.note("The profile's table came out." if harness.simulated else table)
    return HeftRun(benchmark, work, run)


def run_hefts(harness: Harness, benchmarks: list[Benchmark], profile: bool) -> list[HeftRun]:
    free = harness.heft_json("plan", "--model", "tiny", "--device", harness.device)["memory"]["budget"]
    made: dict[object, Path] = {}
    runs = []
    for benchmark in benchmarks:
        with harness.case(str(benchmark)):
            work = prepare(harness, benchmark, fit_workload(harness, benchmark, free), made)
            runs.append(run_heft(harness, benchmark, work, profile))
    return runs


def pytorch_request(harness: Harness, run: HeftRun, mode: str) -> Json:
    return {
        "train": asdict(run.work),
        "compile": mode == "compile",
        "matmul_rate": False,
        "device": "cpu" if harness.simulated else harness.device,
        "precision": run.report["options"]["precision"],
    }


def judge(harness: Harness, run: HeftRun, mode: str, theirs: Json) -> None:
    benchmark, work, ours = run
    if "error" in theirs:
        raise Failed(theirs["error"])
    if theirs["trainable_parameters"] != ours["trainable_parameters"]:
        raise Failed("the programs do not train the same parameters")
    harness.note(f"{benchmark}, PyTorch {mode}: {theirs['versions']}")
    if not benchmark.noisy and ours["loss"] is not None:
        losses = f"last loss {ours['loss']:.4f}, and PyTorch's {theirs['loss']:.4f}"
        close = abs(ours["loss"] - theirs["loss"]) <= LOSS_TOLERANCE * theirs["loss"]
        harness.expect(close, f"{benchmark}: {losses} (limit {LOSS_TOLERANCE:.0%})")
    if harness.simulated:
        return
    ratio = ours[f"{work.unit}_per_second"] / theirs["speed"]
    text = f"{benchmark}: {ratio:.2f} times as fast as PyTorch {mode}, at {theirs['speed']:.0f} {work.unit}/s"
    text += f" in {theirs['peak_bytes'] / MIB:.0f} MiB besides its context"
    if mode == "eager":
        harness.expect(ratio >= TARGET_RATIO, f"{text} (target {TARGET_RATIO})")
    else:
        harness.note(f"{text}, after {theirs['compile_seconds']:.0f} s of compiling")


def judge_all(harness: Harness, jobs: list[tuple[HeftRun, str]], pytorch: Outcome) -> None:
    answers = [json.loads(line) for line in pytorch.output.splitlines() if line.startswith("{")]
    for index, (run, mode) in enumerate(jobs):
        with harness.case(f"{run.benchmark}, PyTorch {mode}"):
            if index < len(answers):
                judge(harness, run, mode, answers[index])
            elif mode == "compile" and pytorch.problem == OUT_OF_TIME:
                raise Skipped(OUT_OF_TIME)
            else:
                raise pytorch.failure()


def compare(harness: Harness, benchmarks: list[Benchmark], *, profile: bool = False) -> None:
    python, compiled = harness.options.python, harness.options.compile
    built_for = harness.run(python, "-c", PROBE).strip()
    if built_for != "cuda" and not (built_for and harness.simulated):
        run_hefts(harness, benchmarks, profile)
        raise Skipped(
            f"{python} lacks PyTorch for this device, transformers or peft; name another with --python"
        )
    reading, writing = os.pipe()
    with open(reading), harness.threads(1) as pool:
        with open(writing, "w") as requests:
            worker = ROOT / "tools/bench/pytorch_worker.py"
            pytorch = pool.submit(harness.attempt, python, "-B", worker, stdin=reading)
            runs = run_hefts(harness, benchmarks, profile)
            jobs = [(run, "eager") for run in runs]
            if compiled is not None:
                jobs += [(run, "compile") for run in runs if not compiled or run.benchmark.preset in compiled]
            requests.writelines(json.dumps(pytorch_request(harness, *job)) + "\n" for job in jobs)
        judge_all(harness, jobs, pytorch.result())


def check_speed(harness: Harness) -> None:
    compare(harness, SIMULATED_DECODERS[:1] if harness.simulated else DECODERS[:2], profile=True)


def check_decoders(harness: Harness) -> None:
    compare(harness, SIMULATED_DECODERS[1:] if harness.simulated else DECODERS)


def check_families(harness: Harness) -> None:
    if harness.simulated:
        raise Skipped("the simulator has no speed")
    compare(harness, FAMILIES)


def check_classifiers(harness: Harness) -> None:
    harness.note(
        f"heft decodes and resizes {IMAGE_SIDE}x{IMAGE_SIDE} PNGs as it goes, "
        "while PyTorch's batches are ready on the device beforehand."
    )
    compare(harness, SIMULATED_CLASSIFIERS if harness.simulated else CLASSIFIERS)


def check_published(harness: Harness) -> None:
    if harness.simulated:
        raise Skipped("the simulator has no speed")
    for job, theirs in PUBLISHED.items():
        with harness.case(str(job)):
            speed = harness.measure(*job.options(), "--steps", STEPS)["tokens_per_second"]
            harness.expect(speed > 0, f"{job}: {speed:.0f} tokens/s; {theirs}")
