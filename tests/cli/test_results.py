"""The --out folder, and the keys of --json."""

import math
import os
import subprocess
import unittest

from process_support import has_logged
from support import (
    DATA,
    MODEL,
    HeftTestCase,
    contents,
    fill_rows,
    main,
    read_json,
    read_safetensors,
    read_steps,
    read_summary,
    training,
    wait_until,
)

PLAN_KEYS = {"task", "ranks", "parameters", "trainable_parameters", "fits", "device", "options", "memory"}
PLAN_KEYS |= {"active_parameters", "model_flops"}
MEMORY_KEYS = {"weights", "master", "gradients", "optimizer", "activations", "workspace", "padding"}
MEMORY_KEYS |= {"planned", "host", "disk", "overhead", "uncertainty", "predicted", "budget"}
LOGS = {"metrics.jsonl", "summary.json", "report.html"}


class OutFolderTest(HeftTestCase):
    def test_a_result_is_never_overwritten_unasked(self):
        for out in (self.train(MODEL, DATA), self.copy_model("llama2")):
            before = contents(out)
            self.assert_refused(training(MODEL, DATA, out), out, "--overwrite")
            self.assertEqual(contents(out), before)

    def test_overwriting_leaves_no_stale_file_and_keeps_the_users(self):
        out = self.train(MODEL, DATA, "--method", "fp32", "--profile")
        (out / "notes.txt").write_text("{}")
        for method, steps, files in (
            ("lora", 3, {"adapter_config.json", "adapter_model.safetensors"}),
            ("mixed", 2, {"config.json", "generation_config.json", "model.safetensors"}),
        ):
            self.heft(*training(MODEL, DATA, out), "--overwrite", "--method", method, "--steps", steps)
            self.assertEqual(set(os.listdir(out)), files | LOGS | {"notes.txt", "README.md"})
            self.assertEqual(len(read_steps(out)), steps)

    def test_a_failed_run_leaves_the_old_result_whole(self):
        damaged = fill_rows(self.copy_model("llama"), "model.layers.0.mlp.up_proj.weight", {0}, math.nan)
        out = self.train(MODEL, DATA)
        before = contents(out)
        self.assert_refused([*training(damaged, DATA, out), "--overwrite", "--method", "fp32"], "finite")
        self.assertEqual(contents(out), before)
        self.assert_refused(training(MODEL, DATA, out), "--overwrite")

    def test_the_folder_of_a_run_that_is_still_going_is_protected(self):
        out = self.new_folder()
        running = self.start([*training(MODEL, DATA, out), "--steps", 10**6], stderr=subprocess.DEVNULL)
        wait_until(lambda: running.poll() is not None or has_logged(out))
        for more in ([], ["--overwrite"]):
            self.assert_refused([*training(MODEL, DATA, out), *more], "another run")
        running.kill()
        running.wait()
        self.assertEqual(self.heft_json(*training(MODEL, DATA, out))["steps"], len(read_steps(out)))

    def test_a_model_can_replace_itself_but_its_adapter_cannot(self):
        model = self.copy_model("llama2")
        before = self.loss(model)
        self.assert_refused([*training(model, DATA, model), "--overwrite"], "base model")
        self.heft(*training(model, DATA, model), "--overwrite", "--method", "fp32", "--lr", 0.003)
        self.assertLess(self.loss(model), before)

    def test_a_folder_that_cannot_be_made_is_refused_before_the_weights_are_read(self):
        model = self.copy_model("llama")
        (model / "model.safetensors").unlink()
        (self.scratch / "file").touch()
        (self.scratch / "link").symlink_to("nowhere")
        for out in ("file", "file/below/it", "link", "link/below"):
            with self.subTest(out):
                self.assert_refused(training(model, DATA, out), out.split("/")[0], "--out")

    @unittest.skipIf(os.geteuid() == 0, "root may write anywhere")
    def test_a_read_only_folder_is_refused(self):
        (self.scratch / "locked").mkdir(mode=0o555)
        self.assert_refused(training(MODEL, DATA, "locked/out"), "locked", "write")

    def test_results_are_saved_in_the_weights_dtype(self):
        for method, precision, dtype, name in (
            ("fp32", [], "F32", "float32"),
            ("mixed", [], "BF16", "bfloat16"),
            ("mixed", ["--precision", "fp16"], "F16", "float16"),
        ):
            out = self.train(MODEL, DATA, "--method", method, *precision)
            self.assertEqual(
                {tensor.dtype for tensor in read_safetensors(out / "model.safetensors").values()}, {dtype}
            )
            self.assertEqual(read_json(out / "config.json")["dtype"], name)


class JsonTest(HeftTestCase):
    def test_plan(self):
        plan = self.heft_json("plan", "--model", MODEL)
        self.assertEqual(set(plan), PLAN_KEYS | {"warnings"})
        self.assertEqual(set(plan["memory"]), MEMORY_KEYS)
        self.assertEqual({type(size) for size in plan["memory"].values()}, {int})

    def test_train(self):
        out = self.new_folder()
        summary = self.heft_json(*training(MODEL, DATA, out))
        of_data = {"cut", "dropped", "lost_targets", "needed_seq_len"}
        of_run = {"steps", "inputs", "loss", "tokens_per_second", "warnings", "files"}
        self.assertEqual(set(summary), PLAN_KEYS | of_data | of_run)
        self.assertEqual(
            set(summary["memory"]), MEMORY_KEYS | {"measured", "measured_regions", "measured_ranks"}
        )
        saved = read_summary(out)
        summary["options"] |= {name: saved["options"][name] for name in ("model", "data", "eval-data", "out")}
        self.assertEqual(summary, saved)
        steps = read_steps(out)
        self.assertEqual(set(steps[0]), {"step", "loss", "grad_norm", "lr", "tokens", "seconds"})
        self.assertEqual(([step["step"] for step in steps], summary["steps"]), ([1, 2, 3], 3))
        self.assert_close(summary["loss"], steps[-1]["loss"], relative=1e-8)

    def test_speed_counts_input_tokens_after_the_first_step(self):
        data = self.rows([{"input_ids": [5] * length} for length in (30, 7, 11)])
        out = self.train(MODEL, data, "--batch-size", 1, "--no-shuffle")
        seconds = sum(step["seconds"] for step in read_steps(out)[1:])
        self.assert_close(read_summary(out)["tokens_per_second"], 18 / seconds, relative=1e-6)

    def test_eval(self):
        data = self.rows([{"input_ids": [1, 2, 3, 4], "labels": [1, -100, 3, 4]}])
        result = self.heft_json("eval", "--model", MODEL, "--data", data)
        self.assertEqual(set(result), {"loss", "token_accuracy", "perplexity", "tokens", "warnings"})
        self.assertEqual(result["tokens"], 2)
        self.assert_close(result["perplexity"], math.exp(result["loss"]), relative=1e-12)


if __name__ == "__main__":
    main()
