"""Model folders as they come: every spelling gives the same loss, and damage is named."""

import shutil

from support import (
    DATA,
    MODEL,
    PARITY,
    HeftTestCase,
    converted,
    edit_weights,
    main,
    read_json,
    read_safetensors,
    training,
)

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 1000\n"


def renamed(old, new):
    return lambda tensors: {name.replace(old, new, 1): tensor for name, tensor in tensors.items()}


class ModelFilesTest(HeftTestCase):
    def assert_loss_of(self, family, model):
        wanted = read_json(PARITY / family / "expected.json")["full"]["eval_loss"]
        self.assert_close(self.loss(model, PARITY / family / "data.jsonl"), wanted, relative=1e-6)

    def assert_model_refused(self, model, *facts):
        self.assert_refused(training(model, DATA, "out"), *facts)
        self.assertFalse((self.scratch / "out").exists())

    def test_rope_in_the_layout_of_transformers_4(self):
        for family, type_key in (("llama", "rope_type"), ("llama2", "type"), ("qwen2", None)):
            with self.subTest(family):
                rope = read_json(PARITY / family / "model/config.json")["rope_parameters"]
                theta, kind = rope.pop("rope_theta"), rope.pop("rope_type")
                members = {"rope_theta": theta, "rope_scaling": rope | {type_key: kind} if type_key else None}
                model = self.copy_model(
                    family, ["rope_parameters", "dtype"], torch_dtype="float32", **members
                )
                self.assert_loss_of(family, model)

    def test_an_unknown_rope_type_is_refused_by_name(self):
        rope = {"rope_type": "longrope", "factor": 4.0}
        self.assert_model_refused(self.copy_model("qwen2", rope_parameters=rope), '"longrope"')
        self.assert_model_refused(
            self.copy_model("qwen2", ["rope_parameters"], rope_scaling=rope), '"longrope"'
        )

    def test_settings_give_the_losses_of_transformers(self):
        for case in read_json(PARITY / "variants.json"):
            with self.subTest(case["members"]):
                model = self.copy_model(case["family"], **case["members"])
                loss = self.loss(model, PARITY / case["family"] / "data.jsonl")
                self.assert_close(loss, case["eval_loss"], relative=1e-6)

    def test_weights_that_the_configuration_names(self):
        for family, usual, other in (
            ("llama", "model.safetensors", "other.safetensors"),
            ("llama2", "model.safetensors.index.json", "other.safetensors.index.json"),
        ):
            model = self.copy_model(family, transformers_weights=other)
            (model / usual).rename(model / other)
            shutil.copy(PARITY / "gpt2/model/model.safetensors", model)
            self.assert_loss_of(family, model)
            self.assert_loss_of(family, self.train(model, DATA, "--method", "fp32", "--lr", 0))
        self.assert_model_refused(
            self.copy_model("llama", transformers_weights="w.bin"), "transformers_weights"
        )

    def test_code_of_the_models_own_gets_a_warning(self):
        model = self.copy_model("llama", auto_map={"AutoModelForCausalLM": "own.Model"})
        (warning,) = self.heft_json("plan", "--model", model)["warnings"]
        self.assertIn("auto_map", warning)

    def test_encoders_that_cannot_be_built(self):
        for family, key, value in (("bert", "is_causal", True), ("vit", "head_dim", 3)):
            self.assert_refused(["plan", "--model", self.copy_model(family, **{key: value})], key)

    def test_head_dim_is_read(self):
        self.assert_loss_of("qwen3", self.copy_model("qwen3"))
        self.assert_loss_of("llama", self.copy_model("llama", ["head_dim"]))
        self.assert_model_refused(self.copy_model("qwen3", head_dim=8), "q_proj", "[48, 32]", "[32, 32]")

    def test_a_window_that_is_switched_off_is_not_applied(self):
        off = self.copy_model("qwen2", ["layer_types"], use_sliding_window=False)
        self.assertEqual(self.loss(off), self.loss(self.copy_model("qwen2", sliding_window=1000)))
        self.assertNotEqual(self.loss(off), self.loss(self.copy_model("qwen2")))
        self.assert_loss_of("qwen2", self.copy_model("qwen2", ["layer_types"]))

    def test_names_without_their_prefix(self):
        for family, prefix in (("gpt2", "transformer."), ("llama", "model.")):
            self.assert_loss_of(family, edit_weights(self.copy_model(family), renamed(prefix, "")))

    def test_a_tied_table_under_either_name_or_both(self):
        table = "model.embed_tokens.weight"
        self.assertNotIn("lm_head.weight", read_safetensors(MODEL / "model.safetensors"))
        for edit in (renamed(table, "lm_head.weight"), lambda old: old | {"lm_head.weight": old[table]}):
            self.assert_loss_of("llama", edit_weights(self.copy_model("llama"), edit))

    def test_a_head_that_differs_from_the_table_it_is_tied_to_is_refused(self):
        model = self.copy_model("mistral", tie_word_embeddings=True)
        self.assert_model_refused(model, "lm_head.weight", '"tie_word_embeddings"')

    def test_16_bit_files_are_widened_exactly(self):
        for dtype in ("F16", "BF16"):
            for family in ("llama", "gpt2"):
                with self.subTest(dtype=dtype, family=family):
                    model = edit_weights(self.copy_model(family), converted(dtype))
                    narrow = self.loss(model)
                    self.assertEqual(self.loss(edit_weights(model, converted("F32"))), narrow)

    def test_a_saved_model_has_the_names_layout_and_values_that_were_read(self):
        for family in ("qwen2", "gpt2"):
            model = PARITY / family / "model"
            out = self.train(model, DATA, "--method", "fp32", "--lr", 0)
            self.assertEqual(*(read_safetensors(folder / "model.safetensors") for folder in (out, model)))

    def test_a_missing_tensor_is_never_made_up(self):
        for name in ("lm_head.weight", "model.layers.1.self_attn.k_proj.bias"):
            model = edit_weights(self.copy_model("qwen2"), renamed(name, "other"))
            self.assert_model_refused(model, name, "missing")

    def test_a_missing_shard(self):
        model, shard = self.copy_model("llama2"), "model-00002-of-00003.safetensors"
        (model / shard).unlink()
        self.assert_model_refused(model, shard, "missing")

    def test_weights_that_are_cut_short_a_pointer_or_a_pickle(self):
        model = self.copy_model("llama")
        weights = model / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-100])
        self.assert_model_refused(model, weights, "truncated")
        weights.write_text(LFS_POINTER)
        self.assert_model_refused(model, weights, "Git LFS")
        weights.rename(model / "pytorch_model.bin")
        self.assert_model_refused(model, "pickle", "pytorch_model.bin")

    def test_configurations_that_cannot_be_built(self):
        for members, fact in (
            ({"model_type": "mamba"}, '"mamba"'),
            ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
            ({"quantization_config": {"quant_method": "awq"}}, '"awq"'),
            ({"is_causal": False}, '"is_causal"'),
            ({"configuration_files": ["config.4.0.0.json"]}, '"configuration_files"'),
            ({"rope_scaling": {"type": "linear", "factor": 2}}, '"rope_theta"'),
            ({"hidden_act": "mish"}, '"mish"'),
            ({"hidden_size": None}, ('"hidden_size"', "missing")),
            ({"num_key_value_heads": 3}, '"num_key_value_heads"'),
            ({"eos_token_id": [2, 2.5]}, '"eos_token_id"'),
        ):
            with self.subTest(fact):
                self.assert_model_refused(self.copy_model("llama", **members), "config.json", fact)

    def test_a_preset_has_no_weights(self):
        self.assert_model_refused("tiny", "--from-scratch")
        self.assert_model_refused("llama-3.1-8", "mean llama-3.1-8b")


if __name__ == "__main__":
    main()
