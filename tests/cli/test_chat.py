"""`heft generate` through a chat template: one answer, and a chat from a pipe and at a terminal."""

import json

from process_support import Terminal
from support import EXIT_DOES_NOT_FIT, EXIT_FAILURE, EXIT_USAGE, fill_rows, main, read_json, says
from text_support import CHATML, END, EOS, PLAIN, ChatTestCase, turns

CHATS = [("one", "un"), ("two", "deux", "one", "uno"), ("three", "a\x1b[2J\n\tb"), ("four", "四つ")]
CTRL_C, CTRL_D = "\x03", "\x04"


def generating(model, *options):
    return ["generate", "--model", model, "--threads", 1, "--precision", "fp32", *options]


class AnswerTest(ChatTestCase):
    def test_after_overfitting_four_chats_it_answers_and_stops_at_the_templates_end_token(self):
        options = ["--from-scratch", "--method", "fp32", "--steps", 150, "--lr", 1e-2, "--seq-len", 96]
        model = self.train(self.untrained(), self.chats(*CHATS), *options)
        for question, answer, *_ in CHATS:
            result = self.heft_json(*generating(model, "--prompt", question))
            self.assertEqual(
                (result["text"], result["token_ids"][-1], result["ended_by"]), (answer, END, "stop")
            )

        run = self.heft(*generating(model), stdin="two\none\n/clear\none\n/exit\nfour\n")
        self.assertEqual(run.stdout, "deux\nuno\nun\n")
        escaped = "a\\x1b[2J\n\tb\n"
        self.assertEqual(self.heft(*generating(model, "--prompt", "three")).stdout, escaped)

        terminal = Terminal(self, *generating(model))
        for typed, shown in (("two", "deux\n"), ("one", "uno\n"), ("/clear", "/clear\n"), ("three", escaped)):
            terminal.read_until("> ")
            terminal.type(typed + "\n")
            self.assertNotIn("\x1b", terminal.read_until(shown))
        terminal.read_until("> ")
        terminal.type(CTRL_D)
        terminal.finish()

    def test_the_prompt_is_what_training_saw_before_the_answer(self):
        model = self.random_model()
        data = self.rows([{"messages": [{"role": "system", "content": "be brief"}, *turns("why?", "so")]}])
        item = self.heft_json("data", "--model", model, "--data", data)["items"][0]
        first = next(i for i, label in enumerate(item["labels"]) if label != -100)
        run = self.heft(
            *generating(model, "--system", "be brief", "--prompt", "why?", "--max-tokens", 2, "--json")
        )
        result = json.loads(run.stdout)
        self.assertEqual(
            (result["prompt_ids"], result["ended_by"]), (item["input_ids"][:first], "max-tokens")
        )
        self.assert_says(run.stderr, ("--max-tokens", 2))

    def test_a_model_with_no_template_gets_one_from_the_option_and_keeps_it(self):
        model = self.train(
            "tiny", self.chats("ab"), "--from-scratch", "--chat-template", PLAIN, "--seq-len", 32
        )
        result = self.heft_json(*generating(model), "--max-tokens", 1, stdin="a\n")
        self.assertIn(
            b"User:\na\nAssistant:\n", bytes(i for i in result["turns"][0]["prompt_ids"] if i < 256)
        )

    def test_options_that_need_a_template_are_refused_without_one(self):
        model = self.random_model()
        for options, fact in (
            (["--raw"], "--prompt"),
            (["--raw", "--prompt", "a", "--system", "b"], "--system"),
            (["--prompt", "a", "--context", 2], ("--context", 2)),
        ):
            self.assert_refused(generating(model, *options), fact, status=EXIT_USAGE)
        self.assert_refused(generating(model, "--prompt", "\udcff"), "UTF-8")
        (model / "chat_template.jinja").unlink()
        for options in ([], ["--prompt", "a", "--system", "b"]):
            self.assert_refused(generating(model, *options), "--chat-template", status=EXIT_USAGE)

    def test_lora_trains_an_end_token_that_was_never_trained(self):
        model = self.random_model()
        for trained in (False, True):
            out = self.train(model, self.chats("ab"), "--seq-len", 64)
            self.assertEqual("trainable_token_indices" in read_json(out / "adapter_config.json"), trained)
            fill_rows(model, "model.embed_tokens.weight", {END}, 0)


class ChatTest(ChatTestCase):
    def chat(self, model, typed, *options, status=0):
        run = self.heft(*generating(model, "--max-tokens", 4, "--json", *options), stdin=typed, status=status)
        return json.loads(run.stdout), run.stderr

    def test_the_cache_is_reused_and_changes_no_answer(self):
        model = self.random_model()
        result, _ = self.chat(model, "the cat " * 100 + "\nand\n/clear\nso\n", "--system", "s")
        first, second, third = result["turns"]
        self.assertEqual(first["reused_tokens"], 0)
        self.assertGreaterEqual(second["reused_tokens"], len(first["prompt_ids"]) - 1)
        self.assertIn(third["reused_tokens"], range(1, len(third["prompt_ids"])))
        self.assertEqual(
            result["messages"], [{"role": "system", "content": "s"}, *turns("so", third["text"])]
        )

        before = turns(first["prompt"], first["text"])
        text = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in before)
        for turn, history in ((second, text), (third, "")):
            whole = (
                f"<|im_start|>system\ns<|im_end|>\n{history}<|im_start|>user\n{turn['prompt']}<|im_end|>\n"
            )
            prompt = ["--raw", "--prompt", whole + "<|im_start|>assistant\n", "--max-tokens", 4]
            fresh = self.heft_json(*generating(model, *prompt))
            for key in ("prompt_ids", "token_ids"):
                self.assertEqual(turn[key], fresh[key])

    def test_a_full_context_drops_the_oldest_turns_and_keeps_the_system_message(self):
        questions = [f"q{i}" for i in range(12)]
        result, notes = self.chat(
            self.random_model(), "\n".join(questions), "--context", 160, "--system", "s"
        )
        dropped = sum(turn["dropped_exchanges"] for turn in result["turns"])
        self.assertIn(dropped, range(1, 11))
        kept = [m["content"] for m in result["messages"] if m["role"] != "assistant"]
        self.assertEqual(kept, ["s", *questions[dropped:]])
        self.assertEqual({turn["ended_by"] for turn in result["turns"]} - {"stop"}, {"max-tokens"})
        self.assertIn("oldest", notes)

    def test_the_usual_context_shrinks_to_fit_but_a_given_one_does_not(self):
        wide = self.untrained(head_dim=512, num_attention_heads=8, num_key_value_heads=8, num_hidden_layers=4)
        model = self.train(wide, self.chats("ab"), "--from-scratch", "--method", "fp32", "--seq-len", 32)
        budget = ["--precision", "fp32", "--memory", "200MiB"]  # a token's keys and values take 128 KiB
        result, notes = self.chat(model, "a\n", *budget)
        self.assertEqual(len(result["turns"]), 1)
        self.assertTrue(says(notes, (1024, 4096)) or says(notes, (512, 4096)), notes)
        given = generating(model, *budget, "--context", 4096)
        self.assert_refused(given, stdin="a\n", status=EXIT_DOES_NOT_FIT)

    def test_lines_become_messages(self):
        typed = '\ufeffa\r\n\n  \n"""\nb\n\n/exit\n"""\n"""c\nd"""\n"""/clear"""\n/help\n/usr/bin\n/e f\n"""g'
        result, notes = self.chat(self.random_model(), typed)
        wanted = ["a", "b\n\n/exit", "c\nd", "/clear", "/usr/bin", "/e f", "g"]
        self.assertEqual([turn["prompt"] for turn in result["turns"]], wanted)
        self.assert_says(notes, "/clear", "/exit")

    def test_a_refused_message_costs_no_history_and_fails_a_pipe(self):
        strict = "{% if messages[-1].content == 'no' %}{{ raise_exception('not that') }}{% endif %}" + CHATML
        model = self.random_model(strict)
        typed = "a\n" + "long " * 200 + "\nno\nb\0\nc\n"
        result, notes = self.chat(model, typed, "--context", 128, status=EXIT_FAILURE)
        self.assertEqual([m["content"] for m in result["messages"][::2]], ["a", "c"])
        self.assert_says(
            notes, ("line 2", "--context"), ("line 3", "not that"), ("line 4", "UTF-8"), "3 messages"
        )
        self.assert_refused(generating(model), "line 1", "1 MiB", stdin="a" * (2 << 20))

    def test_ctrl_c_ends_an_answer_or_a_line_but_not_the_chat(self):
        model = self.random_model(max_position_embeddings=2**16)  # so that the answer would take minutes
        fill_rows(model, "lm_head.weight", range(EOS + 1), 0)  # it then repeats token 0 without end
        terminal = Terminal(self, *generating(model, "--json", "--max-tokens", 65000, "--context", 2**16))
        terminal.read_until("> ")
        terminal.type('"""\nnever mind\n')
        terminal.read_until("| | ")
        terminal.wait_until_asleep()
        terminal.type(CTRL_C)
        terminal.read_until("\n> ")
        terminal.type("go\n")
        terminal.read_until("go\n")
        terminal.receive()  # the answer is streaming
        terminal.type(CTRL_C)
        terminal.read_until("\n\n> ")
        terminal.type("/exit\n")
        terminal.read_until("/exit\n")
        result = json.loads(terminal.finish())
        self.assertEqual(
            [(turn["prompt"], turn["ended_by"]) for turn in result["turns"]], [("go", "interrupt")]
        )
        self.assertEqual(result["messages"], turns("go", result["turns"][0]["text"]))


if __name__ == "__main__":
    main()
