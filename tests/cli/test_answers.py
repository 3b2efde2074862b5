"""`heft generate --data`: its prompts, lines and scores, its batch, and its output file."""

import json
import re
import signal
import subprocess
import sys

from support import (
    DATA,
    EXIT_DOES_NOT_FIT,
    EXIT_FAILURE,
    EXIT_USAGE,
    FIXTURES,
    MODEL,
    ROOT,
    main,
    read_jsonl,
    read_summary,
    wait_until,
    write_json,
)
from text_support import CHATML, END, ChatTestCase, RecordsTestCase, as_lines, as_table, turns

sys.path.insert(0, str(ROOT / "tests/support"))
from mock_hub import MockHub  # noqa: E402

THINKING = (
    "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' and '</think>' not in m.content %}"
    "<think>\n\n</think>{% endif %}{{ m.content }}<|endoftext|>{% endfor %}{% if add_generation_prompt %}"
    "<assistant><think>\n{% if enable_thinking is false %}{{ '\\n' }}</think>{% endif %}{% endif %}"
)


class PromptTest(RecordsTestCase):
    """The model reads plain bytes, so a prompt's ids spell it."""

    def setUp(self):
        super().setUp()
        options = ["--from-scratch", "--seq-len", 64, *self.chat[2:]]
        self.model = self.train("tiny", self.rows([{"messages": turns("a", "b")}]), *options)

    def command(self, data, *options):
        return [
            "generate",
            "--model",
            self.model,
            "--data",
            data,
            "--max-tokens",
            1,
            "--threads",
            1,
            *options,
        ]

    def asked(self, data, *options, **how):
        lines = map(json.loads, self.heft(*self.command(data, *options), **how).stdout.splitlines())
        return [
            (
                bytes(min(token, 255) for token in line["prompt_ids"]).replace(b"\xff", b"$").decode(),
                line.get("reference"),
            )
            for line in lines
        ]

    def test_each_kind_of_record_is_asked_as_it_is_trained(self):
        call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1}}]}
        cases = [
            ({"messages": turns("a", "b", "c", "d")}, "<user>a$<assistant>b$<user>c$<assistant>", "d"),
            ({"messages": turns("a", "b", "c")}, "<user>a$<assistant>b$<user>c$<assistant>", None),
            (
                {"messages": turns("a", "b"), "chat_template_kwargs": {"preface": "!"}},
                "!<user>a$<assistant>",
                "b",
            ),
            (
                {"messages": [*turns("a"), call]},
                "<user>a$<assistant>",
                '{"name": "f", "arguments": {"x": 1}}',
            ),
            ({"prompt": turns("a"), "completion": turns("", "b")[1:]}, "<user>a$<assistant>", "b"),
            (
                {"instruction": "a", "input": "b", "output": "c", "system": "s"},
                "<system>s$<user>a\n\nb$<assistant>",
                "c",
            ),
            ({"question": "a", "answer": 7}, "<user>a$<assistant>", "7"),
            ({"prompt": "a"}, "<user>a$<assistant>", None),
            ({"prompt": turns("a")}, "<user>a$<assistant>", None),
            ({"instruction": "a", "input": "b"}, "<user>a\n\nb$<assistant>", None),
            ({"prompt": "a:", "completion": " b"}, "a:", " b"),
            ({"prompt": "a:", "completion": " b", "label": False}, "a:", None),
            ({"text": "a b"}, "a b", None),
            ({"input_ids": [97, 98, 99, 256], "labels": [-100, -100, 99, 256]}, "ab", "c"),
            ({"input_ids": [97, 98]}, "ab", None),
        ]
        self.assertEqual(self.asked(self.rows([case[0] for case in cases])), [case[1:] for case in cases])

    def test_a_preference_pair_is_scored_by_its_chosen_answer(self):
        chat = ("<user>a$<assistant>", "b")
        cases = [
            ({"chosen": turns("a", "b"), "rejected": turns("a", "c")}, chat),
            ({"prompt": "a", "chosen": turns("a", "b"), "rejected": turns("a", "c")}, chat),
            ({"prompt": turns("a"), "chosen": turns("", "b")[1:], "rejected": turns("", "c")[1:]}, chat),
            ({"question": "a", "chosen": "b", "rejected": "c"}, chat),
            ({"prompt": "a:", "chosen": " b", "rejected": " c"}, ("a:", " b")),
            ({"chosen": "a: b", "rejected": "a: c"}, ("a:", " b")),
            ({"prompt_ids": [97], "chosen_ids": [98, 256], "rejected_ids": [99, 256]}, ("a", "b")),
        ]
        self.assertEqual(self.asked(self.rows([case[0] for case in cases])), [case[1] for case in cases])

    def test_raw_and_system_apply_as_to_one_prompt(self):
        data = self.rows([{"prompt": "a"}, {"prompt": "b", "system": "own"}])
        self.assertEqual(self.asked(data, "--raw"), [("a", None), ("own\n\nb", None)])
        wanted = [f"<system>{system}$<user>{text}$<assistant>" for system, text in (("s", "a"), ("own", "b"))]
        self.assertEqual([prompt for prompt, _ in self.asked(data, "--system", "s")], wanted)

    def test_a_line_break_that_training_leaves_in_the_prompt_stays_there(self):
        records = [{"messages": turns("a", "b")}, {"messages": turns("a")}]
        records.append(records[0] | {"chat_template_kwargs": {"enable_thinking": False}})
        asked = self.asked(self.rows(records), "--chat-template", self.save("thinking.jinja", THINKING))
        endings = [prompt.removeprefix("<user>a$<assistant>") for prompt, _ in asked]
        self.assertEqual(endings, ["<think>\n\n", "<think>\n", "<think>\n\n</think>"])

    def test_every_format_is_read(self):
        records = [{"question": "é", "answer": "b"}, {"question": "c", "answer": "d"}]
        wanted = [("<user>é$<assistant>", "b"), ("<user>c$<assistant>", "d")]
        self.assertEqual(self.asked(self.save("a.csv", as_table(records).encode("utf-16"))), wanted)
        self.assertEqual(self.asked("/dev/stdin", stdin=as_lines(records)), wanted)
        self.assertEqual(self.asked("a.csv", "--text-column", "question,answer"), [("é", "b"), ("c", "d")])
        unscored = [(prompt, None) for prompt, _ in wanted]
        self.assertEqual(self.asked("a.csv", "--text-column", "question"), unscored)
        self.assertEqual(self.asked(self.save("a.txt", "é\r\n\r\nc\r\n")), unscored)
        parquet, twin = (self.asked(FIXTURES / "parquet" / name) for name in ("chats.parquet", "chats.jsonl"))
        self.assertEqual(parquet, twin)

    def test_what_stands_above_a_lone_column_is_no_prompt(self):
        wanted = self.asked(self.save("a.txt", "Why, then?\nHow?\n"))
        for top in ("sep=,\n", "sep=;\r\nprompt\n", "My test\n\nprompt\n", "May, 2020\nQuestions\n"):
            with self.subTest(top):
                self.assertEqual(self.asked(self.save("a.csv", top + '"Why, then?"\nHow?\n')), wanted)
        self.assertEqual(len(self.asked(self.save("a.csv", "apple\nquestion\nhouse\n"))), 3)

    def test_token_ids_are_no_remedy_for_a_missing_tokenizer(self):
        result = self.heft("generate", "--model", MODEL, "--data", DATA, status=EXIT_FAILURE)
        self.assertIn("tokenizer.json", result.stderr)
        self.assertNotIn("input_ids", result.stderr)

    def test_a_folder_or_a_hub_dataset_gives_its_held_out_split(self):
        for split in ("train", "test"):
            self.save(f"hub/datasets/org/set/{split}.jsonl", as_lines([{"text": split}]))
        self.assertEqual(self.asked("hub/datasets/org/set"), [("test", None)])
        with MockHub(self.scratch / "hub") as hub:
            env = hub.environment(self.scratch / "home") | {"HF_HUB_OFFLINE": None}
            self.assertEqual(self.asked("org/set", env=env), [("test", None)])
            self.assertEqual(self.asked("org/set", "--split", "train", env=env), [("train", None)])

    def test_a_bad_record_is_named_before_anything_is_written(self):
        out = self.scratch / "answers.jsonl"
        for record, fact in (({"foo": "a"}, "foo"), ({"messages": turns("a", "b")[1:]}, "no message")):
            data = self.rows([{"prompt": "a"}, record])
            self.assert_refused(self.command(data, "--out", out), f"{data}:2", fact)
        data = self.rows([{"text": "a"}, {"text": "a" * 20}])
        self.assert_refused(self.command(data, "--out", out, "--context", 8), f"{data}:2", "--context")
        self.assert_refused(self.command(self.save("empty.jsonl", ""), "--out", out), "empty.jsonl")
        self.assertFalse(out.exists())

    def test_out_replaces_nothing_unasked_and_never_an_input(self):
        data, out = self.rows([{"text": "a"}]), self.scratch / "new/answers.jsonl"
        self.heft(*self.command(data, "--out", out))
        self.assert_refused(self.command(data, "--out", out), "--overwrite", status=EXIT_USAGE)
        self.heft(*self.command(data, "--out", out, "--overwrite"))
        self.assertEqual(len(read_jsonl(out)), 1)
        (self.scratch / "link.jsonl").symlink_to(data)
        for taken in (data, self.scratch / "link.jsonl", self.model / "config.json"):
            before = taken.read_bytes()
            self.assert_refused(self.command(data, "--out", taken, "--overwrite"), "reads", status=EXIT_USAGE)
            self.assertEqual(taken.read_bytes(), before)
        self.assert_refused(self.command(data, "--out", self.scratch), "folder", status=EXIT_USAGE)
        self.assert_refused(self.command(data, "--out", "/dev/full"), "/dev/full")
        self.assert_refused(self.command(data, "--prompt", "a"), "--prompt", "--data", status=EXIT_USAGE)
        self.assert_refused(["generate", "--model", MODEL, "--out", out], "--data", status=EXIT_USAGE)

    def test_a_training_runs_options_still_start_a_chat(self):
        config = write_json(self.scratch / "options.json", read_summary(self.model)["options"])
        chat = ["generate", "--config", config, "--model", self.model, "--max-tokens", 1, *self.chat[2:]]
        self.assertEqual(len(self.heft_json(*chat, stdin="a\n")["turns"]), 1)

    def test_the_batch_shrinks_to_fit_unless_it_is_given(self):
        command = self.command(self.rows([{"text": "a"}] * 16), "--max-tokens", 30000, "--memory", "200MiB")
        refusal = self.heft(*command, "--batch-size", 16, status=EXIT_DOES_NOT_FIT).stderr
        most = int(re.search(r"--batch-size (\d+)", refusal)[1])
        self.assertTrue(1 < most < 16)
        self.heft(*command, "--batch-size", most + 1, status=EXIT_DOES_NOT_FIT)
        write_json(self.model / "generation_config.json", {"eos_token_id": self.first_token(command[4])})
        self.assertEqual(self.heft_json(*command)["batch_size"], most)

    def first_token(self, data):
        return self.heft_json(*self.command(data))["answers"][0]["token_ids"][0]


class AnswerTest(ChatTestCase):
    ANSWERS = (("one", "1"), ("two", "<think>1 + 1 is</think> 2"), ("three", "3, or so"))

    def setUp(self):
        super().setUp()
        options = ["--from-scratch", "--method", "fp32", "--steps", 120, "--lr", 0.01, "--seq-len", 200]
        self.model = self.train(self.untrained(CHATML), self.chats(*self.ANSWERS), *options)
        self.command = ["generate", "--model", self.model, "--threads", 1, "--data"]

    def test_a_tuned_model_is_scored_apart_from_its_reasoning(self):
        data = self.chats(
            ("three", "3, or so\n"), ("two", "2"), ("one", "2"), ("one",), ("one", "<think>x</think>1")
        )
        out = self.scratch / "answers.jsonl"
        result, lines = self.heft_json(*self.command, data, "--out", out, "--batch-size", 2), read_jsonl(out)
        self.assertEqual([line["prompt"] for line in lines], ["three", "two", "one", "one", "one"])
        self.assertEqual(
            [line["text"] for line in lines], [dict(self.ANSWERS)[line["prompt"]] for line in lines]
        )
        self.assertEqual([line.get("exact_match") for line in lines], [True, True, False, None, True])
        self.assertEqual({line["token_ids"][-1] for line in lines}, {END})
        self.assertEqual((result["examples"], result["exact_match"]), (5, 0.75))
        self.assertGreater(result["tokens_per_second"], 0)
        self.assertNotIn("exact_match", self.heft_json(*self.command, self.chats(("one",))))

    def test_sampled_answers_follow_the_record_and_not_the_batch(self):
        sampling = ["--temperature", 3, "--top-k", 50, "--top-p", 0.95, "--max-tokens", 12]
        data = self.chats(*[("one",)] * 7)
        single, batched = (
            self.heft_json(*self.command, data, *sampling, "--batch-size", n)["answers"] for n in (1, 3)
        )
        self.assertEqual(batched, single)
        self.assertGreater(len({line["text"] for line in single}), 3)
        alone = self.heft_json(*self.command[:-1], "--prompt", "one", *sampling)
        self.assertEqual(single[0]["token_ids"], alone["token_ids"])

    def test_an_interrupt_keeps_the_answers_that_wait_for_an_earlier_one(self):
        """The second record's prompt takes the longest by far, and the third is answered with the first."""
        data = self.rows([{"input_ids": ids} for ids in ([5], [6] * 200000, *[[7]] * 2000)])
        out = self.scratch / "answers.jsonl"
        process = self.start(
            [*self.command, data, "--out", out, "--batch-size", 3, "--max-tokens", 1], stdout=subprocess.PIPE
        )
        wait_until(lambda: out.exists() and out.stat().st_size > 0)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
        self.assertEqual(process.returncode, 130)
        lines = read_jsonl(out)
        self.assertEqual([line["prompt_ids"][0] for line in lines[:3]], [5, 6, 7])
        self.assertEqual([i for i, line in enumerate(lines) if line["ended_by"] == "interrupt"], [1])
        self.assert_says(errors, len(lines), 2002)


if __name__ == "__main__":
    main()
