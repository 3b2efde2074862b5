"""What a run trains on, at which rates, and what it learns."""

import math

from support import (
    DATA,
    EXIT_DOES_NOT_FIT,
    EXIT_FAILURE,
    MODEL,
    UP,
    HeftTestCase,
    fill_rows,
    main,
    read_evaluations,
    read_steps,
    read_summary,
    training,
)

FROZEN = ["--method", "fp32", "--lr", 0, "--no-shuffle"]
WEIGHTS = "model.safetensors"


def row(length, start=3):
    return {"input_ids": [(start + 5 * i) % 67 for i in range(length)]}


class StepTest(HeftTestCase):
    def test_the_short_last_step_is_taken_in_every_epoch(self):
        data = self.rows([row(length) for length in (2, 4, 6, 8, 10)])
        steps = read_steps(
            self.train(MODEL, data, *FROZEN, "--batch-size", 1, "--grad-accum", 2, "--epochs", 2)
        )
        self.assertEqual([step["tokens"] for step in steps], [4, 12, 9] * 2)
        self.assert_close(steps[2]["loss"], self.loss(MODEL, self.rows([row(10)])), relative=1e-6)

    def test_schedules(self):
        cosine = [(1 + math.cos(math.pi * i / 4)) / 2 for i in range(4)]
        for name, decay in {"constant": [1] * 4, "linear": [1, 0.75, 0.5, 0.25], "cosine": cosine}.items():
            with self.subTest(name):
                out = self.train(
                    MODEL, DATA, "--schedule", name, "--warmup-steps", 2, "--steps", 6, "--lr", 0.01
                )
                for step, factor in zip(read_steps(out), [0, 0.5, *decay], strict=True):
                    self.assertAlmostEqual(step["lr"], 0.01 * factor, places=10)

    def test_the_same_options_give_the_same_bytes(self):
        def weights(*options):
            out = self.train(
                MODEL, DATA, "--method", "mixed", "--lr", 0.01, "--epochs", 2, "--threads", 2, *options
            )
            return (out / WEIGHTS).read_bytes()

        first = weights("--dropout", 0.2)
        self.assertEqual(weights("--dropout", 0.2), first)
        self.assertNotEqual(weights("--dropout", 0.2, "--seed", 1), first)
        self.assertNotEqual(weights(), first)

    def test_each_step_draws_new_dropout_and_evaluation_none(self):
        data, model = self.rows([row(40)]), self.copy_model("gpt2", resid_pdrop=0.3)
        out = self.train(model, data, *FROZEN, "--steps", 3, "--eval-data", data)
        self.assertEqual(len({step["loss"] for step in read_steps(out)}), 3)
        plain = self.loss(self.copy_model("gpt2"), data)
        self.assert_close(read_summary(out)["eval_loss"], plain, relative=1e-6)
        overridden = read_steps(self.train(model, data, *FROZEN, "--dropout", 0))
        self.assert_close(overridden[0]["loss"], plain, relative=1e-6)

    def test_a_loss_that_is_not_finite_stops_the_run(self):
        model = fill_rows(self.copy_model("llama"), UP, {0}, math.nan)
        out = self.new_folder()
        self.assert_refused([*training(model, DATA, out), "--method", "fp32"], "step 1", "finite")
        self.assertEqual([step["loss"] for step in read_steps(out)], [None])
        self.assertEqual(list(out.rglob("*.safetensors")), [])
        self.assertIsNone(self.loss(model))

    def test_a_failed_run_does_not_block_the_next(self):
        model = fill_rows(self.copy_model("llama"), UP, {0}, math.nan)
        out = self.new_folder()
        self.heft(*training(model, DATA, out), status=EXIT_FAILURE)
        self.heft(*training(MODEL, DATA, out), "--steps", 2)
        self.assertEqual([step["step"] for step in read_steps(out)], [1, 2])


class DataTest(HeftTestCase):
    def test_packed_examples_do_not_see_each_other(self):
        alone = self.loss(MODEL, self.rows([row(20)]))
        for start in (4, 9):
            neighbour = row(30, start) | {"labels": [-100] * 29 + [5]}
            neighbours_loss = self.loss(MODEL, self.rows([neighbour]))
            packed = self.loss(MODEL, self.rows([neighbour, row(20)]), "--pack", "--batch-size", 1)
            self.assert_close(20 * packed - neighbours_loss, 19 * alone, relative=1e-6)

    def test_packing_fills_rows_with_whole_examples(self):
        data = self.rows([row(length) for length in (10, 6, 9, 8, 3)])
        out = self.train(MODEL, data, *FROZEN, "--pack", "--seq-len", 16, "--batch-size", 1)
        self.assertEqual([step["tokens"] for step in read_steps(out)], [14, 8, 9])

    def test_examples_cut_to_no_target_are_dropped_and_reported(self):
        late = row(20) | {"labels": [-100] * 19 + [5]}
        out = self.new_folder()
        run = self.heft(*training(MODEL, self.rows([row(5), late]), out), "--seq-len", 8)
        self.assert_says(run.stderr, ("dropped", 1))
        self.assertEqual([step["tokens"] for step in read_steps(out)], [4])

        out = self.new_folder()
        self.assert_refused([*training(MODEL, self.rows([late]), out), "--seq-len", 8], "--seq-len 20")
        self.assertFalse(out.exists())

    def test_a_bad_record_is_named_by_file_and_line(self):
        for bad in ('{"input_ids": [1, 67]}', '{"input_ids": [1, 2', '{"input_ids": [1, 2], "labels": [1]}'):
            with self.subTest(bad):
                (self.scratch / "bad.jsonl").write_text('{"input_ids": [1, 2]}\n' * 2 + bad + "\n")
                self.assert_refused(training(MODEL, "bad.jsonl", "out"), "bad.jsonl:3")
        self.assert_refused(training(MODEL, "absent.jsonl", "out"), "absent.jsonl")


class EvaluationTest(HeftTestCase):
    def test_held_out_data_is_evaluated_when_due_and_changes_no_weight(self):
        options = ["--method", "fp32", "--lr", 0.01, "--steps", 5, "--grad-accum", 2]
        held_out = self.rows([row(length) for length in range(2, 13)])
        out = self.train(MODEL, DATA, *options, "--eval-data", held_out, "--eval-every", 2, "--keep", "last")
        lines = read_evaluations(out)
        self.assertEqual([line["step"] for line in lines], [0, 2, 4, 5])
        self.assertEqual(set(lines[-1]), {"step", "eval_loss", "eval_token_accuracy"})
        self.assert_close(lines[-1]["eval_loss"], self.loss(out, held_out), relative=1e-6)
        self.assertEqual(
            (out / WEIGHTS).read_bytes(), (self.train(MODEL, DATA, *options) / WEIGHTS).read_bytes()
        )

    def test_a_split_holds_out_exactly_what_is_not_trained(self):
        rows = [row(2**bit + 1) for bit in range(6)]  # the sum of their targets tells which they are
        out = self.train(MODEL, self.rows(rows), *FROZEN, "--eval-split", 0.34)
        trained = sum(step["tokens"] for step in read_steps(out))
        held_out = [record for bit, record in enumerate(rows) if not trained >> bit & 1]
        self.assertEqual(len(held_out), 2)
        loss = read_summary(out)["eval_loss"]
        self.assert_close(loss, self.loss(MODEL, self.rows(held_out)), relative=1e-6)

    def test_one_example_cannot_be_split(self):
        self.assert_refused(
            [*training(MODEL, self.rows([row(5)]), "out"), "--eval-split", 0.5], "--eval-split"
        )


class OutputTest(HeftTestCase):
    def test_a_run_ends_with_its_result_and_one_memory_table(self):
        out = self.new_folder()
        shown = self.heft(*training(MODEL, DATA, out), "--steps", 2, "--eval-split", 0.3).stdout
        start, end = shown.split(str(out))
        summary = read_summary(out)
        self.assert_says(
            start, MODEL, "lora", "CPU", ("peak", f"{summary['memory']['predicted'] / 2**20:.1f}")
        )
        self.assert_says(end, f"{summary['eval_loss']:.4f}", ("planned", "measured"))
        self.assertEqual((start.count("activations"), end.count("activations")), (0, 1))

    def test_a_run_that_does_not_fit_shows_its_plan(self):
        run = self.heft(
            *training(MODEL, DATA, self.new_folder()), "--memory", "1MiB", status=EXIT_DOES_NOT_FIT
        )
        self.assertEqual(run.stdout.count("activations"), 1)


if __name__ == "__main__":
    main()
