"""Each kind of chat record gives the conversation that it means."""

import json
import unittest

from support import EXTRA_DATA, main
from text_support import TEMPLATE, RecordsTestCase, as_lines, as_text, turns

NO_TEMPLATE = ["--model", "tiny"]
PLAIN = "<user>a$<assistant>«b$»"
ARGUMENTS = {"city": "Oslo", "days": 5, "scale": 1.0}
CALL = {"name": "weather", "arguments": ARGUMENTS}
SPELT_CALL = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
FUNCTION = {"name": "weather", "parameters": {"maximum": 7}}
TOOL = {"type": "function", "function": FUNCTION}


def shared(*pairs):
    return [{"from": speaker, "value": text} for speaker, text in pairs]


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


class ChatRecordsTest(RecordsTestCase):
    def test_spellings_of_one_exchange(self):
        padded = [message | {"tool_calls": None, "name": None} for message in turns("a", "b")]
        self.assert_all_give(
            PLAIN,
            {"messages": turns("a", "b")},
            {"messages": padded, "tools": [], "system": ""},
            {"Messages": [{"Role": "USER", "Content": "a"}, {"ROLE": "Assistant", "content": "b"}]},
            {"messages": json.dumps(turns("a", "b"))},
            {"messages": turns(parts("", "a"), ["b"])},
            {"conversations": shared(("Human", "a"), ("gpt", "b")), "tools": "[]"},
            {"conversation": turns("a", "b")},
            {"prompt": turns("a"), "completion": turns("a", "b")[1:]},
            {"prompt": turns("a"), "completion": "b"},
            {"instruction": "a", "input": "", "output": "b", "text": "other"},
            {"instruction": "a", "input": float("nan"), "response": "b"},
            {"Question": "a", "Answer": "b"},
            {"input": "a", "output": "b"},
            turns("a", "b"),
        )

    def test_system_texts_inputs_and_history(self):
        wanted = "<system>s$<user>q$<assistant>«r$»<user>a\n\nb$<assistant>«c$»"
        talk = turns("q", "r", "a\n\nb", "c")
        self.assert_all_give(
            wanted,
            {"messages": [{"role": "developer", "content": "s"}, *talk]},
            {"system": "s", "messages": turns("q", "r", parts("a\n", "\nb"), "c")},
            {"system": "s", "messages": talk},
            {"system": "s", "messages": [{"role": "system", "content": "s"}, *talk]},
            {"system": "s", "history": [["q", "r"]], "instruction": "a", "input": "b", "output": "c"},
        )

    def test_the_developer_stays_where_the_template_knows_one(self):
        self.save("chat.jinja", "{% set known = 'developer' %}" + TEMPLATE)
        record = {"messages": [{"role": "Developer", "content": "s"}, *turns("a", "b")]}
        self.assert_all_give("<developer>s$" + PLAIN, record)

    def test_tools_and_calls_keep_their_numbers(self):
        def record(call, result, **more):
            return {
                "messages": [*turns("a"), {"role": "assistant"} | call, result, *turns("", "b")[1:]]
            } | more

        result = {"role": "tool", "content": '{"rain": 0.1}'}
        speakers = ("human", "function_call", "observation", "gpt")
        self.assert_all_give(
            f"{json.dumps(TOOL)}<user>a$<assistant>«{json.dumps(CALL)}$»"
            '<tool>{"rain": 0.1}$<assistant>«b$»',
            record({"tool_calls": [{"type": "function", "function": CALL}]}, result, tools=[TOOL]),
            record({"content": None, "tool_calls": [{"function": SPELT_CALL}]}, result, tools=[TOOL]),
            record({"tool_calls": [CALL]}, {"role": "tool", "content": {"rain": 0.1}}, tools=[FUNCTION]),
            record({"function_call": SPELT_CALL}, result | {"role": "function"}, functions=[FUNCTION]),
            {
                "conversations": shared(
                    *zip(speakers, ("a", json.dumps(CALL), result["content"], "b"), strict=True)
                ),
                "tools": json.dumps([FUNCTION]),
            },
        )

    def test_untrained_turns(self):
        talk = turns("q", "r", "a", "b")
        self.assert_all_give(
            "<user>q$<assistant>r$" + PLAIN,
            {"messages": [talk[0], talk[1] | {"weight": 0}, talk[2], talk[3] | {"weight": 1}]},
            {"prompt": talk[:3], "completion": talk[3:]},
        )

    def test_names_reasoning_and_variables_reach_the_template(self):
        question, answer = turns("a", "b")
        messages = [question | {"Name": "Ann"}, answer | {"reasoning_content": "hm "}]
        record = {"messages": messages, "chat_template_kwargs": {"preface": "P"}}
        self.assert_all_give("P<userAnn>a$<assistant>«hm b$»", record)

    def test_nothing_is_left_out_in_silence(self):
        rated = [message | {"stars": 5} for message in turns("a", "b")]
        records = [{"messages": rated, "id": 1}, {"messages": turns("a")}, {"messages": []}]
        result, notes = self.read("--data", self.rows(records))
        self.assertEqual((result["examples"], result["dropped"]), (1, 2))
        self.assert_says(notes, ("dropped", "assistant", "line 2", "2 examples"), '"stars"', '"id"')
        self.assert_data_refused(self.rows(records[1:]), "rows.jsonl:1:", "assistant")

    def test_keys_that_the_template_never_reads_are_noted(self):
        question, answer = turns("a", "b")
        data = self.rows([{"messages": [question | {"ken": 1}, answer | {"reasoning_content": "hm"}]}])
        self.assertNotIn("reasoning_content", self.read("--data", data)[1])
        self.save("chat.jinja", "{# a token #}" + TEMPLATE.replace("{{ m.reasoning_content }}", ""))
        notes = self.read("--data", data)[1]
        self.assertRegex(notes, "warning: .*reasoning")
        self.assert_says(notes, ('"ken"', "template"))

    def test_gaps_are_noted_and_whole_numbers_are_text(self):
        result, notes = self.read(
            "--data", self.rows([{"input": "", "output": 42}, {"input": "a", "output": ""}])
        )
        self.assertEqual(as_text(result["items"][0]), "<user>$<assistant>«42$»")
        self.assert_says(notes, ("rows.jsonl:1:", "question", "empty"), ("rows.jsonl:2:", "answer", "empty"))

    def test_the_length_that_keeps_every_answer(self):
        data = self.rows([{"messages": turns("a", "bcd", "a long question that nobody answers")}])
        result, notes = self.read("--data", data, "--seq-len", 21)
        self.assertEqual(as_text(result["items"][0]), "<user>a$<assistant>«bc»")
        self.assertEqual((result["lost_targets"], result["needed_seq_len"]), (2, 23))
        self.assert_says(notes, (2, "--seq-len 23"))
        self.assertEqual(self.read("--data", data, "--seq-len", 23)[0]["lost_targets"], 0)

    def test_prompt_and_completion_go_past_the_template_with_a_note(self):
        data = self.rows([{"prompt": "a", "completion": "b"}])
        result, notes = self.read("--data", data)
        self.assertEqual(as_text(result["items"][0]), "a«b$»")
        self.assertIn("template", notes)
        self.assertNotIn("template", self.read("--data", data, model=NO_TEMPLATE)[1])

    def test_a_model_with_no_template(self):
        records = [
            {"instruction": "a", "input": "b", "output": "c"},
            {"system": "a", "question": "b", "answer": "c"},
        ]
        self.assert_all_give("a\n\nb«c$»", *records, model=NO_TEMPLATE)
        data = self.rows([{"messages": turns("a", "b")}])
        self.assert_refused(["data", *NO_TEMPLATE, "--data", data], "rows.jsonl:1:", "--chat-template")

    def test_a_missing_tokenizer_is_not_taken_for_a_missing_template(self):
        model = self.copy_model("llama")
        (model / "chat_template.jinja").write_text(TEMPLATE)
        data = self.rows([{"messages": turns("a", "b")}])
        self.assert_refused(["data", "--model", model, "--data", data], "tokenizer.json")

    def test_faults_are_named_by_line_and_message(self):
        def second(**message):
            return {"messages": [*turns("a"), {"role": "assistant"} | message]}

        for record, fact in (
            (second(content=[{"type": "image_url"}]), ("message 2", '"image_url"')),
            (second(content="b", role="narrator"), ("message 2", '"narrator"')),
            (second(content="b", weight=0.5), ("message 2", "weight")),
            (second(content=None), ("message 2", '"content"')),
            (second(tool_calls=[{"name": "f", "arguments": "{oops"}]), ('"arguments"', '"f"')),
            ({"messages": "hello"}, "valid JSON"),
            ({"messages": turns("a", "b"), "tools": [{}]}, ("tool", '"name"')),
            ({"instruction": "a", "output": "b", "history": ["q"]}, ("history", "pairs")),
            (turns("a")[0], "single"),
            ([turns("a")[0] | {"chat_id": number} for number in (1, 2)], "another"),
            ({"dialog": turns("a", "b")}, '"dialog"'),
            ({"data": [{"text": "a"}]}, "jq"),
        ):
            with self.subTest(fact):
                self.assert_data_refused(
                    self.save("d.jsonl", as_lines([turns("a", "b"), record])), "d.jsonl:2:", fact
                )

    def test_a_named_column_may_hold_the_messages(self):
        self.assertEqual(
            self.texts("--data", self.rows([{"dialog": turns("a", "b")}]), "--text-column", "dialog"), [PLAIN]
        )

    @unittest.skipUnless((EXTRA_DATA / "chat").is_dir(), "needs HEFT_EXTRA_DATA")
    def test_public_files(self):
        result = self.heft_json("data", *self.chat, "--data", EXTRA_DATA / "chat", "--seq-len", 20000)
        self.assertEqual([result[key] for key in ("examples", "dropped", "cut")], [910, 5, 0])


if __name__ == "__main__":
    main()
