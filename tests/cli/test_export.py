"""heft export: merged weights, GGUF files, Modelfiles and model cards."""

import json
import math
import os
import shlex
import shutil
import struct
import subprocess

from parity_support import IMAGES
from support import (
    DATA,
    EXIT_USAGE,
    MODEL,
    PARITY,
    UP,
    HeftTestCase,
    Tensor,
    contents,
    converted,
    edit_weights,
    fill_rows,
    main,
    read_json,
    read_safetensors,
    training,
    update_json,
)
from text_support import CHATML, read_gguf, write_untrained

LEARNING = ["--precision", "fp32", "--lr", 0.02, "--steps", 3]


class ExportTestCase(HeftTestCase):
    def export(self, model, *options):
        out = self.new_folder()
        self.heft("export", "--model", model, "--out", out, "--threads", 1, *options)
        return out

    def tiny(self, family="llama", tokenizer="llama3", *options, template=None, **members):
        untrained = write_untrained(self.new_folder(), family, tokenizer, template, **members)
        return self.train(
            untrained, DATA, "--from-scratch", "--steps", 1, "--seq-len", 32, "--precision", "fp32", *options
        )


class MergeTest(ExportTestCase):
    def assert_merges(self, family, *options):
        model, data = PARITY / family / "model", PARITY / family / "data.jsonl"
        adapter = self.train(model, data, *LEARNING, *options)
        merged, live = self.export(adapter), self.loss(adapter, data)
        self.assertGreater(abs(live - self.loss(model, data)), 0.01)
        self.assert_close(self.loss(merged, data), live, relative=2e-6)
        return merged

    def test_the_merged_model_is_the_live_one(self):
        for family, *options in (
            ("qwen3",),
            ("gpt2",),
            ("llama", "--method", "qlora"),
            ("gpt2", "--method", "qlora"),
            ("qwen2", "--base-bits", 8),
        ):
            with self.subTest(family=family, options=options):
                self.assert_merges(family, *options)

    def test_an_adapted_tied_head_is_untied(self):
        merged = self.assert_merges("llama", "--lora-targets", "lm_head,v_proj")
        self.assertIs(read_json(merged / "config.json")["tie_word_embeddings"], False)
        before, after = (read_safetensors(folder / "model.safetensors") for folder in (MODEL, merged))
        self.assertEqual(after["model.embed_tokens.weight"], before["model.embed_tokens.weight"])

    def test_a_stabilised_adapter_in_shards(self):
        adapter = self.train(MODEL, DATA, *LEARNING)
        path = adapter / "adapter_config.json"
        update_json(path, {"use_rslora": True})
        merged = self.export(adapter, "--shard-size", "30KiB")
        self.assertGreater(
            len(set(read_json(merged / "model.safetensors.index.json")["weight_map"].values())), 2
        )
        self.assert_close(self.loss(merged), self.loss(adapter), relative=2e-6)

    def test_classifiers(self):
        for family in ("bert", "vit", "resnet-basic"):
            with self.subTest(family):
                model, adapter = PARITY / family / "model", ["--adapter", PARITY / family / "adapter"]
                pairs = [PARITY / "bert/data.jsonl", "--text-column", "first,second"]
                data = pairs if family == "bert" else [IMAGES]
                live = self.loss(model, *data, *adapter)
                self.assertGreater(abs(live - self.loss(model, *data)), 1e-3)
                self.assert_close(self.loss(self.export(model, *adapter), *data), live, relative=1e-5)


class RoundingTest(ExportTestCase):
    """Each fine-tune here moves its weights by far less than a step of bf16."""

    NAME = "model.layers.0.mlp.up_proj.weight"

    def setUp(self):
        super().setUp()
        self.model = edit_weights(self.tiny(intermediate_size=1024), converted("BF16"))

    def weights(self, folder):
        return read_safetensors(folder / "model.safetensors")[self.NAME]

    def assert_keeps_the_change(self, tuned, rounded):
        """Along the exact change, the rounded weights have moved as far."""
        base, exact = (
            self.weights(self.model).values(),
            self.weights(self.export(tuned, "--dtype", "f32")).values(),
        )
        moved = sum((r - b) * (e - b) for r, b, e in zip(rounded.values(), base, exact, strict=True))
        self.assert_close(moved, sum((e - b) ** 2 for b, e in zip(base, exact, strict=True)), relative=0.1)

    def test_a_faint_adapter_survives_bf16_and_f16_the_same_way_each_time(self):
        adapter = self.train(self.model, DATA, "--lr", 2e-5)
        merged = self.weights(self.export(adapter))
        self.assertEqual((merged.dtype, merged), ("BF16", self.weights(self.export(adapter, "--threads", 2))))
        self.assert_keeps_the_change(adapter, merged)
        fainter = self.train(self.model, DATA, "--lr", 2e-6)
        _, tensors = read_gguf(self.export(fainter, "--format", "gguf") / "model.gguf")
        self.assert_keeps_the_change(fainter, tensors["blk.0.ffn_up.weight"])

    def test_a_fine_tune_in_fp32_is_narrowed_only_if_asked_and_then_survives(self):
        tuned = self.train(self.model, DATA, "--method", "fp32", "--lr", 5e-6)
        self.assertEqual(self.weights(self.export(tuned)), self.weights(tuned))
        self.assert_keeps_the_change(tuned, self.weights(self.export(tuned, "--dtype", "bf16")))

    def test_a_tensor_that_is_stored_wider_than_the_rest_stays_so(self):
        wide = Tensor.from_values("F32", [32], [1 + i / 7777 for i in range(32)])
        edit_weights(self.model, lambda tensors: tensors | {"model.norm.weight": wide})
        before, after = (
            read_safetensors(folder / "model.safetensors") for folder in (self.model, self.export(self.model))
        )
        self.assertEqual(after, before)


class FolderTest(ExportTestCase):
    def test_nothing_is_replaced_unasked_and_the_input_never(self):
        adapter = self.train(model := self.copy_model("llama"), DATA)
        before = contents(out := self.export(adapter))
        self.assert_refused(["export", "--model", adapter, "--out", out], "--overwrite")
        self.assertEqual(contents(out), before)
        linked = self.copy_model("llama")
        (linked / "model.safetensors").unlink()
        (linked / "model.safetensors").symlink_to(out / "model.safetensors")
        for source, target in ((adapter, adapter), (adapter, model), (linked, out)):
            self.assert_refused(["export", "--model", source, "--out", target, "--overwrite"], "exported")

    def test_a_failure_leaves_the_old_result_and_no_draft(self):
        large = fill_rows(self.copy_model("llama"), UP, {3}, 1e5)
        before = contents(old := self.export(large, "--dtype", "bf16"))
        for out in (old, new := self.new_folder()):
            arguments = ["export", "--model", large, "--out", out, "--dtype", "f16", "--overwrite"]
            self.assert_refused(arguments, "layers.1.mlp.up_proj", "--dtype bf16")
        self.assertEqual((contents(old), sorted(os.listdir(old))), (before, sorted(before)))
        self.assertFalse(new.exists())

    def test_a_result_too_large_for_the_disk_is_refused_at_the_start(self):
        """The model's file is a hole of 1 TiB, and the result would be twice that."""
        if shutil.disk_usage(self.scratch).free > 2**41:
            self.skipTest("this disk would take it")
        model = self.copy_model("gpt2", vocab_size=2**24, n_embd=2**15, n_head=2**6, n_inner=1)
        small = read_json(PARITY / "gpt2/model/config.json")
        width = small["n_embd"]
        grown = {
            small["vocab_size"]: 2**24,
            width: 2**15,
            3 * width: 3 * 2**15,
            small["n_inner"] or 4 * width: 1,
        }
        header, end = {}, 0
        for name, tensor in read_safetensors(model / "model.safetensors").items():
            shape = [grown.get(size, size) for size in tensor.shape]
            if "wpe" in name:
                shape[0] = tensor.shape[0]
            start, end = end, end + 2 * math.prod(shape)
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        encoded = json.dumps(header).encode()
        (model / "model.safetensors").write_bytes(len(encoded).to_bytes(8, "little") + encoded)
        os.truncate(model / "model.safetensors", 8 + len(encoded) + end)
        out = self.new_folder()
        self.assert_refused(["export", "--model", model, "--out", out, "--dtype", "f32"], "free")
        self.assertFalse(out.exists())

    def test_options_of_the_other_format(self):
        for options in (["--dtype", "q8_0"], ["--system", "Be brief."]):
            self.assert_refused(
                ["export", "--model", MODEL, "--out", "x", *options], "gguf", status=EXIT_USAGE
            )

    def test_a_model_card_holds_the_exact_command(self):
        arguments = ["export", "--model", os.path.relpath(MODEL, self.scratch)]
        arguments += ["--out", "it's $(a)\n```\n<b>é", "--dtype=bf16"]
        self.heft(*arguments)
        lines = (self.scratch / arguments[4] / "README.md").read_text().splitlines()
        self.assertEqual((lines[:2], lines.count("```")), (["---", "library_name: transformers"], 1))
        echo = "printf '%s\\0' " + lines[lines.index("```sh") + 1]
        words = subprocess.run(["bash", "-c", echo], capture_output=True, text=True, check=True).stdout
        self.assertEqual(words.split("\0")[:-1], ["heft", *arguments])

    def test_a_readme_that_the_user_wrote_or_edited_stays(self):
        readme = (out := self.train(MODEL, DATA)) / "README.md"
        arguments = [str(word) for word in (*training(MODEL, DATA, out), "--overwrite", "--lr", "2e-4")]
        self.heft(*arguments)
        self.assertIn("--threads 1 --overwrite --lr 2e-4", readme.read_text())
        readme.write_text(edited := readme.read_text().replace("# out", "# Mine"))
        self.heft(*arguments)
        self.assertEqual(readme.read_text(), edited)
        self.assertIn("# out", (out / "heft.README.md").read_text())


class GgufTest(ExportTestCase):
    def gguf(self, model, *options):
        return read_gguf(self.export(model, "--format", "gguf", *options) / "model.gguf")

    def test_llama_read_back(self):
        model = self.tiny()
        entries, tensors = self.gguf(model, "--dtype", "f32")
        weights = read_safetensors(model / "model.safetensors")
        self.assertEqual(len(tensors), len(weights) + 1)
        self.assertEqual(tensors["blk.1.attn_v.weight"], weights["model.layers.1.self_attn.v_proj.weight"])
        keys = weights["model.layers.1.self_attn.k_proj.weight"].data
        order = [head + row for head in (0, 8) for row in (0, 4, 1, 5, 2, 6, 3, 7)]
        self.assertEqual(tensors["blk.1.attn_k.weight"].data, b"".join(keys[128 * r :][:128] for r in order))
        self.assertEqual(tensors["rope_freqs.weight"].values()[::3], [1, 8])
        wanted = {"pre": "llama-bpe", "bos_token_id": 336, "eos_token_id": 337, "add_bos_token": True}
        self.assertEqual({key: entries["tokenizer.ggml." + key] for key in wanted}, wanted)
        self.assertEqual(entries["tokenizer.ggml.tokens"][339:341], ["<|im_end|>", "[PAD340]"])
        self.assertEqual(entries["tokenizer.ggml.token_type"][335:], [1, 3, 3, 3, 3, 5, 5, 5])

    def test_q8_0_is_nearest_and_leaves_uneven_rows_in_f16(self):
        model = self.tiny("qwen2", "qwen2", intermediate_size=44)
        _, tensors = self.gguf(model, "--dtype", "q8_0")
        dtypes = [tensors[f"blk.0.{name}.weight"].dtype for name in ("ffn_up", "ffn_down", "ffn_norm")]
        self.assertEqual(dtypes, ["Q8_0", "F16", "F32"])
        values = read_safetensors(model / "model.safetensors")["model.layers.0.mlp.up_proj.weight"].values()
        blocks = list(struct.iter_unpack("<e32b", tensors["blk.0.ffn_up.weight"].data))
        self.assertEqual(32 * len(blocks), len(values))
        for i, (scale, *levels) in enumerate(blocks):
            block = values[32 * i :][:32]
            exact = max(map(abs, block)) / 127
            self.assert_close(scale, exact, relative=2**-11)
            self.assertLess(
                max(abs(v / exact - level) for v, level in zip(block, levels, strict=True)), 0.5001
            )

    def test_what_llama_cpp_lacks_is_refused_by_name(self):
        for model, name in (
            (self.tiny(hidden_act="relu"), "hidden_act"),
            (self.tiny("gpt2", "prefix-space"), "add_prefix_space"),
            (PARITY / "llama/model", "tokenizer.json"),
        ):
            self.assert_refused(["export", "--model", model, "--out", "a/b.gguf"], name)
        self.assertFalse((self.scratch / "a").exists())

    def test_files_in_one_folder_keep_their_own_modelfiles(self):
        model = self.tiny()
        for name, modelfile in (
            ("My one", "Modelfile"),
            ("two", "two.gguf.Modelfile"),
            ("My one", "Modelfile"),
        ):
            result = self.heft_json("export", "--model", model, "--out", f"a b/{name}.gguf", "--overwrite")
            wanted = ["ollama", "create", name.lower().replace(" ", "-"), "-f", f"a b/{modelfile}"]
            self.assertEqual(shlex.split(result["ollama_command"]), wanted)
            self.assertIn(f'FROM "./{name}.gguf"', (self.scratch / result["modelfile"]).read_text())


class ChatTest(ExportTestCase):
    def test_a_template_given_to_train_goes_with_the_result(self):
        (template := self.scratch / "chat.jinja").write_text(CHATML)
        adapter = self.train(self.tiny(), DATA, "--chat-template", template)
        for folder in (adapter, self.export(adapter)):
            self.assertEqual((folder / "chat_template.jinja").read_text(), CHATML)
            self.assertEqual(read_json(folder / "generation_config.json")["eos_token_id"], [337, 339])
        out = self.export(adapter, "--format", "gguf", "--system", 'a """\nFROM b')
        entries, _ = read_gguf(out / "model.gguf")
        self.assertEqual(
            (entries["tokenizer.chat_template"], entries["tokenizer.ggml.eot_token_id"]), (CHATML, 339)
        )
        self.assertIs(entries["tokenizer.ggml.add_bos_token"], False)
        modelfile = (out / "Modelfile").read_text()
        self.assertIn('PARAMETER stop "<|im_end|>"', modelfile)
        self.assertEqual((modelfile.count('"""'), modelfile.count("\nFROM")), (2, 0))

    def test_a_template_that_ollama_cannot_follow_is_noted(self):
        model = self.tiny(template=CHATML.replace("{{ m.role }}", "{{ loop.index }}"))
        self.assertIn("TEMPLATE", self.heft("export", "--model", model, "--out", "a.gguf").stderr)
        self.assertNotIn("TEMPLATE", (self.scratch / "Modelfile").read_text())


if __name__ == "__main__":
    main()
