"""The GPU check's time limits, files and judgements. CI rehearses its parts on the simulator."""

import contextlib
import io
import os
import re
import sys
import time
from pathlib import Path
from unittest import mock

from support import HEFT, ROOT, HeftTestCase, main, write_json

sys.path += [str(ROOT / "tools/gpu-check"), str(ROOT / "tools/bench")]
import gpu_check
import part_build
import part_kernels
import part_memory
from common import MIB
from gpu_check import Part
from harness import KILL_SECONDS, Harness, Results


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class CheckTestCase(HeftTestCase):
    def setUp(self):
        super().setUp()
        self.results = Results(io.StringIO(), io.BytesIO(), "")
        self.options = gpu_check.parse_options([])
        self.options.build = HEFT.parent
        self.harness = Harness(self.results, self.options, self.scratch, time.monotonic() + 60)
        self.patch(contextlib.redirect_stdout(io.StringIO()))

    def patch(self, context):
        context.__enter__()
        self.addCleanup(context.__exit__, None, None, None)

    def on_path(self, name, text):
        script(self.scratch / name, text)
        self.patch(mock.patch.dict(os.environ, PATH=f"{self.scratch}:{os.environ['PATH']}"))


class Limits(CheckTestCase):
    def parts(self, *arguments):
        options = gpu_check.parse_options(list(arguments))
        options.build = self.scratch
        return {part.name: part.seconds for part in gpu_check.choose_parts(options)}

    def test_the_default_check_fits_in_8_minutes_in_order_of_value(self):
        parts = self.parts()
        self.assertLessEqual(sum(parts.values()) + KILL_SECONDS, 480)
        self.assertEqual(
            list(parts), ["build", "machine", "kernels", "finetune", "training", "memory", "speed"]
        )

    def test_a_named_part_fits_in_10_minutes_with_its_build(self):
        for part in gpu_check.PARTS:
            parts = self.parts("--only", part.name)
            self.assertEqual(set(parts), {"build", part.name})
            self.assertLessEqual(sum(parts.values()) + KILL_SECONDS, 600)

    def test_a_part_that_hangs_is_ended_and_logged_and_the_next_runs(self):
        stubborn = "trap '' TERM; sleep 60 & echo child $!; wait"
        parts = [
            Part("hangs", lambda harness: harness.run("sh", "-c", stubborn), 0.5),
            Part("next", lambda harness: harness.expect(True, harness.run("echo", "fine")), 30),
        ]
        summary = gpu_check.run_parts(parts, self.options, self.results)
        self.assertEqual([line.split()[1] for line in summary], ["FAILED", "passed"])
        log = self.results.log_file.getvalue().decode()
        self.assertRegex(log, r"(?s)out of time.*after \d.*\nchild \d+.*\$ echo fine\n.*status 0.*\nfine")
        child = Path("/proc", re.search(r"child (\d+)", log)[1], "stat")
        with contextlib.suppress(FileNotFoundError):
            self.assertEqual(child.read_text().split()[2], "Z")

    def test_even_the_build_cannot_run_past_the_sum_of_the_limits(self):
        names = ("build", "second", "third")
        parts = [Part(name, lambda harness: harness.run("sleep", 60), 10) for name in names]
        self.options.spent = 29.5
        began = time.monotonic()
        gpu_check.run_parts(parts, self.options, self.results)
        self.assertLess(time.monotonic() - began, 9)
        self.assertEqual(self.results.verdicts["FAILED"], 3)

    def test_the_log_stays_under_16_mib_and_keeps_both_ends_of_a_flood(self):
        for _ in range(12):
            self.results.log("$ flood", b"first" + bytes(5 * MIB) + b"last")
        log = self.results.log_file.getvalue()
        self.assertLess(len(log), 16 * MIB)
        self.assertEqual((log.count(b"first"), log.count(b"last")), (12, 12))


class Memory(CheckTestCase):
    def passes(self, measured, **plan):
        sizes = dict.fromkeys(("weights", "master", "gradients", "optimizer", "planned", "overhead"), 100)
        memory = {key: size * MIB for key, size in (sizes | {"predicted": 10064} | plan).items()}
        self.results.verdicts.clear()
        part_memory.expect_predicted(
            self.harness, "", {"measured": measured * MIB, "measured_regions": {}}, memory
        )
        return not self.results.verdicts["FAILED"]

    def test_measured_lies_within_the_uncertainty_below_predicted(self):
        verdicts = [self.passes(measured, uncertainty=64) for measured in (9989, 9991, 10064, 10065)]
        self.assertEqual(verdicts, [False, True, True, False])
        self.assertEqual([self.passes(measured) for measured in (10000, 10064)], [False, True])

    def test_only_a_region_under_a_page_may_share_one(self):
        self.assertEqual([self.passes(498, predicted=500, master=size) for size in (0, 1, 2)], [0, 1, 0])


class Sanitizer(CheckTestCase):
    LIBRARY, OURS = "nvjet_tst_64x8_64x16_TNT+0x1f0", "norm_kernel(View)+0x90 in /home/gemma/norm.cu:31"

    def failures(self, *, with_libraries, alone=()):
        """memcheck reports these (access, kernel) pairs, with and without the libraries' kernels."""

        def answer(reports):
            lines = ["COMPUTE-SANITIZER"]
            for access, kernel in reports:
                lines += [f"Invalid __global__ {access} of size 16 bytes", f"    at {kernel}"]
                lines += ["    by thread (1,0,0) in block (0,0,0)", ""]
            lines.append(f"ERROR SUMMARY: {len(reports)} errors")
            return "".join(f"echo '========= {line}'; " for line in lines) + f"exit {bool(reports):d}"

        cases = f"*memcheck*--no-cublas*) {answer(alone)};; *memcheck*) {answer(with_libraries)};;"
        self.on_path("compute-sanitizer", f'case "$*" in {cases} *) {answer(())};; esac')
        self.results.verdicts.clear()
        part_kernels.check_sanitizer(self.harness)
        self.assertEqual(self.results.verdicts.total(), 3)
        return self.results.verdicts["FAILED"]

    def test_only_reads_in_the_librarys_kernels_are_excused(self):
        false_read = ("read", self.LIBRARY)
        self.assertEqual(self.failures(with_libraries=[]), 0)
        self.assertEqual(self.failures(with_libraries=[false_read] * 2), 0)
        self.assertEqual(self.failures(with_libraries=[false_read, ("write", self.LIBRARY)]), 1)
        self.assertEqual(self.failures(with_libraries=[false_read, ("read", self.OURS)]), 1)

    def test_a_false_read_hides_no_later_fault_of_hefts(self):
        self.assertEqual(
            self.failures(with_libraries=[("read", self.LIBRARY)], alone=[("read", self.OURS)]), 1
        )

    def test_no_kernel_of_hefts_is_named_like_the_librarys(self):
        source = "".join(path.read_text() for path in (ROOT / "kernels/cuda").rglob("*.cu*"))
        kernels = re.findall(r"__global__[^{;]*", source)
        self.assertGreater(len(kernels), 30)
        for kernel in kernels:
            self.assertNotRegex(kernel, "|".join(part_kernels.LIBRARY_KERNELS))


class Prebuilt(CheckTestCase):
    def is_refused(self, built_for, **gpu):
        self.patch(mock.patch.object(part_build, "PREBUILT", self.scratch))
        self.on_path("nvcc", "")
        self.options.build = self.scratch
        self.harness.plugin.touch()
        (self.scratch / "ARCHITECTURES").write_text(built_for)
        script(self.harness.heft, "cat devices.json")
        write_json(self.scratch / "devices.json", {"devices": [{"device": "cuda:0"} | gpu] if gpu else []})
        return part_build.why_not_prebuilt(self.harness) is not None

    def test_it_is_taken_only_for_a_gpu_that_it_finds_and_has_code_for(self):
        self.assertFalse(self.is_refused("89 90", usable=True, architecture=90))
        self.assertFalse(self.is_refused("", usable=True, architecture=86))
        self.assertTrue(self.is_refused("89 90", usable=True, architecture=86))
        self.assertTrue(self.is_refused("90"))  # as when the plug-in does not load


if __name__ == "__main__":
    main()
