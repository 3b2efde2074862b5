"""Classifiers from options to results: plan, train, eval and --resume."""

import random

from parity_support import (
    BERT,
    CLASSES,
    COLOURS,
    IMAGES,
    RESNET,
    TIMM,
    VIT,
    texts,
    write_colours,
    write_idx,
    write_png,
)
from process_support import CheckpointTestCase
from support import (
    EXIT_DOES_NOT_FIT,
    EXIT_USAGE,
    MIB,
    MODEL,
    HeftTestCase,
    edit_weights,
    in_order,
    main,
    measures_memory,
    medians,
    read_json,
    read_jsonl,
    read_safetensors,
    read_steps,
    read_summary,
    training,
    write_json,
)


def labels_of(out):
    return list(read_json(out / "config.json")["id2label"].values())


def changed(model, out):
    """The names of the tensors that differ between two models, BatchNorm's unused counters apart."""
    before, after = (read_safetensors(folder / "model.safetensors") for folder in (model, out))
    return {name for name in after if after[name].dtype != "I64" and after[name] != before.get(name)}


class OptionsTest(HeftTestCase):
    def test_defaults_are_a_config(self):
        for model, wanted in (
            ("resnet-18", {"num-labels": 1000, "image-size": 224, "seq-len": None, "augment": True}),
            (BERT, {"num-labels": 3, "image-size": None, "seq-len": 40, "augment": None}),
        ):
            plan = self.heft_json("plan", "--model", model)
            wanted |= {"method": "mixed", "lr": 5e-5}
            self.assertEqual({name: plan["options"][name] for name in wanted}, wanted)
            again = self.heft_json("plan", "--config", write_json(self.scratch / "c.json", plan["options"]))
            self.assertEqual(again["options"], plan["options"])
            self.assertEqual(again["memory"]["planned"], plan["memory"]["planned"])

    def test_the_plan_follows_the_options(self):
        def plan(*options):
            return self.heft_json("plan", "--model", RESNET, *options)

        self.assertEqual(plan("--num-labels", 5)["parameters"] - plan()["parameters"], 2 * (10 + 1))
        self.assertEqual(plan("--freeze-backbone")["trainable_parameters"], 3 * (10 + 1))
        self.assertGreater(plan("--image-size", 64)["memory"]["planned"], plan()["memory"]["planned"])

    def test_after_the_last_attention_only_each_examples_first_token_goes_on(self):
        examples, hidden, wide, classes = 5, 16, 28, 3
        patches = 5 * 4
        for name, tokens, around_blocks in (
            ("bert", 40, 3 * hidden * hidden),  # the pooler
            ("vit", patches + 1, 2 * patches * (5 * 5 * 3) * hidden),  # pixels get no gradient
        ):
            up_to_attention = tokens * hidden * (3 * hidden + 2 * tokens)
            row_after_it = hidden * (hidden + 2 * wide)
            for layers in (1, 2):
                blocks = layers * up_to_attention + ((layers - 1) * tokens + 1) * row_after_it
                multiplies = 3 * (blocks + hidden * classes) + around_blocks
                model = self.copy_model(name, num_hidden_layers=layers) / "config.json"
                plan = self.heft_json("plan", "--model", model, "--batch-size", examples)
                self.assertEqual(plan["model_flops"], 2 * multiplies * examples, (name, layers))

            model = self.copy_model(name, num_hidden_layers=1, intermediate_size=2**16) / "config.json"
            plan = self.heft_json("plan", "--model", model, "--batch-size", examples, "--method", "fp32")
            self.assertLess(plan["memory"]["activations"], examples * tokens * 2**16, "a byte an element")

    def test_what_does_not_apply_is_refused(self):
        for arguments, *facts in (
            (["plan", "--model", RESNET, "--seq-len", 8], in_order("--seq-len", "--image-size")),
            (["plan", "--model", BERT, "--pack"], "--pack", "text"),
            (["plan", "--model", BERT, "--inference"], "KV cache"),
            (["plan", "--model", BERT, "--image-size", 8], in_order("--image-size", "--seq-len")),
            (["plan", "--model", VIT, "--image-size", 64], "--image-size"),
            (["plan", "--model", VIT, "--method", "lora", "--offload", "embeddings"], ("--offload", "none")),
            (
                ["plan", "--model", VIT, "--method", "lora", "--freeze-backbone"],
                ("--freeze-backbone", "adapters"),
            ),
            (["plan", "--model", VIT, "--text-column", "a"], ("--text-column", "images")),
            (["plan", "--model", MODEL, "--freeze-backbone"], ("language", "--method lora")),
            (["plan", "--model", MODEL, "--num-labels", 3], ("--num-labels", "language")),
            (["plan", "--model", MODEL, "--label-smoothing", 0.1], ("--label-smoothing", "language")),
            (["generate", "--model", BERT, "--prompt", "a"], "heft predict"),
            ([*training(VIT, IMAGES, "out"), "--num-labels", 4], ("--num-labels", 4, 3)),
            ([*training(VIT, IMAGES, "out"), "--eval-every", 1], "--eval-split"),
        ):
            with self.subTest(arguments):
                self.assert_refused(arguments, *facts, status=EXIT_USAGE)

    def test_too_large_a_run_is_refused_before_its_weights_are_read(self):
        model = self.copy_model("vit")
        (model / "model.safetensors").unlink()
        self.assert_refused([*training(model, IMAGES, "out"), "--memory", "1MiB"], status=EXIT_DOES_NOT_FIT)


class TrainingTest(HeftTestCase):
    def colours(self):
        write_colours(self.scratch / "colours/train", 6)
        write_colours(self.scratch / "colours/val", 2, seed=1)
        return self.scratch / "colours"

    def evaluate(self, model, data, *options):
        return self.heft_json("eval", "--model", model, "--data", data, "--threads", 1, *options)

    def test_images_are_learned_and_the_result_is_a_model(self):
        data = self.colours()
        for model, method in ((RESNET, "mixed"), (VIT, "adam8"), (VIT, "lora")):
            with self.subTest(model=model, method=method):
                out = self.train(
                    model, data, "--method", method, "--lr", 2e-2, "--epochs", 20, "--batch-size", 12
                )
                summary, result = (read_summary(out), self.evaluate(out, data, "--batch-size", 12))
                self.assertEqual(labels_of(out), list(COLOURS))
                self.assertEqual((result["accuracy"], result["examples"]), (1, 8))
                self.assertEqual(result["confusion"], [[i, i, 2] for i in range(4)])
                self.assertEqual(
                    (summary["eval_loss"], summary["classes"]), (result["loss"], result["classes"])
                )
                self.assertEqual(read_jsonl(out / "metrics.jsonl")[-1]["eval_accuracy"], 1)
                self.assertGreater(summary["examples_per_second"], 0)
                name = "preprocessor_config.json"
                self.assertEqual(read_json(out / name), read_json(model / name))
                again = self.train(out, data, "--steps", 1, "--lr", 0)  # which a new head would fail
                self.assertEqual(read_summary(again)["eval_accuracy"], 1)

    def test_texts_are_learned_from_a_table(self):
        table = self.scratch / "table.csv"
        table.write_text("".join(f"{i};{r['label']};{r['text']}\n" for i, r in enumerate(texts(24))))
        layout = ["--no-header", "--separator", ";", "--text-column", 3, "--label-column", 2]
        for method in ("fp32", "lora"):
            options = ["--method", method, "--lr", 3e-3, "--epochs", 20, "--batch-size", 12]
            out = self.train(BERT, table, *layout, *options, "--eval-split", 0.25)
            self.assertEqual(read_summary(out)["eval_accuracy"], 1)
            self.assertEqual(read_json(out / "config.json")["label2id"], {"early": 0, "late": 1})
            self.assertEqual(self.evaluate(out, self.rows(texts(5, seed=1)))["accuracy"], 1)

    def test_a_preset_takes_its_images_and_classes_from_the_data(self):
        data = write_idx(write_idx(self.scratch / "idx", "train", 32), "t10k", 6)
        out = self.train("resnet-8", data, "--from-scratch", "--batch-size", 8, "--epochs", 8, "--no-augment")
        summary = read_summary(out)
        self.assertEqual((summary["options"]["image-size"], summary["eval_accuracy"]), (8, 1))
        self.assertEqual((labels_of(out), read_json(out / "config.json")["num_channels"]), (["0", "1"], 1))
        plan = self.heft_json("plan", "--config", write_json(self.scratch / "c.json", summary["options"]))
        for key in ("planned", "predicted"):
            self.assertEqual(plan["memory"][key], summary["memory"][key])
        self.assert_says(self.heft("eval", "--model", out, "--data", data).stderr, (6, "held-out"))
        for part, count in (("train", 32), ("t10k", 6)):
            self.assertEqual(self.evaluate(out, data / f"{part}-images-idx3-ubyte")["examples"], count)

    def test_a_set_that_numbers_its_classes_keeps_their_order(self):
        data = write_idx(self.scratch / "idx", "train", 4)
        (data / "classes.txt").write_text("night\nday\x1b\n")
        result = self.heft(*training(VIT, data, "out"), "--steps", 1)
        self.assertEqual(labels_of(self.scratch / "out"), ["night", "day\x1b"])
        self.assertNotIn("\x1b", result.stdout + result.stderr)

    def test_a_part_that_cannot_be_evaluated_is_named(self):
        data = self.scratch / "set"
        write_colours(data / "train", 1)
        for name in ("val/0.png", "test/unknown/0.png"):
            write_png(data / name, COLOURS["red"], random.Random(0))
        notes = self.heft(*training(VIT, data, "out"), "--steps", 1).stderr
        self.assert_says(notes, (data / "val", "folders"), (data / "test", "shares"))
        for command in ("eval", "predict"):
            self.assertIn("training", self.heft(command, "--model", "out", "--data", data).stderr)
        self.assertIn("val/0.png", self.heft("predict", "--model", "out", "--data", data / "val").stdout)
        write_colours(data / "test", 1)
        self.assert_refused(training(VIT, data, "other"), f"{data}/test:", '"unknown"', "--eval-split 0")

    def test_the_head_stays_only_for_its_own_classes(self):
        options = ["--method", "fp32", "--lr", 0, "--steps", 1]
        self.assertEqual(changed(VIT, self.train(VIT, IMAGES, *options)), set())
        result = self.heft(*training(VIT, self.colours(), "out"), *options)
        self.assert_says(result.stderr, ("classes", 4, 3))
        self.assertEqual(changed(VIT, self.scratch / "out"), {"classifier.weight", "classifier.bias"})

    def test_a_timm_model_stays_one(self):
        model = self.copy_model("resnet-timm")
        (model / "preprocessor_config.json").unlink()
        out = self.train(model, self.colours(), "--steps", 1, "--image-size", 32)
        config = read_json(out / "config.json")
        self.assertEqual((config["num_classes"], config["label_names"]), (4, list(COLOURS)))
        self.assertEqual(config["pretrained_cfg"]["input_size"], [3, 32, 32])
        self.assertEqual(self.evaluate(out, self.scratch / "colours")["examples"], 8)

    def test_a_model_with_no_head_must_be_trained_first(self):
        model = self.copy_model("bert", without=["id2label"], architectures=["BertForMaskedLM"])
        edit_weights(
            model, lambda old: {n: t for n, t in old.items() if "classifier" not in n and "pooler" not in n}
        )
        data = self.rows(texts(4))
        self.assert_refused(["eval", "--model", model, "--data", data], ("head", "random"), "heft train")
        self.assert_refused(["predict", "--model", model, "a"], ("head", "random"))
        self.assert_refused(["eval", "--model", "resnet-8", "--data", IMAGES], ("resnet-8", "no weights"))
        for method in ("mixed", "lora"):
            out = self.train(model, data, "--method", method, "--eval-data", data, "--batch-size", 4)
            self.assertEqual(self.evaluate(out, data)["loss"], read_summary(out)["eval_loss"])

    def test_held_out_options_win_over_the_folders_own_part(self):
        data = self.colours()
        other = write_colours(self.scratch / "other", 3, colours={"red": COLOURS["red"]})
        for options, wanted in (
            (["--eval-every", 1], [2, 2, 2, 2]),
            (["--eval-split", 0.5], [3, 3, 3, 3]),
            (["--eval-data", other], [0, 0, 3, 0]),
            (["--eval-split", 0], []),
        ):
            summary = read_summary(self.train(VIT, data, "--steps", 1, *options))
            self.assertEqual([score["examples"] for score in summary.get("classes", [])], wanted)
        self.assert_refused([*training(VIT, data, "out"), "--eval-data", IMAGES], "ant")

    def test_smoothing_and_augmentation_touch_only_training(self):
        def losses(*options):
            whole = ["--method", "fp32", "--lr", 0, "--batch-size", 20, "--epochs", 2, "--eval-data", IMAGES]
            out = self.train(VIT, IMAGES, *whole, *options)
            return [step["loss"] for step in read_steps(out)], read_summary(out)["eval_loss"]

        plain, held_out = losses("--no-augment")
        self.assert_close(plain[0], held_out, relative=1e-5)
        for options in (["--no-augment", "--label-smoothing", 0.5], []):
            steps, same = losses(*options)
            self.assertEqual(same, held_out)
            self.assertGreater(abs(steps[0] - plain[0]), 1e-4)
        self.assertGreater(abs(steps[0] - steps[1]), 1e-5, "each step draws other crops")

    def test_another_split_draws_the_same_crops_and_dropout(self):
        runs = [
            self.train(
                VIT, IMAGES, "--method", "fp32", "--dropout", 0.2, "--batch-size", size, "--grad-accum", times
            )
            for size, times in ((6, 1), (2, 3))
        ]
        for whole, split in zip(*map(read_steps, runs), strict=True):
            self.assert_close(split["grad_norm"], whole["grad_norm"], relative=1e-4)

    def test_batch_norm_takes_one_value_only_from_a_last_example(self):
        options = ["--image-size", 8, "--epochs", 1, "--eval-split", 0.2, "--batch-size"]
        self.assert_refused(
            [*training(TIMM, IMAGES, "out"), *options, 1], ("--batch-size", "BatchNorm"), status=EXIT_USAGE
        )
        self.train(TIMM, IMAGES, *options, 1, "--freeze-backbone")
        out = self.train(TIMM, IMAGES, *options, 5)  # the last of 16 is alone
        self.assertIsNotNone(read_summary(out)["eval_loss"])

    def test_eval_counts_mistakes_by_class(self):
        result = self.evaluate(VIT, IMAGES, "--out", "page")
        self.assertEqual(
            [(s["label"], s["examples"]) for s in result["classes"]], [("ant", 6), ("bee", 7), ("cat", 7)]
        )
        self.assertEqual(
            sum(count for true, told, count in result["confusion"] if true == told) / 20, result["accuracy"]
        )
        self.assertEqual(sum(cell[2] for cell in result["confusion"]), 20)
        self.assertIn("bee", (self.scratch / "page/report.html").read_text())
        worst = min(result["classes"], key=lambda score: score["correct"] / score["examples"])
        lines = self.heft("eval", "--model", VIT, "--data", IMAGES).stdout.splitlines()
        self.assertEqual(
            next(line.split()[-1] for line in lines if line.split()[-1] in CLASSES), worst["label"]
        )


class ResumeTest(CheckpointTestCase):
    def test_a_resumed_run_ends_with_the_same_bytes(self):
        colours = write_colours(self.scratch / "colours", 4)
        for model, data, method in (
            (RESNET, colours, "adam8"),
            (RESNET, colours, "lora"),
            (BERT, self.rows(texts(8)), "mixed"),
        ):
            options = ["--method", method, "--batch-size", 4, "--epochs", 2, "--save-every", 2]
            options += ["--dropout", 0.1, "--eval-split", 0.25]
            unbroken = self.train(model, data, *options)
            for step in (4, 6):  # inside the second epoch, and after the last evaluation
                with self.subTest(model=model, method=method, step=step):
                    out = self.interrupted(unbroken, step)
                    self.heft(*training(model, data, out), *options, "--resume")
                    self.assert_same_outcome(out, unbroken)
                    got, wanted = (read_summary(run) for run in (out, unbroken))
                    for key in ("eval_accuracy", "confusion"):
                        self.assertEqual(got[key], wanted[key])

    def test_another_run_is_refused(self):
        data = write_colours(self.scratch / "colours", 2)
        out = self.interrupted(self.train(RESNET, data, "--save-every", 1, "--lr", 1e-3), 1)
        resume = [*training(RESNET, data, out), "--resume", "--lr", 1e-3]
        self.assert_refused([*resume, "--batch-size", 2, "--grad-accum", 2], "BatchNorm")
        self.assert_refused([*resume, "--no-augment"], in_order("--augment", "on"))
        self.assert_refused([*resume, "--flip"], in_order("--flip", "off"))
        self.assert_refused([*resume, "--head-lr", 1], in_order("--head-lr", 0.001, 1))
        (data / "white").rename(data / "yellow")
        self.assert_refused(resume, ("--data", "examples"))
        (data / "yellow").rename(data / "white")
        write_png(data / "red/0.png", COLOURS["red"], random.Random(1), side=14)
        self.assert_refused(resume, ("--data", "examples"))


@measures_memory
class MemoryTest(HeftTestCase):
    def memory(self, model, data, *options):
        return read_summary(self.train(model, data, "--steps", 2, *options))["memory"]

    def test_it_does_not_grow_with_the_images(self):
        sets = [write_idx(self.scratch / str(count), "train", count) for count in (100, 300_000)]

        def peaks():
            few, many = (self.memory("resnet-8", data, "--from-scratch") for data in sets)
            self.assertEqual(few["predicted"], many["predicted"])
            return few["measured"], many["measured"]

        self.assertAlmostEqual(*medians(peaks, runs=5), delta=2 * MIB)

    def test_the_prediction_counts_the_loader(self):
        """The model is so small that the batch of pictures on the host is a large part of the peak."""
        model = self.copy_model("vit", image_size=256, patch_size=128)
        (model / "preprocessor_config.json").unlink()
        data = write_idx(self.scratch / "idx", "train", 256)
        memory = self.memory(model, data, "--from-scratch", "--batch-size", 128)
        self.assertGreater(memory["overhead"], 40 * MIB)
        self.assertAlmostEqual(memory["predicted"], memory["measured"], delta=16 * MIB)


if __name__ == "__main__":
    main()
