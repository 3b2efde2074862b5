"""Which device heft chooses, and what it says where a driver, a plug-in or a GPU will not do."""

import ctypes
import json
import shutil
import unittest
from unittest import mock

import support
from cuda_support import SIMULATOR, needs_simulator
from support import DATA, EXIT_FAILURE, EXIT_USAGE, HEFT, MODEL, HeftTestCase, in_order, main, says, training

MOCK = HEFT.parent / "tests/mock-nvidia/libcuda.so.1"
PLAN = ["plan", "--model", MODEL]
ON_CUDA = [*PLAN, "--device", "cuda"]


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def driver(architectures, **settings):
    """The environment of a machine whose driver shows GPUs of these architectures."""
    return {"LD_LIBRARY_PATH": MOCK.parent, "HEFT_CUDA_PLUGIN": None, "MOCK_GPUS": architectures} | settings


def plugin(architectures, **settings):
    return {"HEFT_CUDA_PLUGIN": MOCK, "MOCK_GPUS": architectures} | settings


class DeviceTestCase(HeftTestCase):
    def assert_no_gpu(self, env, *facts):
        """`auto` takes the CPU and `cuda` fails; they and `devices` say why. Returns the notes."""
        run = self.heft(*PLAN, "--json", env=env)
        self.assertIn("CPU", json.loads(run.stdout)["device"])
        notes = self.heft(*PLAN, env=env).stderr
        self.assert_says(notes, ("note:", "CPU"), *facts)
        self.assert_says(self.heft("devices", env=env).stdout, *facts)
        self.assert_refused(ON_CUDA, "--device cuda: ", *facts, env=env)
        return notes


class CpuTest(DeviceTestCase):
    @unittest.skipIf(has_driver(), "this machine has NVIDIA's driver")
    def test_with_no_driver_one_line_says_so(self):
        notes = self.assert_no_gpu({"HEFT_CUDA_PLUGIN": None}, "no NVIDIA")
        self.assertEqual(len(notes.splitlines()), 1)

    def test_the_cpu_by_name_loads_nothing_of_cuda(self):
        run = self.heft(*PLAN, "--device", "cpu", env=driver("89") | plugin("89", LD_DEBUG="files"))
        self.assertIn("libjansson", run.stderr)
        self.assertNotRegex(run.stderr, "libcuda|note:")

    def test_a_plan_loads_no_openblas(self):
        self.assertNotIn("libopenblas", self.heft(*PLAN, env={"LD_DEBUG": "files"}).stderr)

    def test_the_check_has_a_line_for_each_op(self):
        arguments = ["devices", "--check", "--quick", "--device", "cpu", "--threads", 1]
        report = self.heft_json(*arguments)
        self.assertIs(report["ok"], True)
        self.assertLessEqual({"linear", "attention", "update"}, {op["op"] for op in report["ops"]})
        lines = self.heft(*arguments).stdout
        for op in report["ops"]:
            self.assertGreater(op["passed"], 0)
            self.assert_says(lines, in_order(op["op"], "ok", op["passed"]))

    def test_mistakes(self):
        for name in ("gpu", "cuda:", "cuda:N", "cuda:-1", "cuda:0.5", "cuda:0,1", "cpu:0", "0"):
            self.assert_refused([*PLAN, "--device", name], "cuda:N", f'"{name}"', status=EXIT_USAGE)
        self.assert_refused(["devices", "--model", MODEL], ("--model", "command"), status=EXIT_USAGE)
        self.assert_refused(["devices", "--quick"], ("--quick", "--check"), status=EXIT_USAGE)


class DriverTest(DeviceTestCase):
    """On a copy of heft that has no plug-in beside it."""

    def setUp(self):
        super().setUp()
        (self.scratch / "bin").mkdir()
        patch = mock.patch.object(support, "HEFT", shutil.copy(HEFT, self.scratch / "bin"))
        patch.start()
        self.addCleanup(patch.stop)

    def install_plugin(self, folder):
        (self.scratch / folder).mkdir(exist_ok=True)
        return self.scratch / folder / "libheft-cuda.so"

    def test_a_gpu_without_the_plugin_is_named_with_the_remedy(self):
        self.assert_no_gpu(driver("61 89"), "Mock 89", "without CUDA", "nvidia.com")

    def test_a_plugin_that_does_not_load_gets_the_same_remedy(self):
        self.install_plugin("bin").write_text("not a library")
        self.assert_no_gpu(driver("89"), "Mock 89", "libheft-cuda.so", "nvidia.com")

    def test_the_plugin_is_found_beside_the_program_and_in_lib(self):
        for folder in ("bin", "lib"):
            path = shutil.copy(MOCK, self.install_plugin(folder))
            self.assert_says(self.heft("devices", env=driver("89")).stdout, ("cuda:0", "Mock 89"))
            path.unlink()

    def test_the_plugin_is_not_opened_where_it_could_not_help(self):
        shutil.copy(MOCK, self.install_plugin("bin"))
        for env, *facts in (
            (driver(""), "finds no"),
            (driver("89", MOCK_INIT_ERROR=100), "finds no"),
            (driver("89", MOCK_INIT_ERROR=803), "803", "nvidia-smi"),
            (driver("61"), "Mock 61", "too old", "sm_75"),
            (driver("89", MOCK_DRIVER_VERSION=11040), "CUDA 11.4", "update"),
        ):
            with self.subTest(facts):
                self.assertEqual(len(self.assert_no_gpu(env, *facts).splitlines()), 1)
                self.assertNotIn("libheft-cuda", self.heft(*PLAN, env=env | {"LD_DEBUG": "files"}).stderr)


class GpuTest(DeviceTestCase):
    def test_a_named_plugin_that_will_not_do_is_never_passed_over(self):
        for env, fact in (
            ({"HEFT_CUDA_PLUGIN": "absent.so"}, "absent.so"),
            (plugin("89", MOCK_PLUGIN_VERSION=1), "version"),
        ):
            self.assert_refused(PLAN, fact, "HEFT_CUDA_PLUGIN", status=EXIT_USAGE, env=env)

    def test_the_list(self):
        listing = self.heft_json("devices", env=plugin("61 89"))
        self.assertIsNone(listing["why_no_card"])
        self.assertEqual(
            [
                (device["device"], device["usable"], device.get("architecture"))
                for device in listing["devices"]
            ],
            [("cpu", True, None), ("cuda:0", False, 61), ("cuda:1", True, 89)],
        )

    def test_gpus_by_number(self):
        env = plugin("70 86 89")
        for name, *facts in (
            ("auto", "on cuda:1"),
            ("cuda", "on cuda:1"),
            ("cuda:2", "on cuda:2"),
            ("cuda:0", "Mock 70", "too old"),
            ("cuda:3", "--device cuda:3", "cuda:2"),
        ):
            self.assert_refused([*PLAN, "--device", name], *facts, env=env)

    def test_only_a_head_that_is_too_wide_is_refused(self):
        def plan(size):
            return ["plan", "--model", self.copy_model("llama", head_dim=size), "--card", "t4"]

        self.heft(*plan(512))
        self.assert_refused(plan(520), ("head_dim", 512))

    def test_a_wrong_kernel_stops_the_run_in_its_precision(self):
        out = self.new_folder()
        for architectures, options, precision in (
            ("89", [], "bf16"),
            ("75", [], "fp16"),
            ("75", ["--precision", "bf16"], "bf16"),
            ("75", ["--method", "fp32"], "fp32"),
        ):
            evaluation = ["eval", "--model", MODEL, "--data", DATA, "--method", "lora"]
            for command in (training(MODEL, DATA, out), evaluation):
                message = self.heft(*command, *options, status=EXIT_FAILURE, env=plugin(architectures)).stderr
                self.assert_says(message, ("wrong", "gather", "forward", precision))
                self.assertEqual(says(message, ("note:", "fp16")), precision == "fp16")
        self.assertFalse(out.exists())

    def test_the_check_reports_every_wrong_op(self):
        report = self.heft_json("devices", "--check", "--quick", status=EXIT_FAILURE, env=plugin("89"))
        self.assertIs(report["ok"], False)
        self.assertEqual(report["nccl"], {"found": False, "version": None, "fault": "the mock has no NCCL"})
        faulty = {op["op"] for op in report["ops"] if op["fault"]}
        self.assertLessEqual({"gather", "linear", "update"}, faulty)

    def test_the_check_ends_at_a_crash_and_does_not_guess_its_cause(self):
        env = plugin("89", MOCK_CRASH=1)
        (op,) = self.heft_json("devices", "--check", "--quick", status=EXIT_FAILURE, env=env)["ops"]
        self.assertEqual(op["failed"], 1)
        self.assert_says(op["fault"], in_order("cuBLASLt", "or", "kernel"))


@needs_simulator
class SimulatedGpuTest(HeftTestCase):
    def test_plan_and_train_agree_and_say_that_it_is_simulated(self):
        env = {"HEFT_CUDA_PLUGIN": SIMULATOR, "CUDA_VISIBLE_DEVICES": None}
        options = ["--model", MODEL, "--method", "fp32", "--seq-len", 8, "--steps", 1, "--json"]
        runs = [
            self.heft("plan", *options, env=env),
            self.heft("train", *options, "--data", DATA, "--out", self.new_folder(), env=env),
        ]
        for run in runs:
            self.assert_says(run.stderr, ("note:", "cuda:0", "simulated"))
        plan, summary = (json.loads(run.stdout) for run in runs)
        self.assertIn("cuda:0, Simulated", plan["device"])
        self.assertEqual(summary["device"], plan["device"])
        self.assertLessEqual(plan["memory"].items(), summary["memory"].items())
        gpu = self.heft_json("devices", env=env)["devices"][1]
        self.assertIs(gpu["simulated"], True)
        self.assertEqual(plan["memory"]["budget"], gpu["memory"])


if __name__ == "__main__":
    main()
