"""Preference pairs become the sequences that TRL's DPOTrainer makes of them, in whatever spelling."""

from support import MODEL, main, warnings_in
from text_support import TEMPLATE, RecordsTestCase, as_lines, as_table, as_text, turns

GOOD, BAD = turns("q", "4"), turns("q", "5")
CHAT = ("<user>q$<assistant>«4$»", "<user>q$<assistant>«5$»")
PAIR = {"prompt": "2+2=", "chosen": "4", "rejected": "5"}


class PreferenceRecordsTest(RecordsTestCase):
    def pairs(self, *arguments, model=None):
        items = self.read(*arguments, model=model)[0]["items"]
        return [(as_text(item["chosen"]), as_text(item["rejected"])) for item in items]

    def assert_pairs(self, wanted, *records, model=None):
        self.assertEqual(self.pairs("--data", self.rows(records), model=model), [wanted] * len(records))

    def test_every_spelling_of_a_chat(self):
        self.assert_pairs(
            CHAT,
            {"prompt": GOOD[:1], "chosen": GOOD[1:], "rejected": BAD[1:]},
            {"prompt": GOOD[:1], "chosen": "4", "rejected": "5"},
            {"prompt": "q", "chosen": GOOD[1:], "rejected": BAD[1:]},
            {"chosen": GOOD, "rejected": BAD},
            {"prompt": "q", "chosen": GOOD, "rejected": BAD, "messages": GOOD},
            {"prompt": GOOD[:1], "chosen": GOOD, "rejected": BAD},
            {"conversations": GOOD[:1], "chosen": GOOD[1], "rejected": {"from": "gpt", "value": "5"}},
            {"messages": GOOD, "chosen": "4", "rejected": "5"},
            {"messages": GOOD, "rejected_response": "5"},
            {"chosen": "4", "rejected": BAD},
            {"messages": GOOD, "rejected_messages": BAD},
            {"chosen_messages": GOOD, "rejected_messages": BAD},
            {"question": "q", "chosen": 4, "rejected": 5},
            {"instruction": "q", "input": "", "chosen": "4", "rejected": "5"},
            {"query": "q", "response": "4", "rejected_response": "5"},
            {"input": {"messages": GOOD[:1]}, "preferred_output": GOOD[1:], "non_preferred_output": BAD[1:]},
        )
        table = self.save("pairs.csv", as_table([{"chosen": GOOD, "rejected": BAD}]))
        self.assertEqual(self.pairs("--data", table), [CHAT])

    def test_a_chats_history_and_system_are_only_read(self):
        before = "<system>s$<user>a$<assistant>b$"
        self.assert_pairs(
            tuple(before + text for text in CHAT),
            {"system": "s", "chosen": turns("a", "b", "q", "4"), "rejected": turns("a", "b", "q", "5")},
            {"system": "s", "history": [["a", "b"]], "instruction": "q", "chosen": "4", "rejected": "5"},
        )

    def test_the_line_break_after_the_end_token_is_scored(self):
        template = self.save("lines.jinja", TEMPLATE.replace("<|endoftext|>", "<|endoftext|>{{ '\\n' }}"))
        self.assert_pairs(
            ("<user>q$\n<assistant>«4$\n»", "<user>q$\n<assistant>«5$\n»"),
            {"chosen": GOOD, "rejected": BAD},
            model=["--model", "tiny", "--chat-template", template],
        )

    def test_texts_get_the_end_token_and_no_template(self):
        self.assert_pairs(("2+2=«4$»", "2+2=«5$»"), PAIR, {"chosen": "2+2=4", "rejected": "2+2=5"})
        self.assert_pairs(("1-1=«0$»", "1-1=«1$»"), {"prompt": "1-1=", "chosen": "0", "rejected": "1"})
        self.assert_pairs(("2+2=«4$»", "2+2=«$»"), PAIR | {"rejected": ""})

    def test_an_implicit_prompt_ends_before_a_space_and_between_characters(self):
        self.assert_pairs(
            ("It is« hot$»", "It is« cold$»"), {"chosen": "It is hot", "rejected": "It is cold"}
        )
        self.assert_pairs(("caf«é$»", "caf«è$»"), {"chosen": "café", "rejected": "cafè"})

    def test_ids_are_taken_as_given(self):
        record = {"prompt_ids": list(b"ab"), "chosen_ids": list(b"c"), "rejected_ids": list(b"de")}
        self.assert_pairs(("ab«c»", "ab«de»"), record, PAIR | record)
        self.assert_data_refused(self.rows([record | {"rejected_ids": [999]}]), ":1:", "rejected_ids[0]")

    def test_each_sequence_keeps_its_start(self):
        records = [{"prompt": "ab", "chosen": "c", "rejected": "defg"}, PAIR | {"prompt": "too long"}]
        arguments = ["--data", self.rows(records), "--seq-len", 4]
        self.assertEqual(self.pairs(*arguments), [("ab«c$»", "ab«de»")])
        result, _ = self.read(*arguments)
        self.assertEqual((result["objective"], result["cut"], result["dropped"]), ("dpo", 1, 1))

    def test_sft_takes_the_chosen_answer(self):
        records = [
            PAIR,
            {"chosen": GOOD, "rejected": BAD},
            {"chosen": "ab", "rejected": "ac"},
            {"text": "ab"},
        ]
        self.assertEqual(
            self.texts("--data", self.rows(records), "--objective", "sft"),
            ["2+2=«4$»", CHAT[0], "a«b$»", "a«b$»"],
        )
        self.assertEqual(self.texts("--data", self.rows(records[1:2]), "--text-column", "chosen"), [CHAT[0]])

    def test_flags_make_no_pair(self):
        self.assertEqual(
            self.texts("--data", self.rows([{"text": "ab", "chosen": 1, "rejected": 0}])), ["a«b$»"]
        )

    def test_equal_answers_get_a_warning(self):
        _, notes = self.read("--data", self.rows([PAIR, PAIR | {"rejected": "4"}]))
        self.assert_says(warnings_in(notes), ("rows.jsonl:2:", "same"))

    def test_refusals_name_the_record(self):
        text = {"text": "ab"}
        self.assert_data_refused(self.rows([PAIR, text]), "rows.jsonl:2:", "--objective sft")
        self.assert_data_refused(self.rows([text, PAIR]), "rows.jsonl:2:", "--objective sft")
        self.assert_data_refused(self.rows([PAIR | {"chosen": {"a": 1}}]), "rows.jsonl:1:", '"chosen"')
        self.assert_data_refused(self.rows([{"rejected_response": "5"}]), "rows.jsonl:1:", '"chosen"')
        self.assert_refused(
            ["data", *self.chat, "--data", self.rows([text]), "--objective", "dpo"], ":1:", "rejected"
        )
        self.save(
            "parts/train.jsonl", as_lines([{"prompt_ids": [3], "chosen_ids": [4], "rejected_ids": [5]}])
        )
        self.save("parts/validation.jsonl", as_lines([{"input_ids": [3, 4]}]))
        self.assert_refused(
            ["train", "--model", MODEL, "--data", "parts", "--out", "o"], "validation.jsonl:1:"
        )

    def test_people_see_both_answers(self):
        shown = self.heft("data", *self.chat, "--data", self.rows([PAIR])).stdout
        self.assert_says(shown, ("chosen", 6), ("rejected", 6), "2+2=⟦4", "2+2=⟦5", "1 pair of")


if __name__ == "__main__":
    main()
