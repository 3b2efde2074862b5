"""heft reads the files that pandas and `datasets` write, and a dataset's folder, as `datasets` does."""

import csv
import json
import sys
import unittest
from pathlib import Path

import datasets
import pandas

sys.path.append(str(Path(__file__).resolve().parents[1] / "cli"))
from parity_support import BERT
from text_support import RecordsTestCase, as_lines, turns

datasets.disable_progress_bars()

TEXTS = [
    'She said "no", twice; then left',
    "two\nlines\n\nand a gap",
    "  spaces around  ",
    "tab\there | bar",
    "Größe\xa0😀 東京 \u2028 \x85",
    '"quoted whole"',
    "back\\slash \\n and a / too\\",
    "[1] {b} 'c'",
    "# no comment",
    '"opens a quote',
]
PAIRS = [{"prompt": text, "completion": TEXTS[i - 1]} for i, text in enumerate(TEXTS)]
LABELLED = [{"text": text, "label": i % 3} for i, text in enumerate(TEXTS)]


class DatasetsTest(RecordsTestCase):
    def load(self, name, **options):
        """The records of a file, as `datasets` reads it."""
        read = datasets.Dataset.from_json if ".json" in name else datasets.Dataset.from_csv
        return read(str(self.scratch / name), cache_dir=self.scratch / "cache", **options).to_list()

    def assert_reads_as(self, name, records, *options, model=None):
        wanted = self.read("--data", self.save("wanted.jsonl", as_lines(records)), model=model)[0]["items"]
        with self.subTest(name):
            self.assertEqual(self.read("--data", name, *options, model=model)[0]["items"], wanted)

    def test_tables(self):
        dialects = {
            "plain.csv": {},
            "semicolons.csv": {"sep": ";"},
            "bars.csv": {"sep": "|"},
            "tabs.tsv": {"sep": "\t"},
            "quoted.csv": {"quoting": csv.QUOTE_ALL},
            "marked.csv": {"encoding": "utf-8-sig"},
            "wide.csv": {"encoding": "utf-16"},
            "packed.csv.gz": {},
        }
        for records, model in ((PAIRS, None), (LABELLED, ["--model", BERT])):
            for name, dialect in dialects.items():
                for index in (False, True):
                    saved = f"{next(iter(records[0]))}-{index}-{name}"
                    pandas.DataFrame(records).to_csv(self.scratch / saved, index=index, **dialect)
                    self.assert_reads_as(saved, self.load(saved, **dialect), model=model)

    def test_encodings(self):
        for encoding, text in (("cp1252", "“café” €5"), ("shift_jis", "表示ソフト"), ("gb18030", "中文😀")):
            name = f"{encoding}.csv"
            pandas.DataFrame({"prompt": [text], "completion": [text]}).to_csv(
                self.scratch / name, index=False, encoding=encoding
            )
            self.assert_reads_as(name, self.load(name, encoding=encoding), "--encoding", encoding)

    def test_json(self):
        for records, model in ((PAIRS, None), (LABELLED, ["--model", BERT])):
            frame, kind = pandas.DataFrame(records), next(iter(records[0]))
            for name, text in {
                "lines.jsonl": frame.to_json(orient="records", lines=True),
                "raw.jsonl": frame.to_json(orient="records", lines=True, force_ascii=False),
                "array.json": frame.to_json(orient="records", indent=2),
            }.items():
                self.assert_reads_as(self.save(kind + name, text), self.load(kind + name), model=model)
            for orient in ("columns", "index", "split", "table"):
                self.assert_reads_as(
                    self.save(f"{orient}.json", frame.to_json(orient=orient)), records, model=model
                )
            lists = json.dumps(datasets.Dataset.from_list(records).to_dict())
            self.assert_reads_as(self.save("lists.json", lists), records, model=model)

    def test_lists_in_cells(self):
        ids = [{"input_ids": list(range(n, 90)), "labels": [-100, *range(n + 1, 90)]} for n in (1, 85)]
        chats = [{"messages": turns(*pair.values())} for pair in PAIRS]
        for records in (ids, chats):
            dataset = datasets.Dataset.from_list(records)
            dataset.to_csv(self.scratch / "lists.csv")
            self.assert_reads_as("lists.csv", records)
            dataset.to_json(self.scratch / "lists.jsonl")
            self.assert_reads_as("lists.jsonl", records)

    def test_a_folders_training_part(self):
        layouts = [
            ["train.jsonl", "validation.jsonl", "test.jsonl"],
            ["my_train_1.jsonl", "my_train_2.jsonl", "my-dev.jsonl", "testing.jsonl"],
            ["data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.jsonl"],
            ["train/a.jsonl", "train/b.jsonl", "val/a.jsonl", "eval/a.jsonl"],
            ["contest.jsonl", "trainers.jsonl"],
        ]
        for number, names in enumerate(layouts):
            for name in names:
                self.save(f"{number}/{name}", as_lines([{"text": name}]))
            folder = str(self.scratch / str(number))
            patterns = datasets.data_files.get_data_patterns(folder)
            files = datasets.data_files.DataFilesDict.from_patterns(patterns, base_path=folder)["train"]
            self.assertEqual(self.texts("--data", number), self.texts("--data", *files), names)


if __name__ == "__main__":
    unittest.main()
