"""--profile and "model_flops", against formulas for the tiny models."""

from cuda_support import needs_simulator, simulated
from parity_support import IMAGES, RESNET, VIT
from ranks_support import RanksTestCase, needs_mpi
from support import (
    DATA,
    EXIT_USAGE,
    MODEL,
    PARITY,
    contents,
    main,
    read_json,
    read_steps,
    read_summary,
    training,
)

TRACE = "profile-trace.json"
LENGTHS = (5, 12, 20)
LAYERS, HIDDEN, INNER, VOCABULARY, HEAD = 2, 32, 44, 67, 8  # of both llama and mistral
WINDOW = 7  # mistral's


def matrices(key_heads):
    """A layer's, as (outputs, inputs): q, k and v first."""
    keys = (key_heads * HEAD, HIDDEN)
    return [(HIDDEN, HIDDEN), keys, keys, (HIDDEN, HIDDEN), (INNER, HIDDEN), (INNER, HIDDEN), (HIDDEN, INNER)]


def matmul_flops(lengths, key_heads=2, window=1000):
    """The FLOPs of a single matmul by each linear layer, in attention, and by the head."""
    pairs = sum(min(i + 1, window) for length in lengths for i in range(length))
    return (
        2 * sum(lengths) * LAYERS * sum(rows * cols for rows, cols in matrices(key_heads)),
        2 * pairs * LAYERS * HIDDEN,
        2 * sum(length - 1 for length in lengths) * VOCABULARY * HIDDEN,
    )


def full_training(lengths):
    linear, attention, head = matmul_flops(lengths)
    return 3 * linear + 6 * attention + 3 * head


def flops_by_row(profile):
    return {(row["op"], row["pass"]): row["flops"] for row in profile["ops"] if row["flops"]}


def profile_in(out):
    return read_summary(out)["profile"]


def spans_in(out):
    """Each event of the trace with the categories of those around it, which it must not outlast."""
    spans, around = [], []
    for event in read_json(out / TRACE)["traceEvents"]:
        if event["ph"] == "M":
            continue
        depth = ("step", "layer", "op").index(event["cat"])
        for closed in around[depth:]:
            assert closed["ts"] + closed["dur"] <= event["ts"], (closed, event)
        around = [*around[:depth], event]
        assert event["ph"] == "X" and event["dur"] >= 0 and len(around) == depth + 1, event
        for outer in around:
            assert outer["ts"] <= event["ts"] <= event["ts"] + event["dur"] <= outer["ts"] + outer["dur"]
        spans.append(event)
    return spans


class ProfileTest(RanksTestCase):
    def setUp(self):
        super().setUp()
        self.data = self.rows({"input_ids": list(range(3, 3 + length))} for length in LENGTHS)

    def profiled(self, *options, model=MODEL, **run_options):
        """Each step takes all of the data."""
        options = ["--method", "fp32", "--batch-size", 3, "--steps", 3, "--profile", *options]
        return self.train(model, self.data, *options, **run_options)

    def test_flops_are_those_of_the_real_batch(self):
        for family, key_heads, window in (("llama", 2, 1000), ("mistral", 1, WINDOW)):
            linear, attention, head = matmul_flops(LENGTHS, key_heads, window)
            profile = profile_in(self.profiled(model=PARITY / family / "model"))
            expected = {
                ("linear", "forward"): linear,
                ("linear", "backward"): 2 * linear,
                ("attention", "forward"): 2 * attention,
                ("attention", "backward"): 5 * attention,
                ("head_loss", "both"): 3 * head,
            }
            self.assertEqual(flops_by_row(profile), expected)
            self.assertEqual(profile["flops"], sum(expected.values()))
            self.assertEqual(profile["model_flops"], profile["flops"] - attention)
            self.assertEqual(sum(row["flops"] for row in profile["shapes"]), 3 * linear)

    def test_the_models_flops_ignore_recomputation_and_the_split(self):
        profile = profile_in(self.profiled("--grad-checkpoint", "--batch-size", 1, "--grad-accum", 3))
        self.assertEqual(profile["model_flops"], full_training(LENGTHS))
        self.assertEqual(flops_by_row(profile)["attention", "recompute"], 2 * matmul_flops(LENGTHS)[1])

    def test_a_frozen_weight_has_two_matmuls_and_an_adapter_three(self):
        rank, tokens = 4, sum(LENGTHS)
        linear, attention, head = matmul_flops(LENGTHS)
        adapters = 2 * tokens * LAYERS * rank * sum(rows + cols for rows, cols in matrices(2))
        to_frozen_embeddings = 2 * tokens * sum((rows + rank) * cols for rows, cols in matrices(2)[:3])
        expected = 2 * linear + 3 * adapters - to_frozen_embeddings + 6 * attention + 2 * head
        for method in ("lora", "qlora"):
            options = ["--method", method, "--lora-rank", rank, "--batch-size", 3, "--steps", 2, "--profile"]
            self.assertEqual(profile_in(self.train(MODEL, self.data, *options))["model_flops"], expected)

    def test_plan_and_train_give_the_flops_of_a_full_step(self):
        options = ["--method", "fp32", "--batch-size", 2, "--grad-accum", 3, "--seq-len", 20]
        expected = full_training([20] * 6) + 6 * 3 * 2 * VOCABULARY * HIDDEN  # every token is a target
        plan = ["plan", "--model", MODEL, *options]
        self.assertEqual(self.heft_json(*plan, "--grad-checkpoint")["model_flops"], expected)
        self.assertEqual(self.heft_json(*plan, "--gpus", 2, "--zero", 3)["model_flops"], 2 * expected)
        self.assertEqual(self.heft_json(*plan, "--card", "a100,h100")["runs"][1]["model_flops"], expected)
        summary = read_summary(self.train(MODEL, self.data, *options))
        self.assertEqual(summary["model_flops"], expected)
        self.assertNotIn("profile", summary)

    def test_the_rows_add_up_to_the_steps_but_the_first(self):
        out = self.profiled("--eval-data", DATA, "--eval-every", 1)
        profile = profile_in(out)
        rows = {(row["op"], row["pass"]): row for row in profile["ops"]}
        self.assertEqual(profile["steps"], 2)
        self.assertTrue(all(row["seconds"] > 0 for row in rows.values()))
        for key in ("seconds", "launches", "bytes"):
            self.assert_close(sum(row[key] for row in rows.values()), profile[key], relative=1e-6)
        self.assert_close(sum(row["share"] for row in rows.values()), 1, relative=1e-6)
        self.assertLessEqual(2 * profile["seconds"], sum(step["seconds"] for step in read_steps(out)[1:]))
        self.assertEqual(rows["outside", None]["launches"], 0)
        activation = rows["activation", "forward"]
        self.assertLessEqual(activation["launches"], LAYERS)  # so no evaluation is counted
        self.assertEqual(activation["bytes"], LAYERS * sum(LENGTHS) * 3 * INNER * 4)
        rate = activation["bytes"] / activation["seconds"]
        self.assert_close(activation["bytes_per_second"], rate, relative=1e-6)

        spans = spans_in(out)
        for category, key in (("step", "seconds"), ("op", "launches")):
            found = [
                span["dur"] / 1e6 if key == "seconds" else 1 for span in spans if span["cat"] == category
            ]
            self.assertAlmostEqual(sum(found), 2 * profile[key], delta=1e-6)
        self.assertLessEqual({"step 2", "layer 1 backward", "update"}, {span["name"] for span in spans})
        self.assertIn("model.layers.0.input_layernorm", {s["args"]["node"] for s in spans if "args" in s})

    def test_a_long_run_has_a_short_trace(self):
        out = self.profiled("--steps", 14)
        steps = [span["name"] for span in spans_in(out) if span["cat"] == "step"]
        self.assertEqual(steps, [f"step {number}" for number in range(2, 12)])
        self.assertEqual(profile_in(out)["steps"], 13)

    def test_a_vast_step_is_traced_in_part_and_counted_in_full(self):
        data = self.rows([{"input_ids": [3, 4]}] * 800)
        options = ["--method", "fp32", "--batch-size", 1, "--grad-accum", 800, "--steps", 3, "--profile"]
        out = self.train(MODEL, data, *options)
        spans = spans_in(out)
        self.assertEqual([span["name"] for span in spans if span["cat"] == "step"], ["step 2, in part"])
        self.assertEqual(sum(span["cat"] == "op" for span in spans), 32768)
        self.assertEqual(profile_in(out)["model_flops"], full_training([2] * 800))

    def test_it_changes_no_byte_and_may_differ_on_resume(self):
        options = ["--steps", 4, "--dropout", 0.1, "--batch-size", 2, "--save-every", 2]
        plain, profiled = self.train(MODEL, DATA, *options), self.train(MODEL, DATA, *options, "--profile")
        resumed = self.train(MODEL, DATA, *options, "--profile", "--resume-from", plain / "checkpoint-2")
        weights = "adapter_model.safetensors"
        for out in (profiled, resumed):
            self.assertEqual(contents(out)[weights], contents(plain)[weights])
            self.assertEqual(set(contents(out)), {*contents(plain), TRACE})
        self.assertEqual(profile_in(resumed)["steps"], 1)
        self.heft(*training(MODEL, DATA, profiled), "--steps", 1, "--overwrite")
        self.assertNotIn(TRACE, contents(profiled))

    def test_one_step_gives_an_empty_profile(self):
        out = self.train(MODEL, DATA, "--steps", 1, "--profile")
        self.assertEqual(profile_in(out), {"steps": 0})
        self.assertNotIn(TRACE, contents(out))

    def test_convolutions_are_shown_with_their_windows(self):
        out = self.new_folder()
        run = self.heft(*training(RESNET, IMAGES, out), "--steps", 2, "--profile")
        self.assert_says(run.stdout + run.stderr, ("convolution", "backward"), ("3x3/1", "backward"))
        for row in profile_in(out)["shapes"]:
            matmul = 2 * row["rows"] * row["inputs"] * row["outputs"] * row["launches"]
            from_pixels = row.get("window", {}).get("size") == 7  # which need no gradient
            self.assertEqual(row["flops"], matmul * (1 + (row["pass"] == "backward" and not from_pixels)))

    def test_a_shape_on_tokens_is_not_mixed_with_the_same_on_examples(self):
        out = self.train(VIT, IMAGES, "--steps", 2, "--batch-size", 3, "--profile")
        rows = {row["rows"] for row in profile_in(out)["shapes"] if "window" not in row}
        self.assertEqual(rows, {3 * 21, 3})

    def test_eval_profiles_its_batches(self):
        out = self.new_folder()
        options = ["--model", MODEL, "--data", self.data, "--batch-size", 1, "--threads", 1]
        result = self.heft_json("eval", *options, "--profile", "--out", out)
        linear, attention, head = matmul_flops(LENGTHS[1:])
        self.assertEqual(result.pop("profile")["flops"], (linear + 2 * attention + head) / 2)
        self.assertEqual(result, self.heft_json("eval", *options))
        self.assertEqual(sum(span["cat"] == "step" for span in spans_in(out)), 2)

    def test_generate_profiles_the_tokens_after_the_prompt(self):
        model = self.copy_model("mistral", vocab_size=300)
        model = self.train(
            model / "config.json", self.rows([{"text": "abc"}]), "--from-scratch", "--steps", 1
        )
        options = ["generate", "--model", model, "--max-tokens", 8, "--threads", 1, "--profile"]
        result = self.heft_json(*options, "--prompt", "abc")
        first, made = len(result["prompt_ids"]), len(result["token_ids"])
        self.assertEqual((made, result["profile"]["steps"]), (8, 7))
        pairs = sum(min(position + 1, WINDOW) for position in range(first, first + 7))
        flops = flops_by_row(result["profile"])["cached_attention", "forward"]
        self.assert_close(flops, 4 * pairs * LAYERS * HIDDEN / 7, relative=1e-9)
        self.assert_refused(options, "--prompt", status=EXIT_USAGE)

    def test_measure_profiles_each_run(self):
        options = ["--model", MODEL, "--data", self.data, "--batch-size", 3, "--steps", 2, "--threads", 1]
        runs = self.heft_json("measure", *options, "--methods", "fp32,mixed", "--profile")["runs"]
        self.assertEqual([run["profile"]["model_flops"] for run in runs], [full_training(LENGTHS)] * 2)

    @needs_mpi
    def test_of_several_ranks_it_is_the_first_ones(self):
        data = self.rows([{"input_ids": list(range(12))}] * 2)
        options = ["--method", "fp32", "--batch-size", 1, "--steps", 2, "--zero", 3, "--profile"]
        out = self.train_on_ranks(2, MODEL, data, *options)
        self.assertEqual(profile_in(out)["model_flops"], full_training([12]))
        self.assertLessEqual({"all_gather", "wait"}, {span["name"] for span in spans_in(out)})

    @needs_simulator
    def test_on_a_gpu(self):
        options = ["--device", "cuda", "--steps", 2, "--seq-len", 20, "--offload", "activations"]
        out = self.profiled(*options, env=simulated())
        plain = self.profiled(*options, "--no-profile", env=simulated())
        self.assertEqual(contents(out)["model.safetensors"], contents(plain)["model.safetensors"])
        self.assertEqual(profile_in(out)["model_flops"], full_training(LENGTHS))
        self.assertLessEqual({"copy", "wait"}, {span["name"] for span in spans_in(out)})


if __name__ == "__main__":
    main()
