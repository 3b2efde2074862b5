"""--fit: what it chooses, what it leaves alone, and that the run is the same."""

import itertools
import shutil

from cuda_support import CudaTestCase, simulated
from support import (
    DATA,
    EXIT_DOES_NOT_FIT,
    MODEL,
    HeftTestCase,
    advice_in,
    main,
    read_summary,
    training,
    write_json,
)

CHOSEN = ("batch-size", "grad-accum", "grad-checkpoint", "offload")
RUN = ("--model", MODEL, "--method", "mixed", "--seq-len", 64, "--threads", 1)


def chosen(summary):
    return tuple(summary["options"][name] for name in CHOSEN)


class FitTest(HeftTestCase):
    def plan(self, *options):
        return self.heft_json("plan", *RUN, *options)

    def needs(self, *options):
        return self.plan(*options)["memory"]["predicted"]

    def test_it_gives_up_speed_only_as_it_must(self):
        for options, choice in (
            ([], (6, 1, False, "none")),
            (["--batch-size", 1, "--grad-accum", 6, "--grad-checkpoint"], (1, 6, True, "none")),
        ):
            plan = self.plan("--batch-size", 6, "--fit", "--memory", self.needs("--batch-size", 6, *options))
            self.assertEqual((plan["fits"], chosen(plan), plan["options"]["method"]), (True, choice, "mixed"))

    def test_it_joins_micro_batches_that_are_too_small(self):
        plan = self.plan("--batch-size", 1, "--grad-accum", 4, "--seq-len", 2, "--fit")
        self.assertEqual(chosen(plan), (4, 1, False, "none"))

    def test_it_leaves_alone_what_was_turned_off(self):
        budget = ("--fit", "--memory", self.needs("--batch-size", 1, "--grad-checkpoint"))
        plan = self.plan(*budget, "--no-grad-checkpoint")
        self.assertEqual((plan["fits"], chosen(plan)), (False, (1, 4, False, "none")))
        saved = write_json(self.scratch / "options.json", self.plan()["options"])
        self.assertIs(self.plan("--config", saved, *budget)["fits"], True)

    def test_a_step_in_backward_is_not_split(self):
        plan = self.plan("--step-in-backward", "--fit", "--memory", 1)
        self.assertEqual(chosen(plan), (4, 1, True, "none"))

    def test_advice_promises_no_split_or_stage_that_it_cannot_choose(self):
        run = ("plan", "--model", "llama-3.2-1b", "--card", "4060", "--gpus", 2, "--memory", "4GiB")
        self.assertIn("--fit chooses the batch split, the ZeRO stage, check", self.heft(*run).stdout)
        lean = self.heft(*run, "--optimizer", "adafactor", "--step-in-backward").stdout
        self.assertIn("--fit chooses checkpointing and offload", lean)

    def test_nothing_fits(self):
        arguments = [*training(MODEL, DATA, "out"), "--fit", "--memory", "1MiB"]
        self.assert_refused(arguments, "--fit", "smaller", status=EXIT_DOES_NOT_FIT)

    def test_a_resumed_run_is_advised_no_other_method(self):
        options = ("--method", "fp32", "--save-every", 1)
        out = self.train(MODEL, DATA, *options)
        for folder, resume, advised in (
            (out, ["--resume"], False),
            ("other", ["--resume-from", out / "checkpoint-1"], False),
            ("new", ["--resume"], True),
        ):
            command = [*training(MODEL, DATA, folder), *options, *resume, "--memory", "1MiB"]
            said = self.heft(*command, status=EXIT_DOES_NOT_FIT).stderr
            self.assertEqual("--precision bf16" in said or "--method" in said, advised, said)

    def test_a_fitted_run_has_the_same_losses(self):
        options = (*RUN, "--method", "fp32", "--steps", 3, "--lr", 1e-3)
        budget = self.needs(*options, "--batch-size", 1, "--grad-accum", 4, "--grad-checkpoint")
        whole, out = self.train(MODEL, DATA, *options), self.new_folder()
        run = self.heft(*training(MODEL, DATA, out), *options, "--fit", "--memory", budget)
        self.assert_says(run.stderr, ("--fit", "--batch-size 1 --grad-accum 4 --grad-checkpoint"))
        self.assertEqual(chosen(read_summary(out)), (1, 4, True, "none"))
        self.assert_same_steps(out, whole)

    def test_on_a_gpu_nothing_that_fits_is_faster(self):
        """Against every split and every set of switches, at each budget that one of them just fits."""
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "head_dim": 64, "vocab_size": 32000}
        model = self.copy_model("llama", **sizes, num_hidden_layers=6, tie_word_embeddings=False)
        common = ["plan", "--model", model / "config.json", "--card", "4090"]
        common += ["--seq-len", 512, "--lora-rank", 128]
        parts = ("optimizer", "activations", "embeddings", "weights")
        methods = [
            f"lora+batch-size={batch}+grad-accum={4 // batch}+{checkpoint}"
            f"+offload={':'.join(offload) or 'none'}"
            for batch in (1, 2, 4)
            for checkpoint in ("no-grad-checkpoint", "grad-checkpoint")
            for count in range(5)
            for offload in itertools.combinations(parts, count)
            if checkpoint == "grad-checkpoint" or "activations" not in offload
        ]
        rows = [self.heft_json(*common, "--methods", method)["runs"][0] for method in methods]
        for budget in sorted({row["memory"]["predicted"] for row in rows})[::3]:
            (fitted,) = self.heft_json(*common, "--methods", "lora", "--fit", "--memory", budget)["runs"]
            fastest = min(row["least_step_seconds"] for row in rows if row["memory"]["predicted"] <= budget)
            self.assertIs(fitted["fits"], True, budget)
            self.assertLessEqual(fitted["least_step_seconds"], fastest / 0.99, fitted["switches"])


class AsMuchAsNeededTest(HeftTestCase):
    def row(self, *options):
        (row,) = self.heft_json("plan", *options)["runs"]
        return row

    def test_it_fills_a_budget_with_the_fewest_blocks(self):
        for run, budgets in (
            ("llama-3.2-3b --methods qlora --card 4060 --batch-size 1 --seq-len 2048", (1.2, 2, 3, 4.5)),
            ("llama-3.2-1b --methods mixed --card 4090", (5, 9, 14)),
            ("llama-3.2-1b --methods lora --batch-size 1", (2.8, 3.2)),
        ):
            for gib in budgets:
                with self.subTest(run=run, gib=gib):
                    self.check_budget(["--model", *run.split(), "--memory", f"{gib}GiB"])

    def check_budget(self, run):
        fitted, checkpointed = self.row(*run, "--fit"), self.row(*run, "--fit", "--grad-checkpoint")
        memory, switches = fitted["memory"], fitted["switches"].split()
        self.assertTrue(0.85 * memory["budget"] <= memory["predicted"] <= memory["budget"], switches)
        self.assertLessEqual(fitted.get("least_step_seconds", 0), checkpointed.get("least_step_seconds", 0))
        repeated = self.row(*run, *switches)
        self.assertEqual((repeated["switches"], repeated["memory"]), ("", memory))
        for count in ("checkpoint-layers", "offload-layers"):
            if fitted["options"].get(count):
                fewer = [*switches, f"--{count}", fitted["options"][count] - 1]
                self.assertGreater(
                    self.row(*run, *fewer, "--memory", "1TiB")["memory"]["predicted"], memory["budget"]
                )

    def test_copies_hide_behind_a_large_micro_batch(self):
        run = ("--model", "llama-3.1-70b", "--methods", "lora", "--card", "4090", "--seq-len", 256)
        options = self.row(*run, "--batch-size", 1, "--grad-accum", 8, "--fit")["options"]
        self.assertEqual((options["batch-size"], "weights" in options["offload"]), (8, True))

    def test_a_given_count_stays(self):
        run = ("--model", "llama-3.2-1b", "--methods", "lora", "--card", "4060", "--fit", "--memory", 1)
        options = self.row(*run, "--checkpoint-layers", 3, "--offload-layers", 5)["options"]
        self.assertEqual((options["checkpoint-layers"], options["offload-layers"]), (3, 5))

    def test_the_disk_comes_last_and_only_with_a_folder(self):
        run = ("--model", "llama-3.2-1b", "--methods", "lora", "--fit")
        in_ram = self.row(*run, "--memory", "3GiB", "--offload-dir", "x")
        self.assertEqual(in_ram["memory"], self.row(*run, "--memory", "3GiB")["memory"])
        self.assertIs(self.row(*run, "--memory", "1GiB")["fits"], False)
        on_disk = self.row(*run, "--memory", "1GiB", "--offload-dir", "x")
        self.assertEqual((on_disk["fits"], on_disk["memory"]["disk"] > 0), (True, True))
        on_gpu = self.row(*run, "--memory", "1.5GiB", "--card", "4060", "--offload-dir", "x")["memory"]
        self.assertEqual((on_gpu["host"] > 0, on_gpu["disk"]), (True, 0))

    def test_it_recomputes_until_the_activations_that_were_asked_for_have_room(self):
        run = ("--model", "llama-3.2-1b", "--methods", "lora+step-in-backward", "--memory", "100TiB")
        run += ("--offload", "activations", "--offload-dir", "x")
        of_one = self.row(*run, "--batch-size", 1)["memory"]["disk"]
        twice_the_disk = 2 * shutil.disk_usage(self.scratch).free // of_one + 1
        fitted = self.row(*run, "--batch-size", twice_the_disk, "--fit")
        self.assertIs(fitted["fits"], True)
        self.assertIn(fitted["options"]["checkpoint-layers"], range(6, 15))  # about half of the 16

    def test_advice_sends_to_the_disk_only_what_it_must(self):
        for run, gib in ((["--method", "mixed"], 12), (["--inference"], 2)):
            plan = ["plan", "--model", "llama-3.2-1b", *run, "--memory", f"{gib}GiB"]
            on_disk, *others = advice_in(self.heft(*plan).stdout)
            memory = self.heft_json(*plan, *on_disk.options)["memory"]
            self.assertGreater(memory["disk"], 0)
            self.assertTrue(0.85 * memory["budget"] <= memory["predicted"] <= memory["budget"], on_disk)
            self.assertTrue(others[0].fits and "--offload-dir" not in others[0].options, others)

    def test_advice_that_streams_goes_on_to_a_way_that_does_not(self):
        text = self.heft("plan", "--model", "llama-3.1-8b", "--card", "4060").stdout
        streamed, quantised = (" ".join(each.options) for each in advice_in(text))
        self.assertEqual(("weights" in streamed, "--method" in streamed), (True, False))
        self.assertEqual(("weights" in quantised, "--method qlora" in quantised), (False, True))


class HostMemoryTest(CudaTestCase):
    def test_what_is_offloaded_must_fit_the_host(self):
        options = ["--model", "llama-3.1-405b", "--from-scratch", "--seq-len", 8, "--offload", "optimizer"]
        options += ["--data", DATA, "--out", "out", "--device", "cuda", "--memory", "100TiB"]
        self.assert_refused(["train", *options], ("host", "free"), status=EXIT_DOES_NOT_FIT, env=simulated())


if __name__ == "__main__":
    main()
