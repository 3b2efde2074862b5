"""The source keeps the layout that docs/dev/architecture.md describes."""

import re
import unittest

from support import ROOT, main

# What each folder may include besides itself. The first row that fits a file is its own.
MAY_INCLUDE = {
    "engine/base/": (),
    "engine/": (),
    "data/": ("engine/base/",),
    "kernels/": ("engine/",),
    "optim/": ("engine/",),
    "models/": ("engine/", "data/"),
    "tools/report/": ("engine/", "data/", "optim/"),
    "tools/job/": ("engine/", "data/", "kernels/", "optim/", "models/", "tools/report/", "heft.h"),
    "tools/cli/": ("engine/", "data/", "kernels/", "optim/", "models/", "tools/"),
}
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for top in {folder.split("/")[0] for folder in MAY_INCLUDE}
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".c", ".h", ".cu", ".cuh")
}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text, re.MULTILINE)}


def outside(folder, names):
    return {name for name in names if not name.startswith(folder)}


class LayoutTest(unittest.TestCase):
    def test_a_folder_includes_only_those_below_it(self):
        self.assertIn("engine/plan.c", SOURCES)
        for name, text in SOURCES.items():
            own = next(folder for folder in MAY_INCLUDE if name.startswith(folder))
            for header in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
                self.assertTrue(header.startswith((own, *MAY_INCLUDE[own])), f"{name} includes {header}")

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
