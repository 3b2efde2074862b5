"""Tables and labels as spreadsheets, pandas and datasets leave them."""

import json
import re

from parity_support import BERT
from support import in_order, main, warnings_in
from text_support import RecordsTestCase, as_lines, as_table

CLASSIFIER = ["--model", BERT]


class TextTest(RecordsTestCase):
    def test_another_encoding_is_named_and_never_guessed(self):
        table = "prompt,completion\nplain,text\n“Café”,€5\n"
        name = self.save("excel.csv", table.encode("cp1252"))
        self.assert_data_refused(name, "excel.csv:3:", "--encoding")
        wanted = self.texts("--data", self.save("utf8.csv", table))
        self.assertEqual(self.texts("--data", name, "--encoding", "windows-1252"), wanted)

    def test_predict_takes_an_encoding(self):
        name = self.save("lines.txt", "a\r\ncafé\r\n".encode("cp1252"))
        redirected = ["sh", "-c", f'exec "$@" < {name}', "sh"]
        for options, wrapper in ((["--data", name], ()), ([], redirected)):
            self.assert_refused(["predict", *CLASSIFIER, *options], ":2:", "--encoding", wrapper=wrapper)
            result = self.heft_json("predict", *CLASSIFIER, *options, "--encoding", "cp1252", wrapper=wrapper)
            self.assertEqual([p["input"] for p in result["predictions"]], ["a", "café"])

    def test_a_header_is_never_an_example(self):
        body = "Where is it?,On its way.\nHow much?,Ten.\n"
        wanted = self.texts("--data", self.save("usual.csv", "question,answer\n" + body))
        self.assertEqual(self.texts("--data", self.save("plural.csv", "Questions,Answers\n" + body)), wanted)
        plain = self.texts("--data", self.save("none.csv", body), "--text-column", "1,2")
        self.assertEqual(len(plain), 2)
        for header in ("Questions,Answers", "Frage,Antwort", "Q,A", "What they ask,Our reply"):
            self.assertEqual(
                self.texts("--data", self.save("d.csv", f"{header}\n{body}"), "--text-column", "1,2"), plain
            )
        self.assertEqual(self.texts("--data", "plural.csv", "--text-column", "Questions,Answers"), plain)

    def test_half_an_emoji_is_replaced(self):
        texts = ["whole 😀 \\ud83d", "high \ud83d", "low \ude00\ud83d😀"]
        name = self.save("d.jsonl", "".join(json.dumps({"text": " " + text}) + "\n" for text in texts))
        self.assertEqual(
            self.texts("--data", name), [" «whole 😀 \\ud83d$»", " «high \ufffd$»", " «low \ufffd\ufffd😀$»"]
        )
        self.assertIn("d.jsonl:2:", warnings_in(self.read("--data", name)[1]))
        chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "\ud83d"}]
        name = self.save("d.csv", as_table([{"messages": chat}], repr))
        self.assertEqual(self.texts("--data", name), ["<user>a$<assistant>«\ufffd$»"])
        self.assertIn("d.csv:2:", warnings_in(self.read("--data", name)[1]))

    def test_the_share_of_unknown_tokens(self):
        name = self.save("d.csv", "text,label\n" + "你好,x\na b,y\n" * 2)
        self.assertIn("25%", warnings_in(self.read("--data", name, model=CLASSIFIER)[1]))

    def test_lists_as_numpy_prints_them(self):
        name = self.save("d.csv", 'input_ids,labels\n"[  7  98\n  99]",[-100 -100   99]\n')
        self.assertEqual(self.texts("--data", name), ["\ab«c»"])
        self.assert_data_refused(self.save("d.csv", "input_ids\n[1 2 3 ... 7 8 9]\n"), "d.csv:2:", "to_json")
        self.assert_data_refused(self.save("d.csv", "messages\n[{'role': user}]\n"), "d.csv:2:", "valid JSON")

    def test_a_data_frame_in_one_object(self):
        records = [{"question": "a", "answer": "b"}, {"question": "c", "answer": "d"}]
        wanted = self.texts("--data", self.save("d.jsonl", as_lines(records)))
        for frame in (
            {"question": {"7": "a", "3": "c"}, "answer": {"3": "d", "7": "b"}},
            {"0": records[0], "1": records[1]},
            {"columns": ["question", "answer"], "index": [0, 1], "data": [["a", "b"], ["c", "d"]]},
            {"schema": {"fields": []}, "data": records},
            {"question": ["a", "c"], "answer": ["b", "d"]},
        ):
            self.assertEqual(self.texts("--data", self.save("d.json", json.dumps(frame))), wanted, frame)
        lone = {"input_ids": [97, 98], "tokens": ["a", "b"]}
        self.assertEqual(self.texts("--data", self.save("d.json", json.dumps(lone))), ["a«b»"])
        self.assert_data_refused(self.save("d.jsonl", as_lines([frame, frame])), "d.jsonl:1:")

    def test_wrapped_records_are_named_as_the_cause(self):
        name = self.save("d.json", json.dumps({"version": "1", "rows": [{"text": "a", "label": 0}]}))
        self.assert_refused(["data", *CLASSIFIER, "--data", name], '"rows"', "jq")

    def test_losses_are_warnings(self):
        name = self.save("d.jsonl", as_lines([{"prompt": "a", "completion": "bcdefg"}]))
        self.assert_says(warnings_in(self.read("--data", name, "--seq-len", 4)[1]), ("cut", 1, "--seq-len 4"))


class LabelsTest(RecordsTestCase):
    def labelled(self, labels):
        return self.save(
            "d.csv", as_table([{"text": "a" + " b" * (i % 5), "label": x} for i, x in enumerate(labels)])
        )

    def classes(self, labels):
        """The size of each class, and the warnings."""
        result, stderr = self.read("--data", self.labelled(labels), model=CLASSIFIER)
        self.assertEqual(result["examples"], sum(c["examples"] for c in result["classes"]))
        return {c["label"]: c["examples"] for c in result["classes"]}, warnings_in(stderr)

    def test_marks_of_no_label_are_dropped(self):
        for classes, mark in (
            ([0, 1, 2, 3], -1),
            ([1, 2], -1.0),
            ([0, 1], -100),
            (["no", "yes"], "-"),
            (["no", "yes"], -1),
        ):
            sizes, warnings = self.classes([classes[0], mark, *classes[1:], *classes, mark])
            self.assertEqual(sizes, {str(name): 2 for name in classes})
            self.assert_says(warnings, ("d.csv:3:", "dropped", 2))

    def test_a_scale_keeps_its_negative_classes(self):
        for classes in ([-1, 0, 1], [-1, 1], [-2, -1, 0, 1, 2], [-100, 0, 100], ["+", "-", "o"]):
            self.assertEqual(self.classes(classes * 2), ({str(name): 2 for name in classes}, ""))
        self.assertEqual(self.classes([-1, 0, 1, -100] * 2)[0], {"-1": 2, "0": 2, "1": 2})
        sizes, warnings = self.classes([0, 1] * 10 + [-1, -1])
        self.assertEqual(sizes["-1"], 2)
        self.assertIn("d.csv:22:", warnings)

    def test_eval_drops_them_too(self):
        def evaluation(labels):
            return ["eval", *CLASSIFIER, "--data", self.labelled(labels)]

        marked, clean = (self.heft_json(*evaluation([0, 1, 2, *marks])) for marks in ([-1, -100], []))
        self.assertEqual((marked["examples"], marked["loss"]), (3, clean["loss"]))
        self.assert_refused(evaluation([0, -1, 1]), "d.csv:3:", '"-1"')
        self.assert_refused(evaluation([-1, -1]), '"-1"', "predict")

    def test_missing_values_are_no_class(self):
        for mark in ("", "NaN", "null", "#N/A", "#REF!"):
            self.assert_refused(
                ["data", *CLASSIFIER, "--data", self.labelled(["no", "yes", mark, mark])],
                "d.csv:4:",
                "no label",
            )
        for mark in ("N/A", "none", "?"):
            self.assert_says(self.classes(["no", "yes", mark] * 2)[1], ("d.csv:4:", f'"{mark}"'))

    def test_a_footer_is_pointed_out(self):
        self.assert_says(self.classes(["no", "yes", "no", "yes", 4])[1], ("d.csv:6:", '"4"'))
        self.assert_says(self.classes([*"abcdef", 9])[1], ("d.csv:8:", '"9"'))

    def test_spellings_are_one_class(self):
        sizes, warnings = self.classes(
            ["No", "no", " no", "NO", "très bon", "TRÈS_BON", "tre\u0300s  bon", "A", "A", "A-", "A-"]
        )
        self.assertEqual(sizes, {"no": 4, "très bon": 3, "A": 2, "A-": 2})
        self.assert_says(warnings, ("d.csv:2:", in_order('"No"', '"no"')))
        self.assertEqual(self.classes(["1", "1.0", "01", "+1", "2", "2"])[0], {"1": 4, "2": 2})
        sizes, warnings = self.classes(["a", "A"] * 2)
        self.assertEqual(sizes, {"A": 2, "a": 2})
        self.assert_says(warnings, (re.compile('"A"'), re.compile('"a"')))


if __name__ == "__main__":
    main()
