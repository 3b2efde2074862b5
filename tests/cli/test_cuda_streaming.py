"""Streamed weights on a simulated GPU: the bytes that are allocated and copied, and the streams' order."""

from cuda_support import TO_DEVICE, TO_HOST, CudaTestCase, copied_aside, total
from support import DATA, FIXTURES, main, read_safetensors, weights_file

STEPS = ["--steps", 2, "--lr", 1e-3, "--clip", 0]
STREAM = ["--grad-checkpoint", "--offload", "weights,activations,optimizer"]
ON_DISK = ["--offload-dir", "offloaded"]
WORDS = 1000  # which make a head of several pieces


class CudaStreamingTest(CudaTestCase):
    def check(self, *options):
        """Streams from RAM and from a file, in both orders. Returns the one result that they all give."""
        results = []
        for tier in ([], ON_DISK):
            for order in ("forward", "reverse"):
                out, events, memory = self.traced(*options, *STEPS, *STREAM, *tier, order=order)
                self.assertEqual(total(events, "allocate"), memory["planned"])
                self.assertEqual(total(events, "pin"), memory["host"])
                ways = {(event[0], event[2]) for event in events if event[0] in ("upload", "download")}
                self.assertLessEqual({("upload", TO_DEVICE), ("download", TO_HOST)}, ways)
                self.assertFalse({("upload", TO_HOST), ("download", TO_DEVICE)} & ways)
                if not tier:
                    self.check_steps_only_queue(events, steps=2)
                results.append(weights_file(out).read_bytes())
        self.assertEqual(len(set(results)), 1)
        return out

    def check_no_byte_changes(self, *options):
        plain, streamed = self.train_on_gpu(*options, *STEPS), self.check(*options)
        self.assertEqual(read_safetensors(weights_file(streamed)), read_safetensors(weights_file(plain)))

    def test_a_base_in_nf4(self):
        self.check_no_byte_changes("--model", FIXTURES / "quantised/llama", "--data", DATA, "--batch-size", 1)

    def test_trained_weights(self):
        self.check_no_byte_changes(*self.three_layers(), "--method", "adam8", "--grad-accum", 2)

    def test_adafactor_in_backward(self):
        self.check_no_byte_changes(*self.three_layers(), "--optimizer", "adafactor", "--step-in-backward")

    def test_a_trained_head_in_pieces(self):
        options = [*self.three_layers(vocab_size=WORDS), "--method", "fp32", "--step-in-backward"]
        self.assert_same_steps(self.check(*options), self.train_on_gpu(*options, *STEPS))

    def test_a_head_crosses_twice_and_the_embeddings_never(self):
        def arriving(words, tied):
            model = self.three_layers(vocab_size=words, tie_word_embeddings=tied, num_hidden_layers=1)
            options = [*model, "--method", "lora", "--offload", "weights", "--grad-accum", 2]
            return copied_aside(self.trace(*options, steps=1)[0])[0]

        more_bytes = 512 * 64 * 2
        for tied in (True, False):
            self.assertEqual(arriving(WORDS + 512, tied) - arriving(WORDS, tied), 2 * 2 * more_bytes)


if __name__ == "__main__":
    main()
