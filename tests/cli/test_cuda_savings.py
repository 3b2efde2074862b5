"""The ways to save memory, on a simulated GPU: those that are exact change no byte, and the rest follow the
CPU. The simulator runs the side stream as late as it may, or in reverse order as early, so a missing wait
changes the result."""

import math

from cuda_support import CudaTestCase
from support import main, read_safetensors, weights_file

STEPS = ["--steps", 3, "--lr", 1e-3, "--weight-decay", 0.1, "--clip", 0]
CHECKPOINT, IN_BACKWARD = ["--grad-checkpoint"], ["--step-in-backward"]


def weights(out):
    return read_safetensors(weights_file(out))


class CudaSavingsTest(CudaTestCase):
    def check_no_byte_changes(self, method, alone, together):
        options = [*self.three_layers(), *STEPS, *method]
        expected = weights(self.train_on_gpu(*options))
        runs = [(switches, "forward") for switches in [*alone, together]] + [(together, "reverse")]
        for switches, order in runs:
            with self.subTest(switches, order=order):
                found = weights(self.train_on_gpu(*options, *switches, order=order))
                self.assertEqual([name for name in expected if found[name] != expected[name]], [])

    def test_exact_savings_change_no_byte_of_adam8(self):
        alone = [CHECKPOINT, IN_BACKWARD, ["--offload", "optimizer"], ["--offload", "activations"]]
        together = [*CHECKPOINT, *IN_BACKWARD, "--offload", "optimizer,activations"]
        self.check_no_byte_changes(["--method", "adam8", "--dropout", 0.1], alone, together)

    def test_exact_savings_change_no_byte_of_qlora(self):
        together = [*CHECKPOINT, "--offload", "optimizer,activations,embeddings"]
        method = ["--method", "qlora", "--lora-dropout", 0.1, "--grad-accum", 2]
        self.check_no_byte_changes(method, [["--offload", "embeddings"]], together)

    def check_follows_cpu(self, *method, gpu):
        """The weights' changes are compared too, since a few steps move the loss too little to tell."""
        options = [*self.three_layers(), *STEPS, *method]
        on_gpu = self.train_on_gpu(*options, card=gpu)
        on_cpu = self.train_on_cpu(*options)
        start = self.train_on_cpu(*options, "--steps", 1, "--warmup-steps", 1)  # at a rate of 0
        self.assert_same_steps(on_gpu, on_cpu, 0.02)
        found, expected, before = (
            [value for tensor in weights(out).values() for value in tensor.values()]
            for out in (on_gpu, on_cpu, start)
        )
        self.assertLess(math.dist(found, expected), 0.2 * math.dist(before, expected))

    def test_methods_follow_the_cpu(self):
        methods = [
            ("sm_89", "--method adam8 --precision bf16"),
            ("sm_75", "--method adam8 --precision fp16"),
            ("sm_89", "--method mixed --optimizer sgd --grad-precision fp32 --lr 0.1"),
            ("sm_89", "--method mixed --optimizer adafactor --step-in-backward --lr 0.05"),
            ("sm_89", "--method qlora --precision bf16"),
            ("sm_75", "--method lora --base-bits 8 --precision fp16"),
        ]
        for gpu, method in methods:
            with self.subTest(method, card=gpu):
                self.check_follows_cpu(*method.split(), gpu=gpu)


if __name__ == "__main__":
    main()
