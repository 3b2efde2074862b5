"""Classifiers on GPUs that are not here, under --fit, and in the advice when they do not fit."""

from support import EXIT_USAGE, MIB, HeftTestCase, advice_in, main

RESNET, VIT, BERT = ("--model", "resnet-20"), ("--model", "vit-base"), ("--model", "bert-base")


def split(plan):
    return plan["options"]["batch-size"], plan["options"]["grad-accum"]


class FittingTestCase(HeftTestCase):
    def plan(self, *options):
        return self.heft_json("plan", "--threads", 1, *options)

    def needs(self, *options):
        return self.plan(*options)["memory"]["predicted"]


class GpuTest(FittingTestCase):
    def test_the_largest_batch_is_the_last_that_fits(self):
        for model, has_sequences in ((RESNET, False), (VIT, False), (BERT, True)):
            with self.subTest(model):
                plan = self.plan(*model, "--card", "t4")
                self.assertEqual("longest_seq_len" in plan, has_sequences)
                for more in (0, 1):
                    size = ("--batch-size", plan["largest_batch_size"] + more)
                    (row,) = self.plan(*model, *size, "--card", "t4", "--methods", "mixed")["runs"]
                    self.assertEqual(row["fits"] and not row["switches"], not more)

    def test_a_comparison_refuses_an_image_size_that_the_model_cannot_take(self):
        for rows in (("--card", "t4,h100"), ("--card", "t4", "--methods", "mixed,lora")):
            self.assert_refused(["plan", *VIT, "--image-size", 64, *rows], "--image-size", status=EXIT_USAGE)

    def test_the_floor_counts_convolutions(self):
        """ResNet-50 takes 4.09e9 multiplications an image, which in fp32 are most of a T4's time."""
        plan = self.plan("--model", "resnet-50", "--method", "fp32", "--batch-size", 32, "--card", "t4")
        matmuls = 3 * 2 * 4.09e9 * 32 / (plan["card"]["fp32_teraflops"] * 1e12)
        self.assertTrue(matmuls < plan["least_step_seconds"] < 2 * matmuls)

    def test_a_run_on_images_is_counted_in_examples(self):
        options = (*RESNET, "--card", "t4", "--batch-size", 10, "--grad-accum", 2)
        plan = self.plan(*options, "--examples", 72000, "--price", 2)
        self.assert_close(plan["least_hours"], plan["least_step_seconds"], relative=1e-9)
        self.assert_close(plan["least_cost"], 2 * plan["least_hours"], relative=1e-9)
        text = self.heft("plan", *options).stdout
        self.assert_says(text, (plan["largest_batch_size"], "32 x 32"))
        self.assertNotIn("sequence", text)
        self.assert_says(self.heft("plan", *options, "--card", "t4,h100").stdout, (20, "images", "32 x 32"))
        self.assert_refused(["plan", *options, "--tokens", 1e6], "--examples", status=EXIT_USAGE)


class FitTest(FittingTestCase):
    def test_live_statistics_keep_their_batch(self):
        for sizes in ((64, 1), (1, 64)):
            for budget in (1, "100GiB"):
                options = ("--batch-size", sizes[0], "--grad-accum", sizes[1], "--fit", "--memory", budget)
                self.assertEqual(split(self.plan(*RESNET, *options)), sizes)

    def test_any_other_batch_may_be_split(self):
        for options in ((*RESNET, "--method", "lora"), (*RESNET, "--freeze-backbone"), VIT, BERT):
            self.assertEqual(split(self.plan(*options, "--batch-size", 8, "--fit", "--memory", 1)), (1, 8))

    def test_checkpointing_makes_a_resnet_fit(self):
        options = (*RESNET, "--batch-size", 256)
        plan = self.plan(*options, "--fit", "--memory", self.needs(*options, "--grad-checkpoint"))
        self.assertEqual(
            (plan["fits"], plan["options"]["grad-checkpoint"], split(plan)), (True, True, (256, 1))
        )


class AdviceTest(FittingTestCase):
    def advice(self, *options):
        """The changes that are said to fit, each of which is checked by its own plan."""
        text = self.heft("plan", "--threads", 1, *options).stdout
        changes = [" ".join(each.options) for each in advice_in(text) if each.fits]
        for change in changes:
            self.assertTrue(self.plan(*options, *change.split())["fits"], change)
        return text, changes

    def test_a_resnet_is_offered_a_smaller_batch(self):
        budget = self.needs(*RESNET, "--batch-size", 64, "--grad-accum", 4, "--grad-checkpoint")
        text, changes = self.advice(*RESNET, "--batch-size", 256, "--memory", budget)
        self.assertRegex(
            changes[0], r"^--batch-size 64 --grad-accum 4 --grad-checkpoint --checkpoint-layers \d+$"
        )
        self.assert_says(text, ("--fit", "BatchNorm"))

    def test_a_transformer_is_offered_its_head_alone(self):
        for model in (VIT, BERT):
            text, changes = self.advice(*model, "--memory", 400 * MIB)
            self.assertTrue(changes[-1].startswith("--freeze-backbone"), text)

    def test_images_are_never_offered_shorter_sequences(self):
        text, changes = self.advice(*VIT, "--memory", MIB)
        self.assertEqual(changes, [])
        self.assertNotIn("--seq-len", text)


if __name__ == "__main__":
    main()
