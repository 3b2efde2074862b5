"""The tables of docs/budgets.md, in Markdown."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from budget_claims import Finding
from budget_sources import FULL_SIZE, Json, Sources

MIB, GIB = 2**20, 2**30
SAVING = "--grad-checkpoint --offload activations"


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    return "\n".join([line(titles), "|---" * len(titles) + "|", *map(line, rows)])


def findings(rows: Iterable[Finding]) -> str:
    return table(
        ("What", "Guide", "heft", "Basis", "The guide's figure", "Case"),
        ((row.what, row.guide, row.heft, row.basis, row.verdict, row.how) for row in rows),
    )


def experiment(
    s: Sources, names: Sequence[str], titles: Sequence[str], rows: Iterable[Sequence[object]]
) -> str:
    """A table, with the commands and the hardware that gave it."""
    done = [s.results[name] for name in names if name in s.results]
    missing = " ".join(name for name in names if name not in s.results)
    parts = []
    if done:
        hardware = dict.fromkeys(f"{result['device']} ({result['processor']})" for result in done)
        commands = "\n".join(result["command"] for result in done)
        parts += [f"```\n{commands}\n```", table(titles, rows), f"Measured on: {'; '.join(hardware)}."]
    if missing:
        parts.append(f"Not measured: `tools/bench/budgets.py --measure {missing}` does so.")
    return "\n\n".join(parts)


def slope(s: Sources) -> str:
    def row(fit: Json) -> Sequence[object]:
        peaks = ", ".join(f"{run['measured'] / MIB:,.0f}" for run in s.runs("slope", fit["method"]))
        return f"`{fit['method']}`", peaks, f"{fit['planned']:.3f}", f"{fit['measured']:.3f}"

    titles = ("Method", "Peaks at 2, 4 and 6 layers, MiB", "Planned slope", "Measured slope")
    return experiment(s, ["slope"], titles, map(row, s.results.get("slope", {}).get("slopes", [])))


def zero(s: Sources) -> str:
    def row(fit: Json) -> Sequence[object]:
        peaks = ", ".join(f"{run['measured'] / MIB:,.0f}" for run in s.runs("zero", fit["method"]))
        measured = ", ".join(f"{slope:.3f}" for slope in fit["measured_ranks"])
        return f"`{fit['method']}`", peaks, f"{fit['planned']:.3f}", measured

    titles = ("Method", "Peaks at 4, 8 and 12 layers, MiB", "Planned slope", "Measured slope of each rank")
    return experiment(s, ["zero"], titles, map(row, s.results.get("zero", {}).get("slopes", [])))


def spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def scaling(s: Sources) -> str:
    def row(ranks: int) -> Sequence[object]:
        runs = [run for run in s.runs("scaling") if run.get("ranks", 1) == ranks]
        return (
            ranks,
            f"{max(run['measured'] for run in runs) / MIB:,.0f}",
            f"{runs[0].get('exchanged_bytes', 0) / MIB:.1f}",
            f"{statistics.median(run['tokens_per_second'] for run in runs):,.0f}",
            spread(s.speedups()) if ranks > 1 else "",
        )

    titles = (
        "Ranks",
        "A rank's peak, MiB",
        "Planned to send a step, MiB",
        "Tokens/s",
        "Over one rank (range)",
    )
    return experiment(s, ["scaling"], titles, map(row, (1, 2)))


def full_size(s: Sources) -> str:
    rows = (
        (
            run["model"],
            f"`{run['method']}`",
            f"{run['predicted'] / GIB:.2f}",
            f"{run['measured'] / GIB:.2f}",
            f"{run['predicted'] / run['measured'] - 1:+.2%}",
            f"{run['measured'] / run['parameters']:.2f}",
        )
        for name in FULL_SIZE
        for run in s.runs(name)
    )
    titles = ("Model", "Method", "Predicted, GiB", "Measured, GiB", "Off by", "Measured bytes a parameter")
    return experiment(s, list(FULL_SIZE), titles, rows)


def speed(s: Sources) -> str:
    controls = {
        "mixed": "fp32",
        "mixed+grad-checkpoint": "mixed",
        "adam8": "mixed",
        "lora+grad-checkpoint": "lora",
        "qlora": "lora",
    }
    rows = (
        (f"`{method}`", f"`{control}`", f"{s.ratio('measured', method, control):.2f}", spread(times))
        for method, control in controls.items()
        if (times := s.ratios("tokens_per_second", control, method))
    )
    return experiment(s, ["speed"], ("Method", "Against", "Peak ratio", "Time ratio (range)"), rows)


def quality(s: Sources) -> str:
    def gain(run: Json) -> float:
        return float(run["eval_loss_before"] - run["eval_loss"])

    def row(run: Json) -> Sequence[object]:
        adapts = "lora" in run["method"].split("+")[0]
        control = next(
            each for each in s.runs("quality") if each["method"].startswith("lora" if adapts else "mixed")
        )
        if run is control:
            against = ""
        elif adapts:
            against = f"ends {run['eval_loss'] / control['eval_loss'] - 1:+.1%} from `lora`"
        else:
            against = f"keeps {gain(run) / gain(control):.0%} of `mixed`'s gain"
        losses = (f"{run[key]:.4f}" for key in ("eval_loss_before", "eval_loss"))
        return f"`{run['method']}`", *losses, f"{gain(run) / run['eval_loss_before']:.1%}", against

    titles = ("Method", "Held-out loss before", "After", "Gain", "Against its control")
    return experiment(s, ["quality"], titles, map(row, s.runs("quality")))


def torchtune(s: Sources) -> str:
    small = "--model llama-3.2-3b --seq-len 4096 --method"
    large = "--model llama-3.1-8b --seq-len 2048 --method"
    published = {
        f"{small} adam8 --step-in-backward {SAVING}": 17.6,
        f"{small} lora --lora-rank 64 {SAVING}": 8.5,
        f"{small} qlora --lora-rank 64 {SAVING}": 4.6,
        f"{large} adam8 --step-in-backward {SAVING},optimizer": 18.9,
        f"{large} lora --lora-rank 8 {SAVING},embeddings": 16.2,
        f"{large} qlora --lora-rank 8 {SAVING},embeddings": 7.4,
    }

    def row(case: str, theirs: float) -> Sequence[object]:
        memory = s.sizes(f"--card rtx4090 --batch-size 2 {case}")["memory"]
        ours = memory["planned"] / GIB
        return f"`{case}`", theirs, f"{ours:.2f}", f"{memory['host'] / GIB:.2f}", f"{ours / theirs - 1:+.0%}"

    titles = ("Case", "torchtune, GiB", "heft's `planned`, GiB", "`host`, GiB", "heft against torchtune")
    return table(titles, (row(*item) for item in published.items()))


def unsloth(s: Sources) -> str:
    def plan(card: str, tokens: int) -> Json:
        work = f"--model llama-3.1-8b --method qlora --lora-rank 32 --batch-size 1 {SAVING},embeddings"
        return s.plan(f"{work} --card {card} --seq-len {tokens}")

    def row(card: str, theirs: int, tokens: int) -> Sequence[object]:
        result = plan(card, tokens)
        sizes = (f"{result['memory'][key] / GIB:.2f}" for key in ("planned", "predicted", "host"))
        fits = "yes" if result["fits"] else "no"
        return f"`{card}`", f"{theirs:,}", f"{result['longest_seq_len']:,}", f"{tokens:,}", *sizes, fits

    titles = ("CARD", "Unsloth's longest", "heft's longest", "TOKENS", "`planned`, GiB", "With the overhead")
    cases = (("rtx4060", 2972, 8192), ("rtx4070", 21848, 32768), ("rtx4090", 78475, 131072))
    return table((*titles, "`host`", "Fits"), (row(*case) for case in cases))


TABLES: dict[str, Callable[[Sources], str]] = {
    each.__name__.replace("_", " "): each
    for each in (slope, zero, scaling, full_size, speed, quality, torchtune, unsloth)
}
