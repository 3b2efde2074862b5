"""`heft measure` on classifiers, and their reports."""

import json
import shutil
from xml.etree import ElementTree

from parity_support import BERT, IMAGES, RESNET, VIT
from support import EXIT_USAGE, PARITY, HeftTestCase, in_order, main, read_summary

ROWS = PARITY / "bert/data.jsonl"


class MeasureTest(HeftTestCase):
    def measure(self, model, *options):
        """Returns the JSON, and the table."""
        done = self.heft("measure", "--model", model, "--threads", 1, "--steps", 2, "--json", *options)
        result = json.loads(done.stdout)
        self.assertEqual([run["error"] for run in result["runs"] if "error" in run], [])
        return result, done.stderr

    def test_every_method_runs_on_made_up_data(self):
        for model in (RESNET, VIT, BERT):
            with self.subTest(model):
                result, table = self.measure(model)
                self.assertEqual([run["examples_per_second"] > 0 for run in result["runs"]], [True] * 5)
                self.assertIn("examples/s", table)
                self.assertNotIn("accuracy", table)

    def test_accuracy_is_that_of_train(self):
        for model, data, *columns in ((RESNET, IMAGES), (BERT, ROWS, "--text-column", "first,second")):
            options = ("--method", "fp32", "--eval-data", data, "--steps", 4, "--lr", 1e-2, *columns)
            result, table = self.measure(model, "--data", data, *options)
            (run,), trained = result["runs"], read_summary(self.train(model, data, *options))
            for key in ("eval_loss", "eval_accuracy", "classes", "confusion"):
                self.assertEqual(run[key], trained[key])
            self.assert_says(
                table, in_order(f"{run['eval_accuracy_before']:.2%}", f"{run['eval_accuracy']:.2%}")
            )

    def test_a_sweep_of_image_sizes(self):
        result, _ = self.measure("resnet-8", "--method", "mixed", "--sweep", "image-size=16,32")
        small, large = result["runs"]
        self.assertEqual((small["image_shape"], large["image_shape"]), ([16, 16, 3], [32, 32, 3]))
        self.assertGreater(large["memory"]["activations"], 3 * small["memory"]["activations"])

    def test_a_slope_needs_like_layers(self):
        for model in (VIT, BERT):
            result, _ = self.measure(model, "--slope", "--method", "mixed")
            first, second, third = (run["parameters"] for run in result["runs"])
            self.assertTrue(third - second == second - first > 0)
        self.assert_refused(
            ["measure", "--model", RESNET, "--slope"], ("--slope", "alike"), status=EXIT_USAGE
        )


class ReportTest(HeftTestCase):
    def test_it_shows_each_class_and_the_matrix(self):
        images = shutil.copytree(IMAGES, self.scratch / "images")
        (images / "cat").rename(images / "c<b>&%s")
        out = self.train(RESNET, images, "--eval-data", images, "--eval-every", 2, "--steps", 4)
        summary, page = read_summary(out), ElementTree.parse(out / "report.html").getroot()
        rows = page.findall(".//table[@class='matrix']/tbody/tr")
        self.assertEqual([row[0][0].tail.strip() for row in rows], ["ant", "bee", "c<b>&%s"])
        cells = [
            [i, j, int(cell.text)]
            for i, row in enumerate(rows)
            for j, cell in enumerate(row[1:])
            if cell.text
        ]
        self.assertEqual(cells, summary["confusion"])

        losses = "".join(page.find(".//section[@id='losses']").itertext())
        self.assert_says(losses, "accuracy", "examples", f"{summary['eval_accuracy']:.2%}")
        self.assertNotIn("tokens", "".join(page.find("body").itertext()))


if __name__ == "__main__":
    main()
