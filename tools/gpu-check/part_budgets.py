"""Large models, with every saving, take no more of the card than the manual says."""

from pathlib import Path
from typing import NamedTuple

from harness import GIB, MIB, Harness, Json, Skipped
from part_memory import SIMULATED_ROW_TOKENS, expect_predicted, in_regions, write_rows


class Budget(NamedTuple):
    shape: str
    options: str
    batch_size: int
    seq_len: int
    most_gib: float
    with_overhead: bool = False


FULL = "--method adam8 --precision bf16 --step-in-backward --offload activations"
QLORA = "--method qlora --offload activations,embeddings --lora-rank"
BUDGETS = [
    Budget("llama-3.2-3b", FULL, 2, 4096, 14.5),
    Budget("llama-3.1-8b", f"{FULL},optimizer", 2, 2048, 18.5),
    Budget("llama-3.1-8b", f"{QLORA} 8", 2, 2048, 5.6),
    Budget("llama-3.1-8b", f"{QLORA} 32", 1, 8192, 8, with_overhead=True),
    Budget("llama-3.1-8b", f"{QLORA} 32", 1, 131072, 17),
]
SIMULATED_BUDGETS = [Budget("tiny", f"{FULL},optimizer", 48, 1024, 0.5)]
# A plan is allocated whole, so shorter rows take the same memory. A step on far longer ones takes minutes.
LONGEST_ROW = 8192
HOST_RESERVE = 2 * GIB  # for heft itself, and the rest of the machine


def host_available() -> int:
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields["MemAvailable"].split()[0]) * 1024


def run(harness: Harness, budget: Budget, row_tokens: int) -> Json:
    """Returns the run's memory."""
    options: list[object] = ["--model", budget.shape, *budget.options.split(), "--grad-checkpoint"]
    options += ["--batch-size", budget.batch_size, "--seq-len", budget.seq_len, "--device", harness.device]
    plan = harness.heft_json("plan", *options)
    host = plan["memory"]["host"]
    if not harness.simulated and host + HOST_RESERVE > host_available():
        raise Skipped(f"the host has no {host / GIB:.1f} GiB to pin")
    if not plan["fits"]:
        raise Skipped(f"the card has no {plan['memory']['predicted'] / GIB:.1f} GiB free")
    data = write_rows(harness, budget.batch_size, row_tokens)
    steps = 1 if harness.simulated else 2
    memory: Json = harness.measure(*options, "--data", data, "--steps", steps)["memory"]
    return memory


def check_budget(harness: Harness, name: str, budget: Budget) -> None:
    row_tokens = SIMULATED_ROW_TOKENS if harness.simulated else min(budget.seq_len, LONGEST_ROW)
    memory = run(harness, budget, row_tokens)
    pinned = memory["measured_regions"]["host"]
    taken = memory["measured"] if budget.with_overhead else in_regions(memory)
    harness.expect(
        taken <= budget.most_gib * GIB,
        f"{name}: {taken / GIB:.2f} GiB {'in all' if budget.with_overhead else 'in the regions'} "
        f"(limit {budget.most_gib}), on rows of {row_tokens} tokens\n"
        f"host MiB: planned {memory['host'] / MIB:.1f}, resident {pinned / MIB:.1f}",
    )
    expect_predicted(harness, name, memory, memory)


def check(harness: Harness) -> None:
    for budget in SIMULATED_BUDGETS if harness.simulated else BUDGETS:
        name = f"{budget.shape} {budget.options}, {budget.batch_size} x {budget.seq_len} tokens"
        with harness.case(name):
            check_budget(harness, name, budget)
