"""report.html from train, plan and measure: it parses, stands alone, and draws the figures of the JSON."""

import os
import re
import shutil
from xml.etree import ElementTree

from support import DATA, FIXTURES, MODEL, PARITY, SANITIZED, HeftTestCase, main, read_json, read_steps

PARTS = ("weights", "master", "gradients", "optimizer", "activations", "workspace", "padding", "overhead")
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
LOADING_TAGS = {"script", "link", "img", "image", "iframe", "object", "embed", "use", "base", "form"}


def words(element):
    return "".join(element.itertext())


def size(text):
    number, unit = text.split()
    return float(number) * UNITS[unit]


def section(page, name):
    return page.find(f".//section[@id='{name}']")


def bar_rows(page):
    return [row for row in section(page, "bars").iter("tr") if row.get("class", "").startswith("run")]


def corners(path):
    return [(float(x), float(y)) for x, y in re.findall(r"[ML]([\d.]+),([\d.]+)", path.get("d"))]


def scale_of(labels, coordinate, value):
    """From the ticks that a reader sees: the function that gives a value's place."""
    (low, start), (high, end) = [
        (value(t.text) if t.text != "0" else 0, float(t.get(coordinate))) for t in (labels[0], labels[-1])
    ]
    return lambda amount: start + (amount - low) / (high - low) * (end - start)


class ReportTest(HeftTestCase):
    def page(self, out):
        """Parsed strictly, as XML, and checked to need nothing else."""
        page = ElementTree.parse(out / "report.html").getroot()
        for element in page.iter():
            self.assertNotIn(element.tag, LOADING_TAGS)
            self.assertFalse([name for name in element.attrib if re.match("on|src|style", name)])
        links = [(link.get("href"), link.text) for link in page.iterfind(".//*[@href]")]
        self.assertEqual(links, [(f"#{part.get('id')}", part[0].text) for part in page.iter("section")])
        self.assertNotRegex(page.find(".//style").text, r"url\(|@import")
        return page

    def run_into_folder(self, command, *arguments):
        out = self.new_folder()
        result = self.heft_json(command, *arguments, "--threads", 1, "--out", out)
        return result, self.page(out)

    def assert_bars_match(self, page, runs):
        place = scale_of(section(page, "bars").findall(".//thead//text"), "x", size)
        for row, run in zip(bar_rows(page), runs, strict=True):
            if "error" in run:
                self.assertIn(run["error"], words(row))
            if "memory" not in run:
                continue
            memory, before = run["memory"], 0
            for part in filter(memory.get, PARTS):
                rect = row.find(f".//rect[@class='{part}']")
                self.assertAlmostEqual(float(rect.get("x")), place(before), delta=0.1)
                before += memory[part]
                self.assertAlmostEqual(
                    float(rect.get("x")) + float(rect.get("width")), place(before), delta=0.1
                )
            for tier in filter(memory.get, ("host", "disk")):
                width = float(row.find(f".//rect[@class='{tier}']").get("width"))
                self.assertAlmostEqual(width, place(memory[tier]) - place(0), delta=0.1)
            self.assert_close(size(row[1][0].text), memory["predicted"], relative=0.005)
            mark = row.find(".//path[@class='measured']")
            self.assertEqual(mark is not None, "measured" in memory)
            if mark is not None:
                drawn = size(row[2][0].text)  # the summary's figure also counts the drawing of this page
                self.assert_close(corners(mark)[0][0], place(drawn), relative=0.005)
                self.assertLess(drawn, 1.005 * memory["measured"])
                if not SANITIZED:  # which never reuses freed memory
                    self.assertGreater(drawn, memory["measured"] - 2**20)

    def test_training_draws_its_memory_and_every_loss(self):
        out = self.train(
            MODEL, DATA, "--steps", 6, "--eval-split", 0.2, "--eval-every", 3, "--grad-checkpoint"
        )
        page = self.page(out)
        self.assert_bars_match(page, [read_json(out / "summary.json")])
        self.assertEqual(bar_rows(page)[0].find(".//b").text, "lora+grad-checkpoint")
        self.assertIn("operating system", words(section(page, "bars")))
        self.assertEqual(page.find(".//section").get("id"), "losses")

        chart = section(page, "losses").find(".//svg")
        place = scale_of(chart.findall("text[@text-anchor='end']"), "y", float)
        training, held_out = [corners(p) for p in chart.iter("path") if p.get("class").startswith("curve")]
        for (_, y), step in zip(training, read_steps(out), strict=True):
            self.assertAlmostEqual(y + 5, place(step["loss"]), delta=0.1)  # a label's foot is below its line
        self.assertEqual([x for x, _ in held_out[-2:]], [training[2][0], training[5][0]])

    def test_dpo_counts_pairs_and_explains_its_rewards(self):
        for objective, batch in (("dpo", "3 pairs of 2 \u00d7 32 tokens"), ("sft", "3 \u00d7 32 tokens")):
            options = ["--objective", objective, "--batch-size", 3, "--seq-len", 32]
            page = self.page(self.train(MODEL, FIXTURES / "dpo/pairs.jsonl", *options))
            self.assertIn(f"up to {batch}", words(page.find(".//header")))
            self.assertEqual("0.693" in words(section(page, "losses")), objective == "dpo")

    def test_the_speed_is_in_examples_where_the_summary_counts_them(self):
        for model, data, unit in (
            (MODEL, DATA, "tokens"),
            (PARITY / "vit/model", PARITY / "images", "examples"),
        ):
            out = self.train(model, data, "--steps", 3)
            titles, row = section(self.page(out), "losses").iter("tr")
            self.assertIn(unit, words(titles[-1]).lower())
            speed = read_json(out / "summary.json")[f"{unit}_per_second"]
            self.assertAlmostEqual(float(words(row[-1])), speed, delta=0.1)

    def test_a_plan_draws_its_step_and_claims_no_measurement(self):
        options = ["--method", "adam8", "--grad-checkpoint", "--step-in-backward", "--offload", "activations"]
        plan, page = self.run_into_folder("plan", "--model", "llama-3.1-8b", "--card", "rtx4090", *options)
        self.assert_bars_match(page, [plan])
        self.assertNotIn("Measured", words(page))
        self.assertIsNone(section(page, "losses"))
        self.assertIsNotNone(section(page, "bars").find(".//line[@class='budget']"))
        self.assertIsNotNone(section(page, "bars").find(".//rect[@class='host']"))

        step = section(page, "step")
        self.assertLessEqual({"forward", "backward", "update"}, {text.text for text in step.iter("text")})
        self.assertEqual(len(step.findall(".//rect[@class='recomputing']")), 32)
        changing = {path.get("class") for path in step.findall(".//g[@class='change']/path")}
        self.assertEqual(changing, {"gradients", "activations", "workspace"})
        self.assertIn(
            "mlp.gate_proj.weight \xd7\xa032[14336, 4096] bf16, weights", words(section(page, "tensors"))
        )

    def test_a_run_from_disk_shows_its_file_apart_from_its_peak(self):
        out = self.train(MODEL, DATA, "--steps", 2, "--offload-dir", "offloaded")
        page, summary = self.page(out), read_json(out / "summary.json")
        self.assert_bars_match(page, [summary])
        levels = {rect.get("class"): rect.get("y") for rect in bar_rows(page)[0].iter("rect")}
        self.assertEqual(levels["host"], levels["weights"])
        self.assertNotEqual(levels["disk"], levels["weights"])

        titles, _, planned, measured = section(page, "kinds").iter("tr")
        self.assertEqual(words(titles[-1]).strip(), "disk")
        memory = summary["memory"]
        self.assert_close(size(planned[-1].text), memory["disk"], relative=0.005)
        self.assert_close(size(measured[-1].text), memory["measured_regions"]["disk"], relative=0.005)
        self.assertIsNotNone(section(page, "step").find(".//g[@class='offloaded']/path[@class='disk']"))
        self.assertIn("stay on disk", words(section(page, "step")))
        self.assertNotIn("host's RAM", words(section(page, "step")))

    def test_a_plan_counts_the_blocks_that_it_streams_and_recomputes(self):
        options = ["--method", "qlora", "--checkpoint-layers", 20, "--offload-layers", 24]
        plan, page = self.run_into_folder("plan", "--model", "llama-3.1-8b", "--card", "rtx4060", *options)
        self.assert_bars_match(page, [plan])
        label = "qlora+grad-checkpoint+checkpoint-layers=20+offload=weights+offload-layers=24"
        self.assertEqual(bar_rows(page)[0].find(".//b").text, label)
        step = section(page, "step")
        self.assertEqual(len(step.findall(".//rect[@class='recomputing']")), 20)
        self.assertIsNotNone(step.find(".//g[@class='change']/path[@class='weights']"))
        self.assertRegex(words(step), r"first 20 of the 32 layers.*in 24 of the 32 layers.*host's RAM")
        self.assertRegex(words(step), r"head comes in \d+ pieces")
        self.assertIn("mlp.up_proj.weight \xd7\xa08[", words(section(page, "tensors")))

    def test_a_comparison_tells_each_runs_tiers_and_optimizer(self):
        methods = "mixed+optimizer=adafactor+offload=optimizer,adam8+offload=optimizer+offload-dir=offloaded"
        options = ["--card", "rtx4060", "--methods", methods]
        result, page = self.run_into_folder("plan", "--model", "smollm2-135m", *options)
        self.assert_bars_match(page, result["runs"])
        self.assertRegex(words(section(page, "kinds")), "Adam keeps two.*Adafactor keeps one")
        adafactor, adam = map(words, section(page, "step").iter("figcaption"))
        self.assertEqual(result["runs"][0]["memory"]["host"], 0)
        self.assertIn("stays on the device", adafactor)
        self.assertIn("state stays on disk", adam)

    def test_a_plan_for_inference_has_only_a_forward_pass(self):
        plan, page = self.run_into_folder("plan", "--model", MODEL, "--inference")
        self.assert_bars_match(page, [plan])
        labels = {text.text for text in section(page, "step").iter("text")}
        self.assertEqual(labels & {"forward", "backward", "update"}, {"forward"})

    def test_a_comparison_names_the_switches_that_make_a_method_fit(self):
        options = ["--card", "rtx4090", "--methods", "lora,qlora"]
        result, page = self.run_into_folder("plan", "--model", "llama-3.1-8b", *options)
        self.assert_bars_match(page, result["runs"])
        self.assertIn("--batch-size", result["runs"][0]["switches"])
        self.assertIn("with " + result["runs"][0]["switches"], words(bar_rows(page)[0]))

    def test_a_sweep_has_a_row_for_each_run_and_a_step_for_each_method(self):
        options = ["--methods", "mixed,mixed+base-bits=4,lora", "--sweep", "seq-len=8,32", "--steps", 2]
        result, page = self.run_into_folder("measure", "--model", MODEL, *options)
        self.assertEqual(["error" in run for run in result["runs"]], [False, False, True, True, False, False])
        self.assert_bars_match(page, result["runs"])
        self.assertIn("seq-len 32", words(bar_rows(page)[3]))
        titles = [words(title) for title in section(page, "step").iter("h3")]
        self.assertEqual(titles, ["mixed 4 \xd7 32 tokens", "lora 4 \xd7 32 tokens"])

    def test_a_sweep_leads_with_curves_through_its_peaks(self):
        options = ["--methods", "lora,mixed", "--sweep", "seq-len=64,8,32", "--steps", 1]
        result, page = self.run_into_folder("measure", "--model", MODEL, *options)
        self.assertEqual(page.find(".//section").get("id"), "sweep")
        chart = section(page, "sweep").find(".//svg")
        across = scale_of(chart.findall("text[@class='tick'][@text-anchor='middle']"), "x", float)
        up = scale_of(chart.findall("text[@text-anchor='end']"), "y", size)
        runs = sorted(result["runs"], key=lambda run: (run["method"], run["seq-len"]))
        for kind, key in (("curve", "predicted"), ("marker", "measured")):
            points = [xy for path in chart.iter("path") if kind in path.get("class") for xy in corners(path)]
            for (x, y), run in zip(points, runs, strict=True):
                self.assertAlmostEqual(x, across(run["seq-len"]), delta=0.1)
                self.assertAlmostEqual(y + 5, up(run["memory"][key]), delta=0.1)

    def test_names_and_errors_stay_text(self):
        hostile = "<script>'\"&amp;--><img>]]>%s%n\xe9"
        model = shutil.copytree(MODEL, self.scratch / (hostile + "\x01" + os.fsdecode(b"\xff")))
        self.heft("plan", "--model", model, "--out", "plan")
        self.assertTrue(
            self.page(self.scratch / "plan").find(".//h1").text.endswith(hostile + "\ufffd\ufffd")
        )

        methods = f"lora,lora+lora-targets={hostile}"
        result, page = self.run_into_folder("measure", "--model", MODEL, "--seq-len", 8, "--methods", methods)
        self.assertIn(hostile, result["runs"][1]["error"])
        self.assert_bars_match(page, result["runs"])
        self.assertEqual(bar_rows(page)[1].find(".//b").text, methods.split(",")[1])

    def test_a_plan_replaces_a_trainings_report_only_when_told_to(self):
        out = self.train(MODEL, DATA, "--steps", 1)
        self.assertIn("--overwrite", self.heft("plan", "--model", MODEL, "--out", out).stderr)
        self.assertIsNotNone(section(self.page(out), "losses"))
        self.heft("plan", "--model", MODEL, "--out", out, "--overwrite")
        self.assertIsNone(section(self.page(out), "losses"))


if __name__ == "__main__":
    main()
