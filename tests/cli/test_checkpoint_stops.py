"""Runs that are killed, signalled or out of disk, and then resumed."""

import math
import os
import random
import shutil
import signal
import time

from process_support import SAVED, CheckpointTestCase, Terminal, checkpoints, full_pipe
from support import DATA, MODEL, contents, main, read_evaluations, read_steps, read_summary, says, wait_until

KILLS = 20
ECHO_SECONDS = 0.1  # heft takes signals that are closer than this for one


class KillTest(CheckpointTestCase):
    def kill_at_random(self, arguments, chance, seconds):
        """Kills a run while it starts, or soon after its first save. Returns False if it ended first."""
        process = self.start(arguments)
        if chance.random() < 0.8:
            next((line for line in process.stderr if says(line, ("saved", "checkpoint-"))), None)
        time.sleep(chance.uniform(0, seconds))
        process.kill()
        said = process.stderr.read()
        self.assertIn(process.wait(), (0, -signal.SIGKILL), said)
        self.assertNotIn("damaged", said)
        return process.returncode != 0

    def check_kills(self, method, *options):
        base = self.train(SAVED / "shape.json", DATA, "--from-scratch", "--steps", 1)
        options = ["--method", method, *options, "--lr", 0.003, "--dropout", 0.1, "--warmup-steps", 2]
        options += [
            "--batch-size",
            1,
            "--grad-accum",
            2,
            "--epochs",
            8,
            "--eval-split",
            0.1,
            "--eval-every",
            3,
        ]
        unbroken = self.train(base, DATA, *options)
        options += ["--save-every", 1, "--keep-checkpoints", 1, "--resume"]
        seconds = 3 * sum(step["seconds"] for step in read_steps(unbroken)) / 40 + 0.005
        chance, kills = random.Random(method), 0
        while kills < KILLS:
            out = self.new_folder()
            arguments = self.command(out, *options, model=base)
            while kills < KILLS and self.kill_at_random(arguments, chance, seconds):
                kills += 1
            self.heft(*arguments)
            self.assert_same_outcome(out, unbroken)

    def test_mixed(self):
        self.check_kills("mixed")

    def test_adam8(self):
        self.check_kills("adam8")

    def test_qlora(self):
        self.check_kills("qlora", "--lora-dropout", 0.1)

    def test_a_result_on_its_way_into_place_arrives(self):
        unbroken, older = self.train(MODEL, DATA), self.train(MODEL, DATA, "--method", "fp32")
        whole = shutil.copytree(older, self.new_folder())
        shutil.copytree(unbroken, whole / ".unfinished")
        half_moved = self.new_folder()
        shutil.copytree(unbroken, half_moved / ".moving")
        (half_moved / ".moving/adapter_config.json").rename(half_moved / "adapter_config.json")
        for out in (whole, half_moved):
            self.assert_already_finished(*self.command(out, "--resume"))
            self.assertEqual(contents(out), contents(unbroken))
            self.assert_same_outcome(out, unbroken)


class SignalTest(CheckpointTestCase):
    def test_a_signal_saves_and_stops(self):
        evaluating = ["--eval-split", 0.2, "--eval-every", 1]
        for number, options in (
            (signal.SIGINT, []),
            (signal.SIGTERM, evaluating),
            (signal.SIGTERM, [*evaluating, "--steps", 1]),
        ):
            out = self.new_folder()
            process = self.held_in_step_1(out, *options)
            self.send(process, number)
            said = process.stderr.read()
            self.assertEqual((process.wait(), checkpoints(out)), (128 + number, [1]), said.strip())
            self.assert_says(said, ("checkpoint-1", "--resume"))
            self.assertEqual([line["step"] for line in read_evaluations(out)], [0] if options else [])
            self.heft(*self.command(out, *options, "--resume"))
            self.assert_same_outcome(out, self.train(MODEL, DATA, *options))

    def test_any_ordinary_signal_saves_though_another_follows(self):
        for name in ("HUP", "XCPU", "USR1", "USR2", "ALRM", "VTALRM", "PWR", "QUIT"):
            with self.subTest(name):
                out = self.new_folder()
                process = self.held_in_step_1(out, wrapper=["env", "--default-signal"])
                self.send(process, signal.Signals[f"SIG{name}"])
                time.sleep(2 * ECHO_SECONDS)
                self.send(process, signal.SIGXCPU if name == "HUP" else signal.SIGHUP)
                self.ended(process, 143)
                self.assertEqual(checkpoints(out), [1])

    def test_a_stopped_runs_folder_leads_to_its_newest_checkpoint(self):
        out = self.interrupted(self.train(MODEL, DATA, "--steps", 3, "--save-every", 1), 2, 3)
        for arguments in (
            ["generate", "--model", out, "--prompt", "a"],
            ["export", "--model", out, "--out", "merged"],
            ["eval", "--model", MODEL, "--adapter", out, "--data", DATA],
        ):
            self.assert_refused(arguments, out / "checkpoint-3", "--resume")

    def test_nohup_is_respected(self):
        out = self.new_folder()
        process = self.held_in_step_1(out, wrapper=["env", "--ignore-signal=HUP"])
        self.send(process, signal.SIGHUP)
        self.ended(process, 0)
        self.assertEqual((checkpoints(out), (out / "summary.json").exists()), ([], True))

    def test_a_terminal_that_closes_leaves_a_checkpoint(self):
        out, (window, terminal) = self.new_folder(), os.openpty()
        session = ["env", "--default-signal", "setsid", "--ctty", "--wait"]
        wrapper = ["sh", "-c", 'exec "$@" <&2', "sh", *session]
        process = self.start(self.command(out, "--steps", 10**6), wrapper, stdout=terminal, stderr=terminal)
        os.close(terminal)
        shown = b""
        while b"step 1/" not in shown:
            shown += os.read(window, 4096)
        os.close(window)
        self.assertEqual((process.wait(), checkpoints(out)), (143, [len(read_steps(out))]))

    def test_a_reader_that_ctrl_c_ended_costs_no_checkpoint(self):
        out = self.new_folder()
        process = self.held_in_step_1(out)
        self.send(process, signal.SIGINT)
        process.stderr.close()
        self.assertEqual((process.wait(), checkpoints(out)), (130, [1]))

    def test_a_second_signal_stops_at_once(self):
        out = self.new_folder()
        process = self.held_in_step_1(out)
        self.send(process, signal.SIGINT)
        time.sleep(2 * ECHO_SECONDS)
        self.send(process, signal.SIGTERM)
        self.assertIn("stopped", process.stderr.read())
        self.assertEqual((process.wait(), checkpoints(out)), (143, []))

    def test_a_signal_before_training_stops_at_once(self):
        out, data = self.new_folder(), self.scratch / "slow.jsonl"
        os.mkfifo(data)
        process = self.start(self.command(out, data=data))
        with open(data, "w"):
            process.terminate()
            self.assertIn("nothing", process.stderr.read())
        self.assertEqual((process.wait(), out.exists()), (143, False))


class BlockedOutputTest(CheckpointTestCase):
    def start_unread(self, out, *options):
        reader, writer = full_pipe()
        process = self.start(self.command(out, "--device", "cpu", *options), stderr=writer)
        os.close(writer)
        process.stderr = os.fdopen(reader)
        return process

    def test_a_full_pipe_holds_up_no_result_and_loses_no_message(self):
        out = self.new_folder()
        process = self.start_unread(out, "--save-every", 1)
        wait_until((out / "summary.json").exists)
        self.assertRegex(self.ended(process, 0), "(?s)checkpoint-1.*checkpoint-2")

    def test_a_signal_ends_the_wait_for_a_reader(self):
        out = self.new_folder()
        process = self.start_unread(out)
        wait_until((out / "summary.json").exists)
        process.terminate()
        self.assertEqual(process.wait(60), 143)

    def test_after_ctrl_s_it_trains_on_and_a_signal_saves(self):
        out = self.new_folder()
        terminal = Terminal(self, *self.command(out, "--steps", 10**6))
        terminal.read_until("step 1/")
        terminal.type("\x13")
        time.sleep(0.3)  # for several status lines
        size = (out / "metrics.jsonl").stat().st_size
        wait_until(lambda: (out / "metrics.jsonl").stat().st_size > size)
        terminal.process.terminate()
        self.assertEqual((terminal.process.wait(60), checkpoints(out)), (143, [len(read_steps(out))]))


class ClockTest(CheckpointTestCase):
    ALWAYS = ("--save-minutes", 1e-9)

    def test_a_killed_run_goes_on_from_the_clocks_checkpoint(self):
        out, options = self.new_folder(), ["--schedule", "constant", "--dropout", 0.1]
        process = self.start(self.command(out, *options, *self.ALWAYS, "--steps", 10**6))
        next(line for line in process.stderr if line.endswith("checkpoint-4\n"))
        process.kill()
        process.wait()
        self.assertIn(len(checkpoints(out)), (1, 2))
        step = checkpoints(out)[-1]
        process = self.start(self.command(out, *self.ALWAYS, "--resume"))
        self.assert_says(
            next(line for line in process.stderr if "resuming" in line), step, f"checkpoint-{step}"
        )

    def test_a_finished_run_removes_them_and_no_others(self):
        options = ["--steps", 9, "--save-every", 4, "--keep-checkpoints", 2]
        options += ["--eval-split", 0.3, "--eval-every", 1, "--keep", "last"]
        out = self.new_folder()
        said = self.heft(*self.command(out, *options, *self.ALWAYS)).stderr
        saved = [step for step in range(1, 10) if says(said, ("saved", out / f"checkpoint-{step}"))]
        self.assertEqual((len(saved), checkpoints(out)), (8, [4, 8]))
        self.assertIn(read_summary(out)["best_step"], (4, 8))
        self.assert_same_outcome(out, self.train(MODEL, DATA, *options, "--save-minutes", 0))

    def test_a_stops_checkpoint_outlasts_them(self):
        out = self.new_folder()
        process = self.held_in_step_1(out, "--steps", 4, *self.ALWAYS)
        self.send(process, signal.SIGTERM)
        self.ended(process, 143)
        self.heft(*self.command(out, *self.ALWAYS, "--resume"))
        self.assertEqual(checkpoints(out), [1])

    def test_one_that_cannot_be_written_stops_nothing(self):
        out, weights = self.new_folder(), self.train(MODEL, DATA) / "adapter_model.safetensors"
        limit = ["prlimit", f"--fsize={2 * weights.stat().st_size}"]
        summary = self.heft_json(*self.command(out, *self.ALWAYS), wrapper=limit)
        self.assertIn("state.safetensors", summary["warnings"][0])


class FailureTest(CheckpointTestCase):
    def test_a_write_that_fails_leaves_the_checkpoint_before(self):
        options = ["--method", "mixed", "--steps", 6, "--save-every", 2, "--resume"]
        unbroken = self.train(MODEL, DATA, *options)
        for name in ("model.safetensors", "state.safetensors"):
            out = self.interrupted(unbroken, 2)
            limit = ["prlimit", f"--fsize={(out / 'checkpoint-2' / name).stat().st_size // 2}"]
            self.assert_refused(self.command(out, *options), name, "checkpoint-2", "--resume", wrapper=limit)
            self.assertEqual([path.parent.name for path in out.rglob("*.safetensors")], ["checkpoint-2"] * 2)
            self.heft(*self.command(out, *options))
            self.assert_same_outcome(out, unbroken)

    def test_checkpoints_count_towards_the_disk_that_a_run_needs(self):
        out = self.new_folder()
        many = ["--method", "mixed", "--steps", 10**9, "--save-every", 1, "--keep-checkpoints", 10**9]
        if shutil.disk_usage(self.scratch).free > 10**14:
            self.skipTest("this disk would take them")
        self.assert_refused(self.command(out, *many), "free", "--keep-checkpoints")
        self.assertFalse(out.exists())

    def test_a_lasting_nan_keeps_the_last_good_checkpoint(self):
        model, data = self.diverging(4, 4, 4, 8, 4)
        out = self.new_folder()
        options = ["--no-shuffle", "--batch-size", 1, "--save-every", 1, "--keep-checkpoints", 1]
        arguments = self.command(out, *options, model=model, data=data)
        self.assert_refused(arguments, "step 4", ("good", out / "checkpoint-2"))
        self.assertEqual(checkpoints(out), [2, 3])
        self.assertTrue(math.isfinite(self.loss(out / "checkpoint-2", self.rows([{"input_ids": [3] * 4}]))))


if __name__ == "__main__":
    main()
