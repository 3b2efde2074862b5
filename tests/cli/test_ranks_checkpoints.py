"""Checkpoints, stops and evaluation on several ranks, and hosts whose files differ."""

import os
import shutil
import signal

from process_support import checkpoints, has_logged
from ranks_support import FIVE_STEPS, FP32, RanksParityTestCase, mpirun, needs_mpi, own_lines
from support import (
    DATA,
    MODEL,
    UP,
    fill_rows,
    in_order,
    main,
    read_json,
    read_jsonl,
    training,
    wait_until,
    write_jsonl,
)

# Each rank works in a folder of its own, as if on another host, and leaves its process id there.
ON_OWN_HOST = ["sh", "-c", 'cd "host$OMPI_COMM_WORLD_RANK" && echo $$ >pid && exec "$@"', "sh"]


@needs_mpi
class ResumeTest(RanksParityTestCase):
    def test_a_run_goes_on_with_other_ranks_and_stages(self):
        options = [*FP32, *FIVE_STEPS, "--dropout", 0.1, "--eval-split", 0.3, "--save-every", 1]
        options += ["--keep-checkpoints", 5, "--resume"]
        alone = self.train(MODEL, DATA, *options, "--batch-size", 6)
        out = self.interrupted(alone, 1)
        self.heft_on_ranks(3, *self.command(out, *options, "--batch-size", 2, "--zero", 3))
        out = self.interrupted(out, 2)
        two_ranks = self.command(out, *options, "--batch-size", 1, "--grad-accum", 3, "--zero", 1)
        self.heft_on_ranks(2, *two_ranks)
        self.assert_already_finished(*two_ranks, wrapper=mpirun(2))
        out = self.interrupted(out, 3)
        self.assert_refused(
            self.command(out, *options, "--batch-size", 1, "--grad-accum", 3),
            in_order("--batch-size", "--grad-accum", "1 x 3 x 2", "1 x 3 x 1"),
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
class EvaluationTest(RanksParityTestCase):
    def test_each_token_counts_once(self):
        arguments = ["eval", "--model", MODEL, "--data", DATA, "--precision", "fp32", "--threads", 1]
        wanted = self.heft_json(*arguments)
        out = self.new_folder()
        got = self.heft_json(*arguments, "--batch-size", 1, "--zero", 3, "--out", out, wrapper=mpirun(3))
        self.assertEqual(got["tokens"], wanted["tokens"])
        self.assert_close(got["loss"], wanted["loss"], relative=1e-6)
        self.assertTrue((out / "report.html").exists())


@needs_mpi
class HostsTest(RanksParityTestCase):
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
        self.assert_refused(self.arguments, "rank 1", "--data", wrapper=self.WRAPPER)
        self.assertFalse(self.out.exists())

    def test_other_weights_are_refused(self):
        fill_rows(self.hosts[1] / "model", UP, {0}, 0.5)
        arguments = ["eval", "--model", "model", "--data", "data.jsonl"]
        self.assert_refused(arguments, "rank 1", ("weights", "--model"), wrapper=self.WRAPPER)

    def test_every_host_needs_the_checkpoint(self):
        options = [*FP32, "--schedule", "constant", "--steps", 2, "--save-every", 2]
        shutil.copytree(self.train(MODEL, DATA, *options), self.out)
        arguments = [*self.arguments, "--steps", 3, "--batch-size", 2, "--resume"]
        facts = [("rank 1", "out/checkpoint-2"), "share"]
        self.assert_refused(arguments, *facts, wrapper=self.WRAPPER)
        shutil.copytree(self.train(MODEL, DATA, *options, "--seed", 1), self.hosts[1] / "out")
        self.assert_refused(arguments, *facts, "another", wrapper=self.WRAPPER)

    def test_rank_0_tells_the_others_the_options_of_a_finished_run(self):
        self.heft(*self.arguments, "--lr", 0.01, "--steps", 2, wrapper=self.WRAPPER)
        self.assert_already_finished(*self.arguments, "--resume", wrapper=self.WRAPPER)

    def test_rank_0s_clock_saves_for_all(self):
        options = ["--steps", 3, "--zero", 3, "--save-minutes", 1e-9]
        said = self.heft(*self.arguments, *options, wrapper=self.WRAPPER).stderr
        self.assertEqual((said.count("out/checkpoint-"), checkpoints(self.out)), (2, []))

    def stop_rank_1(self, *options, number=signal.SIGTERM):
        """Signals it once step 1 is logged, and returns the checkpoint that the run saves."""
        process = self.start([*self.arguments, *options], self.WRAPPER)
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)  # which mpirun, unlike a kill, passes on to the ranks
        wait_until(lambda: process.poll() is not None or has_logged(self.out))
        os.kill(int((self.hosts[1] / "pid").read_text()), number)
        said = process.communicate(timeout=120)[1]
        self.assertEqual((process.returncode, len(own_lines(said))), (143, 1), said)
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
        options = ["--eval-data", held_out, "--eval-every", 0, "--steps", 1, "--batch-size", 1, "--zero", 3]
        description = read_json(self.stop_rank_1(*options) / "checkpoint.json")
        self.assertEqual((description["step"], description["evaluated"]), (1, False))


if __name__ == "__main__":
    main()
