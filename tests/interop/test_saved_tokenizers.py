"""A result reads text in transformers as it did in heft, and the manual's snippet gives heft's answer."""

import re
import shutil
import warnings

import transformers
from judges import InteropTestCase, load_tokenizer

# isort: split
from support import FIXTURES, ROOT, read_json, write_json
from text_support import CHATML, write_untrained

TEXT = " Crème  brûlée isn't 12345 € , <|im_end|> the other\n東京"
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "The heron."}]
SMALL = ["--seq-len", 64, "--threads", 1, "--precision", "fp32"]


class SavedTokenizerTest(InteropTestCase):
    def trained(self, model, data, *options, out=None):
        out = out or self.new_folder()
        self.heft("train", "--model", model, "--data", data, "--out", out, *SMALL, *options)
        return out

    def results_of(self, base, data):
        """An adapter, a full model, a checkpoint of each, and an export."""
        runs = [
            self.trained(base, data, "--method", method, "--steps", 1, "--save-every", 1)
            for method in ("lora", "fp32")
        ]
        self.heft("export", "--model", runs[0], "--out", merged := self.new_folder())
        return [*runs, *(run / "checkpoint-1" for run in runs), merged]

    def test_language_models(self):
        data = self.rows([{"text": "The heron flew."}])
        for family, tokenizer, settings in (
            ("qwen2", "qwen2", {"tokenizer_class": "LlamaTokenizerFast"}),  # as DeepSeek's distillations
            ("qwen3", "llama3", {"tokenizer_class": "Qwen2Tokenizer"}),
            ("llama", "llama3", {}),
            ("llama2", "llama2", {"tokenizer_class": "LlamaTokenizer", "split_special_tokens": True}),
            ("gpt2", "smollm2", {"clean_up_tokenization_spaces": True}),
        ):
            with self.subTest(family):
                untrained = write_untrained(self.new_folder(), family, tokenizer, n_positions=128)
                base = self.trained(untrained, data, "--from-scratch", "--steps", 1)
                write_json(
                    base / "tokenizer_config.json", read_json(untrained / "tokenizer_config.json") | settings
                )
                run = self.heft_json(
                    "generate", "--model", base, "--raw", "--prompt", TEXT, "--max-tokens", 20
                )
                for result in self.results_of(base, data):
                    saved = load_tokenizer(result)
                    self.assertEqual(
                        dict(saved(TEXT)),
                        {"input_ids": run["prompt_ids"], "attention_mask": [1] * len(run["prompt_ids"])},
                    )
                    self.assertEqual((saved.bos_token, saved.eos_token), ("<s>", "</s>"))
                    self.assertEqual(
                        saved.decode(run["prompt_ids"], skip_special_tokens=True),
                        TEXT.replace("<|im_end|>", " " * (tokenizer == "llama2")),
                    )
                    if family != "qwen2":  # whose class in transformers adds a token of its own
                        self.assertLessEqual(len(saved), read_json(base / "config.json")["vocab_size"] - 3)

    def test_bert(self):
        pair = ("The Harbour froze.", "Crème isn't FREE")
        data = self.rows([{"sentence1": pair[0], "sentence2": pair[1], "label": label} for label in "ab"])
        for tokenizer, settings in (
            ("bert-cased", {}),
            ("bert-cased", {"do_lower_case": True}),
            ("bert", {}),
        ):
            with self.subTest(tokenizer=tokenizer, settings=settings):
                untrained = self.copy_model("bert", vocab_size=2000, max_position_embeddings=64)
                shutil.copy(FIXTURES / "tokenizers" / tokenizer / "tokenizer.json", untrained)
                base = self.trained(untrained, data, "--from-scratch", "--steps", 1)
                write_json(base / "tokenizer_config.json", settings)
                shown = self.heft_json("data", "--model", base, "--data", data, "--seq-len", 64)["items"][0]
                for result in self.results_of(base, data):
                    saved = load_tokenizer(result)
                    encoded = saved(*pair)
                    self.assertEqual(encoded["input_ids"], shown["input_ids"])
                    self.assertEqual(encoded["token_type_ids"], shown["token_type_ids"])
                    self.assertEqual(
                        (saved.cls_token, saved.sep_token, saved.pad_token), ("[CLS]", "[SEP]", "[PAD]")
                    )

    def test_the_manuals_snippet_stops_where_heft_does(self):
        """The base's EOS is not the token with which its template ends an answer."""
        untrained = write_untrained(self.new_folder(), "llama", "llama3", CHATML, initializer_range=0.1)
        data, options = self.rows([{"messages": CHAT}]), ["--batch-size", 1, "--schedule", "constant"]
        base = self.trained(untrained, data, *options, "--from-scratch", "--lr", 0.005, "--steps", 40)
        eos = read_json(base / "config.json")["eos_token_id"]
        write_json(
            base / "generation_config.json",
            {"eos_token_id": eos, "do_sample": True, "repetition_penalty": 5.0},
        )
        snippet = re.findall("```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[0]
        for method in ("lora", "fp32"):
            with self.subTest(method), warnings.catch_warnings():
                tuning = ["--method", method, "--lr", 0.003, "--steps", 60, "--overwrite"]
                self.trained(base, data, *options, *tuning, out="run")
                wanted = self.heft_json("generate", "--model", "run", "--prompt", "Hi", "--precision", "fp32")
                self.assertEqual(wanted["text"], CHAT[1]["content"])
                warnings.simplefilter("error", UserWarning)  # such as PEFT's about unknown settings
                names = {"AutoModelForCausalLM": transformers.AutoModelForCausalLM}
                exec(
                    snippet if method == "lora" else snippet.replace("= AutoPeftModel", "= AutoModel"), names
                )
                self.assertEqual(names["answer"].tolist(), wanted["token_ids"])
