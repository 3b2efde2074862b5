"""ZeRO beside the other ways of saving memory, and numbers that are not finite on one rank of several.

A sum of two terms has one order. So on two ranks, with no clipping, every stage gives the same bytes.
"""

from cuda_support import needs_simulator
from ranks_support import FIVE_STEPS, RanksParityTestCase, mpirun, needs_mpi, own_lines
from support import DATA, EXIT_FAILURE, Tensor, edit_weights, fill_rows, main, read_steps, training

RECOMPUTE, IN_BACKWARD = "--grad-checkpoint", "--step-in-backward"
OFFLOAD = ["--offload", "optimizer,activations"]
STREAM = ["--offload", "weights,optimizer,activations"]
ON_DISK = ["--offload-dir", "offloaded"]
FP16 = ["--method", "mixed", "--precision", "fp16"]
NORM = "model.norm.weight"


class SavingsTestCase(RanksParityTestCase):
    def check(self, method, *variants, optimizer=()):
        """Each variant saves the checkpoint of plain data parallelism, which follows one process."""
        model = self.wide_model()
        options = ["--method", method, *FIVE_STEPS, "--clip", 0, "--dropout", 0.1, "--save-every", 5]
        options += optimizer
        plain = self.train_on(2, model, DATA, *options, "--batch-size", 2)
        self.assert_same_steps(plain, self.train(model, DATA, *options, "--batch-size", 4), relative=0.01)
        for variant in variants:
            with self.subTest(variant):
                out = self.train_on(2, model, DATA, *options, "--batch-size", 2, *variant)
                self.assert_same_tensors(out / "checkpoint-5", plain / "checkpoint-5")
                self.assert_same_steps(out, plain)


@needs_mpi
class MpiTest(SavingsTestCase):
    train_on = RanksParityTestCase.train_on_ranks

    def test_8_bit_adam(self):
        self.check(
            "adam8",
            ["--zero", 1, *OFFLOAD],
            ["--zero", 2, IN_BACKWARD],
            ["--zero", 3, IN_BACKWARD, RECOMPUTE, *OFFLOAD],
            ["--zero", 1, *STREAM, *ON_DISK],
            ["--zero", 3, IN_BACKWARD, RECOMPUTE, *STREAM, *ON_DISK],
        )

    def test_adafactor(self):
        self.check(
            "mixed", [IN_BACKWARD, RECOMPUTE, *STREAM, *ON_DISK], optimizer=["--optimizer", "adafactor"]
        )

    def test_lora(self):
        self.check(
            "lora", ["--zero", 2, RECOMPUTE, "--offload-layers", 1], ["--zero", 3, "--offload", "embeddings"]
        )

    def test_qlora(self):
        self.check("qlora", ["--zero", 3, RECOMPUTE], ["--zero", 3, *ON_DISK])


@needs_simulator
class GpusTest(SavingsTestCase):
    train_on = RanksParityTestCase.train_on_gpus

    def test_copies_and_collectives_share_a_step(self):
        self.check("mixed", ["--zero", 3, RECOMPUTE, *OFFLOAD], ["--zero", 3, RECOMPUTE, *STREAM, *ON_DISK])


@needs_mpi
class NotFiniteTest(RanksParityTestCase):
    def test_an_fp16_overflow_skips_the_step_on_every_rank(self):
        model, data = self.overflowing()  # with one example, so rank 1 has nothing to overflow
        options = [*FP16, "--steps", 10, "--lr", 1e-4, "--clip", 0, "--batch-size", 1]
        alone = self.train(model, data, *options)
        skips = [step.get("skipped") for step in read_steps(alone)]
        self.assertEqual(set(skips), {True, None})
        for stage in (1, 3):
            out = self.train_on_ranks(2, model, data, *options, "--zero", stage)
            self.assertEqual([step.get("skipped") for step in read_steps(out)], skips)
            self.assert_same_tensors(out, alone)

    def test_the_rank_at_fault_is_named_and_not_those_that_its_sums_reach(self):
        table = "transformer.wpe.weight"
        model, data = self.diverging(4, 4, 4, 4, 4, 8, 4, 4)
        options = ["--method", "fp32", "--no-shuffle", "--batch-size", 1, "--grad-accum", 2, "--zero", 3]
        out = self.new_folder()
        arguments = [*training(model, data, out), *options, "--save-every", 1]
        message = self.heft_on_ranks(2, *arguments, status=1).stderr
        self.assertEqual(len(own_lines(message)), 1, message)
        self.assert_says(message, ("step 2", "finite"), ("rank 1", "outside"), table, out / "checkpoint-1")

    def training_with_a_steep_last_norm(self, head_weight):
        model = fill_rows(self.copy_model("qwen2"), "lm_head.weight", {8}, head_weight)
        edit_weights(model, lambda tensors: tensors | {NORM: Tensor.from_values("F32", [32], [0] * 32)})
        data = self.rows([{"input_ids": [3, 8]}] * 2)
        return [*training(model, data, "out"), "--steps", 15, "--batch-size", 1, "--zero", 2]

    def test_no_rank_is_blamed_where_only_the_sum_overflows(self):
        """Each rank's half of the last norm's gradient fits fp16, and the whole does not."""
        arguments = [*self.training_with_a_steep_last_norm(32000), *FP16]
        self.assert_refused(arguments, ("sum", "ranks", f"{NORM}.gradient"), wrapper=mpirun(2))

    def test_no_rank_is_blamed_where_only_the_gradient_norm_overflows(self):
        arguments = [*self.training_with_a_steep_last_norm(1e25), "--method", "fp32"]
        message = self.heft_on_ranks(2, *arguments, status=EXIT_FAILURE).stderr
        self.assert_says(message, ("outside", "gradient_norm"))
        self.assertNotRegex(message, r"rank \d")


if __name__ == "__main__":
    main()
