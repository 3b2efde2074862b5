"""--fit: what it chooses, what it leaves alone, and that the run is the same."""

import itertools

from cuda_support import CudaTestCase, simulated
from support import DATA, EXIT_DOES_NOT_FIT, MODEL, HeftTestCase, main, read_summary, training, write_json

CHOSEN = ("batch-size", "grad-accum", "grad-checkpoint", "offload")
RUN = ("--model", MODEL, "--method", "mixed", "--seq-len", 64, "--threads", 1)


def chosen(summary):
    return tuple(summary["options"][name] for name in CHOSEN)


class FitTest(HeftTestCase):
    def plan(self, *options):
        return self.heft_json("plan", *RUN, *options)

    def needs(self, *options):
        return self.plan(*options)["memory"]["predicted"]

    def test_it_gives_up_speed_only_as_it_must(self):
        for options, choice in (
            ([], (6, 1, False, "none")),
            (["--batch-size", 1, "--grad-accum", 6, "--grad-checkpoint"], (1, 6, True, "none")),
        ):
            plan = self.plan("--batch-size", 6, "--fit", "--memory", self.needs("--batch-size", 6, *options))
            self.assertEqual((plan["fits"], chosen(plan), plan["options"]["method"]), (True, choice, "mixed"))

    def test_it_joins_micro_batches_that_are_too_small(self):
        plan = self.plan("--batch-size", 1, "--grad-accum", 4, "--seq-len", 2, "--fit")
        self.assertEqual(chosen(plan), (4, 1, False, "none"))

    def test_it_leaves_alone_what_was_turned_off(self):
        budget = ("--fit", "--memory", self.needs("--batch-size", 1, "--grad-checkpoint"))
        plan = self.plan(*budget, "--no-grad-checkpoint")
        self.assertEqual((plan["fits"], chosen(plan)), (False, (1, 4, False, "none")))
        saved = write_json(self.scratch / "options.json", self.plan()["options"])
        self.assertIs(self.plan("--config", saved, *budget)["fits"], True)

    def test_a_step_in_backward_is_not_split(self):
        plan = self.plan("--step-in-backward", "--fit", "--memory", 1)
        self.assertEqual(chosen(plan), (4, 1, True, "none"))

    def test_nothing_fits(self):
        arguments = [*training(MODEL, DATA, "out"), "--fit", "--memory", "1MiB"]
        self.assert_refused(arguments, "--fit", "smaller", status=EXIT_DOES_NOT_FIT)

    def test_a_fitted_run_has_the_same_losses(self):
        options = (*RUN, "--method", "fp32", "--steps", 3, "--lr", 1e-3)
        budget = self.needs(*options, "--batch-size", 1, "--grad-accum", 4, "--grad-checkpoint")
        whole, out = self.train(MODEL, DATA, *options), self.new_folder()
        run = self.heft(*training(MODEL, DATA, out), *options, "--fit", "--memory", budget)
        self.assert_says(run.stderr, ("--fit", "--batch-size 1 --grad-accum 4 --grad-checkpoint"))
        self.assertEqual(chosen(read_summary(out)), (1, 4, True, "none"))
        self.assert_same_steps(out, whole)

    def test_on_a_gpu_nothing_that_fits_is_faster(self):
        """Against every split and every set of switches, at each budget that one of them just fits."""
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "head_dim": 64, "vocab_size": 32000}
        model = self.copy_model("llama", **sizes, num_hidden_layers=6, tie_word_embeddings=False)
        common = ["plan", "--model", model / "config.json", "--card", "4090"]
        common += ["--seq-len", 512, "--lora-rank", 128]
        parts = ("optimizer", "activations", "embeddings")
        methods = [
            f"lora+batch-size={batch}+grad-accum={4 // batch}+{checkpoint}"
            f"+offload={':'.join(offload) or 'none'}"
            for batch in (1, 2, 4)
            for checkpoint in ("no-grad-checkpoint", "grad-checkpoint")
            for count in range(4)
            for offload in itertools.combinations(parts, count)
            if checkpoint == "grad-checkpoint" or "activations" not in offload
        ]
        rows = self.heft_json(*common, "--methods", ",".join(methods))["runs"]
        for budget in sorted({row["memory"]["predicted"] for row in rows})[::2]:
            (fitted,) = self.heft_json(*common, "--methods", "lora", "--fit", "--memory", budget)["runs"]
            fastest = min(row["least_step_seconds"] for row in rows if row["memory"]["predicted"] <= budget)
            self.assertIs(fitted["fits"], True, budget)
            self.assert_close(fitted["least_step_seconds"], fastest, relative=0.0102, what=fitted["switches"])


class HostMemoryTest(CudaTestCase):
    def test_what_is_offloaded_must_fit_the_host(self):
        options = ["--model", "llama-3.1-405b", "--from-scratch", "--seq-len", 8, "--offload", "optimizer"]
        options += ["--data", DATA, "--out", "out", "--device", "cuda", "--memory", "100TiB"]
        self.assert_refused(["train", *options], ("host", "free"), status=EXIT_DOES_NOT_FIT, env=simulated())


if __name__ == "__main__":
    main()
