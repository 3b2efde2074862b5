#!/usr/bin/env python3
"""Prints the table of docs/comparison.md: published memory claims, each beside the figure of `heft plan`.

With a PAGE, it rewrites the table there, between <!-- claims --> and <!-- end -->.
"""

import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from common import GIB, MIB, Json, make_parser, run

GB = 1e9
LEEWAY = 0.1  # of a single published figure, which is rounded
TABLE = re.compile(r"(?<=<!-- claims -->\n).*?(?=<!-- end -->)", re.DOTALL)
DEFAULTS = "--card h200 --batch-size 1"  # a claim's own options come later, and win
CHECKPOINTING = " --grad-checkpoint"
STREAMING = "--offload weights,activations,optimizer"

Plan = Callable[[str], Json]  # plans the claim's run, with these options added
Figure = Callable[[Plan], list[float]]  # heft's: one number, or the ends of a range


def field(name: str) -> Figure:
    return lambda plan: [plan("")[name]]


def memory(name: str, unit: float) -> Figure:
    return lambda plan: [plan("")["memory"][name] / unit]


def peak(plan: Plan) -> list[float]:
    """The guides do not say whether they use checkpointing, so this is with it and without."""
    return [plan(more)["memory"]["predicted"] / GB for more in (CHECKPOINTING, "")]


def state_per_parameter(plan: Plan) -> list[float]:
    run = plan("")
    state = sum(run["memory"][kind] for kind in ("weights", "master", "gradients", "optimizer"))
    return [state / run["parameters"]]


def added_to_weights(plan: Plan) -> list[float]:
    sizes = [plan(more)["memory"] for more in (CHECKPOINTING, "")]
    return [100 * (each["planned"] / each["weights"] - 1) for each in sizes]


def saved_by(options: str) -> Figure:
    """The percentage of the peak that `options` save."""
    return lambda plan: [100 * (1 - plan(options)["memory"]["predicted"] / plan("")["memory"]["predicted"])]


class Claim(NamedTuple):
    what: str
    published: list[float]
    figure: Figure
    options: str
    decimals: int = 1


def llama(size: str, method: str, seq_len: int = 2048) -> str:
    version = {"1b": "3.2", "3b": "3.2", "8b": "3.1"}.get(size, "2")
    return f"--model llama-{version}-{size} --method {method} --seq-len {seq_len}"


def torchtune(size: str, method: str, what: str, gib: float, options: str) -> Claim:
    seq_len = 4096 if size == "3b" else 2048
    options = f"{llama(size, method, seq_len)} --card rtx4090 --batch-size 2 {options}{CHECKPOINTING}"
    name = f"torchtune: {size.upper()}, {what}, 2 x {seq_len:,}, GiB"
    return Claim(name, [gib], memory("planned", GIB), options)


def unsloth(gpu: str, gb: int, tokens: int) -> Claim:
    options = f"{llama('8b', 'qlora')} --card {gpu} --lora-rank 32 --offload activations,embeddings"
    name = f"Unsloth: 8B, QLoRA, most tokens on {gb} GB"
    return Claim(name, [tokens], field("longest_seq_len"), options + CHECKPOINTING, 0)


def soup(name: str, model: str, published: float, unit: float, unit_name: str) -> Claim:
    options = f"--model {model} --method qlora --seq-len 512 --card rtx4060 {STREAMING}{CHECKPOINTING}"
    what = f"Soup, streaming: {name}, QLoRA, {unit_name}"
    return Claim(what, [published], memory("predicted", unit), options, 2 if unit == GB else 0)


SERVING = "--model llama-2-70b --inference --base-bits 4 --seq-len 4096"
MIXTRAL = " --model mixtral-8x7b"
# fmt: off
GUIDES = [
    Claim("8B, `mixed`: state, bytes/param", [16], state_per_parameter, llama("8b", "mixed"), 2),
    Claim("8B, `adam8`: state, bytes/param", [6], state_per_parameter, llama("8b", "adam8"), 2),
    Claim("8B, `lora`: state, bytes/param", [2], state_per_parameter, llama("8b", "lora"), 2),
    Claim("8B, `qlora`: state, bytes/param", [0.5], state_per_parameter, llama("8b", "qlora"), 2),
    Claim("1B, `mixed`: peak, GB", [14, 18], peak, llama("1b", "mixed")),
    Claim("7B, `mixed`: peak, GB", [24, 56], peak, llama("7b", "mixed")),
    Claim("7B, `adam8`: peak, GB", [24, 56], peak, llama("7b", "adam8")),
    Claim("7B, `lora`: peak, GB", [16, 20], peak, llama("7b", "lora")),
    Claim("7B, `qlora`: peak, GB", [8, 10], peak, llama("7b", "qlora")),
    Claim("70B, `lora`: peak, GB", [140], peak, llama("70b", "lora")),
    Claim("70B, `qlora`: peak, GB", [24, 35], peak, llama("70b", "qlora")),
    Claim("70B, `adam8`, checkpointing: GPUs of 141 GB", [3, 3], field("fewest_gpus"),
          f"{llama('70b', 'adam8')} --memory 141GB{CHECKPOINTING}", 0),
    Claim("7B, `mixed`: added to the weights, %", [20, 30], added_to_weights, llama("7b", "mixed"), 0),
    Claim("1B: peak saved by mixed precision, %", [50], saved_by(" --method mixed"), llama("1b", "fp32"), 0),
    Claim("1B, `mixed`: peak saved by checkpointing, %", [30, 40], saved_by(CHECKPOINTING),
          llama("1b", "mixed"), 0),
    Claim("1B, `lora`, batch of 8: peak saved by checkpointing, %", [30, 40], saved_by(CHECKPOINTING),
          f"{llama('1b', 'lora')} --batch-size 8", 0),
    Claim("70B, 4-bit inference at 4,096 tokens: peak, GB", [32], memory("predicted", GB), SERVING),
    Claim("Mixtral 8x7B, the same: peak, GB", [16], memory("predicted", GB), SERVING + MIXTRAL),
    Claim("Mixtral 8x7B, `qlora`: peak, GB", [16], peak, llama("7b", "qlora") + MIXTRAL),
    Claim("ResNet-50, `fp32`: largest batch on 24 GB", [128], field("largest_batch_size"),
          "--model resnet-50 --method fp32 --card rtx4090", 0),
    Claim("BERT, `fp32`, 128 tokens: largest batch on 24 GB", [32], field("largest_batch_size"),
          "--model bert-base --method fp32 --seq-len 128 --card rtx4090", 0),
]
# fmt: on
TRAINERS = [
    torchtune("3b", "adam8", "full", 17.6, "--step-in-backward --offload activations"),
    torchtune("3b", "lora", "LoRA", 8.5, "--lora-rank 64 --offload activations"),
    torchtune("3b", "qlora", "QLoRA", 4.6, "--lora-rank 64 --offload activations"),
    torchtune("8b", "adam8", "full", 18.9, "--step-in-backward --offload activations,optimizer"),
    torchtune("8b", "lora", "LoRA", 16.2, "--lora-rank 8 --offload activations,embeddings"),
    torchtune("8b", "qlora", "QLoRA", 7.4, "--lora-rank 8 --offload activations,embeddings"),
    soup("8B, 1 x 512", "llama-3.1-8b", 3.32, GB, "GB"),
    soup("Qwen2.5 72B (heft: Llama 3.1 70B)", "llama-3.1-70b", 7411, MIB, "MiB"),
    unsloth("rtx4060", 8, 2972),
    unsloth("rtx4070", 12, 21848),
    unsloth("rtx4090", 24, 78475),
]


def verdict(published: list[float], ours: list[float]) -> str:
    """On a guide's figure. A range holds if heft's meets it."""
    low, high = published if len(published) == 2 else [published[0] * (1 + x) for x in (-LEEWAY, LEEWAY)]
    return "too high" if max(ours) < low else "too low" if min(ours) > high else "holds"


def show(figures: list[float], style: str) -> str:
    return " to ".join(dict.fromkeys(format(figure, style) for figure in figures))


def make_row(heft: Path, claim: Claim) -> str:
    def plan(more: str) -> Json:
        return run(heft, "plan", *f"{DEFAULTS} {claim.options}{more}".split(), "--json").report

    ours = claim.figure(plan)
    remark = verdict(claim.published, ours) if claim in GUIDES else f"{ours[0] / claim.published[0]:.2f}x"
    return (
        f"| {claim.what} | {show(claim.published, ',g')} | {show(ours, f',.{claim.decimals}f')} | {remark} |"
    )


def make_table(heft: Path) -> str:
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(partial(make_row, heft), GUIDES + TRAINERS))
    rows.insert(len(GUIDES), "| **Other trainers** | | | **heft's over theirs** |")
    header = "| GPU buying guides | Published | heft's plan | The claim |\n|---|---|---|---|"
    return "\n".join([header, *rows])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("page", metavar="PAGE", type=Path, nargs="?")
    options = parser.parse_args()
    if not options.page:
        print(make_table(options.heft))
    elif TABLE.search(text := options.page.read_text()):
        options.page.write_text(TABLE.sub(f"\n{make_table(options.heft)}\n\n", text))
    else:
        sys.exit(f"{options.page} has no <!-- claims --> and <!-- end --> to write between")


if __name__ == "__main__":
    main()
