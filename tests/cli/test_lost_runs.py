"""Output that cannot be written, files that vanish and disks that fill: none of them loses the weights."""

import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from parity_support import RESNET, VIT, write_colours
from process_support import SAVED, CheckpointTestCase, checkpoints, has_logged
from ranks_support import MPI_VARIABLES, mpirun, needs_mpi
from support import DATA, MODEL, contents, main, read_safetensors, read_steps, read_summary, says, wait_until

WEIGHTS = "adapter_model.safetensors"


def named_checkpoint(said):
    return Path(re.findall(r"(/\S*/checkpoint-\d+)\b", said)[-1])


class OutputTest(CheckpointTestCase):
    def test_streams_that_cannot_be_written(self):
        unbroken = self.train(MODEL, DATA)
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        for streams in ("", ">/dev/full 2>&1", "<&- >&- 2>&-"):
            with self.subTest(streams):
                out, shell = self.new_folder(), ["sh", "-c", f'exec "$@" {streams}', "sh"]
                self.assertEqual(self.start(self.command(out), shell, stdout=writer, stderr=writer).wait(), 0)
                self.assert_same_outcome(out, unbroken)

    def test_a_log_and_a_report_that_cannot_be_written(self):
        options = ["--lora-rank", 1, "--steps", 100, "--save-every", 99]
        options += ["--optimizer", "sgd", "--momentum", 0]
        unbroken, out = self.train(MODEL, DATA, *options), self.new_folder()
        limit = (unbroken / "checkpoint-99/state.safetensors").stat().st_size
        summary = self.heft_json(*self.command(out, *options), wrapper=["prlimit", f"--fsize={limit}"])
        self.assertEqual((contents(out)[WEIGHTS], checkpoints(out)), (contents(unbroken)[WEIGHTS], [99]))
        self.assertIn(len(read_steps(out)), range(1, 100))
        for name in ("metrics.jsonl", "report.html"):
            self.assertIn(name, "".join(summary["warnings"]))
        resumed = self.train(MODEL, DATA, "--resume-from", out)
        self.assertEqual(contents(resumed)[WEIGHTS], contents(unbroken)[WEIGHTS])

    def test_a_log_that_is_deleted_comes_back(self):
        out = self.new_folder()
        process = self.held_in_step_1(out)
        (out / "metrics.jsonl").unlink()
        self.ended(process, 0)
        self.assert_same_outcome(out, self.train(MODEL, DATA))


class VanishedTest(CheckpointTestCase):
    def assert_goes_on(self, checkpoint):
        out = self.train(MODEL, DATA, "--resume-from", checkpoint)
        self.assert_same_outcome(out, self.train(MODEL, DATA))

    def test_a_renamed_out_gets_the_checkpoint(self):
        out = self.new_folder()
        process = self.held_in_step_1(out)
        moved = out.rename(self.new_folder())
        self.heft(*self.command(out, "--steps", 1))  # another run takes the name
        before = contents(out)
        self.assertEqual(named_checkpoint(self.ended(process, 1)), moved.resolve() / "checkpoint-1")
        self.assertEqual((contents(out), checkpoints(out)), (before, []))
        self.assert_goes_on(moved)

    def test_a_deleted_out_is_made_again(self):
        for part in ("", ".unfinished"):
            out = self.new_folder()
            process = self.held_in_step_1(out)
            shutil.rmtree(out / part)
            self.assertEqual(named_checkpoint(self.ended(process, 1)), out / "checkpoint-1")
            self.assert_goes_on(out)

    def test_where_it_cannot_be_the_checkpoint_goes_elsewhere(self):
        out = self.new_folder()
        process = self.held_in_step_1(out, "--steps", 3)
        shutil.rmtree(out)
        out.write_text("in the way")
        self.assert_goes_on(named_checkpoint(self.ended(process, 1)))

    def lose_images(self, *options, **how):
        """Returns the options of the run up to its checkpoint, and that checkpoint."""
        data, out = write_colours(self.scratch / "pictures", 8), self.new_folder()
        options = [*options, "--method", "fp32", "--schedule", "constant", "--warmup-steps", 0]
        process = self.start(self.command(out, *options, "--steps", 10**6, model=VIT, data=data), **how)
        wait_until(lambda: process.poll() is not None or has_logged(out))
        moved = data.rename(self.scratch / "moved")
        said = process.communicate(timeout=120)[1]
        self.assertEqual((process.returncode, checkpoints(out)), (1, [len(read_steps(out))]), said)
        self.assertIn(str(data), said)
        (step,) = checkpoints(out)
        options += ["--steps", step, "--save-every", step]
        unbroken = self.train(VIT, moved, *options, **how)
        for name in ("model.safetensors", "state.safetensors"):
            saved, wanted = (contents(run / f"checkpoint-{step}")[name] for run in (out, unbroken))
            self.assertTrue(saved == wanted, name)

    def test_a_vanished_image_folder(self):
        self.lose_images("--batch-size", 4)

    @needs_mpi
    def test_a_vanished_image_folder_on_two_ranks(self):
        self.lose_images(
            "--batch-size", 2, "--grad-accum", 2, "--zero", 3, wrapper=mpirun(2), env=MPI_VARIABLES
        )


class NanTest(CheckpointTestCase):
    def test_the_weights_from_before_it_are_saved(self):
        model, data = self.diverging(4, 4, 4, 8, 4)
        for more in ([], ["--step-in-backward"]):
            out = self.new_folder()
            options = ["--no-shuffle", "--batch-size", 1, "--schedule", "constant", *more]
            self.assert_refused(
                self.command(out, *options, model=model, data=data), "step 4", out / "checkpoint-3"
            )
            healthy = self.train(model, data, *options, "--steps", 3)
            self.assertEqual(contents(out / "checkpoint-3")[WEIGHTS], contents(healthy)[WEIGHTS])
            self.assertEqual(len(read_steps(out / "checkpoint-3")), 3)

    def test_batch_norms_statistics_outlast_it(self):
        out, data = self.new_folder(), write_colours(self.scratch / "pictures", 2)
        options = ["--precision", "fp32", "--optimizer", "sgd", "--lr", 1000, "--weight-decay", 1000]
        options += ["--steps", 50, "--warmup-steps", 0]
        self.assert_refused(self.command(out, *options, model=RESNET, data=data), "finite")
        (step,) = checkpoints(out)
        for tensor in read_safetensors(out / f"checkpoint-{step}/model.safetensors").values():
            self.assertTrue(tensor.dtype != "F32" or all(map(math.isfinite, tensor.values())))

    def test_weights_that_are_not_finite_are_no_checkpoint(self):
        out = self.new_folder()
        options = ["--method", "mixed", "--precision", "fp16", "--lr", 1000, "--weight-decay", 1000]
        self.assert_refused(self.command(out, *options, "--steps", 30, "--warmup-steps", 0), "be saved")
        self.assertEqual(list(self.scratch.rglob("checkpoint-*")), [])


class FullDiskTest(CheckpointTestCase):
    def small_disk(self, mebibytes=40):
        """A tmpfs, which another process holds in a namespace of its own."""
        script = f'mount -t tmpfs -o size={mebibytes}m tmpfs "$0" && cd "$0" && echo mounted && exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, self.new_folder().parent]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.addCleanup(holder.__exit__, None, None, None)
        if not holder.stdout.readline():
            raise unittest.SkipTest("this user cannot mount a tmpfs")
        return Path(f"/proc/{holder.pid}/cwd")

    def filled_in_step_1(self, disk, *options, **how):
        """A run that has said that it waits for space."""
        process = self.held_in_step_1(disk / "out", *options, **how)
        with contextlib.suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
            for _ in range(64):
                filler.write(bytes(2**20))
        self.assertNotIn(" 0.0 MiB", next(line for line in process.stderr if says(line, "waiting")))
        return process

    def test_it_waits_for_space_for_a_checkpoint_or_the_result(self):
        for options in (["--steps", 60], ["--steps", 60, "--save-every", 50]):
            disk = self.small_disk()
            process = self.filled_in_step_1(disk, *options)
            (disk / "filler").unlink()
            self.ended(process, 0)
            unbroken = self.train(MODEL, DATA, *options)
            self.assert_same_outcome(disk / "out", unbroken)
            self.assertEqual(checkpoints(disk / "out"), checkpoints(unbroken))

    def test_a_signal_saves_on_another_disk(self):
        process = self.filled_in_step_1(self.small_disk())
        process.send_signal(signal.SIGINT)
        out = self.train(MODEL, DATA, "--resume-from", named_checkpoint(self.ended(process, 1)))
        self.assert_same_outcome(out, self.train(MODEL, DATA))

    def test_with_no_other_disk_it_goes_on_waiting(self):
        disk = self.small_disk()
        process = self.filled_in_step_1(disk, wrapper=["env", f"--chdir={disk}", "TMPDIR=."])
        process.send_signal(signal.SIGTERM)
        self.assertTrue(any(says(line, "waiting") for line in process.stderr))
        (disk / "filler").unlink()
        self.ended(process, 1)
        self.assertEqual(checkpoints(disk / "out"), [3])

    def test_the_checkpoint_of_a_stop_counts(self):
        untrained = self.scratch / "wide.json"
        untrained.write_text((SAVED / "shape.json").read_text().replace("256", str(2**16)))
        out = self.small_disk() / "out"  # the result takes 2 MiB, and a checkpoint 14
        arguments = self.command(out, "--from-scratch", model=untrained, data=SAVED / "data.jsonl")
        self.assert_refused(arguments, "stop", "free")
        self.assertFalse(out.exists())
        self.heft(*arguments, "--optimizer", "sgd", "--momentum", 0, "--master-weights", "off")
        self.assertEqual(read_summary(out)["warnings"], [])


if __name__ == "__main__":
    main()
