"""Text in and out: special tokens, stopping, chat templates and sampling."""

import json
import math
import shutil
import time

from support import FIXTURES, HeftTestCase, fill_rows, main, medians, read_json, write_json

BOS, EOS = 336, 337  # of the llama3 fixture tokenizer, which adds the first
ANSWERS = {"one:": " un", "two:": " deux", "three:": " trois", "four:": " 四つ"}


def generating(model, prompt):
    return ["generate", "--model", model, "--prompt", prompt, "--threads", 1]


class TextTest(HeftTestCase):
    def model_with_tokenizer(self):
        """Random weights, large enough that every token of a prompt matters."""
        untrained = self.copy_model("llama2", vocab_size=400, eos_token_id=EOS, initializer_range=0.3)
        (untrained / "generation_config.json").unlink()
        shutil.copy(FIXTURES / "tokenizers/llama3/tokenizer.json", untrained)
        return self.train(untrained, self.rows([{"text": "a b"}]), "--from-scratch", "--method", "fp32")

    def new_tokens(self, model, *options, prompt="a b"):
        return self.heft_json(*generating(model, prompt), "--max-tokens", 12, *options)["token_ids"]

    def prompt_ids(self, model, prompt, *options):
        return self.heft_json(*generating(model, prompt), "--max-tokens", 1, *options)["prompt_ids"]

    def test_after_overfitting_greedy_decoding_answers_and_stops(self):
        data = self.rows([{"prompt": prompt, "completion": answer} for prompt, answer in ANSWERS.items()])
        out = self.train("tiny", data, "--from-scratch", "--steps", 100, "--lr", 2e-3, "--seq-len", 32)
        for prompt, answer in ANSWERS.items():
            result = self.heft_json(*generating(out, prompt))
            self.assertEqual((result["text"], result["token_ids"]), (answer, [*answer.encode(), 256]))
            self.assertEqual(self.heft(*generating(out, prompt)).stdout, answer + "\n")

    def test_there_is_one_bos_whether_or_not_the_text_has_it(self):
        model = self.model_with_tokenizer()
        self.assertEqual(self.new_tokens(model, prompt="<s>a b"), self.new_tokens(model))
        self.assertNotEqual(self.new_tokens(model, prompt="<s><s>a b"), self.new_tokens(model))
        letter = read_json(model / "tokenizer.json")["model"]["vocab"]["a"]
        wanted = self.loss(model, self.rows([{"input_ids": [BOS, letter, EOS]}]))
        for text in ("a", "<s>a"):
            self.assertEqual(self.loss(model, self.rows([{"text": text}])), wanted)

    def test_any_listed_eos_stops(self):
        model = self.model_with_tokenizer()
        tokens = self.new_tokens(model)
        self.assertEqual(len(tokens), 12)
        for name, stop in (("config.json", tokens[5]), ("generation_config.json", float(tokens[2]))):
            write_json(model / name, read_json(model / "config.json") | {"eos_token_id": [EOS, stop]})
            self.assertEqual(self.new_tokens(model), tokens[: tokens.index(stop) + 1])

    def test_the_speed_leaves_the_start_out(self):
        model = self.model_with_tokenizer()

        def speed_over_that_of_the_whole_run():
            began = time.monotonic()
            result = self.heft_json(*generating(model, "a b"), "--max-tokens", 12)
            return [result["tokens_per_second"] * (time.monotonic() - began) / 12]

        self.assertGreater(*medians(speed_over_that_of_the_whole_run, runs=5), 1)

    def test_odd_tokenizer_settings_load(self):
        model = self.model_with_tokenizer()
        tokens = self.new_tokens(model)
        for bos in (None, {"content": "<s>", "lstrip": False}):
            write_json(model / "tokenizer_config.json", {"bos_token": bos, "model_max_length": 10**30})
            self.assertEqual(self.new_tokens(model), tokens)

    def test_a_chat_template_is_found_in_either_file_and_brings_the_only_bos(self):
        template = "<s>b{{ messages[0].content }}"
        for name, text in (
            ("chat_template.jinja", template),
            ("tokenizer_config.json", json.dumps({"chat_template": template})),
        ):
            model = self.model_with_tokenizer()
            plain, framed = (self.prompt_ids(model, prompt) for prompt in ("a", "ba"))
            self.assertEqual((framed[0], framed.count(BOS)), (BOS, 1))
            (model / name).write_text(text)
            self.assertEqual(self.prompt_ids(model, "a"), framed)
            self.assertEqual(self.prompt_ids(model, "a", "--raw"), plain)

    def test_sampling_follows_the_seed_and_narrows_to_greedy(self):
        model = self.model_with_tokenizer()
        sampled = self.new_tokens(model, "--temperature", 1)
        self.assertEqual(self.new_tokens(model, "--temperature", 1), sampled)
        self.assertNotEqual(self.new_tokens(model, "--temperature", 1, "--seed", 1), sampled)
        for narrow in (["--top-k", 1], ["--top-p", 0]):
            self.assertEqual(self.new_tokens(model, "--temperature", 1, *narrow), self.new_tokens(model))

    def test_any_logit_that_is_not_finite_stops_generation(self):
        model = fill_rows(self.model_with_tokenizer(), "lm_head.weight", {100}, math.nan)
        self.assert_refused(generating(model, "a"), "finite")


if __name__ == "__main__":
    main()
