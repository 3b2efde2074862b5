"""Checkpoints, stops and evaluation on several ranks, and hosts whose files differ."""

import os
import shutil
import signal
import subprocess

from checkpoint_support import checkpoints, wait_until
from lockstep_support import FIVE_STEPS, FP32, LockstepTestCase
from ranks_support import mpirun, needs_mpi
from support import DATA, HEFT, MODEL, fill_rows, main, read_json, read_jsonl, training, write_jsonl

# Each rank works in a folder of its own, as if on another host, and leaves its process id there.
ON_OWN_HOST = ["sh", "-c", 'cd "host$OMPI_COMM_WORLD_RANK" && echo $$ >pid && exec "$@"', "sh"]


@needs_mpi
class ResumeTest(LockstepTestCase):
    def test_a_run_goes_on_with_other_ranks_and_stages(self):
        options = [*FP32, *FIVE_STEPS, "--dropout", 0.1, "--eval-split", 0.3, "--save-every", 1]
        options += ["--keep-checkpoints", 5, "--resume"]
        alone = self.train(MODEL, DATA, *options, "--batch-size", 6)
        out = self.interrupted(alone, 1)
        self.heft_on_ranks(3, *self.command(out, *options, "--batch-size", 2, "--zero", 3))
        out = self.interrupted(out, 2)
        two_ranks = self.command(out, *options, "--batch-size", 1, "--grad-accum", 3, "--zero", 1)
        self.heft_on_ranks(2, *two_ranks)
        self.assertEqual(self.heft_on_ranks(2, *two_ranks).stdout.count("finished already"), 1)
        out = self.interrupted(out, 3)
        self.assert_refused(
            self.command(out, *options, "--batch-size", 1, "--grad-accum", 3),
            "--batch-size x --grad-accum x ranks was 1 x 3 x 2, and is now 1 x 3 x 1",
        )
        self.heft(*self.command(out, *options, "--batch-size", 6))
        self.assert_same_steps(out, alone)
        self.assert_near_tensors(out / "checkpoint-5", alone / "checkpoint-5")

    def test_sharded_8_bit_moments_are_restored_to_the_byte(self):
        model = self.wide_model()
        options = ["--method", "adam8", *FIVE_STEPS, "--save-every", 2, "--zero", 3, "--offload", "optimizer"]
        unbroken = self.train_on_ranks(2, model, DATA, *options)
        out = self.interrupted(unbroken, 2)
        self.heft_on_ranks(2, *self.command(out, *options, "--resume", model=model))
        self.assert_same_outcome(out, unbroken)


@needs_mpi
class EvaluationTest(LockstepTestCase):
    def test_each_token_counts_once(self):
        arguments = ["eval", "--model", MODEL, "--data", DATA, "--precision", "fp32", "--threads", 1]
        wanted = self.heft_json(*arguments)
        out = self.new_folder()
        got = self.heft_json(*arguments, "--batch-size", 1, "--zero", 3, "--out", out, wrapper=mpirun(3))
        self.assertEqual(got["tokens"], wanted["tokens"])
        self.assert_close(got["loss"], wanted["loss"], relative=1e-6)
        self.assertTrue((out / "report.html").exists())


@needs_mpi
class HostsTest(LockstepTestCase):
    WRAPPER = (*mpirun(2), *ON_OWN_HOST)

    def setUp(self):
        super().setUp()
        self.hosts = [self.scratch / f"host{rank}" for rank in range(2)]
        for host in self.hosts:
            shutil.copytree(MODEL, host / "model")
            shutil.copy(DATA, host / "data.jsonl")
        self.out = self.hosts[0] / "out"
        self.arguments = [*training("model", "data.jsonl", "out"), *FP32, "--schedule", "constant"]

    def test_other_data_is_refused(self):
        write_jsonl(self.hosts[1] / "data.jsonl", read_jsonl(DATA)[::-1])
        self.assert_refused(self.arguments, "rank 1 differs", "--data", wrapper=self.WRAPPER)
        self.assertFalse(self.out.exists())

    def test_other_weights_are_refused(self):
        fill_rows(self.hosts[1] / "model", "model.layers.1.mlp.up_proj.weight", {0}, 0.5)
        arguments = ["eval", "--model", "model", "--data", "data.jsonl"]
        self.assert_refused(arguments, "rank 1 differs", "weights of --model", wrapper=self.WRAPPER)

    def test_every_host_needs_the_checkpoint(self):
        options = [*FP32, "--schedule", "constant", "--steps", 2, "--save-every", 2]
        shutil.copytree(self.train(MODEL, DATA, *options), self.out)
        arguments = [*self.arguments, "--steps", 3, "--batch-size", 2, "--resume"]
        phrases = ["rank 1 cannot read out/checkpoint-2", "file system that they share"]
        self.assert_refused(arguments, *phrases, wrapper=self.WRAPPER)
        shutil.copytree(self.train(MODEL, DATA, *options, "--seed", 1), self.hosts[1] / "out")
        self.assert_refused(arguments, *phrases, "another checkpoint", wrapper=self.WRAPPER)

    def test_rank_0_tells_the_others_the_options_of_a_finished_run(self):
        self.heft(*self.arguments, "--lr", 0.01, "--steps", 2, wrapper=self.WRAPPER)
        said = self.heft(*self.arguments, "--resume", wrapper=self.WRAPPER).stdout
        self.assertIn("finished already", said)

    def test_rank_0s_clock_saves_for_all(self):
        options = ["--steps", 3, "--zero", 3, "--save-minutes", 1e-9]
        said = self.heft(*self.arguments, *options, wrapper=self.WRAPPER).stderr
        self.assertEqual((said.count("saved out/checkpoint-"), checkpoints(self.out)), (2, []))

    def stop_rank_1(self, *options, number=signal.SIGTERM):
        """Signals it once step 1 is logged, and returns the checkpoint that the run saves."""
        command = [str(word) for word in (*self.WRAPPER, HEFT, *self.arguments, *options)]
        log = self.out / "metrics.jsonl"
        with subprocess.Popen(
            command,
            cwd=self.scratch,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                wait_until(lambda: process.poll() is not None or (log.exists() and log.stat().st_size))
                os.kill(int((self.hosts[1] / "pid").read_text()), number)
                said = process.communicate(timeout=120)[1]
            finally:
                process.terminate()
        self.assertEqual((process.returncode, said.count("stopped after step")), (143, 1), said)
        self.assertFalse((self.hosts[1] / "out").exists())
        (step,) = checkpoints(self.out)
        return self.out / f"checkpoint-{step}"

    def test_a_signal_to_one_rank_stops_all_after_one_step(self):
        options = ["--clip", 0, "--batch-size", 5, "--zero", 3]
        saved = self.stop_rank_1(*options, "--steps", 10**6, number=signal.SIGXCPU)
        step = read_json(saved / "checkpoint.json")["step"]
        options += [*FP32, "--schedule", "constant", "--steps", step, "--save-every", step]
        self.assert_same_tensors(saved, self.train_on_ranks(2, MODEL, DATA, *options) / saved.name)

    def test_it_cuts_an_evaluation_short(self):
        held_out = self.rows([{"input_ids": [3, 4]}] * 50_000)
        options = ["--eval-data", held_out, "--eval-every", 1, "--batch-size", 1, "--zero", 3]
        description = read_json(self.stop_rank_1(*options) / "checkpoint.json")
        self.assertEqual((description["step"], description["evaluated"]), (1, False))


if __name__ == "__main__":
    main()
