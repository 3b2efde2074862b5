"""What a set of images gives a model: its classes, its held-out part and its pixels."""

import json
import random
import struct

from parity_support import COLOURS, IMAGES, RESNET, VIT, write_colours, write_png, write_rows
from support import EXIT_USAGE, HeftTestCase, main, read_json, read_summary, training, warnings_in, write_json

PREPROCESSOR = "preprocessor_config.json"


class SetTestCase(HeftTestCase):
    def plant(self, *names):
        for name in names:
            write_png(self.scratch / name, COLOURS["red"], random.Random(name))

    def classes(self, data, *options):
        """The examples in each class, and the warnings."""
        result = self.heft("data", "--model", VIT, "--data", data, "--json", *options)
        counts = {entry["label"]: entry["examples"] for entry in json.loads(result.stdout)["classes"]}
        return counts, warnings_in(result.stderr)

    def split(self, data, *options):
        """A run's number of training examples, and those of each class that it held out."""
        summary = read_summary(self.train(VIT, data, "--steps", 1, *options))
        return summary["inputs"]["data"]["examples"], {c["label"]: c["examples"] for c in summary["classes"]}


class MetadataTest(SetTestCase):
    def table(self, folder, *rows, header="file_name,label"):
        (self.scratch / folder / "metadata.csv").write_text("\n".join([header, *rows, ""]))

    def test_its_labels_win_over_the_folders_names(self):
        self.plant("set/may/a.png", "set/may/b.png", "set/june/c.png")
        self.table("set", "may/a.png,oak", "./may/b.png,elm", "june\\c.png,oak")
        self.assertEqual(self.classes("set"), ({"elm": 1, "oak": 2}, ""))

    def test_each_folder_may_have_its_own(self):
        self.plant("set/may/a.png", "set/may/b.png", "set/june/c.png", "set/june/d.png")
        self.table("set/may", "a.png,oak", "b.png,elm")
        self.table("set/june", "c.png,elm", "d.png,ash")
        self.assertEqual(self.classes("set"), ({"ash": 1, "elm": 2, "oak": 1}, ""))

    def test_parts_need_no_class_folders(self):
        rows = {"train": [("a.png", 7), ("b.png", 3), ("c.png", 7)], "test": [("d.png", 3)]}
        for part, labels in rows.items():
            self.plant(*(f"{root}/{part}/{name}" for root in ("each", "one") for name, _ in labels))
            lines = [json.dumps({"file_name": name, "label": label}) for name, label in labels]
            (self.scratch / "each" / part / "metadata.jsonl").write_text("\n".join(lines))
        self.table("one", *(f"{part}/{name},{label}" for part in rows for name, label in rows[part]))
        for root in ("each", "one"):
            self.assertEqual(self.split(root), (3, {"3": 1, "7": 0}))

    def test_images_with_no_label_or_of_another_split_are_left_out(self):
        self.plant(*(f"set/{name}.png" for name in "abcdef"))
        rows = ["a.png,oak,train", "b.png,elm,train", "c.png,,train", "d.png,-1,train", "e.png,oak,test"]
        self.table("set", *rows, header="file_name,label,split")
        classes, warnings = self.classes("set")
        self.assertEqual(classes, {"elm": 1, "oak": 1})
        self.assert_says(warnings, ("metadata.csv", 3), (1, "test"))

    def test_another_column_is_used_only_by_name(self):
        self.plant("set/may/a.png", "set/june/b.png")
        self.table("set", "may/a.png,oak", "june/b.png,elm", header="file_name,tree")
        classes, warnings = self.classes("set")
        self.assertEqual(classes, {"june": 1, "may": 1})
        self.assert_says(warnings, ("metadata.csv", "tree", "--label-column"))
        self.assertEqual(self.classes("set", "--label-column", "tree"), ({"elm": 1, "oak": 1}, ""))
        command = ["data", "--model", VIT, "--label-column", "bush", "--data"]
        self.assert_refused([*command, "set"], "bush", "tree")
        self.assert_refused([*command, IMAGES], "metadata.csv", status=EXIT_USAGE)

    def test_a_bad_row_is_refused_by_its_line(self):
        self.plant("set/a.png", "b.png")
        for row, column in (
            ("../b.png,elm", "file_name"),
            (",elm", "file_name"),
            ('a.png,"[1, 2]"', "label"),
        ):
            self.table("set", "a.png,oak", row)
            self.assert_refused(["data", "--model", VIT, "--data", "set"], "metadata.csv:3", column)


class HeldOutTest(SetTestCase):
    def setUp(self):
        super().setUp()
        self.plant("set/ash/a.png", "set/ash/b.png", "set/elm/c.png")

    def test_eval_data_inside_the_data_is_not_trained_on(self):
        self.plant("set/spare/elm/d.png")
        self.assertEqual(self.split("set", "--eval-data", "./set/spare/"), (3, {"ash": 0, "elm": 1}))
        self.assert_refused(training(VIT, "set", "out"), "set/spare", "--eval-data")

    def test_a_part_beside_the_classes_is_held_out(self):
        self.plant("set/val/ash/d.png", "set/Test/elm/e.png")
        self.assertEqual(self.split("set"), (3, {"ash": 1, "elm": 0}))

    def test_a_part_with_no_classes_is_no_class(self):
        self.plant("set/test/d.png")
        self.assert_refused(training(VIT, "set", "out"), "set/test", "rename")

    def test_a_part_inside_a_class_is_left_out(self):
        self.plant("set/ash/test/d.png", "set/elm/train/e.png")
        classes, warnings = self.classes("set")
        self.assertEqual(classes, {"ash": 2, "elm": 2})
        self.assert_says(warnings, (1, "test"))

    def test_a_doubtful_class_gets_a_warning(self):
        self.assertEqual(self.classes("set")[1], "")
        for name in ("valid", "ash - Copy", "elm (1)"):
            self.plant(f"set/{name}/d.png")
            self.assertIn(f"set/{name} ", self.classes("set")[1])

    def test_dev_is_held_out_as_in_a_folder_of_texts(self):
        for seed, part in enumerate(("train", "dev", "test")):
            write_colours(self.scratch / "set" / part, 3 - seed, seed)
        summary = read_summary(self.train(RESNET, self.scratch / "set", "--steps", 1))
        self.assertEqual(summary["inputs"]["held_out"]["examples"], 8)


class PixelsTest(HeftTestCase):
    LEVELS = tuple(range(3, 250, 35))

    def predict(self, *paths, model=VIT):
        result = self.heft("predict", "--model", model, "--precision", "fp32", "--json", *paths)
        return [entry["logits"] for entry in json.loads(result.stdout)["predictions"]], warnings_in(
            result.stderr
        )

    def picture(self, name, pixel, **settings):
        row = b"".join(bytes(pixel(level)) for level in self.LEVELS)
        return write_rows(self.scratch / f"{name}.png", [row] * len(self.LEVELS), **settings)

    def test_what_would_be_blank_is_shown_with_a_warning(self):
        (light,), of_light = self.predict(self.picture("light", lambda v: [v], kind=0))
        (dark,), of_dark = self.predict(self.picture("dark", lambda v: [255 - v], kind=0))
        self.assertEqual(of_light + of_dark, "")
        for name, pixel, settings, wanted in (
            ("black-ink", lambda v: [0, 0, 0, v], {"kind": 6}, dark),
            ("white-ink", lambda v: [255, v], {"kind": 4}, light),
            ("low", lambda v: struct.pack(">H", v), {"kind": 0, "bits": 16}, light),
        ):
            logits, warnings = self.predict(self.picture(name, pixel, **settings))
            self.assertEqual(logits, [wanted], name)
            self.assertRegex(warnings, f"{name}.png.*flat")

    def test_ink_is_shown_beside_a_coloured_mark_and_a_cut_out_stays(self):
        def draw(name, colours, kind):
            rows = ("r.......", "........", ".kkkkkk.", "........") * 2
            return write_rows(self.scratch / name, [[v for c in r for v in colours[c]] for r in rows], kind)

        for ink, paper in (((3, 2, 4), 255), ((0, 90, 0), 0)):
            clear = {"r": (255, 0, 0, 255), "k": (*ink, 255), ".": (0, 0, 0, 0)}
            logits, warnings = self.predict(draw("clear.png", clear, 6))
            wanted, _ = self.predict(draw("laid.png", {"r": (255, 0, 0), "k": ink, ".": [paper] * 3}, 2))
            self.assertEqual((logits, "clear.png" in warnings), (wanted, paper == 255))

    def test_what_stays_blank_gets_a_warning(self):
        flat = self.picture("plain", lambda v: [9, 90, 200])
        dim = self.picture("dim", lambda v: struct.pack(">H", 16 * v), kind=0, bits=16)
        full = self.picture("full", lambda v: struct.pack(">H", 257 * v), kind=0, bits=16)
        warnings = self.predict(full, flat, dim)[1]
        self.assert_says(warnings, ("plain.png", 1, 3, "flat"), ("dim.png", 1, 3, "16-bit"))
        self.assertNotIn("full.png", warnings)

    def test_a_missing_preprocessor_is_the_familys_with_a_warning(self):
        data = write_colours(self.scratch / "set", 2)
        for name, options, mean in (
            ("resnet-basic", [], [0.485, 0.456, 0.406]),
            ("vit", [], [0.5] * 3),
            ("resnet-basic", ["--from-scratch"], [0.5] * 3),
        ):
            model, out = self.copy_model(name), self.new_folder()
            (model / PREPROCESSOR).unlink()
            result = self.heft(*training(model, data, out), "--steps", 1, *options)
            self.assertEqual(PREPROCESSOR in warnings_in(result.stderr), not options)
            self.assertEqual(read_json(out / PREPROCESSOR)["image_mean"], mean)

    def test_a_processors_settings_come_first_and_are_saved(self):
        settings = read_json(RESNET / PREPROCESSOR) | {"image_mean": [0.1, 0.2, 0.3]}
        plain, nested = self.copy_model("resnet-basic"), self.copy_model("resnet-basic")
        write_json(plain / PREPROCESSOR, settings)
        write_json(nested / "processor_config.json", {"image_processor": settings})
        wanted = self.predict(IMAGES, model=plain)
        self.assertEqual(self.predict(IMAGES, model=nested), wanted)
        out = self.train(nested, IMAGES, "--steps", 1, "--lr", 0, "--freeze-backbone", "--method", "fp32")
        self.assertEqual(self.predict(IMAGES, model=out), wanted)
        write_json(plain / "processor_config.json", {"processor_class": "Other"})
        self.assertEqual(self.predict(IMAGES, model=plain), wanted)


if __name__ == "__main__":
    main()
