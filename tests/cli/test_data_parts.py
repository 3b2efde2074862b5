"""Which files, rows and keys of the data reach the model."""

import json

from parity_support import BERT
from support import MODEL, main, read_evaluations, training, warnings_in
from text_support import RecordsTestCase, as_lines, as_table, as_text, turns


class PartsTest(RecordsTestCase):
    def test_held_out_files_are_known_by_their_names(self):
        folders = [
            (["trainset"], ["devset", "testset"]),
            (["TrainData"], ["TestData"]),
            (["train"], ["holdout", "held-out"]),
            (["data"], ["data_test"]),
            (["data"], ["test_data"]),
            (["chat"], ["val-chat", "chatTest"]),
            (["training_data/a"], ["training_data/test"]),
            (["train", "contest", "latest", "device", "validate_forms", "DevOps", "testsetup"], []),
            (["diet", "blood_test"], []),
        ]
        for number, (trained, held) in enumerate(folders):
            with self.subTest(trained=trained, held=held):
                for name in trained + held:
                    self.save(f"{number}/{name}.jsonl", as_lines([{"text": f" {name}"}]))
                self.assertCountEqual(self.texts("--data", number), [f" «{name}$»" for name in trained])

    def test_a_record_says_which_part_it_is_in(self):
        parts = ["train", "Test", "validation", "", "test", "dev"]
        rows = [{"input_ids": [1, 10 + i], "split": part} for i, part in enumerate(parts)]

        def loss_of(*numbers):
            records = [{"input_ids": rows[i]["input_ids"]} for i in numbers]
            return self.loss(MODEL, self.save("plain.jsonl", as_lines(records)))

        for name, spell in (("d.jsonl", as_lines), ("d.csv", as_table)):
            result, notes = self.read("--data", self.save(name, spell(rows)))
            self.assertEqual([item["input_ids"][1] for item in result["items"]], [10, 13])
            self.assert_says(notes, (4, "split"))
            self.assertEqual(self.loss(MODEL, name), loss_of(2, 5))
            self.assertEqual(self.loss(MODEL, self.save(name, spell(rows[:2]))), loss_of(1))
            self.assertEqual(self.loss(MODEL, self.save(name, spell(rows[:1]))), loss_of(0))
            self.assert_data_refused(self.save(name, spell(rows[1:3])), name, "split")
        out, name = self.new_folder(), self.save("d.jsonl", as_lines(rows))
        self.heft(
            *training(MODEL, name, out), "--eval-data", name, "--lr", 0, "--precision", "fp32", "--steps", 1
        )
        self.assert_close(read_evaluations(out)[-1]["eval_loss"], loss_of(2, 5), relative=1e-5)

    def assert_read(self, record, text, warning=None):
        with self.subTest(record=record):
            result, notes = self.read("--data", self.save("d.jsonl", as_lines([record])))
            self.assertEqual([as_text(item) for item in result["items"]], [text])
            if warning:
                self.assertRegex(notes, f"warning: d.jsonl:1: .*{warning}")
            else:
                self.assertNotIn("warning", notes)

    def test_every_plain_part_of_a_question_is_used(self):
        for record in (
            {"instruction": "Do", "question": "this"},
            {"instruction": "Do", "text": "this"},
            {"question": "Do", "passage": "this"},
            {"instruction": "Do", "input": "", "context": "this"},
            {"instruction": "Do", "input": "this", "context": "this"},
            {"instruction": "Do", "input": "this", "text": "### Do ### this ### so"},
        ):
            self.assert_read({**record, "output": "so"}, "<user>Do\n\nthis$<assistant>«so$»")
        self.assert_read(
            {"instruction": "Do", "output": "so", "text": "# Do # so"}, "<user>Do$<assistant>«so$»"
        )

    def test_a_part_that_may_be_lost_gets_a_warning(self):
        for key, value in (("choices", ["x", "y"]), ("reasoning", "because")):
            self.assert_read({"question": "q", key: value, "answer": "B"}, "<user>q$<assistant>«B$»", key)
        self.assert_read({"prompt": "q", "messages": turns("q", "a")}, "<user>q$<assistant>«a$»")
        self.assert_read({"text": "abc", "title": "T", "url": "u", "source": "s", "id": 1}, "a«bc$»")

    def test_an_answer_beside_a_text_is_ambiguous(self):
        for key in ("output", "target", "summary", "completion"):
            name = self.save("d.jsonl", as_lines([{"text": "long", key: "short"}]))
            self.assert_data_refused(name, "d.jsonl:1", f"--text-column text,{key}")
            self.assertEqual(self.texts("--data", name, "--text-column", f"text,{key}"), ["long«short$»"])
        self.assert_read({"text": "q=a", "question": "q", "answer": "a"}, "q«=a$»")
        self.assert_read({"text": "abc", "summary": "ab"}, "a«bc$»", "--text-column")

    def test_an_answer_beside_messages_ends_them(self):
        first = "<user>q$<assistant>«a$»"
        for key in ("response", "completion"):
            self.assert_read({"messages": turns("q", "a", "r"), key: "b"}, first + "<user>r$<assistant>«b$»")
            self.assert_read({"messages": turns("q", "a"), key: "a"}, first)
            self.assert_read({"messages": turns("q", "a"), key: "other"}, first, "answer")

    def test_a_rating_of_0_drops_an_answer(self):
        rows = [{"prompt": "q:", "completion": text, "label": n} for n, text in enumerate(["bad", "good"])]
        for name, spell in (("d.jsonl", as_lines), ("d.csv", as_table)):
            self.assertEqual(self.texts("--data", self.save(name, spell(rows))), ["q:«good$»"])

    def test_a_classifier_uses_or_names_a_second_text(self):
        def read(first, second, *options):
            rows = [{first: f"Is it {i}?", second: f"It is not {i}.", "label": i % 2} for i in range(8)]
            result, notes = self.read(
                "--data", self.save("d.csv", as_table(rows)), *options, model=["--model", BERT]
            )
            return result["items"], notes

        pairs = read("a", "b", "--text-column", "a,b")[0]
        self.assertEqual(read("text", "hypothesis")[0], pairs)
        self.assertEqual(read("text", "text2")[0], pairs)
        self.assert_says(warnings_in(read("question", "answer")[1]), ('"answer"', "--text-column"))
        self.assertNotIn('"answer"', read("question", "answer", "--text-column", "question")[1])

    def test_a_number_keeps_its_digits_or_is_refused(self):
        def records(number):
            value = {"n": number}
            for arguments in (value, json.dumps(value)):
                call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": arguments}]}
                yield {"messages": [*turns("q"), call]}
            yield {"messages": [{"role": "tool", "content": value}, *turns("q", "a")]}
            yield {"messages": turns("q", "a"), "tools": [{"name": "f", "parameters": value}]}

        for number in (2**63, -(10**20)):
            for record in records(number):
                self.assert_data_refused(self.save("d.jsonl", as_lines([record])), "d.jsonl:1", "64 bits")
        for number in (2**63 - 1, 6.02e23):
            name = self.save("d.jsonl", as_lines({**record, "id": 10**20} for record in records(number)))
            texts = self.texts("--data", name)
            self.assertEqual(
                [json.loads(text.split('"n": ')[1].split("}")[0]) for text in texts], [number] * 4
            )


if __name__ == "__main__":
    main()
