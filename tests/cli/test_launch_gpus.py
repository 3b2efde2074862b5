"""--gpus: its refusals and its supervisor; and GPUs under mpirun. The GPUs are simulated."""

import json
import os
import signal
import time

from cuda_support import needs_simulator, simulated
from process_support import checkpoints
from ranks_support import LaunchTestCase, gpus, mpirun, needs_mpi
from support import DATA, EXIT_FAILURE, EXIT_USAGE, HEFT, MIB, MODEL, in_order, main, read_steps

EVAL = ["eval", "--model", MODEL, "--data", DATA, "--seq-len", 16, "--precision", "fp32"]
TWO_GPUS = simulated(cards=2, nccl="silent")  # so only the supervisor can tell that a rank is gone


class RefusalsTest(LaunchTestCase):
    def test_devices_that_are_not_several_gpus(self):
        for device, remedy in (("cpu", "mpirun -n 2"), ("cuda:1", "CUDA_VISIBLE_DEVICES")):
            self.assert_refused([*EVAL, "--gpus", 2, "--device", device], remedy, status=EXIT_USAGE)
        self.heft("plan", "--model", MODEL, "--gpus", 2, "--device", "cpu")

    def test_it_never_falls_back_to_the_cpu(self):
        for count in (1, 2):
            result = self.heft(*EVAL, "--gpus", count, status=EXIT_FAILURE)
            self.assert_said_once(result.stderr, f"--gpus {count}: ")


@needs_simulator
class GpusTest(LaunchTestCase):
    def start_on_two(self, out, *options):
        return self.start_endless(out, *gpus(2), "--batch-size", 1, *options, env=TWO_GPUS)

    def test_rank_0_speaks_and_counts_nccl_once(self):
        words = self.command(self.new_folder(), "--batch-size", 1, "--json", steps=1)
        result = self.heft_on_gpus(2, *words)
        summary = json.loads(result.stdout)
        self.assert_one_rank_speaks(result.stderr)
        self.assertEqual((summary["options"]["gpus"], summary["options"]["device"]), (2, "cuda"))
        # Each of five regions is predicted to take a page of 2 MiB, and these are so small that they share.
        memory = summary["memory"]
        self.assertIn(memory["predicted"] - memory["measured"], range(memory["uncertainty"] + 10 * MIB + 1))

    def test_shared_failures_are_said_once(self):
        pipe = self.scratch / "pipe"
        os.mkfifo(pipe)
        for options, variables, status, fact in (
            (["--gpus", 4096], {}, EXIT_FAILURE, ("--gpus 4096", 2)),
            ([], {"CUDA_VISIBLE_DEVICES": 1}, EXIT_FAILURE, (1, "CUDA_VISIBLE_DEVICES")),
            ([], {"HEFT_CUDASIM_NCCL": "none"}, EXIT_FAILURE, "NCCL"),
            (["--data", pipe], {}, EXIT_USAGE, (pipe, "file")),
            (["--data", self.rows([{"input_ids": "one"}])], {}, EXIT_FAILURE, "rows.jsonl:1"),
        ):
            with self.subTest(fact):
                result = self.heft(*EVAL, *gpus(2), *options, status=status, env=TWO_GPUS | variables)
                self.assert_said_once(result.stderr, fact)

    def test_broken_peer_to_peer(self):
        for fault, seconds in (("p2p-zeros", None), ("p2p-hangs", 0.2)):
            with self.subTest(fault):
                variables = simulated(cards=2, nccl=fault) | {"HEFT_PROOF_SECONDS": seconds}
                self.assert_refused([*EVAL, *gpus(2)], "all-reduce", "NCCL_P2P_DISABLE=1", env=variables)

    def test_a_killed_rank_ends_all(self):
        out = self.new_folder()
        process, ranks = self.start_on_two(out, "--save-every", 1, "--zero", 3)
        os.kill(ranks[1], signal.SIGKILL)
        self.assert_said_once(self.ended(process, ranks, EXIT_FAILURE), "killed", rank=1)
        self.assert_resumes(out, "--batch-size", 1)

    def test_a_killed_supervisor_leaves_no_rank(self):
        process, ranks = self.start_on_two(self.new_folder())
        self.assertEqual(len(ranks), 2)
        process.kill()
        self.ended(process, ranks, -signal.SIGKILL)

    def test_a_signal_saves(self):
        for send, number in (
            (os.killpg, signal.SIGINT),
            (os.kill, signal.SIGTERM),
            (os.kill, signal.SIGUSR2),
        ):
            with self.subTest(number):
                out = self.new_folder()
                process, ranks = self.start_on_two(out, "--zero", 2)
                send(process.pid, number)
                stderr = self.ended(process, ranks, 130 if number == signal.SIGINT else 143)
                self.assert_said_once(stderr, "--resume")
                self.assertEqual(stderr.count("Ctrl-C"), 1)
                self.assertEqual(checkpoints(out), [len(read_steps(out))])

    def test_a_second_signal_stops_at_once(self):
        out = self.new_folder()
        process, ranks = self.start_on_two(out)
        os.kill(ranks[1], signal.SIGSTOP)  # so that the step cannot end
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.2)
        self.assert_said_once(self.ended(process, ranks, 128 + signal.SIGINT), ("stopped", "once"))
        self.assertEqual(checkpoints(out), [])


@needs_simulator
@needs_mpi
class GpusUnderMpirunTest(LaunchTestCase):
    def test_each_rank_finds_its_gpu(self):
        words = [*EVAL, "--device", "auto", "--json"]
        only = [["-x", f"CUDA_VISIBLE_DEVICES={gpu}"] for gpu in (0, 1)]
        expected = self.heft_json(*EVAL)["loss"]
        for launcher in (mpirun(2), [*mpirun(1), *only[0], HEFT, *words, ":", "-n", 1, *only[1]]):
            result = self.heft(*words, wrapper=launcher, env=TWO_GPUS)
            self.assert_says(result.stderr, ("cuda:0", "simulated"))
            self.assert_close(json.loads(result.stdout)["loss"], expected, relative=1e-5)

    def test_too_few_gpus(self):
        result = self.heft_on_ranks(3, *EVAL, "--device", "auto", status=EXIT_USAGE, env=TWO_GPUS)
        self.assert_said_once(result.stderr, "3 ranks", "2 GPUs")
        one = simulated(cards=1)
        result = self.heft_on_ranks(2, *EVAL, "--device", "auto", status=EXIT_FAILURE, env=one)
        self.assert_says(result.stderr, ("task", "each GPU"))

    def test_a_gpu_and_a_cpu_do_not_mix(self):
        launcher = [*mpirun(1), HEFT, *EVAL, "--device", "cuda", ":", "-n", 1]
        result = self.heft(*EVAL, "--device", "cpu", wrapper=launcher, status=EXIT_FAILURE, env=TWO_GPUS)
        self.assert_said_once(result.stderr, in_order("rank 0", "GPU", "rank 1", "CPU"))


if __name__ == "__main__":
    main()
