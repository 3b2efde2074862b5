"""What Phi-3 and Phi-4 add to the shared decoder. test_parity.py compares their training with PyTorch."""

import math

from support import DATA, PARITY, HeftTestCase, main, read_json, read_steps, write_json
from text_support import read_gguf, write_untrained

# As transformers and PEFT count them: the model, and LoRA of rank 16 on all linear layers.
COUNTS = {
    "phi-3-mini": (3_821_079_552, 25_165_824),
    "phi-4-mini": (3_836_021_760, 23_068_672),
    "phi-4": (14_659_507_200, 55_705_600),
}
ROPE = read_json(PARITY / "phi3/model/config.json")["rope_parameters"]


class Phi3Test(HeftTestCase):
    def test_presets_have_the_published_numbers_of_parameters(self):
        for preset, counts in COUNTS.items():
            plan = self.heft_json("plan", "--model", preset)
            self.assertEqual((plan["parameters"], plan["trainable_parameters"]), counts, preset)

    def test_malformed_rope_is_refused_by_name(self):
        for key, value, fact in (
            ("short_factor", [1, 2], "short_factor"),
            ("long_factor", [1, 0, 2], "long_factor"),
            ("long_factor", None, "long_factor"),
            ("partial_rotary_factor", 0.4, "partial_rotary_factor"),
            ("partial_rotary_factor", 0, "partial_rotary_factor"),
            ("rope_type", "linear", '"linear"'),
        ):
            with self.subTest(key, value=value):
                model = self.copy_model("phi3", rope_parameters=ROPE | {key: value})
                self.assert_refused(["plan", "--model", model], fact)

    def test_other_families_refuse_partial_rope(self):
        model = self.copy_model("llama", partial_rotary_factor=0.5)
        self.assert_refused(["plan", "--model", model], "partial_rotary_factor")

    def first_step(self, model, *options, data=DATA):
        (step,) = read_steps(self.train(model, data, "--method", "fp32", "--steps", 1, *options))
        return step

    def test_as_in_transformers_there_is_dropout_on_the_residuals_but_not_the_embeddings(self):
        plain, dropping = self.copy_model("phi3"), self.copy_model("phi3", resid_pdrop=0.3)
        loss = self.first_step(plain)["loss"]
        self.assertNotEqual(self.first_step(dropping)["loss"], loss)
        self.assertEqual(self.first_step(self.copy_model("phi3", embd_pdrop=0.3))["loss"], loss)
        self.assertEqual(self.loss(dropping), self.loss(plain))

    def test_a_fused_mlp_with_dropout_goes_through_chunks_of_tokens(self):
        """An MLP this wide takes 1,024 tokens at a time on the CPU."""
        model = self.copy_model("phi3", intermediate_size=2**11, resid_pdrop=0.2) / "config.json"
        data = self.rows([{"input_ids": [i % 67 for i in range(length)]} for length in (500, 15, 510)])
        options = [model, "--from-scratch", "--seq-len", 512]
        chunked = self.first_step(*options, "--batch-size", 3, "--grad-checkpoint", data=data)
        split = self.first_step(*options, "--batch-size", 1, "--grad-accum", 3, data=data)
        for key in ("loss", "grad_norm"):
            self.assert_close(chunked[key], split[key], relative=1e-5, what=key)

    def test_an_adapter_notices_that_the_rope_of_its_base_has_changed(self):
        base = self.copy_model("phi3", rope_parameters=ROPE | {"factor": 2})
        config = read_json(base / "config.json")
        adapter = self.train(base, DATA, "--method", "lora", "--steps", 1)
        for edit in ({"long_factor": [1, 2, 3]}, {"short_factor": [1, 2, 3]}, {"attention_factor": 2}):
            with self.subTest(edit):
                write_json(
                    base / "config.json", config | {"rope_parameters": config["rope_parameters"] | edit}
                )
                self.assert_refused(["eval", "--model", adapter, "--data", DATA], base, "config.json")

    def exporting(self, tokenizer, **members):
        untrained = write_untrained(self.new_folder(), "phi3", tokenizer, **members)
        model = self.train(untrained, DATA, "--from-scratch", "--steps", 1, "--seq-len", 32)
        return ["export", "--model", model, "--out", "model.gguf", "--overwrite"]

    def test_gguf_has_both_sets_of_factors_and_names_the_tokenizer(self):
        for tokenizer, name in (("phi-4", "smaug-bpe"), ("phi-4-mini", "gpt-4o")):
            self.heft(*self.exporting(tokenizer))
            entries, tensors = read_gguf(self.scratch / "model.gguf")
            self.assertEqual(entries["tokenizer.ggml.pre"], name)
        self.assertEqual(entries["phi3.rope.dimension_count"], 6)
        self.assertEqual(entries["phi3.rope.scaling.original_context_length"], 17)
        magnitude = math.sqrt(1 + math.log(128 / 17) / math.log(17))
        self.assertAlmostEqual(entries["phi3.rope.scaling.attn_factor"], magnitude, places=6)
        for kind in ("short", "long"):
            factors = tensors[f"rope_factors_{kind}.weight"].values()
            self.assertEqual([round(factor, 5) for factor in factors], ROPE[f"{kind}_factor"])

    def test_gguf_refuses_heads_that_do_not_fill_the_width(self):
        self.assert_refused(
            self.exporting("qwen2", head_dim=16, rope_parameters=None), "head_dim", "--format hf"
        )


if __name__ == "__main__":
    main()
