"""Held-out data is never trained on."""

import json
import os
import shutil

from parity_support import BERT, IMAGES, RESNET
from support import MODEL, in_order, main, read_summary, training, warnings_in, write_json
from text_support import RecordsTestCase, as_lines

STANDSTILL = ["--lr", 0, "--precision", "fp32", "--steps", 1]


def rows(count, first):
    """Records that differ, and have one trained token each."""
    return as_lines({"input_ids": [1, first + i]} for i in range(count))


class HeldOutTest(RecordsTestCase):
    def setUp(self):
        super().setUp()
        self.parts = {"train": (4, 10), "valid": (2, 20), "test": (3, 30)}
        for part, records in self.parts.items():
            self.save(f"ds/{part}.jsonl", rows(*records))

    def run_on(self, data, *options):
        """The count of training examples, the held-out loss or None, and the warnings."""
        run = self.heft(*training(MODEL, data, "out"), *options, *STANDSTILL, "--overwrite", "--json")
        summary = json.loads(run.stdout)
        return summary["inputs"]["data"]["examples"], summary.get("eval_loss"), warnings_in(run.stderr)

    def assert_run(self, arguments, examples, held_out):
        count, loss, warnings = self.run_on(*arguments)
        self.assertEqual(count, examples)
        self.assertNotIn("held-out", warnings)
        if held_out:
            self.assert_close(loss, self.loss(MODEL, held_out), relative=1e-5)
        else:
            self.assertIsNone(loss)

    def test_a_folder_trains_on_its_training_part_and_is_judged_on_another(self):
        self.assert_run(["ds", "--eval-every", 1], 4, "ds/valid.jsonl")
        self.assert_run(["ds", "--eval-data", "ds/test.jsonl"], 4, "ds/test.jsonl")
        self.assert_run(["ds", "--eval-data", "ds"], 4, "ds/valid.jsonl")
        self.assert_run(["ds", "--eval-split", 0], 4, None)
        self.assertEqual(self.run_on("ds", "--eval-split", 0.5)[0], 2)
        self.assertEqual(self.loss(MODEL, "ds"), self.loss(MODEL, "ds/valid.jsonl"))
        (self.scratch / "ds/valid.jsonl").unlink()
        self.assert_run(["ds"], 4, "ds/test.jsonl")

    def test_a_runs_options_hold_out_the_same_part_again(self):
        options = self.heft_json(*training(MODEL, "ds", "first"))["options"]
        self.assert_run(
            ["ds", "--config", write_json(self.scratch / "run.json", options)], 4, "ds/valid.jsonl"
        )

    def test_the_names_of_parts(self):
        layouts = [
            (["a_train_train.jsonl", "extra.jsonl"], ["a_train_dev.jsonl", "TEST-01.jsonl"]),
            (["train/test_questions.jsonl"], ["val/train_times.jsonl"]),
            (["data.jsonl"], ["test.jsonl"]),
            (["blood-test.jsonl", "dev-notes.jsonl", "latest.jsonl"], []),
            (["test.jsonl", "valid.jsonl"], []),
        ]
        for number, (trained, held) in enumerate(layouts):
            for name in trained + held:
                self.save(f"{number}/{name}", as_lines([{"text": " " + name}]))
            self.assertEqual(self.texts("--data", number), [f" «{name}$»" for name in trained])

    def test_a_file_of_eval_data_is_left_out_under_any_name(self):
        self.save("plain/a.jsonl", rows(4, 10))
        held = self.save("plain/more/b.jsonl", rows(2, 20))
        (self.scratch / "soft.jsonl").symlink_to(held)
        os.link(self.scratch / held, self.scratch / "hard.jsonl")
        for name in (
            held,
            "plain/more",
            "ds/../plain//more/b.jsonl",
            self.scratch / held,
            "soft.jsonl",
            "hard.jsonl",
        ):
            self.assert_run(["plain", "--eval-data", name], 4, held)
        self.assert_run(["plain/a.jsonl", "--data", "soft.jsonl", "--eval-data", held], 4, held)

    def test_a_link_does_not_move_a_file_to_another_part(self):
        (self.scratch / "ds/extra.jsonl").symlink_to("test.jsonl")
        (self.scratch / "ds/dev.jsonl").symlink_to("train.jsonl")
        self.assert_run(["ds"], 4, "ds/valid.jsonl")

    def test_parts_that_are_named_are_trained_on_with_a_warning(self):
        count, _, warnings = self.run_on("ds/train.jsonl", "--data", "ds/test.jsonl")
        self.assertEqual(count, 7)
        self.assertIn("ds/test.jsonl", warnings)

    def test_duplicates_are_counted(self):
        mixed = self.save("mixed.jsonl", rows(3, 12) + rows(1, 13) + rows(1, 13))
        for arguments, counts in (
            (["ds/train.jsonl", "--eval-data", "ds/train.jsonl"], (4, 4)),
            (["ds/train.jsonl", "--eval-data", mixed], (4, 5)),
            ([self.save("same.jsonl", rows(1, 9) * 4), "--eval-split", 0.5], (2, 2)),
        ):
            self.assert_says(self.run_on(*arguments)[2], in_order(*counts, "held-out"))
        summary = read_summary(self.train(RESNET, IMAGES, "--steps", 1, "--eval-data", IMAGES))
        self.assert_says("\n".join(summary["warnings"]), in_order(20, 20, "held-out"))

    def test_a_split_of_a_periodic_file_takes_each_kind_whatever_the_seed(self):
        """Odd rows have two trained tokens, so the count of tokens tells how many of them are left."""
        data = self.rows({"input_ids": [1, *[2] * (i % 2), 3 + i // 2]} for i in range(80))

        def tokens_left(*options):
            out = self.train(MODEL, data, "--eval-split", 0.5, "--steps", 1, *options)
            return read_summary(out)["inputs"]["data"]["tokens"]

        self.assertEqual(tokens_left("--eval-rows", "even"), 80)
        self.assertTrue(92 < tokens_left() < 108)
        self.assertEqual(tokens_left("--seed", 5), tokens_left())

    def test_a_plan_reads_the_held_out_part_too(self):
        self.save("labelled/train.csv", "text,label\na,x\nb,y\nc,x\nd,y\n")
        self.save("labelled/test.csv", "text,label\na,x\ne,y\n")
        self.assert_says(
            self.heft("plan", "--model", BERT, "--data", "labelled").stderr, in_order(1, 2, "held-out")
        )

    def test_a_held_out_part_that_cannot_be_used_is_named(self):
        shutil.rmtree(self.scratch / "ds")
        self.save("ds/train.csv", "text,label\na,0\nb,1\nc,0\nd,1\n")
        self.save("ds/test.csv", "text,label\ne,-1\nf,-1\n")
        self.assert_refused(training(BERT, "ds", "out"), "ds/test.csv:2:", '"-1"', "--eval-split 0")
        self.heft(*training(BERT, "ds", "out"), "--steps", 1, "--eval-split", 0)


if __name__ == "__main__":
    main()
