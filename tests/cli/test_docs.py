"""The manual's links lead somewhere, and its commands have only options that exist."""

import re

from support import ROOT, HeftTestCase, main

PAGES = [ROOT / "README.md", ROOT / "tests/README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays within the project."""
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


class Manual(HeftTestCase):
    def test_every_link_has_its_file_and_heading(self):
        for page in PAGES:
            for file, anchor in links(page):
                with self.subTest(page=page.name, file=file.name):
                    self.assertTrue(file.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(file))

    def test_the_readme_leads_to_every_page(self):
        linked = {file for file, _ in links(ROOT / "README.md")}
        self.assertEqual(set(ROOT.glob("docs/*.md")) - linked, set())

    def test_each_command_takes_the_options_that_it_is_shown_with(self):
        shown = [(page.name, page.read_text().replace("\\\n", " ")) for page in PAGES]
        for command in re.findall(r"^  (\w+) ", self.heft("--help").stdout, re.M):
            known = re.findall(r"^  --(?:no-)?(\S+)", self.heft(command, "--help").stdout, re.M)
            uses = [
                (name, option)
                for name, text in shown
                for line in re.findall(rf"heft {command} ([^`#\n]*)", text)
                for option in re.findall(r"--(?:no-)?([a-z][a-z-]*)", line)
            ]
            with self.subTest(command=command):
                self.assertTrue(uses)
                self.assertEqual([use for use in uses if use[1] not in (*known, "help")], [])


if __name__ == "__main__":
    main()
