"""heft against a cuBLASLt and an NCCL that misbehave as the real ones can."""

import json
import os
import re
import subprocess

from cuda_support import CudaTestCase, simulated
from ranks_support import gpus
from support import DATA, EXIT_FAILURE, HEFT, MODEL, in_order, main, read_steps

# It runs the start-up check, and little else.
PLAN = ["plan", "--model", MODEL, "--device", "cuda"]
CHECK = ["devices", "--check", "--quick", "--device", "cuda"]
BF16, FP16, FP32, FP8 = (["--precision", name] for name in ("bf16", "fp16", "fp32", "fp8"))
BLAMES_LIBRARY, BLAMES_HEFT = re.compile("cuBLASLt[^.:;]* fault"), re.compile("heft's[^.:;]* fault")


class LibraryTestCase(CudaTestCase):
    def start(self, *options, **settings):
        """Returns the notes."""
        return self.heft(*PLAN, *options, env=simulated(**settings)).stderr

    def assert_stops(self, options, *facts, **settings):
        self.assert_refused([*PLAN, *options], *facts, env=simulated(**settings))


class SplitTest(LibraryTestCase):
    def splits_of(self, targets, **settings):
        """Checks a step against the CPU. Returns the splits of its sums over the targets, and its events."""
        data = self.rows([{"input_ids": [3 + i * i % 29 for i in range(targets + 1)]}])
        model = self.copy_model("llama", max_position_embeddings=512)
        options = ["--method", "fp32", "--batch-size", 1, "--seq-len", targets + 1, "--steps", 1]
        trace = self.new_folder()
        on_gpu = self.train_on_gpu("--model", model, "--data", data, *options, trace=trace, **settings)
        norms = [read_steps(out)[0]["grad_norm"] for out in (on_gpu, self.train(model, data, *options))]
        self.assert_close(*norms, relative=1e-5)
        events = [line.split() for line in trace.read_text().splitlines()]
        return {int(e[2]) for e in events if e[:2] == ["split", str(targets)]}, events

    def test_a_sound_split_is_kept_and_costs_one_question(self):
        splits, events = self.splits_of(65)  # halves of 32 are not whole stages
        self.assertEqual(splits, {2})
        self.assertEqual({e[4] for e in events if e[0] == "heuristic"}, {"1"})

    def test_a_faulty_split_gets_another_count(self):
        self.assertEqual(self.splits_of(129)[0], {3})

    def test_or_else_the_next_sound_candidate_runs(self):
        self.assertEqual(self.splits_of(129, cublas="fixed-splits")[0], {4})

    def test_or_else_the_library_is_asked_for_no_split(self):
        _, events = self.splits_of(256, cublas="fixed-splits,only-splits")
        over_tokens = [e[0] for e in events if e[0] in ("product", "split") and "257" in e[1:2] + e[3:4]]
        self.assertEqual(set(over_tokens), {"product"})


class RoundingTest(LibraryTestCase):
    def test_a_second_rounding_stops_no_run(self):
        for quirk in ("rounds-before-addend", "rounds-before-bias"):
            for precision in (FP8, FP16):  # fp8 takes bf16's cases too
                with self.subTest(quirk, precision=precision):
                    self.assertNotIn("cuBLASLt", self.start(*precision, cublas=quirk))

    def test_a_faint_adapter_is_not_rounded_away(self):
        """The case has a tolerance that only one rounding of the sum meets."""
        cases = [HEFT.parent / "tests/cudasim/cudasim_cases", "sm_89", "faint adapters"]
        for quirk, lost in (("adds-as-it-stores", False), ("rounds-before-addend", True)):
            with self.subTest(quirk):
                env = os.environ | {"HEFT_CUDASIM_CUBLAS": quirk}
                printed = subprocess.run(cases, env=env, capture_output=True, text=True).stdout
                self.assertIn("passed", printed)
                self.assertEqual("faint adapters" in printed, lost)


class ThinResultTest(LibraryTestCase):
    def test_the_library_never_adds_the_bias_of_one_row_or_column(self):
        self.assertNotIn("cuBLASLt", self.start(*FP8, cublas="loses-thin-bias"))

    def test_generation_multiplies_each_token_by_hefts_own_kernel(self):
        trace = self.new_folder()
        model = self.train("tiny", self.rows([{"text": "abc"}]), "--from-scratch", "--steps", 1)
        command = ["generate", "--model", model, "--raw", "--prompt", "a", "--max-tokens", 3]
        self.heft(*command, "--device", "cuda", env=simulated(trace=trace))
        after_check = trace.read_text().rpartition("allocate")[2]
        self.assertIn("launch few_rows_kernel", after_check)
        self.assertNotIn("product", after_check)


class RefusalTest(LibraryTestCase):
    def test_hefts_own_kernels_can_be_checked_alone(self):
        self.heft(*CHECK, "--no-cublas", env=simulated(cublas="fails"))

    def test_a_refused_algorithm_gives_way_to_the_next(self):
        self.assertNotIn("cuBLASLt", self.start(cublas="refuses-splits"))

    def test_the_plain_kernel_takes_the_rest_and_a_note_says_so(self):
        for quirk in ("offers-none", "refuses-thin"):
            with self.subTest(quirk):
                self.assert_says(self.start(*FP8, cublas=quirk), ("cuBLASLt", "refused"))

    def test_a_failure_to_launch_is_not_taken_for_a_refusal(self):
        self.assert_stops([], "launch", BLAMES_LIBRARY, cublas="fails")


class VersionTest(LibraryTestCase):
    def test_an_old_library_stops_only_the_precision_concerned(self):
        for gpu, version, refused, spared, remedy in (
            ("sm_89", 120002, FP8, BF16, "CUDA 12.1.1"),
            ("GeForce", 120901, FP8, BF16, "CUDA 13.2"),
            ("sm_120", 120803, BF16, FP32, "CUDA 12.8.1"),
        ):
            with self.subTest(gpu):
                self.assert_stops(refused, gpu, remedy, card=gpu, cublas_version=version)
                self.start(*spared, card=gpu, cublas_version=version)

    def test_a_check_that_the_library_rules_out_still_gives_its_report(self):
        env = simulated(card="sm_120", cublas_version=120803)
        result = self.heft(*CHECK, "--json", env=env, status=EXIT_FAILURE)
        self.assertIn("CUDA 12.8.1", result.stderr)
        self.assertLessEqual({"ok": False, "ops": []}.items(), json.loads(result.stdout).items())

    def test_the_list_of_devices_has_the_versions(self):
        env = simulated(cublas_version=120804)
        versions = self.heft_json("devices", env=env)["versions"]
        self.assertEqual(versions["cublaslt"], "12.8.4")
        self.assert_says(
            self.heft("devices", env=env).stdout, in_order(versions["driver"], versions["runtime"], "12.8.4")
        )


class BlameTest(LibraryTestCase):
    def test_a_wrong_library_is_named_with_the_case_the_gpu_and_the_versions(self):
        where = ("linear", "case '", "Simulated sm_89", "driver", "runtime", "cuBLASLt 13.1.0")
        for precision in (BF16, FP8):
            with self.subTest(precision):
                self.assert_stops(precision, *where, BLAMES_LIBRARY, cublas=f"wrong-{precision[1]}")

    def test_a_wrong_kernel_is_named_though_its_case_uses_the_library(self):
        self.assert_stops([], "linear", BLAMES_HEFT, ("without", "cuBLASLt"), broken="sum_rows")
        self.assert_stops([], "gather", BLAMES_HEFT, ("not use", "cuBLASLt"), broken="gather")

    def test_the_check_shows_every_failing_case_and_skips_what_is_ruled_out(self):
        env = simulated(card="GeForce", cublas="wrong-fp16")
        report = json.loads(self.heft(*CHECK, "--json", status=EXIT_FAILURE, env=env).stdout)
        self.assertIn("CUDA 13.2", report["why_no_fp8"])
        self.assertIsNone(report["refusals"])
        failing = {op["op"]: op for op in report["ops"] if op["failed"]}
        self.assertEqual(
            set(failing), {"linear", "convolution", "head_loss", "preference_loss", "head_piece"}
        )
        self.assertGreater(len(set(failing["linear"]["faults"])), 10)
        for op in failing.values():
            self.assertGreater(op["passed"], op["failed"])
            for fault in op["faults"]:
                self.assert_says(fault, "fp16", BLAMES_LIBRARY)


class UnusedFormatTest(LibraryTestCase):
    def test_a_fault_in_another_precision_stops_nothing(self):
        for precision, others in (
            (BF16, "wrong-fp32,wrong-fp16,wrong-fp8"),
            (FP16, "wrong-fp32,wrong-bf16,wrong-fp8"),
            (FP32, "wrong-bf16,wrong-fp16,wrong-fp8"),
        ):
            with self.subTest(precision):
                self.assertNotIn("wrong", self.start(*precision, cublas=others))

    def test_a_fault_in_a_format_stops_only_the_runs_that_may_use_it(self):
        for options, settings in (
            (["--method", "qlora"], {"broken": "expand_kernel"}),
            (["--fit"], {"broken": "expand_kernel"}),
            (["--method", "adam8"], {"broken": "coded_update"}),
        ):
            with self.subTest(options):
                self.assert_stops(options, ("kernel", "wrong"), **settings)
                self.start(**settings)

    def test_fp32_gradients_are_checked_in_every_op_of_a_run_that_has_them(self):
        options = ["--grad-precision", "fp32"]
        self.assert_stops(options, "accumulate", ("gradients", "fp32"), broken="accumulate_kernel")
        for precision in (FP8, FP16):
            self.start(*options, *precision)

    def test_a_comparison_only_notes_a_fault(self):
        self.assert_says(self.start("--methods", "fp32,lora", cublas="wrong-bf16"), ("bf16", "stop"))

    def test_measuring_checks_each_method_in_its_own_precision(self):
        command = ["measure", "--model", MODEL, "--data", DATA, "--seq-len", 8, "--steps", 2]
        self.heft(*command, "--methods", "fp32", "--device", "cuda", env=simulated(cublas="wrong-bf16"))


class NcclTest(CudaTestCase):
    def test_an_error_that_nccl_leaves_pending_is_not_blamed_on_a_kernel(self):
        options = ["--model", MODEL, "--data", DATA, "--seq-len", 8, "--steps", 2, *gpus(2)]
        self.assertEqual(len(read_steps(self.train_on_gpu(*options, cards=2, nccl="leaves-error"))), 2)


if __name__ == "__main__":
    main()
