"""heft's ids and labels beside those that TRL's SFTTrainer and DPOTrainer prepare from the same file.

The vocabularies are the fixtures' own, and the templates are real ones, of which TRL has copies.
"""

import json
import re
import types
import unittest
from pathlib import Path

import transformers
from judges import IGNORED, PAIRS, TEXTS, InteropTestCase, load_tokenizer
from support import FIXTURES, MODEL, read_json, write_json

try:
    import datasets
    import trl
except ImportError as error:
    raise unittest.SkipTest(f"the judges lack {error.name}") from error

datasets.disable_progress_bars()
TEMPLATES = Path(trl.__file__).parent / "chat_templates"
MARKERS = r"<[|｜][\w▁]+[|｜]>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"  # noqa: RUF001
SYSTEM = {"role": "system", "content": "Be brief."}


def chat(*texts, before=(), **more):
    turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return {"messages": [*before, *turns], **more}


def reasoned(*triples):
    return {
        "messages": [
            message
            for question, reasoning, answer in triples
            for message in (
                {"role": "user", "content": question},
                {"role": "assistant", "content": answer, "reasoning_content": reasoning},
            )
        ]
    }


def calling(name, **arguments):
    properties = {key: {"type": type(value).__name__, "description": key} for key, value in arguments.items()}
    parameters = {"type": "object", "properties": properties}
    call = {"id": "abcdefghi", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {
        "messages": [
            {"role": "user", "content": "Please?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "done", "tool_call_id": "abcdefghi"},
            {"role": "assistant", "content": "Done."},
        ],
        "tools": [
            {"type": "function", "function": {"name": name, "description": "d", "parameters": parameters}}
        ],
    }


ONE_TURN = [chat("Tide?", "Low."), chat(" Zoë 東京 🙂", "Two\n\nlines")]
SEVERAL_TURNS = [chat("a", "b", "c", "d"), chat("Why?", "So.", "And?", "Thus.", "Then?", "No.")]
WITH_SYSTEM = [chat("Tide?", "Low.", before=[SYSTEM])]
THINKING = [
    chat("Why?", "<think>\nOld.\n</think>\n\nSo", "And?", "<think>\nNew.\n</think>\n\nThus"),
    chat("Why?", "<think>\nOnly.\n</think>\n\nSo"),
]
REASONED = [reasoned(("2+2?", "Two and two.", "4"), ("3+3?", "Three and three.", "6"))]
CALLS = [calling("tide", port="Brest"), calling("alarm", minutes=5, scale=0.25)]


class SftTrainer(InteropTestCase):
    def model_with(self, vocabulary, template=None):
        source = (TEMPLATES / f"{template}.jinja").read_text() if template else None
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(FIXTURES / "tokenizers" / vocabulary / "tokenizer.json"),
            bos_token="<s>",
            eos_token="</s>",
            chat_template=source,
        )
        tokenizer.add_tokens(sorted(set(re.findall(MARKERS, source or ""))), special_tokens=True)
        tokenizer.add_tokens(["<think>", "</think>"])
        folder = self.new_folder()
        tokenizer.save_pretrained(folder)
        sizes = {"vocab_size": len(tokenizer) + 8, "max_position_embeddings": 4096}
        write_json(folder / "config.json", read_json(MODEL / "config.json") | sizes)
        return folder

    def prepared_by_trl(self, folder, path, **options):
        dataset = datasets.load_dataset("json", data_files=str(path), cache_dir=self.scratch / "cache")
        trainer = trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder)),
            trl.SFTConfig(self.scratch / "out", use_cpu=True, bf16=False, max_length=None, **options),
            train_dataset=dataset["train"],
            processing_class=load_tokenizer(folder),
        )
        return trainer.train_dataset

    def prepared_by_heft(self, folder, path):
        options = ["--data", path, "--seq-len", 4096, "--show", 100]
        return self.heft_json("data", "--model", folder, *options)["items"]

    def check(self, folder, records, **options):
        path = self.data_file(records)
        tokenizer = load_tokenizer(folder)
        ends = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
        wanted = self.prepared_by_trl(folder, path, **options)
        for item, example in zip(self.prepared_by_heft(folder, path), wanted, strict=True):
            ids, labels = example["input_ids"], example["labels"]
            for i in range(1, len(ids)):
                if tokenizer.chat_template and ids[i - 1] in ends and tokenizer.decode(ids[i]) == "\n":
                    labels[i] = IGNORED if labels[i - 1] != IGNORED else labels[i]
            self.assertEqual(item["input_ids"], ids, (item["text"], tokenizer.decode(ids)))
            self.assertEqual(item["labels"][1:], labels[1:], item["text"])

    def test_texts_and_completions(self):
        ended = [{"text": "It has its end.</s>"}, {"text": " spaces  \n"}]
        joints = [("tide:", " low"), ("tide:\n", "low"), ("the ", "tide"), ("ti", "de"), ("a", "b</s>")]
        pairs = [{"prompt": prompt, "completion": completion} for prompt, completion in joints]
        for vocabulary in ("gpt2", "qwen2", "llama3", "llama2", "mistral", "prefix-space"):
            with self.subTest(vocabulary):
                folder = self.model_with(vocabulary)
                self.check(folder, TEXTS + ended)
                self.check(folder, PAIRS + pairs)

    def test_conversations(self):
        plain = ONE_TURN + SEVERAL_TURNS
        for vocabulary, template, records in (
            ("smollm2", "smollm2", plain + WITH_SYSTEM + THINKING),
            ("llama3", "llama3_1", plain + WITH_SYSTEM + CALLS),
            ("qwen2", "qwen2_5", plain + WITH_SYSTEM + CALLS),
            ("qwen2", "qwen3", ONE_TURN + WITH_SYSTEM + THINKING + REASONED),
            ("qwen2", "qwen3_thinking_2507", ONE_TURN + THINKING + REASONED),
            ("qwen2", "deepseek_r1_distill", plain + WITH_SYSTEM + THINKING),
            ("mistral", "mistral_7b_v0_3", plain + CALLS),
            ("gpt2", "gemma3", plain + WITH_SYSTEM),
        ):
            with self.subTest(template):
                self.check(self.model_with(vocabulary, template), records, assistant_only_loss=True)

    def check_pairs(self, folder, records):
        path = self.data_file(records)
        dataset = datasets.load_dataset("json", data_files=str(path), cache_dir=self.scratch / "cache")
        tokenizer = load_tokenizer(folder)
        config = trl.DPOConfig(self.scratch / "out", use_cpu=True, bf16=False)
        trainer = types.SimpleNamespace(_tokenizer=tokenizer)
        wanted = trl.DPOTrainer._prepare_dataset(trainer, dataset["train"], tokenizer, config, "pairs")  # noqa: SLF001
        for item, pair in zip(self.prepared_by_heft(folder, path), wanted, strict=True):
            for side in ("chosen", "rejected"):
                prompt, answer = pair["prompt_ids"], pair[f"{side}_ids"]
                self.assertEqual(item[side]["input_ids"], prompt + answer, item[side]["text"])
                labels = [IGNORED] * len(prompt) + answer
                self.assertEqual(item[side]["labels"][1:], labels[1:], item[side]["text"])

    def test_preference_pairs_of_texts(self):
        joints = [
            ("tide:", " low", " high"),
            ("the ", "tide", "\nsea"),
            ("ti", "de", "ed"),
            ("a", "b</s>", "c"),
        ]
        joints += [("Zo", "ë", "é"), ("the", " tide", " tide is low")]
        for vocabulary in ("gpt2", "llama3", "llama2"):
            with self.subTest(vocabulary):
                folder = self.model_with(vocabulary)
                self.check_pairs(folder, [{"prompt": p, "chosen": c, "rejected": r} for p, c, r in joints])
                self.check_pairs(folder, [{"chosen": p + c, "rejected": p + r} for p, c, r in joints])

    def test_preference_pairs_of_chats(self):
        other = [{"role": "assistant", "content": "Who knows?"}]
        talks = [record["messages"] for record in ONE_TURN + SEVERAL_TURNS + WITH_SYSTEM]
        for vocabulary, template in (
            ("smollm2", "smollm2"),
            ("llama3", "llama3_1"),
            ("qwen2", "qwen3"),
            ("gpt2", "gemma3"),
        ):
            with self.subTest(template):
                folder = self.model_with(vocabulary, template)
                self.check_pairs(
                    folder, [{"prompt": t[:-1], "chosen": t[-1:], "rejected": other} for t in talks]
                )
                self.check_pairs(folder, [{"chosen": t, "rejected": t[:-1] + other} for t in talks])

    def test_template_variables(self):
        records = [
            chat("Tide?", "Low.", chat_template_kwargs={"enable_thinking": thinks})
            for thinks in (True, False)
        ]
        self.check(self.model_with("qwen2", "qwen3"), records, assistant_only_loss=True)

    def test_conversations_as_prompt_and_completion(self):
        records = ONE_TURN + SEVERAL_TURNS + WITH_SYSTEM + REASONED
        split = [{"prompt": r["messages"][:-1], "completion": r["messages"][-1:]} for r in records]
        for vocabulary, template in (("llama3", "llama3"), ("qwen2", "qwen3")):
            with self.subTest(template):
                self.check(self.model_with(vocabulary, template), split)

    def test_token_ids(self):
        folder, ids = self.model_with("gpt2"), [5, 6, 7, 8, 9]
        for more in (
            {},
            {"labels": [IGNORED, IGNORED, 7, IGNORED, 9]},
            {"completion_mask": [0, 0, 1, 1, 1]},
            {"completion_mask": [0, 0, 1, 1, 1], "assistant_masks": [0, 1, 1, 0, 1]},
        ):
            with self.subTest(list(more)):
                self.check(folder, [{"input_ids": ids} | more], completion_only_loss=True)

    def test_a_file_that_went_through_arrow_gives_the_originals_tokens(self):
        folder, padded = self.model_with("qwen2", "qwen2_5"), self.scratch / "padded.jsonl"
        datasets.Dataset(datasets.table.InMemoryTable.from_pylist(CALLS)).to_json(padded)
        self.assertIn("null", json.dumps(json.loads(padded.read_text().splitlines()[0])["tools"]))
        self.assertEqual(
            self.prepared_by_heft(folder, padded), self.prepared_by_heft(folder, self.data_file(CALLS))
        )

    def test_tokens_that_only_the_side_files_name(self):
        for name, members in (
            ("added_tokens.json", {"<b>": 9001, "<a>": 9000}),
            ("tokenizer_config.json", {"additional_special_tokens": ["<b>", "<a>"], "pad_token": "<c>"}),
            ("tokenizer_config.json", {"extra_special_tokens": ["<a>"], "tide_token": "<b>"}),
            ("tokenizer_config.json", {"extra_special_tokens": {"b_token": "<b>", "a_token": "<a>"}}),
            ("special_tokens_map.json", {"additional_special_tokens": ["<a>"], "sep_token": "<c>"}),
            ("tokenizer_config.json", {"add_bos_token": True}),
        ):
            with self.subTest(members):
                folder = self.model_with("qwen2")
                path = folder / name
                write_json(path, (read_json(path) if path.exists() else {}) | members)
                self.check(folder, [{"text": "x<a>y<b>z<c>"}])
