"""What a checkpoint holds, which are kept, and what a resume takes and refuses."""

import shutil
import zlib

from process_support import SAVED, CheckpointTestCase, checkpoints
from support import (
    DATA,
    MIB,
    MODEL,
    PARITY,
    UP,
    contents,
    fill_rows,
    in_order,
    main,
    measures_memory,
    medians,
    read_evaluations,
    read_json,
    read_jsonl,
    read_safetensors,
    read_steps,
    read_summary,
    update_json,
    write_json,
)

RUN = ["--steps", 6, "--save-every", 2]


def edit_description(checkpoint, edit):
    """Changes checkpoint.json as another release might have written it."""
    path = write_json(checkpoint / "checkpoint.json", edit(read_json(checkpoint / "checkpoint.json")))
    entry = {"bytes": path.stat().st_size, "crc32": zlib.crc32(path.read_bytes())}
    update_json(checkpoint / "checksums.json", {path.name: entry})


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

    @measures_memory
    def test_saving_and_resuming_leave_the_peak_as_it_is(self):
        wide = write_json(self.scratch / "wide.json", read_json(SAVED / "shape.json") | {"vocab_size": 2**17})
        run = [wide, SAVED / "data.jsonl", "--from-scratch", "--steps", 3, "--batch-size", 1]

        def peaks():
            saving = self.train(*run, "--save-every", 2)  # each tensor of state takes 8 MiB
            outs = [self.train(*run), saving, self.train(*run, "--resume-from", saving)]
            figures = [read_summary(out)["memory"]["measured"] for out in outs]
            for out in outs:
                shutil.rmtree(out)
            return figures

        plain, *others = medians(peaks, runs=21)
        self.assertLess(max(others) - plain, 2 * MIB, (plain, others))

    def test_the_newest_and_the_best_are_kept(self):
        options = ["--method", "mixed", "--lr", 0.01, "--steps", 12, "--eval-split", 0.3, "--eval-every", 1]
        out = self.train(MODEL, DATA, *options, "--save-every", 1, "--keep-checkpoints", 2)
        lines = read_evaluations(out)
        best = min(lines, key=lambda line: line["eval_loss"])["step"]
        self.assertEqual(checkpoints(out), [best, 11, 12])
        self.assertEqual(read_summary(out)["best_step"], best)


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

    def test_adafactor_on_experts(self):
        self.check_resume(["--optimizer", "adafactor", "--lr", 0.02], model=PARITY / "mixtral/model")

    def test_an_adapter_that_was_trained_further(self):
        self.check_resume(["--adapter", PARITY / "llama/adapter"])

    def test_the_loss_scale(self):
        model, data = self.overflowing()
        options = ["--method", "mixed", "--precision", "fp16", "--steps", 215, "--lr", 1e-5]
        steps = self.check_resume(options, model=model, data=data, step=110)
        self.assertTrue(steps[0]["skipped"])
        self.assertIn(2 * steps[110]["loss_scale"], [step["loss_scale"] for step in steps[110:]])

    def test_memory_switches_may_change(self):
        changes = ["--grad-checkpoint", "--step-in-backward", "--offload", "optimizer,activations"]
        changes += ["--memory", "1GiB"]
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
        options += ["--batch-size", 1, "--grad-accum", 4, "--threads", 2]
        options += ["--resume-from", unbroken / "checkpoint-2"]
        out = self.train(self.copy_model("llama"), self.rows(read_jsonl(DATA)), *options)
        self.assert_same_steps(out, unbroken)
        self.assertEqual(checkpoints(out), [4, 6])

    def test_a_run_at_a_constant_rate_may_grow(self):
        out = self.train(MODEL, DATA, *RUN, "--schedule", "constant")
        longer = ["--schedule", "constant", "--epochs", 3]
        self.heft(*self.command(out, *longer, "--resume"))
        self.assert_same_outcome(out, self.train(MODEL, DATA, *longer))

    def test_with_no_checkpoint_it_begins_and_once_finished_it_does_nothing(self):
        out = self.new_folder()
        arguments = self.command(out, "--resume")
        self.assertIn("beginning", self.heft(*arguments).stderr)
        before = contents(out)
        self.assertEqual(self.heft_json(*arguments), read_summary(out))
        self.assert_refused([*arguments, "--lr", 1], in_order("--lr", 0.0002, 1), "--overwrite")
        self.assertEqual(contents(out), before)

    def test_a_model_that_replaced_itself_has_finished(self):
        model = self.copy_model("llama")
        arguments = self.command(model, "--method", "mixed", "--overwrite", "--resume", model=model)
        self.heft(*arguments)
        self.assert_already_finished(*arguments)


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
        for options, inputs, *facts in (
            (["--lr", 0.1, "--seed", 7], {}, in_order("--lr", 0.0002, 0.1), in_order("--seed", 0, 7)),
            (["--method", "mixed"], {}, in_order("--method", "lora", "mixed")),
            (["--no-shuffle"], {}, in_order("--shuffle", "on", "off")),
            (["--dropout", 0.1], {}, ("--dropout", 0.1)),
            (["--step-in-backward"], {}, in_order("--clip", 1, 0)),
            (["--batch-size", 3], {}, in_order("--batch-size", "--grad-accum", "4 x 1", "3 x 1")),
            (["--steps", 9], {}, "--steps 6", "--steps 9", "--schedule constant"),
            (["--eval-data", DATA], {}, "--eval-data"),
            ([], {"data": self.rows(rows[1:])}, "--data", 10, 9),
            ([], {"data": self.rows(rows[::-1])}, ("--data", "tokens")),
            ([], {"data": self.rows([masked, *rows[1:]])}, ("--data", "tokens")),
            ([], {"model": self.copy_model("llama", rms_norm_eps=0.1)}, ("--model", "config")),
            ([], {"model": fill_rows(self.copy_model("llama"), UP, {9}, 0.5)}, ("--model", "weights")),
        ):
            with self.subTest(facts[0]):
                self.assert_refused(self.resuming(*options, **inputs), "checkpoint-4", *facts)
        self.assertEqual(checkpoints(self.out), [2, 4])

    def test_an_option_that_an_older_release_lacked_was_at_its_default(self):
        def forget(description):
            del description["options"]["weight-decay"]
            return description

        edit_description(self.out / "checkpoint-4", forget)
        self.assert_refused(self.resuming("--weight-decay", 0.1), "--weight-decay")
        self.heft(*self.resuming())

    def test_a_newer_version_is_refused_and_not_passed_over(self):
        edit_description(self.out / "checkpoint-4", lambda description: description | {"version": 3})
        self.assert_refused(self.resuming(), "version 3", "newer")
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
            self.assertRegex(self.heft(*self.resuming()).stderr, f"(?s){path}.*resuming.*checkpoint-2")
            self.assert_same_outcome(self.out, self.unbroken)
            self.assertTrue((self.out / "checkpoint-4.damaged").is_dir())

    def test_with_no_whole_checkpoint_it_does_not_start_over(self):
        for step in (2, 4):
            (self.out / f"checkpoint-{step}/state.safetensors").write_bytes(b"")
        self.assert_refused(
            self.resuming(), "checkpoint-2/state.safetensors", "checkpoint-4/state.safetensors", "--overwrite"
        )
        self.assertEqual(checkpoints(self.out), [2, 4])

    def test_two_runs_never_share_a_folder(self):
        other = self.command(self.out, "--steps", 3, "--save-every", 3)
        self.assert_refused(other, "--resume", "--overwrite")
        self.assert_refused(self.command(self.out, *RUN, "--resume-from", self.unbroken), "--overwrite")
        self.assert_refused(
            [*other, "--overwrite", "--model", self.out / "checkpoint-2"],
            ("--out", "replace", self.out / "checkpoint-2"),
        )
        (self.out / "checkpoint-500").mkdir()
        self.assert_refused([*other, "--overwrite"], self.out / "checkpoint-500")
        (self.out / "checkpoint-500").rmdir()
        self.heft(*other, "--overwrite")
        self.assertEqual(checkpoints(self.out), [3])

    def test_going_back_in_the_same_folder_needs_overwrite(self):
        arguments = self.command(self.out, "--steps", 6, "--resume-from", self.out / "checkpoint-2")
        self.assert_refused(arguments, "later", "--overwrite")
        self.heft(*arguments, "--overwrite")
        self.assertEqual(checkpoints(self.out), [2])
        self.assert_same_outcome(self.out, self.unbroken)

    def test_what_is_no_checkpoint(self):
        self.assert_refused(self.command("new", "--resume-from", "nowhere"), ("nowhere", "no such"))
        self.assert_refused(self.command("new", "--resume-from", MODEL), "checkpoint.json", "--model")

    def test_a_plans_report_is_no_result(self):
        out = self.new_folder()
        self.heft("plan", "--model", MODEL, "--out", out)
        before = (out / "report.html").read_text()
        self.heft(*self.command(out))
        self.assertNotEqual((out / "report.html").read_text(), before)


if __name__ == "__main__":
    main()
