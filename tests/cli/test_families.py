"""What SmolLM3 and Granite add to the shared decoder. test_parity.py compares their training with PyTorch."""

import shutil

from support import DATA, FIXTURES, HeftTestCase, main, read_json, read_steps, write_json

# As transformers and PEFT count them: the model, and LoRA of rank 16 on all linear layers.
COUNTS = {
    "qwen3-4b": (4_022_468_096, 33_030_144),
    "qwen3-14b": (14_768_307_200, 64_225_280),
    "qwen3-32b": (32_762_123_264, 134_217_728),
    "smollm3-3b": (3_075_098_624, 30_228_480),
    "granite-3.3-2b": (2_533_539_840, 28_180_480),
    "granite-3.3-8b": (8_170_864_640, 49_479_680),
}
FACTORS = ("embedding_multiplier", "attention_multiplier", "residual_multiplier", "logits_scaling")


class FamiliesTest(HeftTestCase):
    def test_presets_have_the_published_numbers_of_parameters(self):
        for preset, counts in COUNTS.items():
            plan = self.heft_json("plan", "--model", preset)
            self.assertEqual((plan["parameters"], plan["trainable_parameters"]), counts, preset)

    def test_malformed_settings_are_refused_by_name(self):
        for family, key, value in (
            ("smollm3", "no_rope_layers", [1]),
            ("smollm3", "no_rope_layers", "all"),
            ("smollm3", "no_rope_layer_interval", 0),
            ("smollm3", "layer_types", ["full_attention", "chunked_attention"]),
            *(("granite", factor, 0) for factor in FACTORS),
        ):
            with self.subTest(key, value=value):
                self.assert_refused(["plan", "--model", self.copy_model(family, **{key: value})], key)

    def test_absent_factors_are_one(self):
        ones = self.copy_model("granite", **dict.fromkeys(FACTORS, 1))
        self.assertEqual(self.loss(self.copy_model("granite", without=FACTORS)), self.loss(ones))

    def test_a_scaled_mlp_goes_through_chunks_of_tokens(self):
        """An MLP this wide takes 1,024 tokens at a time on the CPU."""
        model = self.copy_model("granite", intermediate_size=2**11, hidden_size=8) / "config.json"
        data = self.rows([{"input_ids": [i % 67 for i in range(length)]} for length in (500, 410, 450)])
        options = ["--from-scratch", "--method", "fp32", "--seq-len", 512, "--steps", 1]
        (chunked,) = read_steps(self.train(model, data, *options, "--batch-size", 3, "--grad-checkpoint"))
        (split,) = read_steps(self.train(model, data, *options, "--batch-size", 1, "--grad-accum", 3))
        for key in ("loss", "grad_norm"):
            self.assert_close(chunked[key], split[key], relative=1e-5, what=key)

    def test_an_adapter_notices_that_a_setting_of_its_base_has_changed(self):
        for family, edits in (
            ("smollm3", [{"no_rope_layers": [0, 1]}, {"sliding_window": 5}]),
            ("granite", [{factor: 2} for factor in FACTORS]),
        ):
            base = self.copy_model(family)
            config = read_json(base / "config.json")
            adapter = self.train(base, DATA, "--method", "lora", "--steps", 1)
            for edit in edits:
                with self.subTest(edit):
                    write_json(base / "config.json", config | edit)
                    self.assert_refused(["eval", "--model", adapter, "--data", DATA], base, "config.json")

    def test_gguf_refuses_layers_without_rope_that_llama_cpp_would_rotate(self):
        model = self.copy_model("smollm3")  # every second layer has none
        shutil.copy(FIXTURES / "tokenizers/qwen2/tokenizer.json", model)
        self.assert_refused(["export", "--model", model, "--out", "m.gguf"], "no_rope_layers", "--format hf")


if __name__ == "__main__":
    main()
