"""The lesson's tables agree with its formula for activations, and with `heft plan`."""

import re

from support import ROOT, HeftTestCase, main

TOKENS = 2048
LESSON = (ROOT / "docs/memory.md").read_text()


class LessonTest(HeftTestCase):
    def test_the_table_of_activations(self):
        rows = re.findall(r"^\| `(\S+)` \|((?: [\d,]+ \|){6})$", LESSON, re.M)
        self.assertTrue(rows)
        for model, cells in rows:
            layers, h, k, m, formula, planned = map(int, re.findall(r"\d+", cells.replace(",", "")))
            plan = self.heft_json("plan", "--model", model, "--batch-size", 1, "--seq-len", TOKENS)
            with self.subTest(model=model):
                self.assertEqual(2 * TOKENS * layers * (4 * h + 2 * k + 2 * m) / 2**20, formula)
                self.assertAlmostEqual(plan["memory"]["activations"] / 2**20, planned, delta=0.5)

    def test_the_table_of_tiers(self):
        command = re.search(r"^\$ heft (plan .*) SWITCHES$", LESSON, re.M)[1]
        rows = re.findall(r"^\| `(--.+)` \|((?: [\d.]+ \|){3})$", LESSON, re.M)
        self.assertTrue(rows)
        for switches, cells in rows:
            memory = self.heft_json(*command.split(), *switches.split())["memory"]
            planned = [f"{memory[key] / 2**30:.2f}" for key in ("predicted", "host", "disk")]
            with self.subTest(switches=switches):
                self.assertEqual(re.findall(r"[\d.]+", cells), planned)


if __name__ == "__main__":
    main()
