"""What the simulator's runtime sees of a run: its allocations, its waits and its matmuls."""

import itertools
import math
import mmap

from cuda_support import TRACED_STEPS, CudaTestCase, copied_aside, parity_inputs, total
from support import PARITY, main, read_json, write_json, write_jsonl


class CudaTraceTest(CudaTestCase):
    def test_exactly_the_planned_bytes_are_allocated(self):
        for method in ("fp32", "mixed", "lora"):
            with self.subTest(method):
                events, memory = self.trace(*parity_inputs("qwen2"), "--method", method, "--eval-split", 0.2)
                self.assertEqual(total(events, "allocate"), memory["planned"])

    def test_a_step_neither_allocates_nor_waits(self):
        for method, gpu in itertools.product(("mixed", "lora"), ("sm_75", "sm_89")):
            with self.subTest(method, card=gpu):
                options = [*parity_inputs("gpt2"), "--method", method, "--grad-accum", 2]
                self.check_steps_only_queue(self.trace(*options, card=gpu)[0])

    def trace_offloaded(self, options):
        """Checks what any such run must do. Returns the bytes that a step copies out, and the ledger."""
        events, memory = self.trace(*self.three_layers(), *options.split())
        self.check_steps_only_queue(events)
        self.assertEqual(total(events, "allocate"), memory["planned"])
        self.assertEqual(total(events, "pin"), memory["host"])
        self.assertIn(memory["measured_regions"]["host"] - memory["host"], range(2 * mmap.PAGESIZE))
        arrived, left = copied_aside(events)
        self.assertEqual(arrived, left)
        return left / TRACED_STEPS, memory

    def test_offloaded_tensors_cross_once_each_way_on_a_stream_for_each(self):
        for options in (
            "--method mixed --offload optimizer",
            "--method adam8 --offload optimizer,activations --grad-checkpoint --step-in-backward",
        ):
            with self.subTest(options):
                copied, memory = self.trace_offloaded(options)
                self.assertLessEqual(copied, memory["host"])
                self.assertGreater(copied, 0.9 * memory["host"])  # the rest is alignment, and short rows

    def test_an_offloaded_table_is_read_in_place(self):
        copied, memory = self.trace_offloaded("--method qlora --offload embeddings")
        self.assertEqual(copied, 0)
        self.assertGreater(memory["host"], 0)

    def test_quantised_weights_and_fp32_gradients_stay_on_tensor_cores(self):
        for method in ("qlora", "mixed"):
            with self.subTest(method):
                model = self.three_layers(intermediate_size=128, vocab_size=72)
                events, _ = self.trace(*model, "--method", method, "--grad-precision", "fp32")
                self.assertEqual({tuple(e[4:]) for e in events if e[0] == "product"}, {("bf16", "aligned")})
                self.assertNotIn("plain_product", " ".join(e[1] for e in events if e[0] == "launch"))

    def test_an_odd_vocabulary_stays_on_tensor_cores(self):
        words = 5003
        config = read_json(PARITY / "gpt2/model/config.json") | {"vocab_size": words}
        model = write_json(self.scratch / "config.json", config)
        data = write_jsonl(self.scratch / "data.jsonl", [{"input_ids": list(range(words - 38, words))}])
        options = ["--model", model, "--from-scratch", "--data", data, "--batch-size", 1]
        for gpu, precision in (("sm_75", "fp16"), ("sm_89", "bf16")):
            with self.subTest(gpu):
                events, _ = self.trace(*options, card=gpu)
                matmuls = [(list(map(int, e[1:4])), e[4:]) for e in events if e[0] == "product"]
                of_head = [kind for sizes, kind in matmuls if max(sizes) > words - 8]
                self.assertEqual({tuple(kind) for kind in of_head}, {(precision, "aligned")})
                self.assertLessEqual(len(of_head), 3 * TRACED_STEPS)
                slow = sum(math.prod(sizes) for sizes, kind in matmuls if kind != [precision, "aligned"])
                self.assertLess(slow, 0.01 * sum(math.prod(sizes) for sizes, _ in matmuls))


if __name__ == "__main__":
    main()
