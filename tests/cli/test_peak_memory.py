"""The real program's peak memory, by the operating system's figure, with its evaluation and its save."""

from parity_support import BERT
from support import (
    EXIT_DOES_NOT_FIT,
    FIXTURES,
    MIB,
    HeftTestCase,
    main,
    measures_memory,
    read_json,
    training,
    write_json,
)

LORA = ["--method", "lora"]
WORK = ["--from-scratch", "--batch-size", 2, "--seq-len", 256, "--steps", 1, "--threads", 2]


@measures_memory
class PeakMemoryTest(HeftTestCase):
    def peak_of(self, arguments, status=0):
        """Through `time`, since a child of Python starts with Python's own peak."""
        self.heft(*arguments, status=status, wrapper=["/usr/bin/time", "-f", "%M", "-o", "peak"])
        return int((self.scratch / "peak").read_text().split()[-1]) * 1024

    def check_peak(self, method, limit):
        data = self.rows([{"input_ids": list(range(first, first + 256))} for first in (100, 40000)])
        arguments = [*training("smollm2-135m", data, "out"), *WORK, "--method", method, "--eval-data", data]
        plan = self.heft_json("plan", *arguments[1:])
        if not plan["fits"]:
            self.skipTest("too little memory is free")
        peak, planned = self.peak_of(arguments), plan["memory"]["planned"]
        print(f"planned {planned / MIB:.1f} MiB, peak {peak / MIB:.1f} MiB", flush=True)
        self.assertAlmostEqual(peak, planned, delta=48 * MIB)
        self.assertLess(peak, limit)
        memory = read_json(self.scratch / "out/summary.json")["memory"]
        self.assertEqual(memory["planned"], planned)
        self.assertAlmostEqual(memory["measured"], peak, delta=2 * MIB)

    def test_fp32(self):
        self.check_peak("fp32", 2520 * MIB)

    def test_lora(self):
        self.check_peak("lora", 620 * MIB)

    def assert_within_prediction(self, arguments, closeness):
        """The run keeps to a --memory of just its prediction, reports its whole peak, and is refused less."""
        predicted = self.heft_json("plan", *arguments[1:])["memory"]["predicted"]
        self.heft(*arguments, "--memory", predicted - 1, status=EXIT_DOES_NOT_FIT)
        peak = self.peak_of([*arguments, "--memory", predicted, "--overwrite"])
        self.assertTrue(closeness * predicted < peak <= predicted, f"{peak} of {predicted}")
        measured = read_json(self.scratch / "out/summary.json")["memory"]["measured"]
        self.assertAlmostEqual(measured, peak, delta=2 * MIB)

    def test_examples_of_very_mixed_lengths(self):
        data = self.rows({"input_ids": [7] * length} for length in (5, 9, 14, 160, 6, 30, 8, 11))
        self.assert_within_prediction([*training("smollm2-135m", data, "out"), "--from-scratch", *LORA], 0.95)

    def test_a_tokenizer_that_is_larger_than_the_run(self):
        model = self.copy_model("llama", vocab_size=1000)
        tokenizer = read_json(FIXTURES / "tokenizers/gpt2/tokenizer.json")
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        vocabulary |= {f"unused{number}": number for number in range(1000, 400_000)}
        write_json(model / "tokenizer.json", tokenizer)
        arguments = [*training(model, self.rows([{"text": "a heron"}]), "out"), "--from-scratch"]
        self.assert_within_prediction(arguments, 0.75)
        refused = self.peak_of([*arguments, "--memory", 40 * MIB], status=EXIT_DOES_NOT_FIT)
        self.assertLess(refused, 40 * MIB)

    def test_many_classes(self):
        rows = [{"input_ids": [2, 3 + i % 20, 3], "label": f"class {i % 20_000}"} for i in range(60_000)]
        arguments = [*training(BERT, self.rows(rows), "out"), "--steps", 3, "--batch-size", 4]
        arguments += ["--eval-every", 1]  # so that the best step's scores are held beside a later one's
        self.assert_within_prediction([*arguments, "--eval-data", self.rows(rows[:50])], 0.6)


if __name__ == "__main__":
    main()
