"""Classifiers on several ranks."""

import math
import shutil

from parity_support import IMAGES, data_of, model_of
from ranks_support import FIVE_STEPS, FP32, RanksParityTestCase, mpirun, needs_mpi, saved_tensors
from support import main, read_steps, read_summary


@needs_mpi
class ClassifierTest(RanksParityTestCase):
    def assert_same_judgement(self, got, wanted, loss):
        self.assert_close(got[loss], wanted[loss], relative=1e-5)
        for key in (loss.replace("loss", "accuracy"), "classes", "confusion"):
            self.assertEqual(got[key], wanted[key], key)

    def check(self, name, ranks, stage):
        """15 examples make short steps, and the 5 that are held out leave a rank with none."""
        inputs = [model_of(name), *data_of(name), *FP32, *FIVE_STEPS, "--dropout", 0.1, "--eval-split", 0.25]
        inputs += ["--eps", 1e-5]  # or Adam turns the rounding of a gradient near 1e-8 into a whole update
        alone = self.train(*inputs, "--batch-size", 2 * ranks)
        out = self.train_on_ranks(ranks, *inputs, "--batch-size", 2, "--zero", stage)
        self.assert_same_steps(out, alone)
        self.assert_near_tensors(out, alone)
        self.assert_same_judgement(*(read_summary(run) for run in (out, alone)), "eval_loss")

    def test_bert(self):
        self.check("bert", 2, 2)

    def test_modernbert(self):
        self.check("modernbert", 2, 2)

    def test_vit_with_augmentation(self):
        self.check("vit", 3, 3)

    def test_batch_norm_is_that_of_each_rank(self):
        """So ranks are like micro-batches. The short step gives rank 0 one image, and the others none."""
        images = self.new_folder()
        for path in sorted(IMAGES.glob("*/*.png"))[::3]:
            (images / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, images / path.parent.name)
        inputs = [model_of("resnet-bottleneck"), images, *FP32, *FIVE_STEPS, "--batch-size", 2]
        out = self.train_on_ranks(3, *inputs, "--zero", 3)
        self.assertEqual([step["tokens"] for step in read_steps(out)], [6, 1, 6, 1, 6])
        self.assert_same_steps(out, self.train(*inputs, "--grad-accum", 3))
        before = saved_tensors(model_of("resnet-bottleneck"))
        statistics = {name: tensor for name, tensor in saved_tensors(out).items() if "running_" in name}
        self.assertTrue(statistics)
        for name, tensor in statistics.items():
            self.assertNotEqual(tensor, before[name])
            self.assertTrue(all(map(math.isfinite, tensor.values())), name)

    def test_eval_counts_each_image_once(self):
        arguments = ["eval", "--model", model_of("resnet-basic"), "--data", IMAGES, "--precision", "fp32"]
        arguments += ["--threads", 1, "--batch-size", 3]
        got = self.heft_json(*arguments, "--zero", 3, wrapper=mpirun(3))
        self.assertEqual(got["examples"], 20)
        self.assert_same_judgement(got, self.heft_json(*arguments), "loss")


if __name__ == "__main__":
    main()
