"""heft deletes only what it wrote, and only once there is a replacement."""

import signal

from process_support import CheckpointTestCase, checkpoints
from support import DATA, MODEL, contents, main, read_json

USERS = b'{"mine": true}'


def names(folder):
    return {path.name for path in folder.iterdir()}


class UsersFilesTest(CheckpointTestCase):
    def holding(self, *own, out=None):
        out = out or self.new_folder()
        out.mkdir(exist_ok=True)
        for name in own:
            (out / name).write_bytes(USERS)
        return out

    def assert_intact(self, out, *own):
        self.assertEqual({name: contents(out).get(name) for name in own}, dict.fromkeys(own, USERS))

    def test_those_beside_the_result_stay(self):
        own = ("config.json", "vocab.txt", "report.html", "profile-trace.json")
        out = self.holding(*own)
        for _ in range(2):
            summary = self.heft_json(*self.command(out, "--overwrite", "--profile"))
            self.assert_intact(out, *own)
            self.assertIn("vocab.txt", "".join(summary["warnings"]))
        self.assertEqual(len(list(out.glob("heft.*"))), 2)
        self.assertIn("<svg", (out / "heft.report.html").read_text())
        self.assertEqual(self.loss(out), self.loss(self.train(MODEL, DATA)))

    def test_one_in_the_way_is_refused_before_training(self):
        for name in (
            "config.json",
            "summary.json",
            "metrics.jsonl",
            "model.safetensors",
            "adapter_config.json",
        ):
            with self.subTest(name):
                out = self.holding(name)
                self.assert_refused(self.command(out, "--overwrite", "--method", "fp32"), out / name)
                self.assertEqual(contents(out), {name: USERS})

    def test_a_file_of_a_result_that_was_edited_is_the_users(self):
        out = self.holding("config.json", out=self.train(MODEL, DATA, "--method", "fp32"))
        self.assert_refused(self.command(out, "--overwrite", "--method", "fp32"), out / "config.json")
        self.heft(*self.command(out, "--overwrite"))
        self.assert_intact(out, "config.json")
        self.assertNotIn("model.safetensors", names(out))

    def test_one_that_comes_during_the_run_is_moved_aside(self):
        out = self.new_folder()
        process = self.held_in_step_1(out, "--method", "fp32")
        self.holding("config.json", out=out)
        self.assertIn("kept.config.json", self.ended(process, 0))
        self.assert_intact(out, "kept.config.json")
        self.assertIn("model_type", read_json(out / "config.json"))

    def test_no_command_replaces_a_users_report(self):
        data = ["--data", DATA]
        for words in (["plan"], ["eval", *data, "--profile"], ["measure", *data, "--methods", "lora"]):
            with self.subTest(words[0]):
                out = self.holding("report.html", "profile-trace.json")
                said = self.heft(*words, "--model", MODEL, "--out", out, "--overwrite").stderr
                self.assert_intact(out, "report.html", "profile-trace.json")
                self.assertIn(str(out / "heft.report.html"), said)

    def test_an_export_spares_them_too(self):
        out = self.holding("vocab.txt", out=self.train(MODEL, DATA))
        arguments = ["export", "--model", MODEL, "--out", out, "--overwrite"]
        for _ in range(2):
            self.heft(*arguments)
            self.assert_intact(out, "vocab.txt")
        self.assertEqual(
            names(out),
            {"README.md", "config.json", "generation_config.json", "model.safetensors", "vocab.txt"},
        )
        self.assert_refused(arguments, self.holding("config.json", out=out) / "config.json")
        self.assert_intact(out, "config.json")

    def test_an_export_is_hefts_though_its_readme_was_edited(self):
        out = self.new_folder()
        self.heft("export", "--model", MODEL, "--out", out)
        (out / "README.md").write_text((out / "README.md").read_text() + "More.\n")
        self.heft(*self.command(out, "--overwrite"))
        self.assertEqual(names(out), {*names(self.train(MODEL, DATA)), "heft.README.md"})


class OldCheckpointsTest(CheckpointTestCase):
    def setUp(self):
        super().setUp()
        self.out = self.train(MODEL, DATA, "--steps", 4, "--save-every", 1, "--keep-checkpoints", 4)
        self.first = contents(self.out / "checkpoint-1")

    def test_a_killed_run_has_removed_none(self):
        self.held_in_step_1(self.out, "--overwrite", "--save-every", 1).kill()
        self.assertEqual(checkpoints(self.out), [1, 2, 3, 4])

    def test_a_run_that_diverges_removes_none(self):
        model, data = self.diverging(4, 8)
        options = ["--overwrite", "--no-shuffle", "--batch-size", 1]
        self.assert_refused(self.command(self.out, *options, model=model, data=data), "heft-rescued-")
        self.assertEqual(checkpoints(self.out), [1, 2, 3, 4])
        self.assertEqual(contents(self.out / "checkpoint-1"), self.first)

    def test_a_stop_sets_them_aside_until_the_run_goes_on(self):
        process = self.held_in_step_1(self.out, "--overwrite", "--lr", 0.01)
        self.send(process, signal.SIGINT)
        self.ended(process, 130)
        self.assertEqual(checkpoints(self.out), [1])
        self.assertEqual(contents(self.out / "checkpoint-1.replaced"), self.first)
        self.heft(*self.command(self.out, "--resume"))
        self.assertEqual([path.name for path in self.out.glob("checkpoint-*")], ["checkpoint-1"])
        self.assert_same_outcome(self.out, self.train(MODEL, DATA, "--lr", 0.01))

    def test_a_result_replaces_them_but_for_what_a_user_put_there(self):
        (self.out / "checkpoint-2/model.gguf").write_bytes(USERS)
        self.heft(*self.command(self.out, "--overwrite"))
        (kept,) = self.out.glob("checkpoint-*")
        self.assertEqual((kept.name, contents(kept)), ("checkpoint-2.kept", {"model.gguf": USERS}))


if __name__ == "__main__":
    main()
