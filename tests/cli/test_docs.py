"""The manual's links lead somewhere, and it names the commands, options and GPUs that the program has."""

import json
import re

from support import ROOT, HeftTestCase, main

USER_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*USER_PAGES, *sorted(ROOT.glob("docs/dev/*.md")), ROOT / "CHANGELOG.md", ROOT / "tests/README.md"]
LONG_PAGE = 150  # lines
SOURCE_FOLDERS = ["cmake", "data", "engine", "include", "kernels", "models", "optim", "tests", "tools"]
SOURCE_SUFFIXES = {".c", ".h", ".cu", ".cuh", ".py", ".sh", ".cmake"}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchor_of(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def anchors(page):
    return set(map(anchor_of, re.findall(r"^#+ (.*)", prose(page), re.M)))


def contents(page):
    """The list of a long page's sections, which stands before the first of them."""
    titles = re.findall(r"^## (.*)", prose(page), re.M)
    return "".join(f"- [{title}](#{anchor_of(title)})\n" for title in titles)


def links(page):
    """The file and the anchor of each link that stays within the project."""
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def options_in(text):
    return set(re.findall(r"--(?:no-)?([a-z][a-z-]*)", text))


class Links(HeftTestCase):
    def test_every_link_has_its_file_and_heading(self):
        for page in PAGES:
            for file, anchor in links(page):
                with self.subTest(page=page.name, file=file.name):
                    self.assertTrue(file.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(file))

    def test_a_long_page_lists_its_sections(self):
        for page in ROOT.glob("docs/**/*.md"):
            text, wanted = page.read_text(), contents(page)
            with self.subTest(page=page.name):
                self.assertTrue(text.count("\n") <= LONG_PAGE or f"\n{wanted}\n" in text, f"add:\n{wanted}")

    def test_the_readme_and_the_contributors_page_lead_to_every_page(self):
        starts = [ROOT / "README.md", ROOT / "docs/dev/contributing.md"]
        linked = {file for page in starts for file, _ in links(page)}
        self.assertEqual(set(ROOT.glob("docs/**/*.md")) - linked, set())

    def test_the_pages_that_the_source_names_exist(self):
        missing = [
            (file.name, page)
            for folder in SOURCE_FOLDERS
            for file in (ROOT / folder).rglob("*")
            if file.suffix in SOURCE_SUFFIXES
            for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text())
            if not (ROOT / page).exists()
        ]
        self.assertEqual(missing, [])


class Names(HeftTestCase):
    manual = "".join(page.read_text() for page in USER_PAGES)

    def options_by_command(self):
        for command in re.findall(r"^  (\w+) ", self.heft("--help").stdout, re.M):
            yield command, set(re.findall(r"^  --(?:no-)?(\S+)", self.heft(command, "--help").stdout, re.M))

    def test_every_command_and_option_is_documented(self):
        for command, options in self.options_by_command():
            with self.subTest(command=command):
                self.assertTrue(f"heft {command}" in self.manual)
                self.assertEqual(options - options_in(self.manual), set())

    def test_each_command_takes_the_options_that_it_is_shown_with(self):
        text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
        for command, options in self.options_by_command():
            shown = options_in(" ".join(re.findall(rf"heft {command} ([^`#\n]*)", text)))
            with self.subTest(command=command):
                self.assertEqual(shown - options - {"help"}, set())

    def test_every_gpu_is_listed(self):
        runs = json.loads(self.heft("plan", "--model", "tiny", "--card", "all", "--json").stdout)["runs"]
        self.assertTrue(runs)
        self.assertEqual(
            [name for run in runs if f"`{(name := run['card']['name'])}`" not in self.manual], []
        )


if __name__ == "__main__":
    main()
