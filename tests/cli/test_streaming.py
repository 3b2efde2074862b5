"""Streamed weights in each command, and --offload-dir's file. test_savings.py has each family and method."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

from parity_support import IMAGES, ONE_OF_EACH, VIT, ClassifierTestCase
from process_support import CheckpointTestCase, checkpoints
from ranks_support import ENDLESS, LaunchTestCase, mpirun, needs_mpi
from support import (
    DATA,
    EXIT_DOES_NOT_FIT,
    EXIT_FAILURE,
    FIXTURES,
    MIB,
    MODEL,
    HeftTestCase,
    contents,
    main,
    measures_memory,
    read_jsonl,
    read_steps,
    read_summary,
    training,
    weights_file,
    write_json,
)
from text_support import ChatTestCase

ON_DISK = ["--offload-dir", "offloaded"]
EVERYTHING = ["--offload", "weights,optimizer,activations", "--grad-checkpoint", *ON_DISK]
PARTLY = ["--offload-layers", 1, "--checkpoint-layers", 1]
PAIRS = FIXTURES / "dpo/pairs.jsonl"
FP32 = ["--precision", "fp32"]


class SameOutcomeTest(CheckpointTestCase, ClassifierTestCase):
    def test_classifiers(self):
        for name in ONE_OF_EACH:
            with self.subTest(name):
                for method in ("mixed", "qlora"):
                    plain, streamed = (
                        self.train_like(name, "--method", method, "--steps", 2, *switches)
                        for switches in ([], EVERYTHING)
                    )
                    self.assertEqual(weights_file(streamed).read_bytes(), weights_file(plain).read_bytes())
                self.assertEqual(self.first_logits(name, *ON_DISK), self.first_logits(name))

    def test_a_run_resumes_with_other_savings_and_goes_back_to_its_best_step(self):
        held_out = self.rows([{"input_ids": [9, 9, 40, 2, 61, 7]}])
        options = ["--method", "adam8", "--lr", 0.03, "--steps", 6, "--save-every", 3]
        options += ["--eval-data", held_out, "--eval-every", 1]
        plain = self.train(MODEL, DATA, *options)
        self.assertLess(read_summary(plain)["best_step"], 6)
        streamed = self.train(MODEL, DATA, *options, *EVERYTHING)
        self.assert_same_outcome(streamed, plain)
        some_state = ["--offload", "optimizer,activations", *PARTLY, *ON_DISK]
        for saved, switches in ((plain, EVERYTHING), (streamed, []), (streamed, PARTLY), (plain, some_state)):
            out = self.interrupted(saved, 3)
            self.heft(*self.command(out, *options, *switches, "--resume"))
            self.assert_same_outcome(out, plain)

    def test_dpo(self):
        for method in ("mixed", "qlora"):
            options = ["--method", method, "--steps", 3, "--lr", 1e-3, "--eval-split", 0.2]
            plain = self.train(MODEL, PAIRS, *options)
            self.assert_same_outcome(self.train(MODEL, PAIRS, *options, *EVERYTHING), plain)


class LargeHeadTest(ChatTestCase):
    """These vocabularies are over 256, so a streamed head comes in pieces."""

    def test_training_differs_only_by_rounding(self):
        data = self.chats(["Hi", "Yes"], ["How are you?", "Well"])
        for tied in (True, False):
            model = self.random_model(tie_word_embeddings=tied)
            for method in (["fp32", "--step-in-backward"], ["lora", *FP32, "--train-tokens", "<|im_end|>"]):
                with self.subTest(method, tied=tied):
                    options = ["--method", *method, "--steps", 3, "--lr", 1e-3]
                    plain = self.train(model, data, *options)
                    self.assert_same_steps(self.train(model, data, *options, *EVERYTHING), plain)

    def test_a_result_runs_where_it_was_trained(self):
        data = self.chats(["Hi", "Yes"], ["How are you?", "Well"])
        adapter = self.train(self.random_model(), data, "--method", "qlora", *ON_DISK)
        self.assert_close(self.loss(adapter, data, *ON_DISK), self.loss(adapter, data), relative=1e-6)

        def outputs(*switches):
            command = [
                "generate",
                "--model",
                adapter,
                *FP32,
                "--temperature",
                0,
                "--max-tokens",
                6,
                *switches,
            ]
            answers, exported = self.new_folder().with_suffix(".jsonl"), self.new_folder()
            self.heft(*command, "--data", data, "--out", answers)
            self.heft("export", "--model", adapter, "--out", exported, *switches)
            chat = self.heft(*command, stdin="Hi\nAnd then?\n").stdout
            self.assertTrue(chat.strip())
            return chat, read_jsonl(answers), weights_file(exported).read_bytes()

        self.assertEqual(outputs("--offload", "weights", *ON_DISK), outputs())


class OptionsTest(HeftTestCase):
    def test_a_folder_alone_offloads_the_weights_whatever_a_configuration_has(self):
        config = write_json(
            self.scratch / "options.json", self.heft_json("plan", "--model", MODEL)["options"]
        )
        for start in (["--model", MODEL], ["--config", config]):
            plan = self.heft_json("plan", *start, *ON_DISK)
            self.assertEqual(plan["options"]["offload"], "weights")
            self.assertGreater(plan["memory"]["disk"], 0)

    def test_an_option_that_does_nothing_says_so(self):
        run = self.heft("plan", "--model", MODEL, "--offload", "none", *ON_DISK)
        self.assert_says(run.stderr, ("--offload-dir", "nothing"))
        run = self.heft("export", "--model", MODEL, "--out", "exported", *ON_DISK)
        self.assert_says(run.stderr, ("slice", "offload"))

    @measures_memory
    def test_loading_saving_and_exporting_never_hold_the_model(self):
        sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 32}
        config = self.copy_model("llama", **sizes) / "config.json"
        data = self.rows([{"input_ids": [3, 8, 13]}])
        options = ["--method", "fp32", "--optimizer", "sgd", "--momentum", 0, "--step-in-backward"]
        first = self.train(config, data, "--from-scratch", *options, *ON_DISK)
        second = self.train(first, data, "--save-every", 1, *options, *ON_DISK)
        peaks = [read_summary(out)["memory"]["measured"] for out in (first, second)]
        peaks.append(self.heft_json("export", "--model", second, "--out", "exported")["peak_memory"])
        self.assertGreater(weights_file(first).stat().st_size, 96 * MIB)
        self.assertLess(max(peaks), 48 * MIB)


def offload_file(pid):
    """The only way to it, since it has no name."""
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if ".heft-offload-" in os.readlink(path):
                return path
    raise AssertionError("the run has no such file")


class DiskTest(LaunchTestCase):
    def test_a_file_that_is_cut_ends_the_run_with_no_wrong_number(self):
        out = self.new_folder()
        process, _ = self.start_endless(out, *EVERYTHING, "--save-every", 1)
        os.truncate(offload_file(process.pid), 0)
        self.assert_said_once(self.ended(process, [], EXIT_FAILURE), ("offloaded", "cut short"), "--resume")
        steps, saved = read_steps(out), checkpoints(out)[-1]
        plain = self.new_folder()
        self.heft(*self.command(plain, "--save-every", saved, "--keep-checkpoints", 2, steps=len(steps)))
        self.assertEqual([step["loss"] for step in steps], [step["loss"] for step in read_steps(plain)])
        got, wanted = (weights_file(each / f"checkpoint-{saved}").read_bytes() for each in (out, plain))
        self.assertEqual(got, wanted)

    def test_no_file_outlives_a_killed_run(self):
        process, _ = self.start_endless(self.new_folder(), *ON_DISK)
        self.assertEqual(offload_file(process.pid).stat().st_nlink, 0)
        process.kill()
        self.ended(process, [], -signal.SIGKILL)
        self.assertEqual(contents(self.scratch / "offloaded"), {})

    def test_too_little_room_is_refused_before_anything_is_made(self):
        sizes = {"hidden_size": 2**14, "intermediate_size": 2**16, "num_hidden_layers": 256}
        config = self.copy_model("llama", **sizes) / "config.json"
        options = ["--from-scratch", "--method", "fp32", "--step-in-backward", *EVERYTHING]
        if shutil.disk_usage(self.scratch).free > 2**43:
            self.skipTest("this disk would take it")
        arguments = [*training(config, DATA, "out"), *options, "--memory", "1000GiB"]
        self.assert_refused(arguments, ("--offload-dir", "free"), status=EXIT_DOES_NOT_FIT)
        self.assertFalse((self.scratch / "offloaded").exists())

    def test_a_folder_that_cannot_take_the_file_is_refused(self):
        command = training(MODEL, DATA, "out")
        self.assert_refused([*command, "--offload-dir", DATA], (DATA, "--offload-dir"))
        limited = ["prlimit", "--fsize=16384"]
        self.assert_refused([*command, *ON_DISK], "--offload-dir", wrapper=limited, status=EXIT_DOES_NOT_FIT)

    def test_a_folder_in_ram_serves_with_a_warning(self):
        if not self.scratch.is_relative_to("/dev/shm"):
            self.skipTest("there is no tmpfs here")
        run = self.heft(*training(MODEL, DATA, "out"), *ON_DISK)
        self.assert_says(run.stderr, ("warning", "tmpfs"))


@needs_mpi
class RanksTest(LaunchTestCase):
    def command(self, out, *options):
        return [*training(VIT, IMAGES, out), "--steps", ENDLESS, *options]

    def test_one_ranks_failed_disk_ends_all(self):
        """With images the ranks meet between micro-batches, where this one is behind by some collectives."""
        options = [*ON_DISK, "--zero", 3, "--batch-size", 1, "--grad-accum", 10]
        process, ranks = self.start_endless(self.new_folder(), *options, wrapper=mpirun(2))
        os.truncate(offload_file(ranks[1]), 0)
        self.assert_said_once(self.ended(process, ranks, EXIT_FAILURE), "cut short", rank=1)


if __name__ == "__main__":
    main()
