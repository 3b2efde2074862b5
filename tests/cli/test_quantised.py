"""A base in 4 or 8 bits computes what PEFT does on the dequantised weights (fixtures/make_quantised.py)."""

import math

from support import (
    DATA,
    FIXTURES,
    MODEL,
    UP,
    HeftTestCase,
    fill_rows,
    main,
    read_json,
    read_steps,
    read_summary,
    training,
)
from test_parity import FIVE_STEPS, FP32_TOLERANCES, HALF_TOLERANCES, inputs

EXPECTED = read_json(FIXTURES / "quantised/expected.json")
OPTIONS = {4: ["--method", "qlora"], 8: ["--base-bits", 8]}
CASES = [(family, bits) for family in ("llama", "gpt2") for bits in OPTIONS]


class QuantisedParityTest(HeftTestCase):
    def check_training(self, precision, tolerances):
        for family, bits in CASES:
            with self.subTest(family=family, bits=bits):
                out = self.new_folder()
                options = [*FIVE_STEPS, *OPTIONS[bits], "--precision", precision, "--threads", 1]
                self.heft("train", *inputs(family, "lora"), *options, "--out", out)
                for key, tolerance in tolerances.items():
                    for step, value in zip(read_steps(out), EXPECTED[family][str(bits)][key], strict=True):
                        self.assert_close(step[key], value, relative=tolerance, what=key)

    def test_training_in_fp32(self):
        self.check_training("fp32", FP32_TOLERANCES)

    def test_training_in_bf16(self):
        self.check_training("bf16", HALF_TOLERANCES)

    def test_evaluation(self):
        for family, bits in CASES:
            options = ["--base-bits", bits, "--precision", "fp32", "--threads", 1]
            loss = self.heft_json("eval", *inputs(family, "lora"), *options)["loss"]
            self.assert_close(loss, EXPECTED[family][str(bits)]["eval_loss"], relative=1e-6)


class InheritedBitsTest(HeftTestCase):
    def planned_bits(self, *arguments):
        return int(self.heft_json("plan", *arguments)["options"]["base-bits"])

    def test_evaluation_and_further_training_inherit_the_bits(self):
        for bits, options in OPTIONS.items():
            out = self.train(MODEL, DATA, *options, "--precision", "fp32", "--eval-data", DATA)
            trained = read_summary(out)["eval_loss"]
            self.assert_close(self.loss(out), trained, relative=1e-6)
            self.assertEqual(self.loss(MODEL, DATA, "--adapter", out), self.loss(out))
            self.assertNotEqual(self.loss(out, DATA, "--base-bits", 16), self.loss(out))
            self.assertEqual(self.planned_bits("--model", self.train(out, DATA, "--steps", 1)), bits)

    def test_other_bits_are_noted_and_recorded(self):
        out, further = self.train(MODEL, DATA, *OPTIONS[4], "--steps", 1), self.new_folder()
        run = self.heft(*training(out, DATA, further), "--base-bits", 16, "--steps", 1)
        self.assert_says(run.stderr, ("base", "4 bits"))
        self.assertEqual(self.planned_bits("--model", further), 16)

    def test_generation_inherits_the_bits(self):
        text = self.rows([{"text": "a rose is a rose"}])
        untrained = self.copy_model("llama", vocab_size=260, initializer_range=0.3) / "config.json"
        base = self.train(untrained, text, "--from-scratch", "--steps", 1)
        out = self.train(base, text, *OPTIONS[4], "--steps", 1)
        greedy = ["--prompt", "a", "--raw", "--temperature", 0, "--max-tokens", 24, "--threads", 1]
        inherited, four, sixteen = (
            self.heft_json("generate", "--model", out, *greedy, *options)["token_ids"]
            for options in ([], ["--base-bits", 4], ["--base-bits", 16])
        )
        self.assertEqual(inherited, four)
        self.assertNotEqual(inherited, sixteen)

    def test_unknown_bits_are_refused(self):
        out = self.train(MODEL, DATA, *OPTIONS[4], "--steps", 1)
        path = out / "adapter_model.safetensors"
        path.write_bytes(path.read_bytes().replace(b'"heft_base_bits":"4"', b'"heft_base_bits":"3"'))
        self.assert_refused(["plan", "--model", out], path, (16, 8, 4))


class BadWeightsTest(HeftTestCase):
    def test_weights_that_are_not_finite_are_refused_by_name(self):
        for value in (math.nan, -math.inf):
            model = fill_rows(self.copy_model("llama"), UP, {43}, value)
            for options in OPTIONS.values():
                arguments = [*training(model, DATA, self.new_folder()), *options]
                self.assert_refused(arguments, "model.safetensors", UP, "quanti")

    def test_weights_that_would_expand_beyond_fp16_are_refused_by_name(self):
        model = fill_rows(self.copy_model("llama"), UP, {7}, 70000)
        arguments = [*training(model, DATA, "out"), *OPTIONS[4], "--precision", "fp16"]
        self.assert_refused(arguments, UP, "--precision bf16")

    def test_models_that_are_quantised_otherwise_are_refused_with_the_remedy(self):
        for tool in ("bitsandbytes", "gptq", "awq"):
            model = self.copy_model("llama", quantization_config={"quant_method": tool})
            self.assert_refused(training(model, DATA, "out"), tool, "16-bit", "--base-bits")

    def test_a_damaged_table_is_named_when_it_is_offloaded(self):
        table = "model.embed_tokens.weight"
        model = fill_rows(self.copy_model("qwen2"), table, {5}, math.nan)
        arguments = training(model, self.rows([{"input_ids": [5, 6, 7]}]), "out")
        self.assert_refused(
            [*arguments, *OPTIONS[4], "--offload", "embeddings,activations", "--grad-checkpoint"], table
        )


if __name__ == "__main__":
    main()
