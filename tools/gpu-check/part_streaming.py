"""The part `streaming`: weights that stream through the GPU change no loss, and take the memory predicted."""

from common import GIB, MIB, Json
from harness import PARITY, Harness
from part_memory import SIMULATED_JOB, Budget, Job, expect_predicted, in_regions, measure_large
from part_training import ROWS, expect_follows

RESIDENT = "--grad-checkpoint --offload activations,optimizer"
STREAMED = "--grad-checkpoint --offload weights,activations,optimizer"
FOLDER = "--offload-dir offloaded"  # within the part's own
FULL = "adam8 --precision bf16 --step-in-backward"

CARD = "rtx4060"  # whose overhead the limits include
BUDGETS = [  # the longest comes last
    Budget(Job("llama-3.1-8b", 1, 512, "qlora"), 1.5),
    Budget(Job("llama-3.1-8b", 2, 2048, FULL), 7),
    Budget(Job("llama-3.1-70b", 1, 512, "qlora"), 3.5),
]
SIMULATED_BUDGETS = [Budget(SIMULATED_JOB._replace(method="qlora"), 1)]
DISK_JOB = Job("smollm2-135m", 1, 512, "qlora")

# A head in pieces sums in another order, which can flip a rounding to 16 bits.
LOSS_LIMITS = {"fp32": 1e-5, "qlora": 2e-3, FULL: 2e-3}


def adding(job: Job, *options: str) -> Job:
    return job._replace(method=" ".join([job.method, *options]))


def check_losses(harness: Harness, method: str) -> None:
    def train(options: str) -> list[Json]:
        job = ["--model", PARITY / "llama/model", "--data", PARITY / "llama/data.jsonl", *ROWS]
        how = f"--method {method} {options} --no-shuffle --steps 3 --device {harness.device}"
        return harness.train(*job, *how.split())[1]

    with harness.threads(3) as pool:
        resident, *others = pool.map(train, ["--grad-checkpoint", STREAMED, f"{STREAMED} {FOLDER}"])
    for place, run in zip(("RAM", "a file"), others, strict=True):
        expect_follows(harness, f"{method}, from {place}", run, resident, {"loss": LOSS_LIMITS[method]})


def check_run(harness: Harness, job: Job) -> Json:
    run = measure_large(harness, job)
    memory = run["memory"]
    expect_predicted(harness, job, memory)
    sizes = (
        f"{tier} MiB: planned {memory[tier] / MIB:.1f}, measured {memory['measured_regions'][tier] / MIB:.1f}"
        for tier in ("host", "disk")
    )
    harness.note("; ".join(sizes))
    return run


def check_budget(harness: Harness, budget: Budget) -> Json:
    """Another GPU has another context, so the card's own is added to what the driver gives for the plan."""
    job = adding(budget.job, STREAMED)
    run = check_run(harness, job)
    on_card = harness.heft_json("plan", *job.options(), "--card", CARD)["memory"]
    regions = in_regions(run["memory"])
    harness.expect(
        max(on_card["predicted"], regions + on_card["overhead"]) <= budget.most_gib * GIB,
        f"on an {CARD} it is predicted {on_card['predicted'] / GIB:.2f} GiB (limit {budget.most_gib}); "
        f"the regions here take {regions / GIB:.2f}, and its overhead is {on_card['overhead'] / GIB:.2f}",
    )
    return run


def note_speed(harness: Harness, job: Job, streamed: Json) -> None:
    """The streamed run's figure comes first, in case the resident one has no room or time."""
    if harness.simulated:
        return
    ours = streamed["tokens_per_second"]
    harness.note(f"streamed: {ours:.0f} tokens/s, loss {streamed['loss']:.4f}")
    with harness.case("with resident weights"):
        resident = measure_large(harness, adding(job, RESIDENT))
        usual = resident["tokens_per_second"]
        harness.note(
            f"resident: {usual:.0f} tokens/s, loss {resident['loss']:.4f}, in "
            f"{resident['memory']['measured'] / GIB:.2f} GiB; streaming has {ours / usual:.0%} of that speed"
        )


def check_streaming(harness: Harness) -> None:
    for method in ["fp32"] if harness.simulated else LOSS_LIMITS:  # the test suite simulates the rest
        with harness.case(method):
            check_losses(harness, method)
    small = SIMULATED_BUDGETS[0].job if harness.simulated else DISK_JOB
    with harness.case(f"{small}, from a file"):
        note_speed(harness, small, check_run(harness, adding(small, STREAMED, FOLDER)))
    for budget in SIMULATED_BUDGETS if harness.simulated else BUDGETS:
        with harness.case(str(budget.job)):
            note_speed(harness, budget.job, check_budget(harness, budget))
