"""Plans: parameter counts, the memory's kinds, and runs that do not fit."""

import unittest

from support import (
    DATA,
    EXIT_DOES_NOT_FIT,
    EXTRA_DATA,
    MODEL,
    SANITIZED,
    HeftTestCase,
    advice_in,
    main,
    read_json,
    read_summary,
    training,
)

KINDS = ("weights", "master", "gradients", "optimizer", "activations", "workspace", "padding")
CONFIGS = EXTRA_DATA / "configs"

# As transformers and PEFT count them: the model, and LoRA of rank 16 on all linear layers.
COUNTS = {
    "smollm2-135m": (134_515_008, 4_884_480),
    "qwen3-0.6b": (596_049_920, 10_092_544),
    "llama-3.2-1b": (1_235_814_400, 11_272_192),
    "llama-3.2-3b": (3_212_749_824, 24_313_856),
    "llama-2-7b": (6_738_415_616, 39_976_960),
    "llama-3.1-8b": (8_030_261_248, 41_943_040),
    "llama-3.1-70b": (70_553_706_496, 207_093_760),
}


class PlanTest(HeftTestCase):
    def plan(self, model, *options):
        return self.heft_json("plan", "--model", model, "--threads", 2, *options)

    def test_parameter_counts(self):
        for preset, counts in COUNTS.items():
            plan = self.plan(preset)
            self.assertEqual((plan["parameters"], plan["trainable_parameters"]), counts, preset)

    def test_bytes_per_parameter_and_their_sum(self):
        for method, frozen, trained in (
            ("fp32", 0, (4, 0, 4, 8)),
            ("mixed", 0, (2, 4, 2, 8)),
            ("lora", 2, (2, 4, 2, 8)),
        ):
            with self.subTest(method):
                plan = self.plan("smollm2-135m", "--method", method, "--batch-size", 2, "--seq-len", 256)
                memory = plan["memory"]
                wanted = [size * plan["trainable_parameters"] for size in trained]
                wanted[0] += frozen * plan["parameters"]
                for kind, size in zip(KINDS[:4], wanted, strict=True):
                    self.assertAlmostEqual(memory[kind], size, delta=size * 1e-5, msg=kind)
                self.assertEqual(sum(memory[kind] for kind in KINDS), memory["planned"])
                self.assertEqual(memory["predicted"], memory["planned"] + memory["overhead"] + memory["host"])
                self.assertLess(memory["padding"], 0.03 * sum(memory[kind] for kind in KINDS[4:]))

    def test_train_takes_what_plan_said(self):
        for options in (
            ["--method", "fp32"],
            ["--method", "mixed", "--grad-accum", 2, "--dropout", 0.1],
            ["--lora-targets", "lm_head,q_proj", "--pack", "--eval-split", 0.2],
        ):
            planned = self.plan(MODEL, "--data", DATA, *options)["memory"]
            out = self.train(MODEL, DATA, *options, "--threads", 2)
            memory = read_summary(out)["memory"]
            for key in (*KINDS, "planned"):
                self.assertEqual(memory[key], planned[key], f"{key} with {options}")

    @unittest.skipIf(SANITIZED, "sanitizers slow the planner")
    def test_the_largest_preset_is_planned_in_under_a_second(self):
        def plan():
            self.assertEqual(self.plan("llama-3.1-405b", "--method", "mixed")["parameters"], 405_853_388_800)

        self.assert_quick(plan)

    @unittest.skipUnless(CONFIGS.is_dir(), "needs HEFT_EXTRA_DATA")
    def test_real_configurations_plan_as_the_presets(self):
        words = set(self.heft("plan", "--help").stdout.replace(",", " ").split())
        folders = {folder.name.lower(): folder for folder in CONFIGS.iterdir()}
        pairs = [(name, folder) for name, folder in folders.items() if name in words]
        self.assertGreaterEqual(len(pairs), 17)
        for preset, folder in [*pairs, ("smollm2-135m", folders["smollm2-135m-transformers5"])]:
            with self.subTest(folder.name):
                head = ["--num-labels", 10] if preset in ("resnet-50", "vit-base") else []
                real, built_in = (self.plan(model, "--memory", "1GiB", *head) for model in (folder, preset))
                self.assertEqual(real["parameters"], built_in["parameters"])
                self.assertEqual(real["memory"], built_in["memory"])

    @unittest.skipUnless(CONFIGS.is_dir(), "needs HEFT_EXTRA_DATA")
    def test_other_real_families_are_refused_by_name(self):
        others = sorted(CONFIGS.glob("other-*"))
        self.assertTrue(others)
        for folder in others:
            config = read_json(folder / "config.json")
            name = config.get("quantization_config", {}).get("quant_method", config["model_type"])
            self.assert_refused(["plan", "--model", folder], f'"{name}"', "support")


class DoesNotFitTest(HeftTestCase):
    def refusal(self, arguments):
        run = self.heft(*arguments, status=EXIT_DOES_NOT_FIT)
        self.assert_says(run.stdout + run.stderr, *KINDS)
        return run.stderr

    def test_each_piece_of_advice_is_true_when_followed(self):
        for options, remedy in (
            (["--method", "fp32", "--batch-size", 12, "--memory", "3GiB"], "--grad-accum"),
            (["--method", "fp32", "--memory", "1GiB"], "--method adam8"),
            (["--method", "adam8", "--memory", "750MiB"], "--step-in-backward"),
            (["--method", "mixed", "--lora-rank", 64, "--memory", "800MiB"], "--method lora"),
            (["--precision", "fp32", "--batch-size", 1, "--memory", "500MiB"], "--precision bf16"),
            (["--no-grad-checkpoint", "--fit", "--memory", "420MiB"], "--grad-checkpoint"),
            (["--memory", "300MiB"], "--method qlora"),
            (["--pack", "--seq-len", 2048, "--memory", "250MiB"], "--seq-len"),
            (["--memory", "200MiB"], "--offload-dir"),
        ):
            with self.subTest(options):
                arguments = [*training("smollm2-135m", DATA, "out"), "--seq-len", 256, *options]
                advice = advice_in(self.refusal(arguments))
                self.assertTrue(
                    any(each.fits and remedy in " ".join(each.options) for each in advice), advice
                )
                self.assertFalse((self.scratch / "out").exists())
                for each in advice:
                    plan = self.heft_json("plan", *arguments[1:], *each.options, "--out", "plan")
                    self.assertAlmostEqual(
                        plan["memory"]["predicted"] / each.unit, each.size, delta=0.051, msg=each
                    )
                    self.assertEqual(plan["fits"], each.fits, each)

    def test_evaluation_is_advised_to_use_fewer_bits(self):
        arguments = ["eval", "--model", "llama-3.2-1b", "--data", DATA, "--seq-len", 64, "--memory"]
        for budget, bits in (("2GiB", "8"), ("1.2GiB", "4")):
            advice = advice_in(self.refusal([*arguments, budget]))
            self.assertIn(["--base-bits", bits], [each.options[:2] for each in advice if each.fits])

    def test_the_budget_holds_to_the_byte(self):
        arguments = training(MODEL, DATA, "out")
        needed = self.heft_json("plan", *arguments[1:])["memory"]["predicted"]
        self.assertIs(self.heft_json("plan", *arguments[1:], "--memory", needed - 1)["fits"], False)
        self.refusal([*arguments, "--memory", needed - 1])
        self.assertIs(self.heft_json(*arguments, "--memory", needed)["fits"], True)

    def test_a_hopeless_run_is_told_so(self):
        for command in (["train", "--out", "out"], ["eval"]):
            message = self.refusal([*command, "--model", "gpt2", "--data", DATA, "--memory", "20MiB"])
            self.assertIn("smaller", message)


if __name__ == "__main__":
    main()
