"""The same records give the same examples, however they were saved."""

import gzip
import json

from parity_support import BERT
from support import EXIT_USAGE, in_order, main, write_json
from text_support import RecordsTestCase, as_lines, as_table, turns

PAIRS = [('Say "hi", twice; no more', "it's\nhi\thi"), ("Größe\xa0😀?", " 四 \\n"), ("[1]", "{b}")]
CHATS = [{"messages": turns(*pair)} for pair in PAIRS]
ALPACA = [{"instruction": question, "input": "", "output": answer} for question, answer in PAIRS]
EXAMPLES = [f"<user>{question}$<assistant>«{answer}$»" for question, answer in PAIRS]


def forms(records):
    """File names, and what each holds."""
    lines, table = as_lines(records), as_table(records)
    shouted = [{key.upper(): value for key, value in record.items()} for record in records]
    return {
        "lines.jsonl": lines,
        "array.json": json.dumps(records, indent=2),
        "windows.JSONL": as_lines(shouted, "\r\n\r\n").encode("utf-8-sig"),
        "wide.json": json.dumps(records, ensure_ascii=False).encode("utf-16"),
        "packed.jsonl.gz": gzip.compress(lines.encode()),
        "plain.csv": table,
        "pandas.csv": as_table(records, repr),
        "numpy.csv": as_table(records, lambda cell: repr(cell).replace("}, {", "}\n {")),
        "titled.csv": ("My export\r\n\r\n" + as_table(shouted, delimiter=";") + "\r\n").encode("utf-8-sig"),
        "wide.tsv": as_table(records, delimiter="\t").encode("utf-16"),
        "packed.csv.gz": gzip.compress(table.encode()),
    }


class FormsTest(RecordsTestCase):
    def assert_forms_agree(self, files, model=None):
        """Reads them all in one run, and returns the examples of one."""
        names = [self.save(name, contents) for name, contents in files.items()]
        items = self.read("--data", *names, model=model)[0]["items"]
        count = len(items) // len(names)
        for i, name in enumerate(names):
            self.assertEqual(items[i * count : (i + 1) * count], items[:count], name)
        self.assertEqual(len(items), len(PAIRS) * len(names))

    def test_chats(self):
        bare = [chat["messages"] for chat in CHATS]
        self.assert_forms_agree(forms(CHATS) | {"bare.jsonl": as_lines(bare), "bare.json": json.dumps(bare)})
        self.assertEqual(self.texts("--data", "lines.jsonl"), EXAMPLES)

    def test_alpaca(self):
        self.assert_forms_agree(forms(ALPACA))
        self.assertEqual(self.texts("--data", "lines.jsonl"), EXAMPLES)

    def test_prompts_and_completions(self):
        self.assert_forms_agree(forms([{"prompt": prompt, "completion": answer} for prompt, answer in PAIRS]))
        self.assert_forms_agree(
            forms([{"prompt": turns(*pair)[:1], "completion": turns(*pair)[1:]} for pair in PAIRS])
        )

    def test_labelled_texts(self):
        records = [{"text": text, "label": i % 2} for i, (text, _) in enumerate(PAIRS)]
        self.assert_forms_agree(forms(records), model=["--model", BERT])


class SeveralFilesTest(RecordsTestCase):
    def setUp(self):
        super().setUp()
        self.names = [
            self.save("my chats/a.jsonl", as_lines(CHATS[:1])),
            self.save("my chats/b/one.json", json.dumps(CHATS[1]["messages"], indent=1)),
            self.save("my chats/c.csv", as_table(ALPACA[2:])),
        ]

    def test_a_folder_is_read_in_order_without_its_litter(self):
        named = ["README.md", "dataset_info.json", "notes.txt", "photo.png", "~$c.csv"]
        named += ["a.jsonl.gz", "c.parquet"]
        hidden = [".DS_Store", "._a.jsonl", "__MACOSX/a.jsonl", ".git/a.json"]
        for name in [*named, *hidden, "run/metrics.jsonl"]:
            self.save(f"my chats/{name}", b"PAR1\x15\0")
        (self.scratch / "my chats/loop").symlink_to(".")
        self.assertEqual(self.texts("--data", "my chats"), EXAMPLES)
        notes = self.read("--data", "my chats/")[1]
        self.assert_says(notes, in_order(3, '"a.jsonl"', '"b/one.json"', '"c.csv"'))
        self.assert_says(notes, (9, *(f'"{name}"' for name in [*named, "run", "loop"])))

    def test_ways_to_name_several(self):
        a, b, c = self.names
        config = write_json(self.scratch / "run.json", {"data": self.names})
        for words in (
            ["--data", self.save("my chats/README.md", "# Chats"), a, "my chats/b", c],
            [f"--data={a}", "--seq-len", 99, "--data", b, c],
            ["--config", config],
        ):
            self.assertEqual(self.texts(*words), EXAMPLES)
        self.assertEqual(self.texts("--config", config, "--data", c), EXAMPLES[2:])
        write_json(config, {"data": [a, 1]})
        self.assert_refused(
            ["data", *self.chat, "--config", config], ("run.json", "paths"), status=EXIT_USAGE
        )

    def test_a_run_takes_several_and_resumes_from_their_folder(self):
        run = ["train", *self.chat, "--from-scratch", "--out", "my chats/out", "--threads", 1]
        run += ["--seq-len", 80, "--batch-size", 1, "--schedule", "constant", "--save-every", 1]
        run += ["--eval-data", *self.names[:2]]
        options = self.heft_json(*run, "--steps", 1, "--data", *self.names)["options"]
        self.assertEqual((options["data"], options["eval-data"]), (self.names, self.names[:2]))
        self.assertEqual(self.heft_json(*run, "--steps", 2, "--data", "my chats", "--resume")["steps"], 2)

    def test_messages_name_the_file_at_fault(self):
        self.save("my chats/b/two.jsonl", "\n" + as_lines([{"messages": turns("a")}]))
        self.assertIn("my chats/b/two.jsonl:2", self.read("--data", "my chats")[1])
        self.save("my chats/b/two.jsonl", "\n\n{oops}")
        self.assert_data_refused("my chats", "my chats/b/two.jsonl:3:")
        labels = [self.save(f"labels/{i}.csv", f"text,label\na,0\nb,{i}\n") for i in ("1", "2.5", "3")]
        self.assert_refused(["data", "--model", BERT, "--data", *labels], "labels/2.5.csv:3:")

    def test_a_result_in_the_folder_itself_does_not_become_data(self):
        self.save("notes/a.txt", "Some words to learn.")
        self.save("notes/README.md", "Mine.")
        before = self.texts("--data", "notes")
        run = ["train", *self.chat, "--from-scratch", "--data", "notes", "--out", "notes", "--threads", 1]
        run += ["--seq-len", 32, "--batch-size", 1, "--schedule", "constant", "--save-every", 1]
        self.heft(*run, "--steps", 1)
        self.assertEqual(self.texts("--data", "notes"), before)
        self.heft(*run, "--steps", 2, "--resume")

    def test_folders_that_cannot_be_read(self):
        self.save("hub/README.md", "# A dataset")
        self.assert_data_refused("hub", "no file", '"README.md"')
        self.save("hub/data/train-00000.parquet", b"PAR1\x15\x04")
        self.assert_data_refused("hub", "train-00000.parquet", "cut short")


if __name__ == "__main__":
    main()
