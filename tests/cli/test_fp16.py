"""Training in fp16, and what becomes of numbers that are not finite."""

import math

from support import DATA, MODEL, UP, HeftTestCase, fill_rows, main, read_steps, read_summary, training

FP16 = ["--method", "mixed", "--precision", "fp16"]
FIRST_SCALE = 2**13
WEIGHTS = "model.safetensors"


class Fp16TestCase(HeftTestCase):
    def assert_stops(self, model, options, *facts, data=DATA):
        """Returns the steps that were logged."""
        out = self.new_folder()
        self.assert_refused([*training(model, data, out), *options], *facts)
        self.assertEqual(list(out.glob("*.safetensors")), [])
        return read_steps(out)


class LossScaleTest(Fp16TestCase):
    def test_scores_and_sums_of_squares_may_pass_the_largest_fp16(self):
        attention = "model.layers.0.self_attn."
        for factors in (
            {attention + "q_proj.weight": 1000, attention + "k_proj.weight": 1000},
            {attention + "o_proj.weight": 3000},
        ):
            model = self.scaled_model(factors)
            in_fp16 = self.loss(model, DATA, "--precision", "fp16")
            self.assert_close(in_fp16, self.loss(model), relative=0.002)

    def test_an_overflow_halves_the_scale_and_advances_only_the_data(self):
        model, data = self.overflowing()
        options = ["--lr", 1e-4, "--warmup-steps", 3, "--schedule", "constant"]
        out = self.train(model, data, *FP16, *options, "--steps", 12)
        steps = read_steps(out)
        skipped = read_summary(out)["skipped_steps"]
        self.assertIn(skipped, range(2, 8))
        self.assertEqual([step.get("skipped") for step in steps], [True] * skipped + [None] * (12 - skipped))
        for i, step in enumerate(steps[:skipped]):
            self.assertEqual((step["loss_scale"], step["grad_norm"]), (FIRST_SCALE >> i, None))
            self.assertEqual(step["loss"], steps[skipped]["loss"])

        unbroken = read_steps(self.train(model, data, "--method", "fp32", *options, "--steps", 12 - skipped))
        for step, wanted in zip(steps[skipped:], unbroken, strict=True):
            self.assertEqual(step["lr"], wanted["lr"])
            self.assert_close(step["loss"], wanted["loss"], relative=0.003)
            self.assert_close(step["grad_norm"], wanted["grad_norm"], relative=0.02)

    def test_the_scale_doubles_after_200_good_steps(self):
        out = self.train(MODEL, DATA, *FP16, "--lr", 0, "--steps", 202)
        self.assertEqual([step["loss_scale"] / FIRST_SCALE for step in read_steps(out)], [1] * 200 + [2] * 2)

    def test_a_run_that_skips_every_step_is_no_success(self):
        model, data = self.overflowing()
        self.assert_stops(model, [*FP16, "--steps", 2], "every step", data=data)

    def test_an_overflow_that_no_scale_cures_is_traced(self):
        down = "model.layers.1.mlp.down_proj.weight"
        model = self.scaled_model({UP: 0, down: 1e5, "model.norm.weight": 3000})
        facts = ["step 14", "loss scale", "layer 1", "backward", "--precision bf16"]
        steps = self.assert_stops(model, [*FP16, "--steps", 30], *facts)
        self.assertEqual([step["loss_scale"] for step in steps], [FIRST_SCALE >> i for i in range(14)])
        self.train(model, DATA, "--method", "mixed", "--precision", "bf16")


class NotFiniteTest(Fp16TestCase):
    def test_an_activation_past_fp16_is_traced_and_never_logged_as_a_number(self):
        model = self.scaled_model({UP: 1e4, "model.layers.1.mlp.gate_proj.weight": 1e4})
        facts = ["step 1", ("loss", "finite"), "layer 1", "model.layers.1.mlp.", "activation forward"]
        steps = self.assert_stops(model, FP16, *facts, "--precision bf16")
        self.assertEqual([(step["loss"], step.get("skipped")) for step in steps], [(None, None)])
        self.train(model, DATA, "--method", "mixed", "--precision", "bf16")

    def test_a_damaged_weight_is_named_in_every_precision(self):
        model = fill_rows(self.copy_model("llama"), UP, {0}, math.nan)
        for precision in ("fp32", "bf16", "fp16"):
            self.assert_stops(model, ["--precision", precision], "layer 1", UP, "damaged")

    def test_the_step_at_fault_is_run_again_with_all_its_micro_batches(self):
        table = "transformer.wpe.weight"
        model, data = self.diverging(4, 4, 4, 8, 4, 4)
        options = ["--no-shuffle", "--batch-size", 1, "--grad-accum", 2]
        self.assert_stops(model, options, "step 2", "outside", table, data=data)

    def test_weights_that_do_not_fit_fp16_are_refused_by_name(self):
        model = fill_rows(self.copy_model("llama"), UP, {7}, -70000)
        for command in (training(model, DATA, "out"), ["eval", "--model", model, "--data", DATA]):
            self.assert_refused([*command, "--precision", "fp16"], UP, "-70000", "--precision bf16")


if __name__ == "__main__":
    main()
