"""What a GGUF file tells llama.cpp of RoPE and of added tokens."""

import math

from support import DATA, HeftTestCase, main, read_json, write_json
from text_support import read_gguf, write_untrained

CONTROL, USER_DEFINED = 3, 4
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}


class GgufSettingsTest(HeftTestCase):
    def exporting(self, untrained):
        model = self.train(untrained, DATA, "--from-scratch", "--steps", 1, "--seq-len", 32)
        return ["export", "--model", model, "--out", "model.gguf", "--overwrite"]

    def gguf(self, untrained):
        self.heft(*self.exporting(untrained))
        return read_gguf(self.scratch / "model.gguf")

    def with_rope(self, family, **rope):
        return write_untrained(self.new_folder(), family, "qwen2", rope_parameters=YARN | rope)

    def test_yarn(self):
        entries, _ = self.gguf(self.with_rope("qwen2", attention_factor=1.5))
        scaling = {key.rpartition(".")[2]: value for key, value in entries.items() if ".scaling." in key}
        self.assertAlmostEqual(scaling.pop("attn_factor"), 1.5 / (1 + 0.1 * math.log(4)), places=6)
        self.assertEqual(scaling, {"type": "yarn", "factor": 4, "original_context_length": 32})

    def test_qwen3_has_the_magnitude_in_its_query_norm(self):
        entries, tensors = self.gguf(self.with_rope("qwen3", attention_factor=1.5))
        self.assertAlmostEqual(
            entries["qwen3.rope.scaling.attn_factor"], 1 / (1 + 0.1 * math.log(4)), places=6
        )
        for name, wanted in (("q", 1.5**2), ("k", 1)):  # a norm starts at 1, and one step hardly moves it
            self.assertAlmostEqual(tensors[f"blk.1.attn_{name}_norm.weight"].values()[0], wanted, delta=0.02)

    def test_yarn_with_its_own_ramp_is_a_table_or_is_refused(self):
        entries, tensors = self.gguf(self.with_rope("llama", beta_fast=2))
        self.assertNotIn("llama.rope.scaling.type", entries)
        self.assertAlmostEqual(entries["llama.rope.scaling.attn_factor"], 1 + 0.1 * math.log(4), places=6)
        self.assertEqual(tensors["rope_freqs.weight"].values(), [1, 4, 4, 4])
        self.assert_refused(self.exporting(self.with_rope("qwen3", beta_fast=2)), "beta_fast", "--format hf")

    def test_tokens_that_look_special_are_control_tokens(self):
        wanted = {"<|fim_pad|>": CONTROL, "<\uff5cUser\uff5c>": CONTROL, "<tool_call>": USER_DEFINED}
        untrained = write_untrained(self.new_folder(), "qwen3", "qwen2")
        description = read_json(untrained / "tokenizer.json")
        last = description["added_tokens"][-1]
        for step, text in enumerate(wanted, 1):
            description["added_tokens"].append(
                last | {"id": last["id"] + step, "content": text, "special": False}
            )
        write_json(untrained / "tokenizer.json", description)
        entries, _ = self.gguf(untrained)
        types = dict(zip(entries["tokenizer.ggml.tokens"], entries["tokenizer.ggml.token_type"], strict=True))
        self.assertEqual({text: types[text] for text in wanted}, wanted)


if __name__ == "__main__":
    main()
