"""How an adapter finds its base again, and knows it."""

import shutil

from support import DATA, MODEL, PARITY, HeftTestCase, main, read_json, training, write_json
from text_support import CHATML, write_untrained

LEARNING = ["--steps", 2, "--lr", 0.01, "--save-every", 2]


class AdapterBaseTest(HeftTestCase):
    def run_in(self, folder, *arguments, **options):
        return self.heft(*arguments, wrapper=["env", "-C", folder], **options)

    def test_a_local_base_is_found_from_any_folder(self):
        for name in ("project", "elsewhere", "home/me"):
            (self.scratch / name).mkdir(parents=True)
        home = {"HOME": self.scratch / "home/me"}
        for base, out, recorded in (
            ("project/base", "project/runs/a", "./base"),
            ("project/runs/base", "project/runs/b", "./runs/base"),
            ("project/base", "project/runs/c", "./base"),  # a nearer folder now has that name too
            ("project/base", "disk/d", "./base"),
            ("models/base", "project/e", "../models/base"),
            ("disk/base", "disk/f", "../base"),
            ("home/me/base", "project/g", "~/base"),
        ):
            with self.subTest(out):
                base, out = self.scratch / base, self.scratch / out
                family = "qwen2" if base.parent.name == "runs" else "llama"
                shutil.copytree(PARITY / family / "model", base, dirs_exist_ok=True)
                self.run_in("project", *training(base, DATA, out), *LEARNING, env=home)
                self.assertEqual(read_json(out / "adapter_config.json")["base_model_name_or_path"], recorded)
                for adapter in (out, out / "checkpoint-2"):
                    self.run_in("elsewhere", "eval", "--model", adapter, "--data", DATA, env=home)

    def test_a_project_may_be_moved(self):
        shutil.copytree(MODEL, self.scratch / "project/base")
        self.run_in("project", *training("base", DATA, "run"), *LEARNING)
        before = self.loss("project/run")
        (self.scratch / "project").rename(self.scratch / "moved")
        self.assertEqual(self.loss("moved/run"), before)

    def test_a_base_that_has_changed_is_refused_unless_it_is_named(self):
        base = self.copy_model("llama")
        out = self.train(base, DATA, *LEARNING)
        named = ["eval", "--model", base, "--adapter", out, "--data", DATA]
        self.assertEqual(self.heft_json(*named)["warnings"], [])
        self.heft(*training(base, DATA, base), "--method", "fp32", "--steps", 1, "--overwrite")
        for adapter in (out, out / "checkpoint-2"):
            for command, *options in (
                ("eval", "--data", DATA),
                ("export", "--out", "merged"),
                ("train", "--data", DATA, "--out", "further"),
            ):
                self.assert_refused(
                    [command, "--model", adapter, *options], base, f"--model BASE --adapter {adapter}"
                )
        (warning,) = self.heft_json(*named)["warnings"]
        self.assertIn(str(base), warning)
        self.loss(self.train(base, DATA, "--adapter", out))  # which now belongs to the new weights

    def test_settings_count_if_they_change_the_results(self):
        base = self.copy_model("llama")
        out, config = self.train(base, DATA, *LEARNING), read_json(base / "config.json")
        rope = {"rope_type": "default", "rope_theta": 77.0}
        for edit in (
            {"rope_theta": 77.0, "rope_scaling": None, "rope_parameters": rope},
            {"rms_norm_eps": 0.01},
            {"hidden_act": "gelu"},
        ):
            write_json(base / "config.json", config | edit)
            self.assert_refused(["eval", "--model", out, "--data", DATA], base, "settings")
        write_json(base / "config.json", config | {"rms_norm_eps": 0.01})
        (warning,) = self.heft_json("eval", "--model", base, "--adapter", out, "--data", DATA)["warnings"]
        self.assertIn("settings", warning)
        idle = {"dtype": "float16", "transformers_version": "9", "attention_dropout": 0.5, "eos_token_id": 7}
        write_json(base / "config.json", config | idle)
        self.assertEqual(self.heft_json("eval", "--model", out, "--data", DATA)["warnings"], [])

    def test_shards_and_a_new_head_change_no_fingerprint(self):
        labelled = self.rows([{"text": "a heron", "label": label} for label in ("near", "far")])
        for family, data in (("llama2", DATA), ("bert", labelled)):
            model = PARITY / family / "model"
            out = self.train(model, data, "--method", "lora", "--steps", 1)
            self.heft("export", "--model", model, "--out", family, "--shard-size", "9KiB")
            result = self.heft_json("eval", "--model", family, "--adapter", out, "--data", data)
            self.assertEqual([text for text in result["warnings"] if "tokenizer" not in text], [])

    def adapter_for(self, base):
        return self.copy_adapter(base_model_name_or_path=str(base))

    def test_an_adapter_with_no_fingerprint_and_a_path_of_any_kind_works(self):
        base = self.copy_model("llama")
        wanted = self.loss(MODEL, DATA, "--adapter", PARITY / "llama/adapter")
        for name in (base, base.relative_to(self.scratch)):
            self.assertEqual(self.loss(self.adapter_for(name)), wanted)

    def test_a_quantised_base_is_refused_with_the_way_to_name_another(self):
        adapter = self.adapter_for(
            self.copy_model("llama", quantization_config={"quant_method": "bitsandbytes"})
        )
        self.assert_refused(
            ["eval", "--model", adapter, "--data", DATA], "bitsandbytes", f"--model BASE --adapter {adapter}"
        )

    def test_an_adapters_template_needs_no_tokenizer_beside_it(self):
        adapter = self.adapter_for(write_untrained(self.new_folder(), "llama", "llama3", CHATML))
        (adapter / "chat_template.jinja").write_text("Its own " + CHATML)
        data = self.rows([{"messages": [{"role": role, "content": "Hi"} for role in ("user", "assistant")]}])
        self.assertIn("Its own", self.heft("data", "--model", adapter, "--data", data).stdout)


if __name__ == "__main__":
    main()
