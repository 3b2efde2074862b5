"""With data and no --seq-len, nothing is cut, and the plan is for the run's own largest micro-batch."""

import random

from support import EXIT_DOES_NOT_FIT, HeftTestCase, main, read_steps, read_summary, training

LIMIT = 2048


class PlannedDataTest(HeftTestCase):
    def setUp(self):
        super().setUp()
        self.model = self.copy_model("llama", max_position_embeddings=LIMIT)

    def of_lengths(self, *lengths):
        return self.rows({"input_ids": [3 + i % 50 for i in range(length)]} for length in lengths)

    def plan(self, *options):
        return self.heft_json("plan", "--model", self.model, "--threads", 1, *options)

    def summary(self, data, *options):
        return read_summary(self.train(self.model, data, *options))

    def test_only_the_models_limit_cuts(self):
        whole = self.summary(self.of_lengths(10, 1500))
        self.assertEqual((whole["cut"], whole["dropped"], whole["options"]["seq-len"]), (0, 0, 1500))
        self.assertEqual(whole["warnings"], [])
        data = self.of_lengths(10, 1500, LIMIT + 5)
        cut = self.summary(data)
        self.assertEqual((cut["cut"], cut["lost_targets"], len(cut["warnings"])), (1, 5, 1))
        for command in ("eval", "data"):
            self.assertIn("--seq-len 2048", self.heft(command, "--model", self.model, "--data", data).stderr)

    def test_the_plan_is_for_the_largest_step_that_is_taken(self):
        draw = random.Random(1)
        data = self.of_lengths(*(draw.choice((4, 9, 30, 200)) + draw.randrange(9) for _ in range(24)))
        for options in ([], ["--seed", 5], ["--epochs", 3], ["--steps", 2], ["--no-shuffle"]):
            with self.subTest(options):
                out = self.train(self.model, data, *options)
                largest = max(step["tokens"] for step in read_steps(out)) + 4  # each one's first is no target
                shown = self.heft("plan", "--model", self.model, "--data", data, *options).stdout
                self.assert_says(shown, (largest, "tokens"))
                predicted = self.plan("--data", data, *options)["memory"]["predicted"]
                self.assertEqual(read_summary(out)["memory"]["predicted"], predicted)

    def test_short_examples_fit_where_full_ones_would_not_and_resume_there(self):
        data = self.of_lengths(*[12] * 8)
        budget = ["--memory", self.plan("--data", data)["memory"]["predicted"], "--save-every", 1]
        run = [*training(self.model, data, "out"), *budget]
        self.heft(*run, "--seq-len", 1024, status=EXIT_DOES_NOT_FIT)
        self.heft(*run)
        self.heft(*training(self.model, data, "again"), *budget, "--resume-from", "out/checkpoint-1")

    def test_a_given_length_is_planned_in_full_as_it_is_without_data(self):
        given = ["--seq-len", 64]
        with_data = self.plan("--data", self.of_lengths(12, 12), *given)
        self.assertEqual(with_data["memory"]["predicted"], self.plan(*given)["memory"]["predicted"])

    def test_longer_held_out_examples_are_evaluated_whole_in_smaller_batches(self):
        data, held_out = self.of_lengths(*[8] * 4), self.of_lengths(*range(100, 107))
        for options in ([], ["--pack"]):
            out = self.train(self.model, data, "--eval-data", held_out, "--method", "fp32", *options)
            own = read_summary(out)["eval_loss"]
            self.assert_close(own, self.loss(out, held_out), relative=1e-6)
        shown = self.heft("plan", "--model", self.model, "--data", data, "--eval-data", held_out).stdout
        self.assert_says(shown, (106, "tokens"))

    def test_a_text_file_keeps_windows_of_the_usual_length_beside_longer_records(self):
        data = self.scratch / "book.txt"
        data.write_text("ab " * 1000)
        model = self.copy_model("llama", max_position_embeddings=LIMIT, vocab_size=300) / "config.json"
        model = model.rename(self.scratch / "bytes.json")  # with no tokenizer, a token is a byte
        run = [
            "--from-scratch",
            "--batch-size",
            1,
            "--no-shuffle",
            "--save-every",
            1,
            "--keep-checkpoints",
            9,
        ]
        run += ["--data", self.rows([{"text": "c" * 1500}])]
        out = self.train(model, data, *run)
        tokens = [step["tokens"] for step in read_steps(out)]
        self.assertEqual(tokens, [1023, 1023, 952, 1500])
        resumed = self.train(model, data, *run, "--resume-from", out / "checkpoint-1")
        self.assertEqual([step["tokens"] for step in read_steps(resumed)], tokens)

    def test_a_plan_says_when_it_cannot_read_the_data(self):
        plan = self.plan("--data", "absent.jsonl")
        self.assertIn("absent.jsonl", plan["warnings"][0])
        self.assertEqual(plan["memory"]["predicted"], self.plan()["memory"]["predicted"])


if __name__ == "__main__":
    main()
