"""A record's text and values reach the model, whatever the template or a converter would drop."""

import json
import shutil

from support import FIXTURES, MODEL, ROOT, main, read_json, write_json
from text_support import RecordsTestCase, turns

ASKS = "{% if add_generation_prompt %}<assistant>PREFILL{% endif %}"
STRIPS = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content.split('</think>')[-1] }}{{ eos_token }}{% endfor %}"
)
KEEPS_LAST = (
    "{% for m in messages %}<{{ m.role }}>{% if loop.last and m.role == 'assistant' %}({{ m.thinking }})"
    "{% endif %}{{ m.content }}{{ eos_token }}{% endfor %}"
)
SYSTEM_LAST = (
    "{% for m in messages[1:] %}{% if m.role == 'user' %}"
    "[{{ messages[0].content if loop.last }}{{ m.content }}]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


def calling(arguments, **padding):
    call = {"function": {"name": "f", "arguments": arguments}}
    return {"messages": [turns("q")[0] | padding, {"role": "assistant", "tool_calls": [call]}]}


class ChatFidelityTest(RecordsTestCase):
    def through(self, template, *records, prefill=None):
        self.save("chat.jinja", template + ("" if prefill is None else ASKS.replace("PREFILL", prefill)))
        return self.texts("--data", self.rows(records))

    def test_reasoning_that_the_template_strips_from_every_answer(self):
        question, answer = turns("q", "a")
        self.assertEqual(
            self.through(
                STRIPS,
                turns("q", "<think>\nr\n</think>\n\na"),
                turns("q", "r\n</think>\n\na"),
                [question, answer | {"reasoning_content": "r"}],
                prefill="<think>\n",
            ),
            ["<user>q$<assistant><think>\n«r\n</think>\n\na$»"] * 3,
        )
        self.assertEqual(
            self.through(STRIPS, turns("q", "<think>r</think>a", "p", "<think>s</think>", "end"), prefill=""),
            ["<user>q$<assistant>«<think>r</think>a$»<user>p$<assistant>«<think>s</think>$»<user>end$"],
        )

    def test_reasoning_of_earlier_answers_under_any_name(self):
        q, a, p, b = turns("q", "a", "p", "b")
        in_parts = {"content": [{"type": "reasoning", "value": "r"}, {"type": "text", "value": "a"}]}
        spellings = [{key: "r"} for key in ("reasoning_content", "reasoning", "thinking")]
        spellings += [in_parts, {"reasoning": "r", "reasoning_content": "r"}]
        records = [[q, a | more, p, b | {"thinking": "s"}] for more in spellings]
        self.assertEqual(
            self.through(KEEPS_LAST, *records, prefill=""),
            ["<user>q$<assistant>«(r)a$»<user>p$<assistant>«(s)b$»"] * len(records),
        )

    def test_what_loses_nothing_trained_stays_as_the_template_has_it(self):
        q, a, p, b = turns("q", "a", "p", "b")
        self.assertEqual(
            self.through(KEEPS_LAST, [q, a, p, b], [q, a | {"thinking": "r", "weight": 0}, p, b], prefill=""),
            [
                "<user>q$<assistant>«a$»<user>p$<assistant>«()b$»",
                "<user>q$<assistant>a$<user>p$<assistant>«()b$»",
            ],
        )

    def test_a_system_message_that_only_an_open_question_gets(self):
        chats = [turns("q", "a"), turns("q", "a", "p", "b"), turns("q", "a", "p")]
        self.assertEqual(
            self.through(SYSTEM_LAST, *({"system": "S", "messages": chat} for chat in chats)),
            ["[Sq]« a$»", "[Sq]« a$»[Sp]« b$»", "[Sq]« a$»[Sp]"],
        )

    def test_what_cannot_be_kept_is_a_warning(self):
        self.save("chat.jinja", STRIPS.replace(".split('</think>')[-1]", "[:3]"))
        notes = self.read("--data", self.rows([turns("q", "a long answer")]))[1]
        self.assertRegex(notes, "warning: .*rows.jsonl:1: .*message 2")

    def test_arrows_nulls_go_and_a_files_own_stay(self):
        arguments = {"port": None, "minutes": 5.0, "at": {"x": None, "y": 0.5}}
        records = [
            calling(arguments, tool_calls=None),
            calling(arguments),
            calling(json.dumps(arguments), tool_calls=None),
        ]
        wanted = [{"minutes": 5, "at": {"y": 0.5}}, arguments, arguments]
        for text, kept in zip(self.texts("--data", self.rows(records)), wanted, strict=True):
            self.assertIn(f'"arguments": {json.dumps(kept)}', text)

    def test_calls_as_parts_and_every_digit_of_a_result(self):
        call = {"name": "f", "arguments": {"x": 1}}
        result = {"role": "tool", "content": {"sum": 0.1 + 0.2}}
        spellings = [
            {"type": "tool_call", "value": json.dumps(call)},
            {"type": "tool_use", "name": "f", "input": {"x": 1}},
        ]
        self.assertEqual(
            self.texts("--data", self.rows([[*turns("q", [part]), result] for part in spellings])),
            [f"<user>q$<assistant>«{json.dumps(call)}$»<tool>{json.dumps(result['content'])}$"] * 2,
        )

    def test_a_named_column_keeps_the_records_setting(self):
        records = [{"dialog": turns("q", "a"), "system": "s", "label": good} for good in (True, False)]
        self.assertEqual(
            self.texts("--data", self.rows(records), "--text-column", "dialog"),
            ["<system>s$<user>q$<assistant>«a$»"],
        )

    def model_with(self, vocabulary, **settings):
        folder = self.new_folder()
        folder.mkdir(exist_ok=True)
        shutil.copy(FIXTURES / "tokenizers" / vocabulary / "tokenizer.json", folder)
        write_json(folder / "config.json", read_json(MODEL / "config.json") | {"vocab_size": 9000})
        write_json(folder / "tokenizer_config.json", settings)
        return ["--model", folder]

    def test_a_prompt_and_its_completion_are_one_text(self):
        model = self.model_with("llama2")
        records = [{"text": "the\nthe"}, {"text": "the\nthe</s>"}, {"prompt": "the\n", "completion": "the"}]
        result, notes = self.read("--data", self.rows(records), model=model)
        self.assertEqual(len({tuple(item["input_ids"]) for item in result["items"]}), 1)
        self.assertNotIn("warning", notes)
        notes = self.read("--data", self.rows([{"prompt": "a ", "completion": "the"}]), model=model)[1]
        self.assertRegex(notes, "warning: .*rows.jsonl:1: .*prompt")

    def test_a_bos_that_only_the_config_asks_for(self):
        data = self.rows([{"text": "ab"}])
        plain, notes = self.read("--data", data, model=self.model_with("qwen2", add_bos_token=False))
        self.assertNotIn("add_bos_token", notes)
        asked, notes = self.read("--data", data, model=self.model_with("qwen2", add_bos_token=True))
        self.assertEqual(asked["items"], plain["items"])
        self.assertRegex(notes, "warning: .*add_bos_token")

    def test_built_in_templates(self):
        model = self.model_with("qwen2", additional_special_tokens=["<|im_start|>", "<|im_end|>"])
        data = self.rows([{"system": "s", "messages": turns("q", "a")}])

        def item(template):
            return self.read("--data", data, "--chat-template", template, model=model)[0]["items"][0]

        roles = zip(("system", "user", "assistant"), "sqa", strict=True)
        chatml = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in roles)
        self.assertEqual(item("chatml")["text"], chatml)
        self.assertEqual(item("plain"), item(ROOT / "examples/plain.jinja"))
        (self.scratch / "chatml").mkdir()
        self.assertEqual(item("chatml")["text"], chatml)
        self.save("plain", STRIPS)
        self.assertTrue(item("plain")["text"].startswith("<system>"))


if __name__ == "__main__":
    main()
