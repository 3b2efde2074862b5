"""Parquet files train what their twins do, and bring their own class names."""

import shutil

from parity_support import BERT
from support import FIXTURES, PARITY, main, read_json
from text_support import RecordsTestCase

PARQUET = FIXTURES / "parquet"
IMAGES = PARQUET / "images"
VIT = PARITY / "vit/model"
NAMES = {"0": "light", "1": "dark", "2": "unseen"}


class ParquetTest(RecordsTestCase):
    def test_chats_give_the_ids_of_their_twin_under_any_name(self):
        shutil.copy(PARQUET / "chats.parquet", self.scratch / "blob")
        wanted = self.read("--data", PARQUET / "chats.jsonl")[0]["items"]
        for path in (PARQUET / "chats.parquet", "blob"):
            self.assertEqual(self.read("--data", path)[0]["items"], wanted)

    def test_a_text_classifier_takes_the_names_in_their_order(self):
        out = self.train(BERT, PARQUET / "labelled.parquet", "--steps", 1)
        self.assertEqual(read_json(out / "config.json")["id2label"], NAMES)
        for model in (out, BERT):  # which knows the classes only by number
            result = self.heft_json("eval", "--model", model, "--data", PARQUET / "labelled.parquet")
            self.assertEqual(result["examples"], 4)

    def test_images_train_a_classifier(self):
        out = self.train(VIT, IMAGES, "--steps", 20, "--lr", 3e-3)
        self.assertEqual(read_json(out / "config.json")["id2label"], NAMES)
        result = self.heft_json("eval", "--model", out, "--data", IMAGES)
        self.assertEqual((result["examples"], result["accuracy"]), (4, 1))
        run = self.heft("predict", "--model", out, IMAGES / "validation-00000.parquet")
        self.assert_says(run.stdout, ("parquet#0", "light"), ("parquet#3", "dark"))

    def test_shards_of_images_lose_only_their_bad_rows(self):
        for data in ([IMAGES], sorted(IMAGES.glob("train-*"))):
            summary, notes = self.read("--data", *data, model=["--model", VIT])
            self.assertEqual(summary["examples"], 8)
            self.assert_says(notes, ("skipped", "train-00000.parquet#0"), (1, "no label"))

    def test_the_metadata_of_a_folder_of_images_names_their_classes(self):
        folder = self.scratch / "images"
        folder.mkdir()
        shutil.copy(PARQUET / "metadata.parquet", folder)
        for number in range(2):
            shutil.copy(PARITY / "images/ant/00.png", folder / f"{number}.png")
        run = self.heft("data", "--model", VIT, "--data", folder, "--show", 0)
        self.assert_says(run.stdout, (1, "light"), (1, "dark"))

    def test_a_file_of_texts_is_no_set_of_images(self):
        self.assert_refused(
            ["data", "--model", VIT, "--data", PARQUET / "labelled.parquet"], "images", '"text"'
        )


if __name__ == "__main__":
    main()
