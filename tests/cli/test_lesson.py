"""The lesson's formula for activations gives the figures beside it, and so does `heft plan`."""

import re

from support import ROOT, HeftTestCase, main

TOKENS = 2048


class LessonTest(HeftTestCase):
    def test_the_table_of_activations(self):
        rows = re.findall(r"^\| `(\S+)` \|((?: [\d,]+ \|){6})$", (ROOT / "docs/memory.md").read_text(), re.M)
        self.assertTrue(rows)
        for model, cells in rows:
            layers, h, k, m, formula, planned = map(int, re.findall(r"\d+", cells.replace(",", "")))
            plan = self.heft_json("plan", "--model", model, "--batch-size", 1, "--seq-len", TOKENS)
            with self.subTest(model=model):
                self.assertEqual(2 * TOKENS * layers * (4 * h + 2 * k + 2 * m) / 2**20, formula)
                self.assertAlmostEqual(plan["memory"]["activations"] / 2**20, planned, delta=0.5)


if __name__ == "__main__":
    main()
