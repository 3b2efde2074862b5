"""Checkpoints and results of earlier releases, and the options that a resumed run takes from its own."""

import shutil

from process_support import SAVED, CheckpointTestCase, checkpoints
from support import DATA, MODEL, PARITY, contents, main, read_json, read_jsonl, read_steps, write_jsonl

RUNS = read_json(SAVED / "runs.json")
RELEASED = SAVED / "0.1.0"


class VersionsTest(CheckpointTestCase):
    def test_a_checkpoint_of_each_version_resumes(self):
        state = SAVED / "version-1/state.safetensors"
        self.assertIn(b'"U8"', state.read_bytes())
        for version in (1, 2):
            options = ["--config", SAVED / "options.json", "--resume-from", SAVED / f"version-{version}"]
            steps = read_steps(self.train(SAVED / "shape.json", SAVED / "data.jsonl", *options))
            for step, loss in zip(steps, read_json(SAVED / "losses.json"), strict=True):
                self.assert_close(step["loss"], loss, relative=0.002)


class ReleasedTest(CheckpointTestCase):
    def setUp(self):
        super().setUp()
        for name in ("llama", "vit", "images"):
            shutil.copytree(PARITY / name, self.scratch / "parity" / name)

    def made_by(self, name, out):
        return ["train", *RUNS[name].split(), "--out", out, "--threads", 1, "--resume"]

    def stopped(self, name):
        return self.interrupted(RELEASED / name, *checkpoints(RELEASED / name))

    def assert_same_losses(self, out, name):
        wanted = read_jsonl(RELEASED / name / "metrics.jsonl")
        for line, then in zip(read_jsonl(out / "metrics.jsonl"), wanted, strict=True):
            self.assertEqual(
                [line.get(key) for key in ("lr", "tokens")], [then.get("lr"), then.get("tokens")]
            )
            key = "loss" if "loss" in then else "eval_loss"
            self.assert_close(line[key], then[key], relative=0.002 if name == "text" else 1e-4)

    def test_a_run_goes_on_as_it_would_have_and_can_stop_again(self):
        for name, implied in (
            ("text", {"train-tokens": "none", "rounding": "nearest"}),
            ("images", {"flip": True}),
        ):
            with self.subTest(name):
                out = self.stopped(name)
                (first,) = checkpoints(out)
                options = self.heft_json(*self.made_by(name, out), "--save-every", 1)["options"]
                self.assert_same_losses(out, name)
                self.assertEqual(options | implied | {"eval-rows": "even"}, options)

                again = self.interrupted(out, first + 1)
                self.assertEqual(read_json(again / f"checkpoint-{first + 1}/checkpoint.json")["version"], 2)
                self.heft(*self.made_by(name, again))
                self.assert_same_outcome(again, out)
                for checkpoint in again.glob("checkpoint-*"):
                    shutil.rmtree(checkpoint)
                self.assert_already_finished(*self.made_by(name, again))

    def result(self, name):
        left_out = shutil.ignore_patterns("checkpoint-*")
        return shutil.copytree(RELEASED / name, self.new_folder(), ignore=left_out)

    def test_a_finished_run_is_recognised(self):
        for name in RUNS:
            out = self.result(name)
            for more in ([], ["--overwrite"]):
                self.assert_already_finished(*self.made_by(name, out), *more)
            self.assertEqual(contents(out), contents(RELEASED / name))

    def test_other_examples_are_explained_with_a_way_on(self):
        write_jsonl(self.scratch / "parity/llama/data.jsonl", read_jsonl(DATA)[::-1])
        out = self.stopped("text")
        self.assert_refused(self.made_by("text", out), "corrected", f"--model {out}/checkpoint-4")
        out = self.result("text")
        self.assert_refused(self.made_by("text", out), "corrected", f"--model {out}")

    def test_overwrite_knows_its_files_from_the_users(self):
        out = shutil.copytree(RELEASED / "images", self.new_folder())
        (out / "vocab.txt").write_text("mine")
        self.heft(*self.command(out, "--overwrite"))
        fresh = self.train(MODEL, DATA)
        self.assertEqual({path.name for path in out.iterdir()}, {*contents(fresh), "vocab.txt"})


class RecordedTest(CheckpointTestCase):
    RUN = ("--method", "fp32", "--lr", 0.01, "--steps", 5, "--seed", 3, "--batch-size", 2, "--grad-accum", 3)

    def setUp(self):
        super().setUp()
        self.unbroken = self.train(MODEL, DATA, *self.RUN, "--eval-split", 0.2, "--save-every", 2)

    def test_options_that_are_left_out_are_the_runs_own(self):
        out = self.interrupted(self.unbroken, 2)
        self.heft(*self.command(out, "--resume"))
        self.assert_same_outcome(out, self.unbroken)
        self.assertEqual(checkpoints(out), [2])  # --save-every decides no result

    def test_half_of_the_split_gives_the_other(self):
        for given, split in ((["--batch-size", 6], (6, 1)), (["--grad-accum", 2], (3, 2))):
            options = self.heft_json(*self.command(self.new_folder(), *given, "--resume-from", self.unbroken))
            self.assertEqual((options["options"]["batch-size"], options["options"]["grad-accum"]), split)

    def test_none_comes_from_a_damaged_checkpoint(self):
        out = self.interrupted(self.unbroken, 2, 4)
        path = out / "checkpoint-4/checkpoint.json"
        path.write_text(path.read_text().replace('"seed": 3', '"seed": 4'))
        self.heft(*self.command(out, "--resume"))
        self.assert_same_outcome(out, self.unbroken)

    def test_a_run_that_replaces_a_result_inherits_nothing(self):
        out = self.train(MODEL, DATA, *self.RUN)
        self.heft(*self.command(out, "--resume", "--overwrite", "--steps", 2))
        self.assert_same_outcome(out, self.train(MODEL, DATA, "--steps", 2))


if __name__ == "__main__":
    main()
