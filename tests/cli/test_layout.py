"""The source keeps the layout that docs/dev/architecture.md describes."""

import graphlib
import posixpath
import re
import unittest

from support import ROOT, main

# What each part may include besides itself. The first row that fits a file is its own.
MAY_INCLUDE = {
    "engine/base/": (),
    "engine/": (),
    "data/": ("engine/base/",),
    "kernels/": ("engine/",),
    "optim/": ("engine/",),
    "models/": ("engine/", "data/"),
    "tools/report/": ("engine/", "data/", "optim/"),
    "tools/train/": ("engine/", "data/", "kernels/", "optim/", "models/", "tools/report/", "heft.h"),
    "tools/launch/": ("engine/", "data/", "kernels/", "tools/train/"),
    "tools/cli/": ("engine/", "data/", "kernels/", "optim/", "models/", "tools/"),
}
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for top in {folder.split("/")[0] for folder in MAY_INCLUDE}
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".c", ".h", ".cu", ".cuh")
}
INCLUDES = {name: re.findall(r'^#include "(.+)"', text, re.MULTILINE) for name, text in SOURCES.items()}
CODE = {name: re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL) for name, text in SOURCES.items()}


def files_with(pattern):
    return {name for name, text in CODE.items() if re.search(pattern, text, re.MULTILINE)}


def outside(folder, names):
    return {name for name in names if not name.startswith(folder)}


def defined(type_name):
    """The global constants of that type, each with the file that defines it."""
    pattern = rf"^const {type_name} (\w+) = "
    return {found: name for name, text in CODE.items() for found in re.findall(pattern, text, re.MULTILINE)}


class LayoutTest(unittest.TestCase):
    def test_a_part_includes_only_those_below_it(self):
        self.assertIn("engine/plan.c", SOURCES)
        for name, headers in INCLUDES.items():
            own = next(folder for folder in MAY_INCLUDE if name.startswith(folder))
            for header in headers:
                self.assertTrue(header.startswith((own, *MAY_INCLUDE[own])), f"{name} includes {header}")

    def test_no_folders_include_each_other(self):
        folders = graphlib.TopologicalSorter()
        for name, headers in INCLUDES.items():
            own = posixpath.dirname(name)
            folders.add(own, *({posixpath.dirname(header) for header in headers} - {own}))
        self.assertIn("tools/train/stages", list(folders.static_order()))  # a cycle raises, with its folders

    def test_a_family_is_named_only_in_its_file_and_the_list(self):
        families = defined("Family")
        self.assertIn("GRANITE", families)
        for family, own in families.items():
            self.assertEqual(files_with(rf"\b{family}\b"), {own, "models/families/families.c"})
        self.assertEqual(
            files_with(r"(text_equal|strcmp)\([^;]*->model_type"), {"models/families/families.c"}
        )

    def test_only_the_tasks_know_which_task_it_is(self):
        tasks = defined("Task")
        self.assertIn("LANGUAGE_TASK", tasks)
        asking = files_with("|".join([*tasks, r"\btask [!=]=", r"(text_equal|strcmp)\([^;]*\btask\b"]))
        self.assertEqual(outside("tools/train/tasks/", asking), set())

    def test_only_the_command_line_prints(self):
        printing = files_with(r"\b(printf|puts|putchar|perror)\(|\b(stdout|stderr)\b")
        self.assertEqual(outside("tools/cli/", printing), {"engine/base/util.c"})  # out of memory

    def test_only_the_command_line_exits(self):
        exiting = files_with(r"\b(_?exit|_Exit|abort)\(")
        self.assertEqual(
            outside("tools/cli/", exiting), {"engine/base/util.c", "kernels/mpi/plugin/plugin.c"}
        )

    def test_shared_code_is_the_same_with_and_without_cuda(self):
        conditional = files_with(r"^# *(if|elif).*(CUDA|NCCL|MPI)")
        self.assertEqual(outside("kernels/cuda/", conditional), {"engine/base/scalar.h"})  # a qualifier


if __name__ == "__main__":
    main()
