"""Adapters that change the embeddings or the head, both ways through PEFT, on tiny models."""

import unittest

import peft
import torch
from judges import LOSS_TOLERANCE, InteropTestCase, loss_of
from support import PARITY, read_steps, update_json

IDS = [1, 5, 9, 60, 5, 33, 2, 7, 9]
BOTH = ["embed_tokens", "lm_head"]
KINDS = {  # LoraConfig's arguments, and the rows by which the vocabulary grows
    "whole embeddings": ({"modules_to_save": ["embed_tokens"]}, 0),
    "whole head": ({"modules_to_save": ["lm_head"]}, 0),
    "both whole, grown": ({"modules_to_save": BOTH}, 2),
    "whole embeddings, grown": ({"modules_to_save": ["embed_tokens"]}, 2),
    "whole head, grown": ({"modules_to_save": ["lm_head"]}, 2),
    "tied again": ({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, 0),
    "grown": ({}, 2),
    "embedding LoRA": ({"target_modules": ["v_proj", "embed_tokens"]}, 0),
    "LoRA on both, grown": ({"target_modules": BOTH}, 2),
    "rows": ({"trainable_token_indices": [9, 2]}, 0),
    "rows, grown": ({"trainable_token_indices": [9, 68]}, 2),
    "rows of each": ({"trainable_token_indices": {"embed_tokens": [9], "lm_head": [2, 5]}}, 0),
    "rows of the head": ({"trainable_token_indices": {"lm_head": [2, 5]}}, 0),
    "one layer": ({"layers_to_transform": [1]}, 0),
}


class AdapterTest(InteropTestCase):
    def setUp(self):
        super().setUp()
        self.data = self.data_file([{"input_ids": IDS}])

    def assert_loss(self, folder, model):
        self.assertAlmostEqual(
            self.loss(folder, self.data), loss_of(model, IDS, IDS).item(), delta=LOSS_TOLERANCE
        )

    def base(self, folder, growth=0):
        model = self.load_model(folder)
        if growth:
            model.resize_token_embeddings(model.config.vocab_size + growth)
        return model

    def saved_by_peft(self, base, settings, growth):
        torch.manual_seed(0)
        config = peft.LoraConfig(
            **{"r": 2, "target_modules": ["v_proj"], "task_type": "CAUSAL_LM"} | settings
        )
        model = peft.get_peft_model(self.base(base, growth), config)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(folder := self.new_folder())
        return folder

    def test_pefts_adapters_load_merge_and_train_further(self):
        for family in ("llama", "qwen2"):  # tied, and not
            base = PARITY / family / "model"
            for name, (settings, growth) in KINDS.items():
                if (family, name) == ("llama", "rows of each"):  # PEFT cannot run it
                    continue
                with self.subTest(family=family, kind=name):
                    folder = self.saved_by_peft(base, settings, growth)
                    model = peft.PeftModel.from_pretrained(self.base(base, growth), folder)
                    self.assert_loss(folder, model)
                    self.heft("export", "--model", folder, "--out", merged := self.new_folder())
                    self.assert_loss(folder, self.load_model(merged))
                    out = self.new_folder()
                    further = ["train", "--model", folder, "--data", self.data, "--lr", 0.01, "--out", out]
                    if name == "tied again":
                        self.assert_refused(further, "ensure_weight_tying")
                        continue
                    self.heft(*further)
                    self.assert_loss(out, peft.PeftModel.from_pretrained(self.base(base, growth), out))

    def test_hefts_rows_and_embedding_lora_load_in_peft_and_have_its_gradients(self):
        for family in ("llama", "qwen2", "gpt2"):
            base = self.copy_model(family, pad_token_id=9)
            table = "wte" if family == "gpt2" else "embed_tokens"
            for options in (["--train-tokens", "9,2,5"], ["--lora-targets", table]):
                with self.subTest(family=family, options=options):
                    first, second = self.new_folder(), self.new_folder()
                    common = ["--data", self.data, "--precision", "fp32", "--dropout", 0, "--lr", 0.001]
                    self.heft("train", "--model", base, *common, *options, "--steps", 2, "--out", first)
                    self.heft("train", "--model", first, *common, "--out", second)
                    model = peft.PeftModel.from_pretrained(self.base(base), first, is_trainable=True).eval()
                    self.assert_loss(first, model)
                    loss_of(model, IDS, IDS).backward()
                    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), float("inf")).item()
                    self.assert_close(read_steps(second)[0]["grad_norm"], norm, relative=1e-4)

    def test_edited_settings_are_followed_as_peft_does(self):
        base = PARITY / "llama/model"
        for settings in (
            {"target_modules": ["q_proj"]},
            {"layers_to_transform": 0},
            {"exclude_modules": ".*1.*v_proj"},
        ):
            folder = self.saved_by_peft(base, {"target_modules": ["q_proj", "v_proj"]}, 0)
            update_json(folder / "adapter_config.json", settings)
            self.assert_loss(folder, peft.PeftModel.from_pretrained(self.base(base), folder))


if __name__ == "__main__":
    unittest.main()
