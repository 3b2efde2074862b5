"""Sums compare.py's rounds up, and prints the results as text or as a Markdown table."""

import argparse
import hashlib
import os
import statistics
from collections.abc import Iterable

from machine import describe_cpu
from processes import Json
from races import LORA_RANK, Round

MIB = 1 << 20
TUNING_VARIABLES = ("OMP_WAIT_POLICY", "OPENBLAS_CORETYPE", "LD_PRELOAD", "GLIBC_TUNABLES")
FIRST_TURN_KEYS = ("precision", "speeds_tried", "loss", "planned_bytes", "predicted_bytes", "description")


def describe_work(options: argparse.Namespace) -> str:
    if options.work == "generate":
        return f"{options.name}, greedy generation of {options.new_tokens} tokens"
    size = f"x {options.seq_len} tokens"
    if options.image_shape:
        size = "images of {1} x {0} px".format(*options.image_shape)
    parts = [options.name, "LoRA" if options.method == "lora" else "in full", f"{options.batch_size} {size}"]
    parts += [f"{options.num_labels} classes"] if options.num_labels else []
    parts += [f"dropout {options.dropout}"] if options.dropout is not None else []
    lead = {"threads": f"{options.threads} threads against 1: ", "start": "Start to first step: "}
    return lead.get(options.work, "") + ", ".join(parts)


def configuration(options: argparse.Namespace) -> dict[str, str]:
    """All that a figure depends on, so rounds of one configuration may be pooled."""
    hardware = f"{options.card.name}; {describe_cpu()}" if options.card else describe_cpu()
    if options.pytorch_device != options.device:
        hardware += f"; heft on {options.device}, PyTorch on {options.pytorch_device}: speeds do not compare"
    tuning = "".join(f", {name}={os.environ[name]}" for name in TUNING_VARIABLES if name in os.environ)
    settings = {"Work": describe_work(options)}
    if options.work != "generate":
        adapters = f"; rank {LORA_RANK} on all linear layers" if options.method == "lora" else ""
        settings["Update"] = f"AdamW, clipping at 1{adapters}"
        settings["Steps"] = f"{options.steps - options.untimed_steps} timed, after {options.untimed_steps}"
    return settings | {
        "Hardware": f"{hardware}; {options.threads} threads{tuning}",
        "Build": f"heft with SHA-256 {hashlib.sha256(options.heft.read_bytes()).hexdigest()[:12]}",
    }


def spread(values: Iterable[float]) -> Json:
    ordered = sorted(values)
    return {"median": statistics.median(ordered), "least": ordered[0], "most": ordered[-1]}


def summarise_program(name: str, rounds: list[Round]) -> Json:
    turns = [each[name] for each in rounds]
    summary = {key: turns[0][key] for key in (*FIRST_TURN_KEYS, "compile_seconds") if key in turns[0]}
    summary["speed"] = spread(turn["speed"] for turn in turns)
    summary["peak_bytes"] = max(turn["peak_bytes"] for turn in turns)
    if name != "heft":
        summary["ratio"] = spread(each["heft"]["speed"] / each[name]["speed"] for each in rounds)
    return summary


def summarise_share(rounds: list[Round]) -> Json:
    """Each round's model FLOP/s are held against the best rate that any library reached in that round."""
    rates = [
        [(rate, name) for turn in each.values() for name, rate in turn.get("product_rates", {}).items()]
        for each in rounds
    ]
    if not all(rates):
        return {}
    best = [max(each) for each in rates]
    summary = {"product_rate": spread(rate for rate, _ in best), "product_by": sorted({by for _, by in best})}
    reached = (each["heft"]["model_flops"] / each["heft"]["step_seconds"] for each in rounds)
    return summary | {"share": spread(ours / rate for ours, (rate, _) in zip(reached, best, strict=True))}


def summarise(options: argparse.Namespace, settings: dict[str, str], rounds: list[Round]) -> Json:
    result = {
        "configuration": settings | {"Rounds": str(len(rounds))},
        "unit": "examples/s" if options.num_labels else "tokens/s",
        "programs": {name: summarise_program(name, rounds) for name in rounds[0]},
    }
    if options.work == "start":
        result["start_seconds"] = spread(each["heft"]["start_seconds"] for each in rounds)
    return result | summarise_share(rounds)


def show(figure: Json, style: str, scale: float = 1) -> str:
    median, least, most = (format(figure[key] * scale, style) for key in ("median", "least", "most"))
    return f"{median} ({least} to {most})"


def show_speed(program: Json) -> str:
    return show(program["speed"], ",.0f" if program["speed"]["median"] >= 100 else ".3g")


def show_size(size: int | None) -> str:
    return f"{size / MIB:,.0f}" if size else "-"


def remarks(result: Json) -> list[str]:
    lines = []
    if "start_seconds" in result:
        lines.append(f"the first step begins {show(result['start_seconds'], '.2f')} s after the process")
    if "product_rate" in result:
        rate = (
            f"{show(result['product_rate'], ',.0f', 1e-9)} GFLOP/s, by {' and '.join(result['product_by'])}"
        )
        lines.append(f"{show(result['share'], '.0%')} of {rate}")
    for name, program in result["programs"].items():
        if "compile_seconds" in program:
            lines.append(f"compiling and one pass took {program['compile_seconds']:.0f} s")
        if len(tried := program["speeds_tried"]) > 1:
            lines.append(
                f"{name} tried " + ", ".join(f"{key} at {speed:.4g}" for key, speed in tried.items())
            )
    return lines


def baselines(result: Json) -> list[str]:
    return sorted({each["description"] for each in result["programs"].values() if "description" in each})


def print_text(result: Json) -> None:
    for name, text in [*result["configuration"].items(), *(("Baseline", each) for each in baselines(result))]:
        print(f"{name + ':':<10}{text}")
    row = "  {:<22}{:<28}{:<22}{:>12}{:>15}{:>10}{:>11}"
    speed = f"{result['unit']}, median (range)"
    print(row.format("", speed, "heft's ratio", "planned MiB", "predicted MiB", "peak MiB", "last loss"))
    for name, program in result["programs"].items():
        ratio = show(program["ratio"], ".2f") if "ratio" in program else "-"
        sizes = (show_size(program.get(f"{kind}_bytes")) for kind in ("planned", "predicted", "peak"))
        loss = f"{program['loss']:.4f}" if "loss" in program else "-"
        print(row.format(f"{name}, {program['precision']}", show_speed(program), ratio, *sizes, loss))
    print(*(f"  {line}\n" for line in remarks(result)), sep="")


def print_markdown(results: list[Json]) -> None:
    print(
        "| Work | Program | Speed, median (range) | heft's ratio | Peak, MiB | Notes |\n" + "|---" * 6 + "|"
    )
    for result in results:
        settings = result["configuration"]
        steps = f"; steps: {settings['Steps']}" if "Steps" in settings else ""
        work, notes = f"{settings['Work']}{steps}; rounds: {settings['Rounds']}", "; ".join(remarks(result))
        for name, program in result["programs"].items():
            ratio = show(program["ratio"], ".2f") if "ratio" in program else ""
            speed, peak = f"{show_speed(program)} {result['unit']}", show_size(program["peak_bytes"])
            print(f"| {work} | {name}, {program['precision']} | {speed} | {ratio} | {peak} | {notes} |")
            work = notes = ""
    print()
    facts = [each["configuration"].get(key) for key in ("Hardware", "Build", "Update") for each in results]
    for fact in dict.fromkeys(filter(None, facts + [text for each in results for text in baselines(each)])):
        print(f"- {fact}")
