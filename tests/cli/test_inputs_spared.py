"""No input of a command is lost to what it writes to --out."""

import os
import shutil

from support import DATA, MODEL, ROOT, HeftTestCase, main, read_steps, training, write_json


class InputsSparedTest(HeftTestCase):
    def setUp(self):
        super().setUp()
        self.out = self.scratch / "out"
        self.out.mkdir()

    def place(self, name, original=DATA):
        path = self.out / name
        path.parent.mkdir(exist_ok=True)
        return shutil.copy(original, path)

    def assert_spared(self, path, arguments):
        before = path.read_bytes()
        self.assert_refused([*arguments, "--overwrite"], ("--out", "replace"))
        self.assertEqual(path.read_bytes(), before)

    def test_data_under_any_name_that_a_run_takes(self):
        for name in ("metrics.jsonl", "summary.json", "vocab.json", ".unfinished/a", "checkpoint-2/a.jsonl"):
            with self.subTest(name):
                path = self.place(name)
                self.assert_spared(path, training(MODEL, path, self.out))
        self.assert_spared(path, [*training(MODEL, DATA, self.out), "--eval-data", path])

    def test_data_that_a_link_or_a_folder_brings(self):
        path = self.place("vocab.json")
        (self.scratch / "rows.jsonl").symlink_to(path)
        (self.scratch / "there").symlink_to(self.out)
        for data, out in (("rows.jsonl", "out"), ("there/vocab.json", "out/"), ("out", "there")):
            with self.subTest(data):
                self.assert_spared(path, training(MODEL, data, out))

    def test_the_log_is_never_written_through_a_link(self):
        data = shutil.copy(DATA, self.scratch / "rows.jsonl")
        for link in (os.symlink, os.link):
            link(data, (out := self.new_folder().parent) / "metrics.jsonl")
            self.heft(*training(MODEL, data, out), "--overwrite", "--steps", 1)
            self.assertEqual((data.read_bytes(), len(read_steps(out))), (DATA.read_bytes(), 1))

    def test_a_file_of_options(self):
        path = write_json(self.out / "config.json", {"model": str(MODEL)})
        for command in (["train", "--data", DATA], ["export"]):
            self.assert_spared(path, [*command, "--config", path, "--out", self.out])

    def test_a_template_and_a_report(self):
        path = self.place("merges.txt", ROOT / "examples/plain.jinja")
        self.assert_spared(path, [*training(MODEL, DATA, self.out), "--chat-template", path])
        path = self.place("profile-trace.json")
        self.assert_spared(path, ["eval", "--model", MODEL, "--data", path, "--out", self.out, "--profile"])

    def test_a_model_in_a_checkpoint_or_behind_a_link(self):
        inner = shutil.copytree(MODEL, self.out / "checkpoint-1/base")
        self.assert_spared(inner / "config.json", training(inner, DATA, self.out))
        weights, linked = (
            self.place("model.safetensors", MODEL / "model.safetensors"),
            self.copy_model("llama"),
        )
        (linked / weights.name).unlink()
        (linked / weights.name).symlink_to(weights)
        self.assert_spared(weights, training(linked, DATA, self.out))

    def test_the_checkpoint_that_is_resumed(self):
        checkpoint = self.train(MODEL, DATA, "--save-every", 2) / "checkpoint-2"
        arguments = [*training(MODEL, DATA, checkpoint), "--resume-from", checkpoint]
        self.assert_spared(checkpoint / "metrics.jsonl", arguments)

    def test_data_may_lie_beside_the_result(self):
        self.place("rows.jsonl")
        arguments = [*training(MODEL, self.out, self.out), "--overwrite", "--profile"]
        first, second = (self.heft_json(*arguments)["inputs"] for _ in range(2))
        self.assertEqual(first, second)

    def test_an_evaluations_trace_is_not_data(self):
        self.place("rows.jsonl")
        arguments = ["eval", "--model", MODEL, "--data", self.out]
        before = self.heft_json(*arguments)["loss"]
        for out in (self.out / "inner", self.out):
            self.heft_json(*arguments, "--profile", "--out", out)
            self.assertTrue((out / "profile-trace.json").exists())
            self.assertEqual(self.heft_json(*arguments)["loss"], before)


if __name__ == "__main__":
    main()
