"""The warnings of a run: that it learned nothing, and where they are all kept."""

from parity_support import VIT, write_colours
from process_support import CheckpointTestCase
from ranks_support import MPI_VARIABLES, mpirun, needs_mpi
from support import DATA, MODEL, main, read_steps, read_summary, warnings_in

STEADY = ["--method", "fp32", "--warmup-steps", 0, "--batch-size", 4]
DIVERGING = [*STEADY, "--lr", 1, "--schedule", "constant", "--steps", 10]


def warnings(out):
    return read_summary(out)["warnings"]


class LearningTest(CheckpointTestCase):
    def assert_warns(self, out, fact):
        of_learning = [text for text in warnings(out) if "flat" not in text and "duplicates" not in text]
        self.assertEqual([fact in text for text in of_learning], [True], warnings(out))

    def test_a_loss_above_the_start_even_after_resuming(self):
        out = self.train(MODEL, DATA, *DIVERGING, "--save-every", 5)
        self.assert_warns(out, "starting")
        for step in (5, 10):
            resumed = self.train(MODEL, DATA, "--resume-from", out / f"checkpoint-{step}")
            self.assertEqual(warnings(resumed), warnings(out))

    @needs_mpi
    def test_the_same_on_two_ranks(self):
        options = [*DIVERGING, "--batch-size", 1, "--grad-accum", 2, "--zero", 3]
        out = self.train(MODEL, DATA, *options, wrapper=mpirun(2), env=MPI_VARIABLES)
        self.assert_warns(out, f"{read_steps(out)[0]['loss']:.3f}")

    def test_harder_batches_are_no_rise(self):
        easy = {"input_ids": [3] * 8}
        model = self.train(MODEL, self.rows([easy]), *STEADY, "--lr", 0.01, "--steps", 20)
        data = self.rows([easy, *({"input_ids": list(range(first, 60, 7))} for first in range(5))])
        out = self.train(model, data, "--no-shuffle", "--batch-size", 1, "--epochs", 1)
        losses = [step["loss"] for step in read_steps(out)]
        self.assertGreater(min(losses[1:]), 2 * losses[0])
        self.assertEqual(warnings(out), [])

    def test_a_classifier_near_chance(self):
        data = write_colours(self.scratch / "colours", 8)
        grey = write_colours(self.scratch / "grey", 8, colours=dict.fromkeys("abcd", (90, 90, 90)))
        options = [*STEADY, "--batch-size", 8, "--lr", 0.003, "--steps", 40, "--no-augment"]
        smoothed = ["--label-smoothing", 0.6]
        for more in ([], smoothed, ["--eval-data", write_colours(self.scratch / "more", 4, seed=1)]):
            self.assertEqual(warnings(self.train(VIT, data, *options, *more)), [])
        self.assert_warns(self.train(VIT, grey, *options, "--lr", 1e-4), "training loss")
        self.assert_warns(self.train(VIT, grey, *options, "--lr", 1e-4, "--eval-data", grey), "accuracy")

    def test_chance_follows_the_classes_shares(self):
        grey = self.scratch / "grey"
        write_colours(grey, 18, colours={"common": (90, 90, 90)})
        write_colours(grey, 2, seed=1, colours={"rare": (90, 90, 90)})
        options = [*STEADY, "--batch-size", 20, "--lr", 0.01, "--steps", 30, "--freeze-backbone"]
        self.assert_warns(self.train(VIT, grey, *options, "--eval-data", grey), "90.0%")


class KeepingTest(CheckpointTestCase):
    def test_they_are_repeated_at_the_end_and_kept_once_each(self):
        out, options = self.new_folder(), ["--steps", 4, "--warmup-steps", 9, "--save-every", 2]
        said = self.heft(*self.command(out, *options)).stderr
        (text,) = warnings(out)
        self.assertIn(text, warnings_in(said.partition("step 1/4")[0]))
        self.assertIn(text, warnings_in(said.rpartition("step 4/4")[2]))
        resumed = self.command(self.interrupted(out, 2), *options, "--resume")
        self.assertEqual(self.heft_json(*resumed)["warnings"], [text])


if __name__ == "__main__":
    main()
