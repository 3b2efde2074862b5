"""Plans for several ranks, and heft measure on them."""

from cuda_support import needs_simulator, simulated
from ranks_support import RanksTestCase, mpirun, needs_mpi
from support import (
    EXIT_DOES_NOT_FIT,
    EXIT_USAGE,
    MIB,
    MODEL,
    HeftTestCase,
    advice_in,
    main,
    measures_memory,
    medians,
    write_json,
)

BLOCK = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
}


class PlanTest(HeftTestCase):
    def model(self, layers=8):
        path = write_json(self.scratch / f"{layers}.json", BLOCK | {"num_hidden_layers": layers})
        return ["--model", path, "--batch-size", 1, "--seq-len", 128]

    def plan(self, *options):
        return self.heft_json("plan", *self.model(), "--method", "mixed", *options)

    def rows(self, methods, *options, gpu="h100", layers=8):
        arguments = ["plan", *self.model(layers), "--card", gpu, "--methods", ",".join(methods)]
        return self.heft_json(*arguments, *options)["runs"]

    def test_each_stage_halves_more_of_sixteen_bytes(self):
        methods = [f"mixed+zero={stage}" for stage in range(4)]
        shallow, deep = (self.rows(methods, "--gpus", 2, layers=layers) for layers in (4, 8))
        for small, large, expected in zip(shallow, deep, (16, 10, 9, 8), strict=True):
            state = [
                sum(row["memory"][kind] for kind in ("weights", "master", "gradients", "optimizer"))
                for row in (small, large)
            ]
            slope = (state[1] - state[0]) / (large["parameters"] - small["parameters"])
            self.assert_close(slope, expected, relative=0.001, what=small["method"])

    def test_traffic_follows_a_ring(self):
        """A reduce-scatter or a gather sends 3/4 of the 16-bit model, and an all-reduce is one of each."""
        passes = {(0, 1): 2, (1, 1): 2, (2, 1): 2, (3, 1): 3, (0, 3): 2, (1, 3): 2, (2, 3): 4, (3, 3): 9}
        rows = self.rows([f"mixed+zero={stage}+grad-accum={times}" for stage, times in passes], "--gpus", 4)
        for row, count in zip(rows, passes.values(), strict=True):
            sent = row["exchanged_bytes"]
            self.assert_close(sent, count * 0.75 * 2 * row["parameters"], relative=0.002, what=row["method"])
            for link, rate in (("pcie", 63e9), ("nvlink", 450e9)):
                self.assert_close(row["links"][link]["least_exchange_seconds"], sent / rate, relative=1e-9)

    def test_nvlink_counts_only_where_it_can_join_the_gpus(self):
        rows = self.rows(["lora+gpus=2", "lora+gpus=3"], gpu="4090,3090,h100")
        self.assertEqual(["nvlink" in row["links"] for row in rows], [False, True, True, False, False, True])
        for row in rows:
            steps = [link["least_step_seconds"] for link in row["links"].values()]
            self.assertEqual(row["least_step_seconds"], min(steps))

    def test_buckets_overlap_backward_and_all_ranks_count(self):
        options = ("--seq-len", 4096, "--tokens", 2 * 4096 * 3600, "--price", 3)
        one, two = self.rows(["mixed", "mixed+gpus=2"], *options, gpu="4090")
        added = two["least_step_seconds"] - one["least_step_seconds"]
        self.assertTrue(0 < added < two["links"]["pcie"]["least_exchange_seconds"] / 4, added)
        self.assert_close(two["least_hours"], two["least_step_seconds"], relative=1e-9)
        self.assert_close(two["least_cost"], two["least_hours"] * 2 * 3, relative=1e-9)

    def test_the_minimum_of_gpus_against_every_plan(self):
        cases = [(1, 0), *((gpus, stage) for gpus in range(2, 7) for stage in (1, 2, 3))]
        rows = self.rows([f"mixed+gpus={gpus}+zero={stage}" for gpus, stage in cases])
        peaks = [row["memory"]["predicted"] for row in rows]
        for budget in (peaks[0], *peaks[1::2]):
            plan = self.plan("--card", "h100", "--memory", budget)
            first = next(case for case, peak in zip(cases, peaks, strict=True) if peak <= budget)
            self.assertEqual((plan["fewest_gpus"], plan["fewest_gpus_zero"]), first)
        self.assertEqual(self.plan("--card", "h100", "--memory", "420MiB")["fewest_gpus"], 0)

    def test_fit_raises_only_a_stage_that_was_not_given(self):
        on_cpu = ("--gpus", 4, "--threads", 1)
        budget = ("--fit", "--memory", self.plan(*on_cpu, "--zero", 3)["memory"]["predicted"])
        run = self.heft("plan", *self.model(), "--method", "mixed", *on_cpu, *budget)
        self.assert_says(run.stderr, ("--fit", "--zero 3"))
        self.assert_says(run.stdout, "ZeRO 3", "PCIe", "estimate")
        self.assertIs(self.plan(*on_cpu, *budget)["fits"], True)
        bound = self.plan(*on_cpu, *budget, "--zero", 1)
        self.assertEqual((bound["fits"], bound["options"]["zero"]), (False, "1"))

    def test_the_advice_fits(self):
        options = ("--card", "h100", "--memory", "1900MiB", "--gpus", 2, "--zero", 1)
        text = self.heft("plan", *self.model(), "--method", "mixed", *options).stdout
        offers = [each.options for each in advice_in(text) if each.fits]
        self.assertIn("--gpus", [offer[0] for offer in offers], text)
        for offer in offers:
            self.assertIs(self.plan(*options, *offer)["fits"], True, offer)

    def test_a_host_holds_what_its_ranks_offload(self):
        options = ("--card", "h100", "--gpus", 4, "--zero", 1, "--offload", "optimizer")
        text = self.heft("plan", *self.model(), "--method", "mixed", *options).stdout
        self.assert_says(text, (4, f"{4 * self.plan(*options)['memory']['host'] / MIB:.1f} MiB"))

    def test_inference_is_for_one_gpu(self):
        self.assert_refused(
            ["plan", "--model", "tiny", "--inference", "--gpus", 2], ("--inference", "GPU"), status=EXIT_USAGE
        )

    def test_the_report_counts_shards(self):
        for options in (["--method", "mixed", "--zero", 3], ["--methods", "mixed+zero=3"]):
            out = self.new_folder()
            self.heft("plan", *self.model(), "--gpus", 2, *options, "--out", out)
            page = (out / "report.html").read_text(encoding="utf-8")
            self.assert_says(page, "mixed+zero=3", "2 ranks", ("shard", "["), "gather")


class MeasureTest(RanksTestCase):
    def measuring(self, methods, *options, model=MODEL):
        sizes = ["--batch-size", 1, "--seq-len", 8, "--steps", 2, "--threads", 1]
        return ["measure", "--model", model, "--methods", methods, *sizes, *options]

    @needs_mpi
    @measures_memory
    def test_each_rank_takes_what_was_predicted(self):
        narrow = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 4}
        model = write_json(self.scratch / "config.json", BLOCK | narrow)

        def spares():
            commands = (self.measuring(f"mixed+zero={stage}", model=model) for stage in (0, 3))
            runs = [self.heft_json(*command, wrapper=mpirun(2))["runs"][0]["memory"] for command in commands]
            return [memory["predicted"] - peak for memory in runs for peak in memory["measured_ranks"]]

        spare = medians(spares, runs=3)
        self.assertEqual(len(spare), 4)
        self.assertTrue(0 <= min(spare) < 16 * MIB, spare)  # the allowance for MPI and a tokenizer
        self.assertLess(max(spare) - min(spare), 3 * MIB, spare)  # where the stages are 100 MiB apart

    @needs_mpi
    def test_a_launcher_runs_one_method(self):
        out = self.new_folder()
        text = self.heft_on_ranks(2, *self.measuring("lora", "--out", out)).stdout
        self.assertEqual(sum(line.startswith("lora ") for line in text.splitlines()), 1)
        self.assertIn("2 ranks", (out / "report.html").read_text(encoding="utf-8"))
        for arguments, fact, status in (
            (self.measuring("lora,mixed"), "mpirun -n 2 heft measure", EXIT_USAGE),
            (self.measuring("lora", "--memory", 1), "--memory", EXIT_DOES_NOT_FIT),
        ):
            self.assert_refused(arguments, fact, status=status, wrapper=mpirun(2))

    @needs_simulator
    def test_each_entry_has_its_own_ranks(self):
        methods = "fp32+gpus=1+batch-size=2,fp32+zero=2,fp32+memory=1,fp32+gpus=3"
        arguments = self.measuring(methods, "--gpus", 2, "--device", "cuda")
        one, two, large, many = self.heft_json(*arguments, env=simulated(cards=2))["runs"]
        self.assertEqual((one["ranks"], two["ranks"], len(two["memory"]["measured_ranks"])), (1, 2, 2))
        self.assert_close(two["loss"], one["loss"], relative=1e-5)
        self.assertIs(large["fits"], False)
        self.assert_says(many["error"], ("--gpus 3", 2))

    def test_gpus_on_the_cpu_names_mpirun(self):
        arguments = self.measuring("lora,mixed", "--gpus", 2, "--device", "cpu")
        self.assert_refused(arguments, "mpirun -n 2", status=EXIT_USAGE)


if __name__ == "__main__":
    main()
