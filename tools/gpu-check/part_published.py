"""heft's speed on work for which other trainers publish theirs. It is recorded, with no target."""

from typing import NamedTuple

from harness import Harness, Skipped
from part_memory import Work, options_for


class Published(NamedTuple):
    method: str
    work: Work
    figure: str


LORA = "lora --lora-rank 16"
PUBLISHED = [
    Published("mixed", Work("qwen2.5-0.5b", 32, 1024), "llmq's README has 149,000 on an H100"),
    Published("mixed", Work("qwen2.5-0.5b", 16, 1024), "llmq's README has 40,000 on an RTX 4090"),
    Published(LORA, Work("qwen3-0.6b", 2, 2048), "Surogate's benchmarks have 53,900 on an H100"),
    Published(LORA, Work("qwen3-8b", 2, 2048), "Surogate's benchmarks have 10,200 on an H100"),
]
STEPS = 12


def check(harness: Harness) -> None:
    if harness.simulated:
        raise Skipped("the simulator has no speed")
    for method, work, figure in PUBLISHED:
        name = f"{method}, {work.shape}, {work.batch_size} x {work.seq_len} tokens"
        with harness.case(name):
            run = harness.measure(*options_for(harness, method, work), "--steps", STEPS)
            harness.expect(
                run["tokens_per_second"] > 0, f"{name}: {run['tokens_per_second']:.0f} tokens/s; {figure}"
            )
