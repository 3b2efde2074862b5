"""By default, no 16-bit rounding loses what training gained."""

import random

from support import (
    DATA,
    MODEL,
    HeftTestCase,
    converted,
    edit_weights,
    main,
    read_safetensors,
    read_steps,
    read_summary,
)

METHODS = ("fp32", "mixed", "adam8", "lora", "qlora")


class PrecisionTest(HeftTestCase):
    def stored_in(self, dtype):
        return edit_weights(self.copy_model("llama"), converted(dtype))

    def evaluate(self, model, *options):
        return self.heft_json("eval", "--model", model, "--data", DATA, "--threads", 1, *options)["loss"]

    def test_eval_of_a_result_is_the_runs_last_evaluation(self):
        for stored in ("BF16", "F32"):
            model = self.stored_in(stored)
            others = (["--precision", name] for name in ("fp16", "fp32", "fp8"))
            for options in (*(["--method", name] for name in METHODS), *others):
                with self.subTest(stored=stored, options=options):
                    out = self.train(model, DATA, "--eval-data", DATA, "--steps", 3, *options)
                    own = read_summary(out)["eval_loss"]
                    self.assert_close(self.evaluate(out), own, relative=1e-6)

    def test_weights_run_as_they_are_stored_unless_the_user_asks(self):
        for stored, precision in (("F32", "fp32"), ("F16", "fp16"), ("BF16", "bf16")):
            model = self.stored_in(stored)  # whatever its config.json says
            self.assertEqual(self.evaluate(model), self.evaluate(model, "--precision", precision))
            plan = ["plan", "--model", model, "--inference"]
            self.assertEqual(self.heft_json(*plan)["options"]["precision"], precision)
            for asked in (["--method", "lora"], ["--base-bits", 8]):
                self.assertEqual(self.heft_json(*plan, *asked)["options"]["precision"], "bf16")

    def test_a_base_that_heft_tuned_in_fp32_is_adapted_in_fp32(self):
        tuned = self.train(self.stored_in("BF16"), DATA, "--method", "fp32", "--steps", 1)
        for model, precision in ((tuned, "fp32"), (MODEL, "bf16")):
            self.assertEqual(self.heft_json("plan", "--model", model)["options"]["precision"], precision)

    def test_a_mixed_result_keeps_updates_that_are_too_small_for_bf16(self):
        model = self.stored_in("BF16")

        def moved(*options):
            out = self.train(model, DATA, "--steps", 4, "--lr", 2e-5, *options)
            before, after = (read_safetensors(folder / "model.safetensors") for folder in (model, out))
            pairs = (zip(before[name].values(), after[name].values(), strict=True) for name in sorted(before))
            return [new - old for pair in pairs for old, new in pair]

        exact = moved("--method", "fp32")

        def share_kept(*options):
            along = sum(a * b for a, b in zip(exact, moved("--method", "mixed", *options), strict=True))
            return along / sum(a * a for a in exact)

        self.assertAlmostEqual(share_kept(), 1, delta=0.1)
        self.assertLess(share_kept("--rounding", "nearest"), 0.5)

    def test_long_accumulation_sums_gradients_in_fp32(self):
        plan = ["plan", "--model", MODEL, "--method", "mixed"]
        short, long = (self.heft_json(*plan, "--grad-accum", count) for count in (96, 128))
        self.assertEqual([p["options"]["grad-precision"] for p in (short, long)], ["same", "fp32"])
        self.assertEqual(long["memory"]["gradients"], 2 * short["memory"]["gradients"])
        self.assert_says(self.heft(*plan, "--grad-accum", 128).stdout, ("fp32", "gradients"))

        draw = random.Random(0)
        data = self.rows({"input_ids": [5, 6, draw.randrange(7, 12)]} for _ in range(1024))

        def norm(*options):
            out = self.train(MODEL, data, "--method", "mixed", "--steps", 1, *options)
            return read_steps(out)[0]["grad_norm"]

        whole, split = norm("--batch-size", 1024), ["--batch-size", 1, "--grad-accum", 1024]
        self.assert_close(norm(*split), whole, relative=0.01)
        self.assertLess(norm(*split, "--grad-precision", "same"), 0.9 * whole)

    def test_fit_counts_the_wider_gradients_of_its_split(self):
        plan = ["plan", "--model", "tiny", "--method", "mixed", "--seq-len", 64, "--grad-checkpoint"]
        least = self.heft_json(*plan, "--batch-size", 2, "--grad-accum", 128)["memory"]["predicted"]
        fitted = self.heft_json(*plan, "--batch-size", 256, "--fit", "--memory", least)
        self.assertTrue(fitted["fits"])
        options = fitted["options"]
        self.assertEqual(options["grad-precision"] == "fp32", options["grad-accum"] > 96)


if __name__ == "__main__":
    main()
