"""Adapters: where they go, and what is saved."""

import shutil

from support import (
    DATA,
    EXIT_USAGE,
    MODEL,
    PARITY,
    HeftTestCase,
    main,
    read_json,
    read_safetensors,
    read_steps,
    read_summary,
    update_json,
    write_json,
    write_safetensors,
)

LEARNING = ["--precision", "fp32", "--lr", 0.01, "--steps", 4]


class LoraTest(HeftTestCase):
    def test_targets_choose_the_saved_tensors(self):
        out = self.train(MODEL, DATA, "--lora-targets", "k_proj,1.mlp.up_proj,lm_head", "--lora-rank", 3)
        widths = {"lm_head": 67, "model.layers.1.mlp.up_proj": 44}
        widths |= {f"model.layers.{layer}.self_attn.k_proj": 16 for layer in (0, 1)}
        wanted = {f"base_model.model.{name}.lora_A.weight": [3, 32] for name in widths}
        wanted |= {f"base_model.model.{name}.lora_B.weight": [width, 3] for name, width in widths.items()}
        saved = read_safetensors(out / "adapter_model.safetensors")
        self.assertEqual({name: tensor.shape for name, tensor in saved.items()}, wanted)
        config = read_json(out / "adapter_config.json")
        self.assertEqual(config["target_modules"], ["k_proj", "1.mlp.up_proj", "lm_head"])
        self.assertEqual((config["r"], config["lora_alpha"]), (3, 6))

    def test_the_copy_of_the_head_that_peft_saves_stands_in_for_the_bases(self):
        out = self.train(MODEL, DATA, *LEARNING, "--lora-targets", "lm_head")
        wanted, path = self.loss(out), out / "adapter_model.safetensors"
        table = read_safetensors(MODEL / "model.safetensors")["model.embed_tokens.weight"]
        name, adapter = "base_model.model.lm_head.base_layer.weight", read_safetensors(path)
        write_safetensors(path, adapter | {name: table})
        self.assertEqual(self.loss(out), wanted)
        write_safetensors(path, adapter | {name: table._replace(data=table.data[:-4] + bytes(4))})
        self.assertNotEqual(self.loss(out), wanted)

    def test_a_folder_with_a_model_and_an_adapter_is_its_own_base(self):
        both, adapter = self.copy_model("llama"), PARITY / "llama/adapter"
        shutil.copytree(adapter, both, dirs_exist_ok=True)
        self.assertEqual(self.loss(both), self.loss(MODEL, DATA, "--adapter", adapter))

    def test_a_saved_adapter_starts_as_the_base_and_reloads_as_trained(self):
        for family in ("llama", "qwen2", "gpt2"):
            for targets in ("all-linear", "lm_head"):
                with self.subTest(family=family, targets=targets):
                    model = PARITY / family / "model"
                    options = ["--lora-targets", targets, "--lora-dropout", 0.1, "--batch-size", 10]
                    out = self.train(model, DATA, *LEARNING, *options, "--eval-data", DATA)
                    base, trained = self.loss(model), read_summary(out)["eval_loss"]
                    self.assert_close(read_steps(out)[0]["loss"], base, relative=1e-6)
                    self.assertLess(trained, base - 0.01)
                    self.assert_close(self.loss(out), trained, relative=1e-6)

    def test_dropout_changes_training_and_is_saved(self):
        plain, dropped = (self.train(MODEL, DATA, *LEARNING, "--lora-dropout", rate) for rate in (0, 0.25))
        self.assertNotEqual(read_steps(plain)[0]["grad_norm"], read_steps(dropped)[0]["grad_norm"])
        self.assertEqual(read_json(dropped / "adapter_config.json")["lora_dropout"], 0.25)

    def test_training_goes_on_from_an_adapter_folder(self):
        first = self.train(MODEL, DATA, *LEARNING, "--lora-rank", 2, "--lora-targets", "v_proj")
        second = self.train(first, DATA, *LEARNING, "--batch-size", 10, "--lora-targets", "v_proj")
        self.assert_refused(
            ["plan", "--model", first, "--lora-targets", "all-linear"], "q_proj", status=EXIT_USAGE
        )
        self.assert_close(read_steps(second)[0]["loss"], self.loss(first), relative=1e-6)
        self.assertEqual(*(read_json(out / "adapter_config.json") for out in (first, second)))

    def test_an_adapters_structure_cannot_change(self):
        adapted = ["plan", "--model", MODEL, "--adapter", PARITY / "llama/adapter"]
        for name, value in (("lora-rank", 8), ("lora-targets", "q_proj"), ("method", "mixed")):
            config = write_json(self.scratch / "run.json", {name: value})
            for given in ([f"--{name}", value], ["--config", config]):
                with self.subTest(given):
                    self.assert_refused([*adapted, *given], f"--{name}", status=EXIT_USAGE)

    def test_an_unknown_target_lists_the_known(self):
        arguments = ["plan", "--model", MODEL, "--lora-targets", "q_proj,proj"]
        self.assert_refused(arguments, '"proj"', "down_proj", status=EXIT_USAGE)

    def test_adapters_of_another_kind_or_model_are_refused(self):
        adapter = self.copy_adapter()
        self.assert_refused(
            ["plan", "--model", PARITY / "gpt2/model", "--adapter", adapter], "target_modules"
        )
        self.assert_refused(["plan", "--model", PARITY / "qwen3/model", "--adapter", adapter], "[48, 4]")
        self.assert_refused(["plan", "--model", adapter], "--model BASE")
        update_json(adapter / "adapter_config.json", {"use_dora": True})
        self.assert_refused(["plan", "--model", MODEL, "--adapter", adapter], "use_dora")


if __name__ == "__main__":
    main()
