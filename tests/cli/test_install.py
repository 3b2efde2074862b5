"""What `cmake --install` gives, once it has been moved somewhere else."""

import os
import pty
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import DATA, HEFT, MODEL, ROOT, SANITIZED, TIMEOUT_SECONDS, HeftTestCase, main

BUILD = HEFT.parent
MOCK_DRIVER = BUILD / "tests/mock-nvidia/libcuda.so.1"
JOB = ["model", MODEL, "data", DATA, "out", "out", "threads", 1, "steps", 2]


@unittest.skipIf(SANITIZED, "a sanitized library serves only sanitized programs")
class Installed(HeftTestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory(prefix="heft-test-")
        cls.addClassCleanup(folder.cleanup)
        first, cls.prefix = Path(folder.name, "first"), Path(folder.name, "moved")
        # With a component, the build's install_manifest.txt stays that of the real installation.
        install = ["cmake", "--install", BUILD, "--prefix", first, "--component", "Unspecified"]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"DESTDIR": ""})
        first.rename(cls.prefix)
        cls.program = cls.prefix / "bin/heft"
        (cls.library,) = cls.prefix.rglob("libheft.so")
        cls.examples = cls.prefix / "share/doc/heft/examples"

    def output(self, *command, **variables):
        run = subprocess.run(
            [str(word) for word in command],
            cwd=self.scratch,
            env=self.environment() | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        self.assertEqual(run.returncode, 0, run.stdout)
        return run.stdout

    def assert_trains(self, example, **variables):
        self.assertRegex(self.output(example, *JOB, **variables), r"(?s)step 2: loss \d.*peak\D* \d")
        self.assertTrue((self.scratch / "out/adapter_model.safetensors").is_file())

    def options_in_help(self):
        commands = re.findall(r"^  (\w+) ", self.heft("--help").stdout, re.M)
        return {c: set(re.findall(r"^  (--\S+)", self.heft(c, "--help").stdout, re.M)) for c in commands}

    def test_it_holds_the_plugins_that_were_built_and_no_simulator(self):
        built = {name for name in ("libheft-cuda.so", "libheft-mpi.so") if (BUILD / name).exists()}
        self.assertEqual({path.name for path in self.prefix.rglob("lib*-*")}, built)
        for name in ("LICENSE", "README.md", "docs/export.md", "examples/about-heft.jsonl"):
            self.assertTrue((self.examples.parent / name).is_file(), name)

    def test_the_library_has_a_soname_and_exports_just_what_the_header_declares(self):
        declared = re.findall(r"^\w.*\b(heft_\w+)\(", (ROOT / "include/heft.h").read_text(), re.M)
        symbols = self.output("nm", "--dynamic", "--defined-only", self.library)
        self.assertCountEqual([line.split()[-1] for line in symbols.splitlines()], declared)
        self.assertIn("[libheft.so.0]", self.output("readelf", "--dynamic", self.library))

    def test_no_library_is_looked_for_in_the_working_folder(self):
        for file in (HEFT, self.program, self.library):
            for folders in re.findall(r"PATH\).*\[(.*)\]", self.output("readelf", "--dynamic", file)):
                self.assertTrue(all(folder.startswith("/") for folder in folders.split(":")), folders)

    def test_the_example_builds_by_cmake(self):
        self.output("cmake", "-S", self.examples, "-B", "build", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.output("cmake", "--build", "build")
        self.assert_trains("build/train")

    @unittest.skipUnless(shutil.which("pkg-config"), "there is no pkg-config")
    def test_the_example_builds_by_pkg_config_as_c_and_as_cpp(self):
        folder = self.library.parent
        flags = self.output("pkg-config", "--cflags", "--libs", "heft", PKG_CONFIG_PATH=folder / "pkgconfig")
        rest = ["-pedantic", "-Wall", "-Werror", self.examples / "train.c", *shlex.split(flags)]
        rest += ["-o", "train"]
        if shutil.which("c++"):
            self.output("c++", "-xc++", "-std=c++11", *rest)
        self.output("cc", "-std=c99", *rest)
        self.assert_trains("./train", LD_LIBRARY_PATH=folder)

    def test_the_program_and_the_library_find_a_plugin_through_links(self):
        top = shutil.copytree(self.prefix, self.scratch / "a copy", symlinks=True, copy_function=os.symlink)
        program, library = (
            top / path.resolve().relative_to(self.prefix) for path in (self.program, self.library)
        )
        plugin = library.parent / "heft/libheft-cuda.so"
        plugin.parent.mkdir(exist_ok=True)
        for path, source in ((program, self.program), (library, self.library), (plugin, MOCK_DRIVER)):
            path.unlink(missing_ok=True)
            shutil.copy(source, path)
        (self.scratch / "heft").symlink_to(program)
        (self.scratch / "libheft.so.0").symlink_to(library)

        gpu = {"LD_LIBRARY_PATH": MOCK_DRIVER.parent, "MOCK_GPUS": 89}
        self.assert_says(self.output("./heft", "devices", **gpu), ("cuda:0", "Mock 89"))
        host = [BUILD / "tests/library/library_host", "set", "model", MODEL, "plan"]
        self.assert_says(self.output(*host, LD_PRELOAD="./libheft.so.0", **gpu), ("kernel", "wrong"))

    @unittest.skipUnless(shutil.which("groff"), "there is no groff")
    def test_the_man_page_has_every_command_and_option_and_no_warning(self):
        page = self.prefix / "share/man/man1/heft.1"
        self.assertEqual(self.output("groff", "-man", "-Tutf8", "-ww", "-z", page), "")
        text = self.output("groff", "-man", "-Tascii", "-P-cbou", page)
        for command, options in self.options_in_help().items():
            self.assertIn(f"heft {command} ", text)
            self.assertLessEqual(options, set(re.findall(r"^ +(--\S+)", text, re.M)))

    def complete(self, lines):
        """What each line becomes when it is typed into bash, followed by a tab."""
        script = self.prefix / "share/bash-completion/completions/heft"
        typed = f'source {script}; heft() {{ echo "$*" >>typed; }}\n'
        typed += "".join(f"heft {line}\t\n" for line in lines) + "exit\n"
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        os.write(keyboard, typed.encode())
        subprocess.run(
            ["bash", "--norc", "+m", "-i"],
            cwd=self.scratch,
            env={"PATH": os.defpath, "TERM": "dumb", "INPUTRC": os.devnull, "HISTFILE": os.devnull},
            stdin=terminal,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            timeout=60,
        )
        return (self.scratch / "typed").read_text().splitlines()

    def test_bash_completes_commands_options_choices_presets_and_paths(self):
        (self.scratch / "my chats.jsonl").touch()
        (self.scratch / "mystery").mkdir()
        cases = {
            "tr": "train",
            "help ge": "help generate",
            "train --grad-ch": "train --grad-checkpoint",
            "train --json --no-sh": "train --json --no-shuffle",
            "plan --prom": "plan --prom",
            "train --method q": "train --method qlora",
            "train --method=q": "train --method=qlora",
            "train --offload optimizer,a": "train --offload optimizer,activations",
            "measure --methods lora,q": "measure --methods lora,qlora",
            "export --format g": "export --format gguf",
            "plan --card rtx208": "plan --card rtx2080ti",
            "plan --model llama-3.1-8": "plan --model llama-3.1-8b",
            "plan --model mys": "plan --model mystery/",
            "train --data my\\ c": "train --data my chats.jsonl",
            "train --data 'my c": "train --data my chats.jsonl",
            "train --data=mys": "train --data=mystery/",
            "train --adapter my": "train --adapter mystery/",
            "train --lr mys": "train --lr mys",
            "predict mys": "predict mystery/",
            "predict --pa": "predict --pair",
        }
        self.assertEqual(self.complete(cases), list(cases.values()))


if __name__ == "__main__":
    main()
