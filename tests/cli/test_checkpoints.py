"""What a checkpoint holds, which are kept, and what a resume takes and refuses."""

import unittest
import zlib

from checkpoint_support import SAVED, CheckpointTestCase, checkpoints
from support import (
    DATA,
    MODEL,
    PARITY,
    SANITIZED,
    Tensor,
    contents,
    edit_weights,
    fill_rows,
    main,
    read_json,
    read_jsonl,
    read_safetensors,
    read_steps,
    write_json,
)

RUN = ["--steps", 6, "--save-every", 2]
UP = "model.layers.1.mlp.up_proj.weight"


def edit_description(checkpoint, edit):
    """Changes checkpoint.json as another release might have written it."""
    path = write_json(checkpoint / "checkpoint.json", edit(read_json(checkpoint / "checkpoint.json")))
    entry = {"bytes": path.stat().st_size, "crc32": zlib.crc32(path.read_bytes())}
    write_json(checkpoint / "checksums.json", read_json(checkpoint / "checksums.json") | {path.name: entry})


class FormatTest(CheckpointTestCase):
    def test_a_checkpoint_is_a_model_or_an_adapter_with_its_checksums(self):
        for method in ("mixed", "lora"):
            out = self.train(MODEL, DATA, *RUN, "--method", method)
            last = out / "checkpoint-6"
            self.assertEqual(self.loss(last), self.loss(out))
            files = contents(last)
            del files["checksums.json"]
            sums = {name: {"bytes": len(data), "crc32": zlib.crc32(data)} for name, data in files.items()}
            self.assertEqual(read_json(last / "checksums.json"), sums)
            (weights,) = out.glob("*.safetensors")
            names = {
                f"{name}.{part}"
                for name in read_safetensors(weights)
                for part in ("master", "mean", "variance")
            }
            self.assertEqual(set(read_safetensors(last / "state.safetensors")), names)
            self.assertEqual(read_json(last / "checkpoint.json")["examples"], 20)

    @unittest.skipIf(SANITIZED, "sanitizers take memory of their own")
    def test_saving_and_resuming_leave_the_peak_as_it_is(self):
        shape = write_json(
            self.scratch / "wide.json", read_json(SAVED / "shape.json") | {"vocab_size": 2**17}
        )
        options = ["--from-scratch", "--steps", 3, "--batch-size", 1]  # each tensor of state takes 8 MiB
        plain = self.train(shape, SAVED / "data.jsonl", *options)
        saving = self.train(shape, SAVED / "data.jsonl", *options, "--save-every", 2)
        resumed = self.train(shape, SAVED / "data.jsonl", *options, "--resume-from", saving)
        peaks = [read_json(out / "summary.json")["memory"]["measured"] for out in (plain, saving, resumed)]
        self.assertLess(max(peaks) - peaks[0], 2 * 2**20, peaks)

    def test_the_newest_and_the_best_are_kept(self):
        options = ["--method", "mixed", "--lr", 0.01, "--steps", 12, "--eval-split", 0.3, "--eval-every", 1]
        out = self.train(MODEL, DATA, *options, "--save-every", 1, "--keep-checkpoints", 2)
        lines = [line for line in read_jsonl(out / "metrics.jsonl") if "eval_loss" in line]
        best = min(lines, key=lambda line: line["eval_loss"])["step"]
        self.assertEqual(checkpoints(out), [best, 11, 12])
        self.assertEqual(read_json(out / "summary.json")["best_step"], best)


class ResumeTest(CheckpointTestCase):
    def check_resume(self, options, changes=(), model=MODEL, data=DATA, step=4):
        options = ["--steps", 7, "--save-every", step, "--lr", 0.001, *options]
        unbroken = self.train(model, data, *options)
        out = self.interrupted(unbroken, step)
        self.heft(*self.command(out, *options, *changes, "--resume", model=model, data=data))
        self.assert_same_outcome(out, unbroken)
        return read_steps(out)

    def test_the_middle_of_the_second_epoch_with_dropout_and_stochastic_rounding(self):
        options = ["--method", "adam8", "--rounding", "stochastic", "--dropout", 0.1, "--warmup-steps", 2]
        options += ["--batch-size", 2, "--steps", 13]
        self.check_resume(options, data=self.rows(read_jsonl(DATA)[:10]), step=7)

    def test_packed_rows(self):
        self.check_resume(["--pack", "--seq-len", 48, "--batch-size", 2, "--lora-dropout", 0.1])

    def test_transposed_weights_and_sgd(self):
        self.check_resume(
            ["--method", "fp32", "--optimizer", "sgd", "--dropout", 0.1], model=PARITY / "gpt2/model"
        )

    def test_an_adapter_that_was_trained_further(self):
        self.check_resume(["--adapter", PARITY / "llama/adapter"])

    def test_the_loss_scale(self):
        def steepen(tensors):
            dtype, shape, _ = norm = tensors["model.norm.weight"]
            return tensors | {
                "model.norm.weight": Tensor.from_values(dtype, shape, [30 * x for x in norm.values()])
            }

        model, data = edit_weights(self.copy_model("llama"), steepen), self.rows([{"input_ids": [3, 8, 13]}])
        options = ["--method", "mixed", "--precision", "fp16", "--steps", 215, "--lr", 1e-5]
        steps = self.check_resume(options, model=model, data=data, step=110)
        self.assertTrue(steps[0]["skipped"])
        self.assertIn(2 * steps[110]["loss_scale"], [step["loss_scale"] for step in steps[110:]])

    def test_memory_switches_may_change(self):
        changes = [
            "--grad-checkpoint",
            "--step-in-backward",
            "--offload",
            "optimizer,activations",
            "--memory",
            "1GiB",
        ]
        options = ["--method", "adam8", "--clip", 0, "--steps", 7, "--save-every", 4]
        unbroken = self.train(MODEL, DATA, *options)
        out = self.interrupted(unbroken, 4)
        self.heft(*self.command(out, *options, *changes, "--save-every", 5, "--resume"))
        back = self.train(MODEL, DATA, *options, "--resume-from", out / "checkpoint-5")
        for resumed in (out, back):
            self.assertTrue(contents(resumed)["model.safetensors"] == contents(unbroken)["model.safetensors"])

    def test_the_split_and_the_paths_may_change(self):
        options = [*RUN, "--precision", "fp32", "--lr", 0.01]
        unbroken = self.train(MODEL, DATA, *options)
        options += [
            "--batch-size",
            1,
            "--grad-accum",
            4,
            "--threads",
            2,
            "--resume-from",
            unbroken / "checkpoint-2",
        ]
        out = self.train(self.copy_model("llama"), self.rows(read_jsonl(DATA)), *options)
        for step, wanted in zip(read_steps(out), read_steps(unbroken), strict=True):
            self.assertEqual(step["tokens"], wanted["tokens"])
            self.assert_close(step["loss"], wanted["loss"], relative=1e-5)
        self.assertEqual(checkpoints(out), [4, 6])

    def test_a_run_at_a_constant_rate_may_grow(self):
        out = self.train(MODEL, DATA, *RUN, "--schedule", "constant")
        longer = ["--schedule", "constant", "--epochs", 3]
        self.heft(*self.command(out, *longer, "--resume"))
        self.assert_same_outcome(out, self.train(MODEL, DATA, *longer))

    def test_with_no_checkpoint_it_begins_and_once_finished_it_does_nothing(self):
        out = self.new_folder()
        arguments = self.command(out, "--resume")
        self.assertIn("from the beginning", self.heft(*arguments).stderr)
        before = contents(out)
        self.assertEqual(self.heft_json(*arguments), read_json(out / "summary.json"))
        self.assert_refused([*arguments, "--lr", 1], "--lr was 0.0002, and is now 1", "--overwrite")
        self.assertEqual(contents(out), before)

    def test_a_model_that_replaced_itself_has_finished(self):
        model = self.copy_model("llama")
        arguments = self.command(model, "--method", "mixed", "--overwrite", "--resume", model=model)
        self.heft(*arguments)
        self.assertIn("finished already", self.heft(*arguments).stdout)


class RefusalTest(CheckpointTestCase):
    def setUp(self):
        super().setUp()
        self.unbroken = self.train(MODEL, DATA, *RUN)
        self.out = self.interrupted(self.unbroken, 2, 4)

    def resuming(self, *options, **inputs):
        return self.command(self.out, *RUN, "--resume", *options, **inputs)

    def test_each_change_is_named(self):
        rows = read_jsonl(DATA)
        masked = rows[0] | {"labels": [-100] * (len(rows[0]["input_ids"]) - 1) + rows[0]["input_ids"][-1:]}
        for options, inputs, *phrases in (
            (["--lr", 0.1, "--seed", 7], {}, "--lr was 0.0002, and is now 0.1", "--seed was 0, and is now 7"),
            (["--method", "mixed"], {}, "--method was lora, and is now mixed"),
            (["--no-shuffle"], {}, "--shuffle was on, and is now off"),
            (["--dropout", 0.1], {}, "--dropout was not given, and is now 0.1"),
            (["--step-in-backward"], {}, "--clip was 1, and is now 0"),
            (["--batch-size", 3], {}, "--batch-size x --grad-accum was 4 x 1, and is now 3 x 1"),
            (["--steps", 9], {}, "--steps 6", "--steps 9", "--schedule constant"),
            (["--eval-data", DATA], {}, "--eval-data", "was not given"),
            ([], {"data": self.rows(rows[1:])}, "--data", "10 examples", "9 examples"),
            ([], {"data": self.rows(rows[::-1])}, "--data gives other tokens"),
            ([], {"data": self.rows([masked, *rows[1:]])}, "--data gives other tokens"),
            (
                [],
                {"model": self.copy_model("llama", rms_norm_eps=0.1)},
                "--model gives another configuration",
            ),
            ([], {"model": fill_rows(self.copy_model("llama"), UP, {9}, 0.5)}, "--model gives other weights"),
        ):
            with self.subTest(phrases[0]):
                self.assert_refused(self.resuming(*options, **inputs), "checkpoint-4", *phrases)
        self.assertEqual(checkpoints(self.out), [2, 4])

    def test_an_option_that_an_older_release_lacked_was_at_its_default(self):
        def forget(description):
            del description["options"]["weight-decay"]
            return description

        edit_description(self.out / "checkpoint-4", forget)
        self.assert_refused(self.resuming("--weight-decay", 0.1), "--weight-decay was not given")
        self.heft(*self.resuming())

    def test_a_newer_version_is_refused_and_not_passed_over(self):
        edit_description(self.out / "checkpoint-4", lambda description: description | {"version": 3})
        self.assert_refused(self.resuming(), "version 3", "newer heft")
        self.assertEqual(checkpoints(self.out), [2, 4])

    def test_a_damaged_checkpoint_is_named_by_file_and_passed_over(self):
        for name, damage in (
            ("state.safetensors", lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]),
            ("adapter_model.safetensors", lambda data: data[:-1]),
            ("checkpoint.json", lambda data: data.replace(b'"updates": 4', b'"updates": 3')),
            ("checksums.json", lambda _: b"{}"),
            ("metrics.jsonl", None),
        ):
            self.out = self.interrupted(self.unbroken, 2, 4)
            path = self.out / "checkpoint-4" / name
            path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
            self.assert_refused(self.command("other", *RUN, "--resume-from", path.parent), path)
            self.assertRegex(self.heft(*self.resuming()).stderr, f"(?s){path}.*resuming .*checkpoint-2")
            self.assert_same_outcome(self.out, self.unbroken)
            self.assertTrue((self.out / "checkpoint-4.damaged").is_dir())

    def test_with_no_whole_checkpoint_it_does_not_start_over(self):
        for step in (2, 4):
            (self.out / f"checkpoint-{step}/state.safetensors").write_bytes(b"")
        self.assert_refused(self.resuming(), "checkpoint-2/state.safetensors", "no whole checkpoint")
        self.assertEqual(checkpoints(self.out), [2, 4])

    def test_two_runs_never_share_a_folder(self):
        other = self.command(self.out, "--steps", 3, "--save-every", 3)
        self.assert_refused(other, "--resume", "--overwrite")
        self.assert_refused(self.command(self.out, *RUN, "--resume-from", self.unbroken), "--overwrite")
        self.assert_refused(
            [*other, "--overwrite", "--model", self.out / "checkpoint-2"], "would replace or remove it"
        )
        (self.out / "checkpoint-500").mkdir()
        self.assert_refused([*other, "--overwrite"], "checkpoint-500 is no checkpoint of heft's")
        (self.out / "checkpoint-500").rmdir()
        self.heft(*other, "--overwrite")
        self.assertEqual(checkpoints(self.out), [3])

    def test_going_back_in_the_same_folder_needs_overwrite(self):
        arguments = self.command(self.out, "--steps", 6, "--resume-from", self.out / "checkpoint-2")
        self.assert_refused(arguments, "later checkpoint", "--overwrite")
        self.heft(*arguments, "--overwrite")
        self.assertEqual(checkpoints(self.out), [2])
        self.assert_same_outcome(self.out, self.unbroken)

    def test_what_is_no_checkpoint(self):
        self.assert_refused(self.command("new", "--resume-from", "nowhere"), "nowhere: no such folder")
        self.assert_refused(self.command("new", "--resume-from", MODEL), "no checkpoint.json", "--model")

    def test_a_plans_report_is_no_result(self):
        out = self.new_folder()
        self.heft("plan", "--model", MODEL, "--out", out)
        before = (out / "report.html").read_text()
        self.heft(*self.command(out))
        self.assertNotEqual((out / "report.html").read_text(), before)


if __name__ == "__main__":
    main()
