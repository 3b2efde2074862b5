"""heft predict."""

import json
import math
import os
import shutil

from parity_support import BERT, CLASSES, IMAGES, RESNET
from support import EXIT_FAILURE, EXIT_USAGE, MODEL, HeftTestCase, main


class PredictTest(HeftTestCase):
    def predict(self, model, *arguments, **options):
        result = self.heft(
            "predict", "--model", model, "--precision", "fp32", "--json", *arguments, **options
        )
        return json.loads(result.stdout)["predictions"]

    def assert_same_logits(self, got, wanted):
        for one, other in zip(got, wanted, strict=True):
            for a, b in zip(one["logits"], other["logits"], strict=True):
                self.assertAlmostEqual(a, b, delta=1e-5)

    def test_images_agree_with_eval(self):
        predictions = self.predict(RESNET, IMAGES)
        self.assertEqual([p["input"] for p in predictions], sorted(map(str, IMAGES.glob("*/*.png"))))
        loss = 0
        for p in predictions:
            shares = [math.exp(logit) / sum(map(math.exp, p["logits"])) for logit in p["logits"]]
            self.assertEqual(p["label"], CLASSES[shares.index(max(shares))])
            self.assertAlmostEqual(p["probability"], max(shares), places=6)
            loss -= math.log(shares[CLASSES.index(p["input"].split("/")[-2])])
        self.assert_close(loss / len(predictions), self.loss(RESNET, IMAGES), relative=1e-5)
        self.assert_same_logits(self.predict(RESNET, predictions[7]["input"]), predictions[7:8])

    def test_top_k_lines(self):
        image = IMAGES / "ant/00.png"
        for options, count in (([], 1), (["--top-k", 2], 2), (["--top-k", 0], 3), (["--top-k", 9], 3)):
            output = self.heft("predict", "--model", RESNET, image, *options).stdout
            rows = [line.split("\t") for line in output.splitlines()]
            self.assertEqual([row[2] for row in rows], [str(image)] * count)
        shares = [float(row[1]) for row in rows]
        self.assertEqual(shares, sorted(shares, reverse=True))
        self.assertAlmostEqual(sum(shares), 1, places=3)

    def test_unreadable_files_are_reported_and_the_rest_go_on(self):
        good = [IMAGES / "ant/00.png", IMAGES / "bee/06.png"]
        content = good[0].read_bytes()
        (self.scratch / "text.png").write_text("no picture")
        (self.scratch / "damaged.png").write_bytes(content[:41] + bytes(40) + content[81:])
        bad = ["text.png", "missing.png", "damaged.png"]
        result = self.heft(
            "predict", "--model", RESNET, "--json", good[0], *bad, good[1], status=EXIT_FAILURE
        )
        self.assertEqual([p["input"] for p in json.loads(result.stdout)["predictions"]], list(map(str, good)))
        self.assert_says(result.stderr, *bad, "3 inputs")

    def test_texts_come_from_arguments_lines_or_records(self):
        texts = ["a b c", "--z y", "q"]
        wanted = self.predict(BERT, "--", *texts)
        (self.scratch / "lines.txt").write_text("\n".join(texts))
        for got in (
            wanted,
            self.predict(BERT, stdin="a b c\r\n\n--z y\nq\n"),
            self.predict(BERT, "--data", "lines.txt", "--batch-size", 1),
            self.predict(BERT, "--data", self.rows({"text": text} for text in texts)),
        ):
            self.assertEqual([p["input"] for p in got], texts)
            self.assert_same_logits(got, wanted)
        self.assertNotEqual(wanted[0]["logits"], wanted[1]["logits"])

    def test_pairs(self):
        wanted = self.predict(BERT, "--pair", "a b", "c")
        self.assertEqual([(p["input"], p["pair"]) for p in wanted], [("a b", "c")])
        self.assertNotEqual(wanted[0]["logits"], self.predict(BERT, "a b c")[0]["logits"])
        self.assert_same_logits(
            self.predict(BERT, "--pair", stdin="no tab\na b\tc\n", status=EXIT_FAILURE), wanted
        )
        records = self.rows([{"one": "a b", "two": "c"}])
        self.assert_same_logits(self.predict(BERT, "--data", records, "--text-column", "one,two"), wanted)

    def test_control_characters_do_not_reach_the_terminal(self):
        model = self.copy_model("resnet-basic", id2label={str(i): f"\x1b[2J\x9b\n{i}é" for i in range(3)})
        folder = self.scratch / "images"
        folder.mkdir()
        shutil.copy(IMAGES / "ant/00.png", folder / os.fsdecode(b"\x1b]0;\xff.png"))
        (folder / "\x1b[1m.png").write_text("no picture")
        for options in (["--json"], []):
            result = self.heft("predict", "--model", model, folder, *options, status=EXIT_FAILURE)
            self.assertNotRegex(result.stdout + result.stderr, "[\x1b\x9b\ufffd]")
        self.assertRegex(result.stdout, r"^\\x1b\[2J\\xc2\\x9b\\x0a\dé\t.*\\xff.png\n$")

    def test_mistakes(self):
        for arguments, fact in (
            ([MODEL, "a"], "heft generate"),
            ([RESNET], "folder"),
            ([RESNET, "--pair", IMAGES], ("--pair", "images")),
            ([BERT, "--pair", "a"], ("--pair", "two", 1)),
            ([BERT, "--pair", "--data", "x.csv"], "--text-column A,B"),
            ([BERT, "--data", "x.csv", "a"], ("--data", "both")),
        ):
            self.assert_refused(["predict", "--model", *arguments], fact, status=EXIT_USAGE)
        self.assert_refused(["predict", "--model", BERT], "no text")


if __name__ == "__main__":
    main()
