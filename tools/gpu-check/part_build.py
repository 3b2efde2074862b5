"""The parts `build` and `machine`: getting a heft that runs here, and saying what it runs on."""

import argparse
import os
import platform
import shutil
from pathlib import Path

from common import ROOT
from harness import Failed, Harness

PREBUILT = ROOT / "prebuilt"  # by tools/make-bundle.sh
FOLDER = ROOT / os.environ.get("HEFT_BUILD_DIR", "build-gpu-check")
GPU_FIELDS = "name,compute_cap,driver_version,memory.total,memory.used,power.limit"


def has_prebuilt() -> bool:
    return PREBUILT.exists() and "HEFT_BUILD_DIR" not in os.environ


def first_folder(skips_build: bool) -> Path:
    """Where heft is, unless the build part finds otherwise."""
    return PREBUILT if skips_build and has_prebuilt() and not FOLDER.exists() else FOLDER


def is_finished(options: argparse.Namespace) -> bool:
    plugin = "libheft-cudasim.so" if options.simulator else "libheft-cuda.so"
    return all(Path(options.build, name).exists() for name in ("heft", plugin))


def why_not_prebuilt(harness: Harness) -> str | None:
    if not harness.plugin.exists():
        return f"there is no {harness.plugin.name}"
    try:
        gpu = harness.gpu()
        if not gpu.get("usable"):
            return harness.run(harness.heft, "devices", with_errors=True)
    except Failed as failure:
        return str(failure)
    built_for = (PREBUILT / "ARCHITECTURES").read_text().split()  # none stands for all
    if harness.simulated or not built_for or str(gpu["architecture"]) in built_for:
        return None
    # With nothing to build with, the driver may still compile the plug-in's PTX.
    return f"it has no code for sm_{gpu['architecture']}" if shutil.which("nvcc") else None


def build(harness: Harness, targets: str, *options: str) -> None:
    script = ["bash", "-euo", "pipefail", "-c", 'source "$0" && build "$@"', ROOT / "tools/setup.sh"]
    harness.run(*script, targets, *options, with_errors=True)


def check_build(harness: Harness) -> None:
    """Takes a bundle's prebuilt heft if it runs here, or else builds heft and its plug-in."""
    if has_prebuilt():
        harness.options.build = PREBUILT
        if not (reason := why_not_prebuilt(harness)):
            harness.expect(True, f"heft and {harness.plugin.name} came built, in {PREBUILT}")
            return
        harness.note(f"The prebuilt heft cannot be used here, so it is built from source:\n{reason}")
        harness.options.build = FOLDER
    if not harness.simulated:
        build(harness, "all", "-DHEFT_TESTS=OFF")
    elif shutil.which("nvcc"):
        build(harness, "heft heft-cudasim", "-DHEFT_TESTS=ON")
    if not is_finished(harness.options):
        gpu = "" if harness.simulated else ", and a GPU that nvidia-smi lists"
        raise Failed(f"no {harness.plugin.name} was built: it takes CUDA 12 or later with cuBLAS{gpu}")
    harness.expect(True, f"built heft and {harness.plugin.name} in {FOLDER}")


def check_machine(harness: Harness) -> None:
    harness.note(platform.platform())
    if (ROOT / ".git").exists() and shutil.which("git"):
        harness.note("source " + harness.run("git", "-C", ROOT, "describe", "--always", "--dirty"))
    elif (ROOT / "REVISION").exists():
        harness.note("source " + (ROOT / "REVISION").read_text())
    if not harness.simulated and shutil.which("nvidia-smi"):
        harness.note(harness.run("nvidia-smi", f"--query-gpu={GPU_FIELDS}", "--format=csv"))
    if not harness.simulated and shutil.which("nvcc"):
        harness.note(harness.run("nvcc", "--version").splitlines()[-1])
    harness.note(harness.run(harness.heft, "devices", with_errors=True))
