"""Names from files and from the Hub stay inside their folder, and users' text stays text."""

import shutil
import sys
from xml.etree import ElementTree

from parity_support import RESNET, write_colours
from process_support import SAVED, CheckpointTestCase
from support import DATA, EXIT_FAILURE, EXIT_USAGE, MODEL, PARITY, ROOT, main, read_json, training, write_json

sys.path.insert(0, str(ROOT / "tests/support"))
from mock_hub import MockHub  # noqa: E402

INDEX = "model.safetensors.index.json"
MARKUP = "<script>'\"&amp;]]>%s%n"
HOSTILE = MARKUP + "\x1b[2J\x07\x9b"
CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def rename_shard(model, new_name):
    """Makes the index call its first shard `new_name`, and returns that shard's path."""
    index = read_json(model / INDEX)
    old = min(index["weight_map"].values())
    renamed = {tensor: new_name if name == old else name for tensor, name in index["weight_map"].items()}
    write_json(model / INDEX, {"weight_map": renamed})
    return model / old


class FolderTest(CheckpointTestCase):
    """Each name leads to a file that would do, so only the check of the name can refuse it."""

    def test_a_shard_in_an_index(self):
        for name in ("../outside", "inner/../../outside", "{parent}/outside"):
            model = self.copy_model("llama2")
            (model / "inner").mkdir()
            rename_shard(model, name.format(parent=model.parent)).rename(model.parent / "outside")
            self.assert_refused(["eval", "--model", model, "--data", DATA], ("outside", "folder"))

    def test_a_file_in_a_checkpoint(self):
        for name in ("../outside", "{parent}/outside"):
            saved = shutil.copytree(SAVED / "version-1", self.new_folder())
            shutil.copy(saved / "config.json", saved.parent / "outside")
            entries = read_json(saved / "checksums.json")
            entries[name.format(parent=saved.parent)] = entries["config.json"]
            write_json(saved / "checksums.json", entries)
            options = ["--config", SAVED / "options.json", "--resume-from", saved]
            arguments = self.command("out", *options, model=SAVED / "shape.json", data=SAVED / "data.jsonl")
            self.assert_refused(arguments, ("outside", "folder"))


class HubTest(CheckpointTestCase):
    def setUp(self):
        super().setUp()
        self.served = shutil.copytree(PARITY / "llama2/model", self.scratch / "hub/org/model")
        self.hub = MockHub(self.scratch / "hub")
        self.addCleanup(self.hub.__exit__)
        self.home = self.scratch / "a/b/home"

    def environment(self, arguments=()):
        return self.hub.environment(self.home, CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")

    def assert_nothing_escaped(self):
        self.assertEqual(list(self.scratch.rglob("*escaped*")), [])

    def test_an_adapters_base_and_revision(self):
        adapter = self.copy_adapter("llama2")
        config = read_json(adapter / "adapter_config.json")
        for base, revision, fact in (
            ("org/model", "../../../../escaped", "revision"),
            ("org/model", f"{self.scratch}/escaped", "revision"),
            ("org/../../../escaped", None, "such folder"),
        ):
            changes = {"base_model_name_or_path": base, "revision": revision}
            write_json(adapter / "adapter_config.json", config | changes)
            self.assert_refused(["eval", "--model", adapter, "--data", DATA], fact)
        self.assertEqual(self.hub.requests(), [])
        self.assert_nothing_escaped()

    def test_a_redirect_names_no_file(self):
        self.hub.behave(headers={"Content-Disposition": 'attachment; filename="../escaped"'})
        self.heft("plan", "--model", "org/model")
        shutil.rmtree(self.home)
        (self.scratch / "hub/org/other").mkdir()
        target = shutil.copy(self.served / "config.json", self.scratch / "hub/org/other/escaped")
        self.hub.behave(headers={"Location": "/content/org/model/../other/escaped"})
        self.heft("plan", "--model", "org/model")
        self.assertEqual(list(self.scratch.rglob("*escaped*")), [target])

    def test_a_shards_name_is_text_in_the_progress_line(self):
        name = "\x1b[2J.safetensors"
        rename_shard(self.served, name).unlink()
        (self.served / name).write_bytes(bytes(5 * 2**20))
        result = self.heft("eval", "--model", "org/model", "--data", DATA, status=EXIT_FAILURE)
        self.assertRegex(result.stderr, r"MiB +\\x1b\[2J\.safetensors")
        self.assertNotRegex(result.stderr, CONTROLS)


class TextTest(CheckpointTestCase):
    def assert_plain(self, *arguments, status=0):
        result = self.heft(*arguments, status=status)
        self.assertIn(MARKUP, result.stdout + result.stderr, arguments)
        self.assertNotRegex(result.stdout + result.stderr, CONTROLS, arguments)

    def assert_shown_as_text(self, out, section):
        page = ElementTree.parse(out / "report.html").getroot()
        self.assertIsNone(page.find(".//script"))
        self.assertIn(MARKUP, "".join(page.find(section).itertext()))
        self.assertNotRegex((out / "report.html").read_text(encoding="utf-8"), CONTROLS)

    def test_paths(self):
        model = shutil.copytree(MODEL, self.scratch / HOSTILE / HOSTILE)
        data, out = shutil.copy(DATA, model), model.with_name("out")
        saving = ["--steps", 2, "--eval-data", data, "--eval-every", 1, "--save-every", 1]
        self.assert_plain(*training(model, data, out), *saving)
        self.assert_shown_as_text(out, ".//h1")
        self.assert_plain(*training(model, data, out), *saving, "--resume")
        self.assert_plain("measure", "--model", model, "--data", data, "--methods", "lora", "--steps", 1)
        self.assert_plain("plan", "--model", model)
        self.assert_plain("plan", "--model", model, "--card", "rtx3090,rtx4090")

    def test_labels(self):
        colours = {HOSTILE: (0, 0, 200), "red": (200, 0, 0)}
        images, out = write_colours(self.scratch / "images", 2, colours=colours), self.new_folder()
        self.assert_plain(*training(RESNET, images, out), "--steps", 1, "--eval-data", images)
        self.assert_shown_as_text(out, ".//section[@id='classes']")
        self.assert_plain("eval", "--model", out, "--data", images)

    def test_refusals(self):
        self.assert_plain(
            "plan", "--model", self.copy_model("llama", model_type=HOSTILE), status=EXIT_FAILURE
        )
        self.assert_plain("plan", "--model", MODEL, f"--{HOSTILE}", status=EXIT_USAGE)
        methods = ["--methods", f"lora,lora+lora-targets={HOSTILE}"]
        self.assert_plain("measure", "--model", MODEL, *methods, "--seq-len", 8, "--steps", 1)
        self.assert_plain("plan", "--model", MODEL, *methods, "--card", "rtx3090")


if __name__ == "__main__":
    main()
