"""DPO: against what fixtures/make_dpo.py recorded of TRL, and with all that a run can do."""

import math
import shutil

from cuda_support import needs_simulator, simulated
from ranks_support import RanksParityTestCase, mpirun, needs_mpi
from support import (
    EXIT_USAGE,
    FIXTURES,
    MODEL,
    PARITY,
    main,
    measures_memory,
    read_evaluations,
    read_json,
    read_jsonl,
    read_steps,
    read_summary,
    training,
    warnings_in,
    weights_file,
)

PAIRS, HELD_OUT = FIXTURES / "dpo/pairs.jsonl", FIXTURES / "dpo/held-out.jsonl"
EXPECTED = read_json(FIXTURES / "dpo/expected.json")
SCORING = ["--seq-len", 32, "--dpo-beta", 0.2, "--precision", "fp32"]
AS_TRL = [*SCORING, "--no-shuffle", "--lr", 1e-3, "--weight-decay", 0.1, "--eval-data", HELD_OUT]
FULL, ADAPTER = ["--method", "fp32"], ["--adapter", PARITY / "llama/adapter"]
TOLERANCE = 1e-4


def as_examples(pairs, *keys):
    return [
        {"input_ids": pair["prompt_ids"] + pair[key], "labels": [-100] * len(pair["prompt_ids"]) + pair[key]}
        for pair in pairs
        for key in keys
    ]


class DpoTest(RanksParityTestCase):
    def assert_figures(self, got, wanted, prefix=""):
        for key, value in wanted.items():
            self.assertAlmostEqual(got[prefix + key], value, delta=TOLERANCE, msg=key)

    def check(self, name, *options, batch=2, **run_options):
        """Trains as TRL did for that entry of EXPECTED, and returns the folder."""
        family, method = name.split("/")
        start = FULL if method == "full" else ["--adapter", PARITY / family / "adapter"]
        arguments = [*AS_TRL, *start, "--batch-size", batch, *options]
        out = self.train(PARITY / family / "model", PAIRS, *arguments, **run_options)
        for step, wanted in zip(read_steps(out), EXPECTED[name]["steps"], strict=True):
            self.assert_figures(step, wanted)
        self.assert_figures(read_summary(out), EXPECTED[name]["held_out"], "eval_")
        return out

    def test_five_steps_match_trl(self):
        for name in EXPECTED:
            with self.subTest(name):
                self.check(name)

    def test_accumulation_and_savings_change_nothing(self):
        for name in ("llama/full", "llama/lora"):
            self.check(name, "--grad-accum", 2, batch=1)
            self.check(name, "--grad-checkpoint", "--offload", "activations,optimizer")

    @needs_mpi
    def test_ranks_match_trl(self):
        self.check("qwen2/full", "--zero", 3, batch=1, wrapper=mpirun(2))
        uneven = [*SCORING, *FULL, "--lr", 1e-3, "--eval-data", HELD_OUT, "--epochs", 2]
        alone = self.train(MODEL, PAIRS, *uneven, "--batch-size", 9)
        shared = self.train_on_ranks(3, MODEL, PAIRS, *uneven, "--batch-size", 3)
        self.assert_same_steps(shared, alone, TOLERANCE)

    @needs_simulator
    def test_the_simulated_gpu_matches_trl(self):
        for name in ("gemma4/full", "llama/lora"):
            self.check(name, "--device", "cuda", env=simulated())

    def test_every_method_learns(self):
        for options in (
            ["--method", "mixed"],
            ["--method", "mixed", "--precision", "fp16"],
            ["--method", "adam8", "--step-in-backward"],
            ["--method", "qlora"],
            ["--precision", "fp8"],
            ["--train-tokens", "5,40"],
            ["--lora-targets", "q_proj,lm_head"],
        ):
            with self.subTest(options):
                model = PARITY / "qwen2/model"
                out = self.train(model, PAIRS, *options, "--lr", 3e-3, "--epochs", 6, "--eval-data", PAIRS)
                self.assertAlmostEqual(read_summary(out)["eval_loss_before"], math.log(2), delta=1e-6)
                self.assertEqual(read_summary(out)["eval_reward_accuracy"], 1)
                self.assertEqual("FP8" in str(read_summary(out)["warnings"]), "fp8" in options)

    def test_defaults(self):
        """The first loss is log 2 only if no dropout is left."""
        adapter = self.copy_adapter("gpt2", lora_dropout=0.5)
        model = self.copy_model("gpt2", resid_pdrop=0.5)
        for options, rate in ((["--adapter", adapter], 5e-5), (["--method", "mixed"], 2e-6)):
            out = self.train(model, PAIRS, *options, "--steps", 1, "--tensorboard")
            summary = read_summary(out)
            self.assertAlmostEqual(summary["loss"], math.log(2), delta=1e-6)
            self.assertEqual(
                [summary["options"][key] for key in ("objective", "dpo-beta", "lr")], ["dpo", 0.1, rate]
            )
            self.assertIn(b"train/reward_margin", next((out / "runs").iterdir()).read_bytes())
        self.assertEqual(read_json(out / "config.json")["resid_pdrop"], 0.5)
        self.assert_refused([*training(MODEL, PAIRS, "o"), "--pack"], "--pack", status=EXIT_USAGE)

    def test_sft_trains_on_the_chosen_answers(self):
        chosen = self.rows(as_examples(read_jsonl(PAIRS), "chosen_ids"))
        outs = [self.train(MODEL, PAIRS, "--objective", "sft"), self.train(MODEL, chosen)]
        self.assertEqual(*(weights_file(out).read_bytes() for out in outs))

    def test_a_resumed_run_is_the_unbroken_one(self):
        for start in (FULL, ADAPTER):
            options = [*start, "--lr", 1e-2, "--eval-split", 0.3, "--batch-size", 2, "--epochs", 3]
            options += ["--save-every", 5]
            unbroken = self.train(MODEL, PAIRS, *options)
            out = self.interrupted(unbroken, 5)
            self.assertNotIn(
                "reference", self.heft(*training(MODEL, PAIRS, out), *options, "--resume").stderr
            )
            self.assert_same_outcome(out, unbroken)
            best = min(read_evaluations(out)[1:], key=lambda line: line["eval_loss"])
            self.assertAlmostEqual(read_summary(out)["eval_reward_margin"], best["eval_reward_margin"])
        damaged = self.interrupted(unbroken, 5)
        (damaged / "checkpoint-5/reference.safetensors").unlink()
        self.assert_refused([*training(MODEL, PAIRS, damaged), "--resume"], "reference.safetensors")

    def test_a_short_run_scores_only_its_pairs_and_can_grow(self):
        options = [*FULL, "--lr", 1e-3, "--batch-size", 2, "--schedule", "constant", "--save-every", 2]
        out, own = self.new_folder(), shutil.copytree(MODEL, self.new_folder())
        self.assert_says(self.heft(*training(MODEL, PAIRS, out), *options, "--steps", 2).stderr, "4/4 pairs")
        self.heft(*training(MODEL, PAIRS, out), "--resume", "--steps", 7)
        unbroken = self.train(MODEL, PAIRS, *options, "--steps", 7)
        self.assertEqual(weights_file(out).read_bytes(), weights_file(unbroken).read_bytes())
        self.heft(*training(own, PAIRS, own), *options, "--steps", 2, "--overwrite")
        self.assert_refused([*training(own, PAIRS, own), "--resume", "--steps", 7], "reference")

    def test_eval_takes_a_reference(self):
        def evaluate(model, *options):
            return self.heft_json("eval", "--model", model, "--data", HELD_OUT, *SCORING, *options)

        full = self.check("llama/full")
        self.assert_figures(evaluate(full, "--reference", MODEL), EXPECTED["llama/full"]["held_out"])
        unnamed = ["eval", "--model", full, "--data", HELD_OUT]
        self.assert_refused(unnamed, "--reference", "/model;", status=EXIT_USAGE)
        self.assertIn("perplexity", self.heft_json(*unnamed, "--objective", "sft"))
        self.assert_says("\n".join(evaluate(MODEL)["warnings"]), "--reference")
        first = self.train(MODEL, PAIRS, *AS_TRL, "--train-tokens", 5)
        second = self.train(first, PAIRS, *AS_TRL)
        for out, result in ((first, evaluate(first)), (second, evaluate(second, "--reference", first))):
            self.assertAlmostEqual(
                result["reward_margin"], read_summary(out)["eval_reward_margin"], delta=1e-6
            )
            self.assertNotIn("--reference", "\n".join(result["warnings"]))
        self.assert_says("\n".join(evaluate(second)["warnings"]), "--reference", first.name)
        self.assert_refused(
            [*unnamed, "--reference", PARITY / "bert/model"], "--reference", status=EXIT_USAGE
        )

    def test_a_plan_counts_pairs_and_the_reference(self):
        def plan(*options):
            return self.heft_json("plan", "--card", "rtx4090", *options)

        preset = ["--model", "llama-3.2-1b", "--seq-len", 1024]
        dpo, sft = plan(*preset, "--objective", "dpo", "--batch-size", 2), plan(*preset, "--batch-size", 4)
        self.assert_close(dpo["memory"]["predicted"], sft["memory"]["predicted"], relative=1e-3)
        self.assertEqual(dpo["largest_batch_size"], sft["largest_batch_size"] // 2)
        once, twice = (plan("--model", MODEL, "--data", PAIRS, "--epochs", epochs) for epochs in (1, 2))
        self.assertGreater(once["least_reference_hours"], 0.1 * once["least_hours"])
        self.assert_close(
            2 * once["least_hours"] - twice["least_hours"], once["least_reference_hours"], relative=1e-6
        )

    @measures_memory
    def test_the_peak_is_that_of_sft(self):
        """All the logits would take 100 MB."""
        model = self.copy_model("llama", vocab_size=50000, max_position_embeddings=256)
        options = ["--model", model, "--from-scratch", "--method", "mixed", "--seq-len", 128, "--steps", 2]
        dpo, sft = (
            self.heft_json("measure", *options, "--threads", 1, *more)["runs"][0]["memory"]["measured"]
            for more in (["--objective", "dpo", "--batch-size", 2], ["--batch-size", 4])
        )
        self.assert_close(dpo, sft, relative=0.05)

    def test_token_accuracy(self):
        """A model's own greedy tokens are all right. Of equal logits, only the first is."""
        expected = read_json(PARITY / "llama/expected.json")
        prompt, right = expected["prompt"], expected["full"]["continuation"]
        wrong = [*right[:4], (right[4] + 1) % 67]
        pairs = [{"prompt_ids": prompt, "right": right, "wrong": wrong}]
        arguments = ["eval", "--threads", 1, "--data", self.rows(as_examples(pairs, "right", "wrong"))]
        result = self.heft_json(*arguments, "--model", MODEL)
        self.assertAlmostEqual(result["token_accuracy"], 1 - 1 / (len(right) + len(wrong)), places=6)
        blank, data = self.scaled_model({"model.norm.weight": 0}), self.rows([{"input_ids": [3, 0, 5, 6, 7]}])
        shown = self.heft("eval", "--model", blank, "--data", data)
        self.assert_says(shown.stdout, ("token accuracy", "25.00%"))
        self.assertEqual(warnings_in(shown.stderr), "")


if __name__ == "__main__":
    main()
