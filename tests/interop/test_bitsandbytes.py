"""Folders that transformers saves in bitsandbytes' NF4 give its loss, and their adapters load in PEFT."""

import bitsandbytes
import peft
import safetensors.torch
import torch
import transformers
from judges import InteropTestCase, loss_of
from support import PARITY, update_json

IDS = [1, 40, 7, 23, 55, 9, 12, 31, 8, 44, 2]
SIZES = {"hidden_size": 96, "intermediate_size": 200, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 67, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.1}
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


class BitsAndBytesTest(InteropTestCase):
    def setUp(self):
        super().setUp()
        self.data = self.rows([{"input_ids": IDS}])

    def original(self, config):
        folder = self.new_folder()
        torch.manual_seed(0)
        self.auto_class.from_config(config).save_pretrained(folder)
        return folder

    def quantised(self, original, **settings):
        how, folder = transformers.BitsAndBytesConfig(**NF4 | settings), self.new_folder()
        model = self.auto_class.from_pretrained(original, quantization_config=how, device_map="cpu")
        model.save_pretrained(folder, max_shard_size="50KB")
        return folder

    def load(self, folder):
        return self.auto_class.from_pretrained(folder, device_map="cpu")

    def assert_judged(self, model, folder, *options):
        """With gradients on, bitsandbytes does not take its CPU kernel, which rounds to bf16."""
        model.eval().enable_input_require_grads()
        wanted = loss_of(model, IDS, IDS).item()
        self.assertAlmostEqual(self.loss(folder, self.data, *options), wanted, delta=1e-5)

    def check(self, base):
        """Returns the export of an adapter."""
        self.assert_judged(self.load(base), base)
        adapter, merged = self.new_folder(), self.new_folder()
        options = ["--precision", "fp32", "--steps", 3, "--batch-size", 1, "--lr", 0.003, "--threads", 1]
        self.heft("train", "--model", base, "--data", self.data, "--out", adapter, *options)
        adapted = self.add_adapter(self.load(base), adapter)
        self.assert_judged(adapted, adapter)
        self.heft("export", "--model", adapter, "--out", merged)
        self.assert_judged(adapted, merged)
        return self.load_model(merged)

    def test_layers_of_several_groups_with_a_quantised_head_and_a_skipped_layer(self):
        original = self.original(transformers.LlamaConfig(**TEXT))
        self.check(self.quantised(original, llm_int8_skip_modules=["model.layers.1.mlp.up_proj"]))

    def test_conv1d(self):
        self.check(self.quantised(PARITY / "gpt2/model", bnb_4bit_quant_storage="float32"))

    def test_a_multimodal_model_is_exported_with_its_towers_dequantised(self):
        self.auto_class = transformers.AutoModelForImageTextToText
        vision = SIZES | {"image_size": 8, "patch_size": 2}
        original = self.original(transformers.Mistral3Config(text_config=TEXT, vision_config=vision))
        base = self.quantised(
            original, llm_int8_skip_modules=["lm_head", "model.language_model.layers.0.mlp"]
        )
        towers = [
            model.model.vision_tower.state_dict()
            for model in (self.check(base), self.load(base).dequantize())
        ]
        torch.testing.assert_close(*towers)

    def test_without_double_quantisation(self):
        original = self.original(transformers.LlamaConfig(**TEXT))
        base = self.quantised(original, bnb_4bit_use_double_quant=False)
        self.assert_judged(self.load(base), base, "--base-bits", 16)
        self.assertEqual(self.loss(base, self.data), self.loss(original, self.data, "--base-bits", 4))

    def test_an_adapter_that_peft_made(self):
        base, adapter = self.quantised(PARITY / "llama/model"), self.new_folder()
        adapted = peft.get_peft_model(self.load(base), peft.LoraConfig(init_lora_weights=False))
        adapted.save_pretrained(adapter)
        self.assert_judged(adapted, adapter)

    def test_experts_that_are_quantised_one_by_one_as_transformers_4_did(self):
        base, plain = self.copy_model("qwen3_moe"), self.copy_model("qwen3_moe")
        packed = safetensors.torch.load((base / "model.safetensors").read_bytes())
        widened = dict(packed)
        for name in [name for name in packed if ".experts." in name]:
            packed[name], state = bitsandbytes.functional.quantize_4bit(
                packed[name], quant_type="nf4", compress_statistics=True
            )
            packed |= {f"{name}.{key}": part.clone() for key, part in state.as_dict(packed=True).items()}
            widened[name] = bitsandbytes.functional.dequantize_4bit(packed[name], state)
        safetensors.torch.save_file(packed, base / "model.safetensors")
        safetensors.torch.save_file(widened, plain / "model.safetensors")
        update_json(base / "config.json", {"quantization_config": NF4 | {"quant_method": "bitsandbytes"}})
        for bits in (16, 4):
            losses = [self.loss(model, self.data, "--base-bits", bits) for model in (base, plain)]
            self.assertAlmostEqual(*losses, delta=1e-6)
