"""Models that transformers saved in bitsandbytes' NF4 (fixtures/make_quantised.py) load as they are."""

import json
import math
import shutil

from support import (
    DATA,
    FIXTURES,
    MODEL,
    PARITY,
    UP,
    HeftTestCase,
    Tensor,
    edit_weights,
    main,
    read_json,
    read_safetensors,
    read_steps,
    read_summary,
    training,
    weights_file,
    write_json,
)

QUANTISED = FIXTURES / "quantised"
BASE, DYNAMIC = QUANTISED / "llama", QUANTISED / "llama-dynamic"
EXPECTED = read_json(QUANTISED / "expected.json")
SETTINGS = read_json(BASE / "config.json")["quantization_config"]
STATE = UP + ".quant_state.bitsandbytes__nf4"
FP32 = ["--precision", "fp32", "--lr", 0.01, "--steps", 2]


class Nf4TestCase(HeftTestCase):
    def changed(self, edit):
        return edit_weights(shutil.copytree(BASE, self.new_folder()), edit)

    def with_tensor(self, name, tensor):
        return self.changed(lambda tensors: tensors | {name: tensor})

    def with_state(self, **members):
        state = json.loads(read_safetensors(weights_file(BASE))[STATE].data) | members
        return self.with_tensor(STATE, as_bytes(json.dumps(state).encode()))

    def configuration(self, **settings):
        config = read_json(BASE / "config.json") | {"quantization_config": SETTINGS | settings}
        return write_json(self.new_folder().with_name("lone.json"), config)

    def exported(self, model):
        out = self.new_folder()
        self.heft("export", "--model", model, "--out", out)
        self.assertNotIn("quantization_config", read_json(out / "config.json"))
        return out


def as_bytes(data):
    return Tensor("U8", [len(data)], data)


class LoadingTest(Nf4TestCase):
    def test_the_loss_is_that_of_the_original_in_4_bits(self):
        for family in ("llama", "gpt2"):
            data, base = PARITY / family / "data.jsonl", QUANTISED / family
            wanted = self.loss(PARITY / family / "model", data, "--base-bits", 4)
            for options in ([], ["--base-bits", 16]):
                self.assert_close(self.loss(base, data, *options), wanted, relative=1e-6)
            adapted = self.loss(base, data, "--adapter", PARITY / family / "adapter")
            self.assert_close(adapted, EXPECTED[family]["4"]["eval_loss"], relative=1e-6)

    def test_codes_and_scales_are_not_quantised_again(self):
        """No code here is the level 1, so quantising the weights would give other scales and codes."""
        base = self.with_tensor(UP, as_bytes(bytes(0x11 * (2 + i % 11) for i in range(44 * 32 // 2))))
        wanted = self.loss(base, DATA, "--base-bits", 16)
        self.assert_close(self.loss(base), wanted, relative=1e-6)
        adapter = self.train(base, DATA, *FP32)
        self.assert_close(self.loss(self.exported(adapter)), self.loss(adapter), relative=1e-6)

    def test_the_loss_is_that_of_transformers_with_or_without_skipped_layers(self):
        for base in (BASE, DYNAMIC):
            self.assert_close(self.loss(base), read_json(base / "loss.json"), relative=1e-6)

    def test_a_plan_needs_only_the_configuration(self):
        def weights(model, *options):
            return self.heft_json("plan", "--model", model, *options)["memory"]["weights"]

        self.assertEqual(weights(self.configuration()), weights(MODEL, "--method", "qlora"))
        sizes = {
            weights(self.configuration(llm_int8_skip_modules=[entry]))
            for entry in ("mlp", r".*\.mlp", "language_model.model.layers.[01].mlp")
        }
        self.assertEqual(len(sizes), 1)
        self.assertTrue(weights(BASE) < sizes.pop() < weights(MODEL))

    def test_an_adapter_of_pefts_that_names_one_runs_in_4_bits(self):
        plan = self.heft_json("plan", "--model", self.copy_adapter(base_model_name_or_path=str(BASE)))
        self.assertEqual((int(plan["options"]["base-bits"]), plan["warnings"]), (4, []))


class TrainingTest(Nf4TestCase):
    def test_the_default_is_qlora(self):
        out = self.train(BASE, DATA, *FP32)
        self.assertEqual(read_summary(out)["options"]["method"], "qlora")
        self.assert_same_steps(out, self.train(MODEL, DATA, *FP32, "--method", "qlora"))

    def test_a_run_resumes(self):
        options = [*FP32, "--schedule", "constant", "--warmup-steps", 0, "--save-every", 1]
        out = self.train(BASE, DATA, *options, "--steps", 1)
        self.heft(*training(BASE, DATA, out), *options, "--resume")
        self.assertEqual(
            read_steps(out)[-1]["loss"], read_steps(self.train(BASE, DATA, *options))[-1]["loss"]
        )

    def test_full_training_and_export_give_a_plain_model(self):
        plain = self.exported(BASE)
        self.assert_close(self.loss(plain), self.loss(BASE), relative=1e-6)
        out = self.train(BASE, DATA, *FP32, "--method", "fp32")
        self.assert_same_steps(out, self.train(plain, DATA, *FP32, "--method", "fp32"))
        self.assertNotIn("quantization_config", read_json(out / "config.json"))


class RefusalTest(Nf4TestCase):
    def assert_not_loaded(self, model, *facts, options=()):
        self.assert_refused(["eval", "--model", model, "--data", DATA, *options], *facts)

    def test_other_formats(self):
        self.assert_not_loaded(self.configuration(bnb_4bit_quant_type="fp4"), "fp4", "16-bit")
        eight = self.configuration(load_in_4bit=False, load_in_8bit=True)
        self.assert_not_loaded(eight, "int8", "16-bit")
        for members in ({"quant_type": "fp4"}, {"blocksize": 128}, {"nested_blocksize": 0}):
            self.assert_not_loaded(self.with_state(**members), UP, "16-bit")
        levels = Tensor.from_values("F32", [16], range(16))
        self.assert_not_loaded(self.with_tensor(UP + ".quant_map", levels), UP + ".quant_map", "levels")

    def test_a_malformed_skip_list(self):
        for value in ("lm_head", [1], ["x"] * 5000):
            self.assert_not_loaded(self.configuration(llm_int8_skip_modules=value), "llm_int8_skip_modules")

    def test_damaged_states(self):
        shapes = [[], [44, -32], [2**40, 2**40], [44, 34], [32, 44], [1] * 9, "x"]
        for members in [{"shape": shape} for shape in shapes] + [
            {"dtype": "int8"},
            {"nested_offset": None},
            {"nested_offset": 1e300},
        ]:
            self.assert_not_loaded(self.with_state(**members), "model.safetensors", UP)
        for text in (b"", b"[]", b"{", b" " * 5000):
            self.assert_not_loaded(self.with_tensor(STATE, as_bytes(text)), STATE, "damaged")

    def test_missing_or_short_parts(self):
        for name in [UP + part for part in ("", ".absmax", ".nested_absmax", ".nested_quant_map")] + [STATE]:
            lacking = self.changed(lambda tensors, name=name: {n: t for n, t in tensors.items() if n != name})
            for model in (lacking, self.with_tensor(name, as_bytes(b"abc"))):
                self.assert_not_loaded(model, "model.safetensors", UP)

    def test_scales_out_of_range(self):
        def scaled(value):
            return self.with_tensor(UP + ".nested_absmax", Tensor.from_values("F32", [1], [value]))

        for bits in (4, 16):
            self.assert_not_loaded(scaled(math.nan), UP, "damaged", options=["--base-bits", bits])
        self.assert_not_loaded(scaled(1e5), UP, "--precision bf16", options=["--precision", "fp16"])


if __name__ == "__main__":
    main()
