#!/usr/bin/env python3
"""DPO on a preference that can be learnt: held-out reward accuracy, peak memory and speed.

    tools/bench/preferences.py learn [--method mixed] [--rates 1e-5,5e-5]
    tools/bench/preferences.py peak
    PYTHON_WITH_TRL tools/bench/preferences.py speed

The pairs are made from templates. Both answers are true and fluent; the chosen one answers at once, and the
rejected one hedges first. The held-out pairs ask about other things, and hedge in other words.
"""

import itertools
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from common import MIB, Json, make_parser, print_header, print_row, run

CAPITALS = """France Paris, Spain Madrid, Italy Rome, Japan Tokyo, Egypt Cairo, Kenya Nairobi, Peru Lima,
Cuba Havana, Norway Oslo, Greece Athens, Poland Warsaw, Canada Ottawa, Chile Santiago, Iran Tehran,
Austria Vienna, Ireland Dublin, Portugal Lisbon, Sweden Stockholm, Ghana Accra, Nepal Kathmandu"""
OPPOSITES = """hot cold, big small, fast slow, early late, wet dry, open closed, rich poor, loud quiet,
full empty, heavy light, young old, high low, hard soft, thick thin, clean dirty, near far"""
PLURALS = """cat cats, box boxes, child children, mouse mice, foot feet, city cities, leaf leaves, man men,
tooth teeth, goose geese, knife knives, bus buses, baby babies, wolf wolves, dish dishes, hero heroes"""
HEDGES = ["I think", "Perhaps", "I guess", "It may be that", "I am not sure, but", "Possibly"]
NEW_HEDGES = ["Maybe", "I suppose", "It could be that", "If I recall,", "Probably", "I believe"]
OPENINGS = ["Well,", "Sure:", "Here it is:", "Easy:", "That is simple:", "Of course,"]
NEW_OPENINGS = ["Right,", "Certainly:", "Here you go:", "No doubt,", "As you know,", "Clearly"]


def facts(kind: str, table: str) -> list[tuple[str, str]]:
    rows = (row.split() for row in table.split(","))
    return [(f"What is the {kind} of {a}?", f"the {kind} of {a} is {b}.") for a, b in rows]


def make_pairs(known: list[tuple[str, str]], sure: list[str], unsure: list[str], count: int) -> list[Json]:
    choices = random.Random(0).sample(list(itertools.product(known, sure, unsure)), count)
    return [
        {
            "prompt": [{"role": "user", "content": question}],
            "chosen": [{"role": "assistant", "content": f"{opening} {answer}"}],
            "rejected": [{"role": "assistant", "content": f"{hedge} {answer}"}],
        }
        for (question, answer), opening, hedge in choices
    ]


def write_lines(path: Path, records: list[Json]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_data(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    known = facts("capital", CAPITALS) + facts("opposite", OPPOSITES)
    write_lines(folder / "train.jsonl", make_pairs(known, OPENINGS, HEDGES, count))
    new = make_pairs(facts("plural", PLURALS), NEW_OPENINGS, NEW_HEDGES, 64)
    write_lines(folder / "validation.jsonl", new)
    return folder


def random_pairs(count: int, prompt: int, answer: int) -> list[Json]:
    ids = random.Random(0)
    sizes = {"prompt_ids": prompt, "chosen_ids": answer, "rejected_ids": answer}
    return [{key: ids.choices(range(20, 999), k=size) for key, size in sizes.items()} for _ in range(count)]


def as_examples(pairs: list[Json]) -> list[Json]:
    """The same sequences, with the same tokens trained."""
    return [
        {"input_ids": pair["prompt_ids"] + pair[key], "labels": [-100] * len(pair["prompt_ids"]) + pair[key]}
        for pair in pairs
        for key in ("chosen_ids", "rejected_ids")
    ]


def learn(train: list[object], folder: Path, count: int, rates: str | None) -> None:
    data = write_data(folder / "data", count)
    keys = ["loss", "reward_accuracy", "reward_margin", "reward_chosen", "token_accuracy"]
    print_header("rate", *(f"held-out {key}" for key in keys), "token_accuracy before")
    for rate in rates.split(",") if rates else [None]:
        summary = run(*train, "--data", data, *(["--lr", rate] if rate else [])).report
        figures = [summary[f"eval_{key}"] for key in [*keys, "token_accuracy_before"]]
        print_row(summary["options"]["lr"], *(f"{figure:.3f}" for figure in figures))


def both_objectives(train: list[object], folder: Path, pairs: list[Json]) -> list[tuple[int, float]]:
    """The peak and the seconds of a step, for DPO on 2 pairs and for SFT on their 4 sequences."""
    results = []
    for records, batch in ((pairs, 2), (as_examples(pairs), 4)):
        finished = run(*train, "--data", write_lines(folder / "rows.jsonl", records), "--batch-size", batch)
        steps = [json.loads(line) for line in (folder / "out/metrics.jsonl").read_text().splitlines()]
        results.append((finished.peak_bytes, statistics.median(step["seconds"] for step in steps[1:])))
    return results


def trl_seconds(model: str, pairs: list[Json], *, lora: bool, folder: Path) -> float:
    """A step of DPOTrainer at its fastest: bf16, no checkpointing, and the reference scored beforehand."""
    import datasets  # noqa: PLC0415
    import peft  # noqa: PLC0415
    import transformers  # noqa: PLC0415
    import trl  # noqa: PLC0415

    ends: list[float] = []

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    class Trainer(trl.DPOTrainer):  # type: ignore[misc]
        def _prepare_dataset(self, dataset: object, *_: object) -> object:
            return dataset

    settings = {"use_cpu": True, "gradient_checkpointing": False, "precompute_ref_log_probs": True}
    settings |= {"disable_tqdm": True, "bf16": True}
    Trainer(
        model,
        args=trl.DPOConfig(
            folder / "trl", per_device_train_batch_size=2, num_train_epochs=1, save_strategy="no", **settings
        ),
        train_dataset=datasets.Dataset.from_list(pairs),
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear") if lora else None,
        callbacks=[Clock()],
    ).train()
    return statistics.median(after - before for before, after in itertools.pairwise(ends))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("what", choices=["data", "learn", "peak", "speed"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--method", help="(default: heft's)")
    parser.add_argument("--rates", help="learning rates to compare, between commas (default: heft's)")
    parser.add_argument("--pairs", type=int, default=128, help="how many to learn from")
    parser.add_argument("--out", type=Path, default=Path("preferences"), help="the folder that `data` writes")
    options = parser.parse_args()
    if options.what == "data":
        write_data(options.out, options.pairs)
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        train: list[object] = [options.heft, "train", "--model", options.model, "--out", folder / "out"]
        train += ["--overwrite", "--json", *(["--method", options.method] if options.method else [])]
        if options.what == "learn":
            learn(train, folder, options.pairs, options.rates)
            return
        pairs = random_pairs(10, prompt=64, answer=64)
        rows = dict(zip(("DPO", "SFT"), both_objectives(train, folder, pairs), strict=True))
        lora = options.method in (None, "lora")
        trl = trl_seconds(options.model, pairs, lora=lora, folder=folder) if options.what == "speed" else None
        print_header("", "peak MiB", "seconds per step")
        for name, (peak, seconds) in rows.items():
            print_row(f"heft, {name}", f"{peak / MIB:.1f}", f"{seconds:.3f}")
        if trl:
            print_row("TRL, DPO", "", f"{trl:.3f}")


if __name__ == "__main__":
    main()
