"""The parts `kernels` and `sanitizer`: each kernel against the reference, and under compute-sanitizer."""

import re
import shutil

from common import Json
from harness import OUT_OF_TIME, Failed, Harness, Outcome, Skipped

PROGRAM = "compute-sanitizer"
TOOLS = ("memcheck", "synccheck", "racecheck")
# Parts of the names of cuBLAS's and NCCL's kernels. Their races are not heft's fault, but
# their bad writes may be, since heft gives them their sizes.
LIBRARY_KERNELS = ("gemm", "gemv", "nvjet", "cutlass", "cublas", "splitK", "nccl")
REFUSALS = ("Device not supported", "Failed to initialize WDDM debugger interface")
MOST_REPORTS = 5000  # each thread makes its own, so false ones are many
# A report is a line that says what happened, and then indented ones, of which the first names the kernel.
REPORT = re.compile(r"={9} (\S.*)\n={9} {2,}(.*)")


def check_nccl(harness: Harness, nccl: Json) -> None:
    """A single rank shows only that the library loads, starts and takes heft's calls."""
    if nccl["found"]:
        harness.expect(not nccl["fault"], nccl["fault"] or f"{nccl['version']} starts with a single rank")
    else:
        harness.note(f"NCCL was not tried: {nccl['fault']}")


def check_kernels(harness: Harness) -> None:
    """The CPU's are checked too, since other parts compare the GPU with them."""
    for device, quick in (("cpu", True), (harness.device, harness.simulated)):
        with harness.case(device):
            depth = "--quick" if quick else "--no-quick"
            report = harness.heft_json("devices", "--check", depth, "--device", device)
            ops = report["ops"]
            cases = sum(op["passed"] for op in ops)
            harness.expect(cases > 0, f"{device}: {cases} cases of {len(ops)} ops agree with the reference")
            if "nccl" in report:
                check_nccl(harness, report["nccl"])


def is_false_read(what: str, where: str) -> bool:
    """memcheck takes cuBLAS's cp.async of a partial chunk for a read of all of it (NVIDIA's bug 6196059)."""
    kernel = re.sub(r"/\S*", "", where)  # less its source's path
    return what.startswith("Invalid __global__ read") and any(name in kernel for name in LIBRARY_KERNELS)


def sanitize(harness: Harness, tool: str, *options: object, cublas: bool = True) -> Outcome:
    # heft checks its own calls; the libraries make some that are meant to fail.
    common = ["--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
    small_cases = [harness.heft, "devices", "--check", "--quick", "--device", harness.device]
    small_cases += [] if cublas else ["--no-cublas"]
    outcome = harness.attempt(PROGRAM, *common, *options, *small_cases, with_errors=True)
    for refusal in REFUSALS:
        if refusal in outcome.output:
            raise Skipped(f"{PROGRAM} cannot watch this GPU: {refusal}")
    return outcome


def summary(outcome: Outcome) -> str:
    if outcome.problem:
        raise outcome.failure()
    return outcome.output.splitlines()[-1].strip("= ")


def watch_heft(harness: Harness, tool: str, exclude: str) -> str:
    """Without cuBLASLt: on an H100, racecheck crashes in its kernels even when told to pass over them."""
    libraries = [word for name in LIBRARY_KERNELS for word in (exclude, f"kns={name}")]
    return summary(sanitize(harness, tool, "--print-limit", 20, *libraries, cublas=False))


def watch_all(harness: Harness, tool: str, exclude: str) -> str:
    """A false read ends its kernel and so spoils a case. heft's kernels are then watched again, alone."""
    go_on = ["--destroy-on-device-error", "kernel", "--show-backtrace", "no"]
    outcome = sanitize(harness, tool, "--print-limit", MOST_REPORTS, *go_on)
    reports = REPORT.findall(outcome.output) if outcome.problem else []
    if faults := [f"{what} {where}" for what, where in reports if not is_false_read(what, where)]:
        raise Failed("\n".join(list(dict.fromkeys(faults))[:20]))
    if not reports or outcome.problem == OUT_OF_TIME:
        return summary(outcome)
    unseen = ", and any later reports were not seen" if len(reports) >= MOST_REPORTS else ""
    excused = f"{len(reports)} reads inside the library's kernels are excused{unseen}"
    return f"{excused}; in heft's, {watch_heft(harness, tool, exclude)}"


def check_sanitizer(harness: Harness) -> None:
    if harness.simulated:
        raise Skipped(f"{PROGRAM} needs a real GPU; tools/test.sh runs the simulator's own checkers")
    if not shutil.which(PROGRAM):
        raise Skipped(f"{PROGRAM} is not installed; it is part of the full CUDA toolkit")
    renamed = "--kernel-name-exclude" in harness.run(PROGRAM, "--help")
    exclude = "--kernel-name-exclude" if renamed else "--kernel-regex-exclude"
    with harness.threads(len(TOOLS)) as pool:
        runs = [
            pool.submit(watch_all if tool == "memcheck" else watch_heft, harness, tool, exclude)
            for tool in TOOLS
        ]
        for tool, run in zip(TOOLS, runs, strict=True):
            with harness.case(tool):
                harness.expect(True, f"{tool}: {run.result()}")
