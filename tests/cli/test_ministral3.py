"""What Ministral 3 adds to the shared decoder. test_parity.py compares its training with PyTorch."""

import math

from support import DATA, PARITY, HeftTestCase, main, read_json, write_json
from text_support import read_gguf, write_untrained

# As transformers and PEFT count them: the text model, and LoRA of rank 16 on all its linear layers.
COUNTS = {
    "ministral-3-3b": (3_429_006_336, 24_707_072),
    "ministral-3-8b": (8_489_553_920, 44_564_480),
    "ministral-3-14b": (13_506_073_600, 60_948_480),
}
ROPE = read_json(PARITY / "ministral3/model/config.json")["rope_parameters"]
BETA, PERIOD = "llama_4_scaling_beta", "original_max_position_embeddings"


class Ministral3Test(HeftTestCase):
    def test_presets_have_the_published_numbers_of_parameters(self):
        for preset, counts in COUNTS.items():
            plan = self.heft_json("plan", "--model", preset)
            self.assertEqual((plan["parameters"], plan["trainable_parameters"]), counts, preset)

    def test_a_malformed_scale_is_refused_by_name(self):
        for edit, key in (
            ({BETA: None}, BETA),
            ({BETA: -1}, BETA),
            ({PERIOD: 0}, PERIOD),
            ({PERIOD: None, "rope_type": "default"}, PERIOD),
        ):
            with self.subTest(edit):
                model = self.copy_model("ministral3", rope_parameters=ROPE | edit)
                self.assert_refused(["plan", "--model", model], key)

    def test_an_adapter_notices_that_the_scale_of_its_base_has_changed(self):
        rope = ROPE | {"rope_type": "default"}  # so that the period changes nothing else
        base = self.copy_model("ministral3", rope_parameters=rope)
        config = read_json(base / "config.json")
        adapter = self.train(base, DATA, "--method", "lora", "--steps", 1)
        for edit in ({BETA: 0.2}, {PERIOD: 9}):
            with self.subTest(edit):
                write_json(base / "config.json", config | {"rope_parameters": rope | edit})
                self.assert_refused(["eval", "--model", adapter, "--data", DATA], base, "config.json")

    def test_gguf_has_the_scale_with_or_without_yarn(self):
        for kind, magnitude in (("yarn", 1 / (1 + 0.1 * math.log(16))), ("default", 1)):
            rope = ROPE | {"rope_type": kind}
            untrained = write_untrained(self.new_folder(), "ministral3", "llama3", rope_parameters=rope)
            model = self.train(untrained, DATA, "--from-scratch", "--steps", 1, "--seq-len", 32)
            self.heft("export", "--model", model, "--out", "model.gguf", "--overwrite")
            entries, _ = read_gguf(self.scratch / "model.gguf")
            self.assertAlmostEqual(entries["mistral3.attention.temperature_scale"], ROPE[BETA], places=6)
            self.assertEqual(entries["mistral3.rope.scaling.original_context_length"], ROPE[PERIOD])
            self.assertAlmostEqual(entries.get("mistral3.rope.scaling.attn_factor", 1), magnitude, places=6)


if __name__ == "__main__":
    main()
