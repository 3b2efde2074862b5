"""The rates, the batch, the length and the augmentation that a classifier gets when it is told none."""

import random

from parity_support import BERT, IMAGES, RESNET, VIT, texts, write_colours, write_idx, write_rows
from support import HeftTestCase, advice_in, main, read_safetensors, read_summary

CHOSEN = ("lr", "head-lr", "batch-size", "epochs", "warmup-steps")


def chosen(run):
    return tuple(run["options"][name] for name in CHOSEN)


def write_arrows(folder, each, seed):
    rng = random.Random(seed)
    for i in range(each):
        top = rng.randrange(6, 10)
        rows = [
            [
                rng.randrange(40) + 200 * (x > 2 and (abs(y - top) == 13 - x < 5 or y == top))
                for x in range(16)
            ]
            for y in range(16)
        ]
        write_rows(folder / "right" / f"{i}.png", rows, kind=0)
        write_rows(folder / "left" / f"{i}.png", [row[::-1] for row in rows], kind=0)


class DefaultsTest(HeftTestCase):
    def plan(self, model, data, *options):
        return self.heft_json("plan", "--model", model, "--data", data, *options)

    def test_a_small_set_is_learnt_as_planned(self):
        write_colours(self.scratch / "set/train", 20)
        write_colours(self.scratch / "set/val", 3, seed=1)
        labelled = [self.rows(texts(40)), "--eval-data", self.rows(texts(6, seed=1))]
        for model, data in ((RESNET, ["set"]), (VIT, ["set", "--method", "lora"]), (BERT, labelled)):
            with self.subTest(model):
                summary = read_summary(self.train(model, *data))
                self.assertEqual(chosen(summary), chosen(self.plan(model, *data)))
                self.assertEqual(summary["steps"], 100)
                self.assertGreater(summary["eval_accuracy"], 0.9)

    def test_a_larger_set_gets_fewer_epochs(self):
        for images, epochs, warmup in ((16, 20, 2), (200, 8, 10), (1600, 3, 30), (16_000, 1, 100)):
            plan = self.plan(RESNET, write_idx(self.scratch / str(images), "train", images))
            self.assertEqual(chosen(plan)[2:], (16, epochs, warmup))

    def test_what_is_given_wins(self):
        data = write_idx(self.scratch / "idx", "train", 200)
        rate, head_rate, *_ = chosen(self.plan(RESNET, data))
        self.assertGreater(head_rate, rate)
        for options, wanted in (
            (["--batch-size", 4], (rate, head_rate, 4, 3, 15)),
            (["--epochs", 2, "--head-lr", 0.5], (rate, 0.5, 16, 2, 2)),
            (["--steps", 70], (rate, head_rate, 16, None, 7)),
            (["--warmup-steps", 0], (rate, head_rate, 16, 8, 0)),
            (["--lr", 0.25], (0.25, 0.25, 4, 1, 0)),
        ):
            self.assertEqual(chosen(self.plan(RESNET, data, *options)), wanted)

    def test_only_a_new_head_on_trained_weights_has_its_own_rate(self):
        for data, *options in ((IMAGES,), (write_colours(self.scratch / "set", 1), "--from-scratch")):
            rate, head_rate, *_ = chosen(self.plan(RESNET, data, *options))
            self.assertEqual(rate, head_rate)

    def test_the_batch_shrinks_to_fit(self):
        options = ["resnet-18", IMAGES, "--from-scratch"]
        for size in (4, 8):
            memory = self.plan(*options, "--batch-size", size)["memory"]["predicted"]
            plan = self.plan(*options, "--memory", memory)
            self.assertEqual((plan["options"]["batch-size"], plan["memory"]["predicted"]), (size, memory))

    def test_advice_is_true_for_the_run_that_follows_it(self):
        draw = random.Random(0)
        data = self.rows({"input_ids": [2] * draw.choice((3, 5, 30)), "label": i % 2} for i in range(40))
        options = ["--model", BERT, "--data", data, "--threads", 1]
        options += [
            "--memory",
            self.heft_json("plan", *options, "--batch-size", 4)["memory"]["predicted"] - 1,
        ]
        offers = [each.options for each in advice_in(self.heft("plan", *options).stdout) if each.fits]
        self.assertGreater(len(offers), 1)
        for offer in offers:
            self.assertIn("--batch-size", offer)
            self.assertTrue(self.heft_json("plan", *options, *offer)["fits"], offer)

    def test_each_rate_moves_only_its_own_parameters(self):
        def weights(rate, head_rate, *more):
            options = ["--method", "fp32", "--steps", 1, "--lr", rate, "--head-lr", head_rate, *more]
            return read_safetensors(self.train(VIT, IMAGES, *options) / "model.safetensors")

        for more in ([], ["--step-in-backward"]):  # a ratio of 8 is exact in floating point
            low, high, both = (weights(*rates, *more) for rates in ((0.01, 0.01), (0.08, 0.08), (0.01, 0.08)))
            self.assertNotEqual(low, high)
            for name, tensor in both.items():
                self.assertEqual(tensor, (high if name.startswith("classifier") else low)[name], name)

    def test_left_is_told_from_right_unless_images_are_flipped(self):
        write_arrows(self.scratch / "arrows/train", 40, seed=0)
        write_arrows(self.scratch / "arrows/val", 10, seed=1)
        for options in ([], ["--flip"]):
            summary = read_summary(self.train("resnet-8", "arrows", "--from-scratch", *options))
            self.assertEqual(
                (summary["options"]["augment"], summary["options"]["flip"]), (True, bool(options))
            )
            loss = summary["eval_loss"]
            self.assertTrue(loss > 0.6 if options else loss < 0.2, loss)


if __name__ == "__main__":
    main()
