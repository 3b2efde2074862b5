"""heft on simulated machines: what it measures there, and what it says when one will not do."""

from cuda_support import CudaTestCase, parity_inputs, simulated
from support import EXIT_DOES_NOT_FIT, MIB, main

ONE_STEP = [*parity_inputs("llama"), "--steps", 1]

# The simulator's context with small stacks, cuBLASLt and loaded kernels; and its driver's unit of memory.
OVERHEAD = 350 * MIB
GRANULE = 2 * MIB
LATE_KERNELS = 6 * MIB


class CudaMachinesTest(CudaTestCase):
    def check_measures_itself_alone(self, **settings):
        memory = self.memory_on_gpu(*ONE_STEP, memory="2G", **settings)
        certain = memory["overhead"] - memory["uncertainty"]
        self.assertIn(certain - OVERHEAD, range(5 * GRANULE))  # five regions' last pages
        self.assertIn(memory["planned"] + certain + LATE_KERNELS - memory["measured"], range(5 * GRANULE))
        return memory

    def test_measured_is_the_plan_and_the_overhead(self):
        self.assertEqual(self.check_measures_itself_alone()["budget"], 2048 * MIB)

    def test_predicted_covers_the_kernels_that_load_late(self):
        options = [*ONE_STEP, "--lora-rank", 2048]  # more than a new context has for its default stacks
        predicted = self.memory_on_gpu(*options)["predicted"]
        just_enough = f"{predicted // MIB}M"
        memory = self.memory_on_gpu(*options, memory=just_enough, late_kernels="30M")
        self.assertEqual(memory["predicted"], memory["budget"])
        self.assertIn(memory["predicted"] - memory["measured"], range(6 * GRANULE))

    def test_only_sm_90_keeps_the_drivers_large_stacks(self):
        overheads = [self.memory_on_gpu(*ONE_STEP, card=gpu)["overhead"] for gpu in ("sm_90", "sm_89")]
        self.assertGreater(overheads[0] - overheads[1], 100 * MIB)

    def test_another_process_shrinks_the_budget_and_is_not_measured(self):
        for nvml in ("", "wsl2"):
            with self.subTest(nvml):
                memory = self.check_measures_itself_alone(neighbour="500M", nvml=nvml)
                self.assertEqual(memory["budget"], 1548 * MIB)

    def test_a_process_that_comes_later_is_not_measured(self):
        self.assertEqual(self.check_measures_itself_alone(latecomer="500M")["budget"], 1548 * MIB)

    def test_without_nvml_the_budget_is_still_right(self):
        self.check_measures_itself_alone(nvml="none")
        memory = self.memory_on_gpu(*ONE_STEP, memory="2G", neighbour="500M", nvml="none")
        self.assertEqual(memory["budget"], 2048 * MIB)
        self.assertIn(memory["overhead"] - memory["uncertainty"] - 500 * MIB - OVERHEAD, range(5 * GRANULE))

    def test_a_full_gpu_is_passed_over(self):
        self.assert_stops("busy", status=EXIT_DOES_NOT_FIT, memory="20M")
        result = self.heft("plan", "--model", "tiny", "--device", "auto", env=simulated(memory="20M"))
        self.assert_says(result.stderr, ("CPU", "busy"))

    def assert_stops(self, *facts, options=ONE_STEP, status=1, **settings):
        out = self.new_folder()
        command = ["train", *options, "--device", "cuda", "--out", out]
        self.assert_refused(command, *facts, status=status, env=simulated(**settings))
        self.assertFalse(out.exists())

    def test_a_run_that_exceeds_the_free_memory_is_refused(self):
        large = [*ONE_STEP, "--lora-rank", 4096]
        self.assert_stops("fit", options=large, status=EXIT_DOES_NOT_FIT, memory="1G", neighbour="600M")

    def test_rationed_pinning_is_explained(self):
        options = [*ONE_STEP, "--lora-rank", 256, "--offload", "optimizer"]
        facts = ("pin", "--offload", "WSL2")
        self.assert_stops(*facts, options=options, status=EXIT_DOES_NOT_FIT, pinnable="17M")

    def test_a_wrong_kernel_stops_the_run_before_training(self):
        for kernel in ("rope", "update"):
            with self.subTest(kernel):
                self.assert_stops("wrong", kernel, broken=kernel)

    def test_a_machine_that_will_not_do_says_why(self):
        causes = {"no-driver": "driver", "old-driver": "driver", "none": "no ", "sm_61": "too old"}
        for gpu, cause in causes.items():
            with self.subTest(gpu):
                self.assert_stops("--device cuda", cause, card=gpu)
                command = ["eval", *parity_inputs("llama"), "--device", "auto"]
                self.assert_says(self.heft(*command, env=simulated(card=gpu)).stderr, ("CPU", cause))


if __name__ == "__main__":
    main()
