"""heft measure: real runs in processes of their own, and rows for those that cannot run."""

import json
import os
import signal
import subprocess
from pathlib import Path

from support import (
    DATA,
    EXIT_USAGE,
    MIB,
    MODEL,
    PARITY,
    ROOT,
    HeftTestCase,
    in_order,
    main,
    measures_memory,
    medians,
    read_summary,
    says,
    write_json,
)

SMALL = ["--threads", 1, "--batch-size", 2, "--seq-len", 16]
NARROW = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 768,
    "intermediate_size": 2048,
    "num_hidden_layers": 1,
    "num_attention_heads": 12,
}


def measuring(*options, model=MODEL):
    return ["measure", "--model", model, *SMALL, *options]


class MeasureTest(HeftTestCase):
    def runs(self, *options, **model):
        return self.heft_json(*measuring(*options, **model))["runs"]

    def test_a_run_is_what_train_would_do(self):
        options = ["--eval-data", DATA, "--steps", 4, "--seed", 7, "--lr", 1e-2]
        for run in self.runs("--methods", "fp32,lora", "--data", DATA, *options):
            out = self.train(MODEL, DATA, *SMALL, *options, "--method", run["method"])
            summary = read_summary(out)
            self.assertEqual(set(run["memory"]), set(summary["memory"]))
            self.assertGreater(run["tokens_per_second"], 0)
            for key in ("parameters", "trainable_parameters", "steps", "loss", "eval_loss"):
                self.assertEqual(run[key], summary[key], key)
            self.assertEqual(run["memory"]["planned"], summary["memory"]["planned"])
            self.assertLess(run["eval_loss"], run["eval_loss_before"])
            self.assertFalse(run["random_weights"])
            if run["method"] == "fp32":
                self.assertEqual(run["eval_loss_before"], self.loss(MODEL, DATA, *SMALL))

    def test_defaults(self):
        runs = self.runs()
        self.assertEqual([run["method"] for run in runs], ["fp32", "mixed", "adam8", "lora", "qlora"])
        self.assertEqual([run.get("error") or run["steps"] for run in runs], [3] * 5)
        (run,) = self.runs("--method", "mixed", "--epochs", 2)
        self.assertEqual((run["method"], run["steps"]), ("mixed", 6))

    def test_the_table_has_a_column_for_each_tier_in_use(self):
        plain = self.heft(*measuring("--methods", "lora")).stdout
        self.assertNotRegex(plain, "host|disk")
        options = ["--methods", "lora,lora+offload-dir=offloaded"]
        resident, streamed = self.runs(*options)
        self.assertEqual(resident["memory"]["disk"], 0)
        lines = [line.split() for line in self.heft(*measuring(*options)).stdout.splitlines()]
        rows = {line[0]: line for line in lines if line}
        cells = dict(zip(rows["method"], rows[streamed["method"]], strict=False))
        for tier in ("host", "disk"):
            self.assertGreater(streamed["memory"][tier], 0)
            self.assertEqual(cells[tier], f"{streamed['memory'][tier] / streamed['parameters']:.2f}")

    def test_a_config_yields_to_an_entry(self):
        config = write_json(self.scratch / "run.json", {"clip": 2, "method": "fp32", "precision": "fp32"})
        runs = self.runs("--config", config, "--methods", "fp32,mixed+step-in-backward")
        settled = [(run["options"]["clip"], run["options"]["precision"]) for run in runs]
        self.assertEqual(settled, [(2, "fp32"), (0, "bf16")])

    def test_made_up_batches_are_full_and_need_no_files(self):
        model = self.copy_model("gpt2")
        for path in model.iterdir():
            if path.name != "config.json":
                path.unlink()
        (made_up,) = self.runs("--method", "fp32", "--grad-accum", 2, model=model / "config.json")
        self.assertTrue(made_up["random_weights"])
        progress = self.heft(*measuring("--method", "lora", "--data", ROOT / "LICENSE", model="tiny"))
        self.assert_says(progress.stdout, ("tiny", "random"))
        words = ["measure-trial", 0, "model", "given", model, "seq-len", "given", 16, "threads", "given", 1]
        messages = map(json.loads, self.heft(*words).stdout.splitlines())
        self.assertEqual([each["metric"]["tokens"] for each in messages if "metric" in each], [4 * 15] * 3)

    def test_what_cannot_run_is_a_row(self):
        methods = (
            "mixed+step-in-backward+grad-accum=2,fp32+memory=1KiB,mixed+lr=1e3+precision=fp16+eps=1e-30,lora"
        )
        refused, large, diverged, fine = self.runs("--methods", methods, "--steps", 30, "--out", "out")
        self.assertIn("--grad-accum", refused["error"])
        self.assertFalse(large["fits"])
        self.assertGreater(large["memory"]["planned"], 0)
        self.assertNotIn("measured", large["memory"])
        self.assertIn("finite", diverged["error"])
        self.assertFalse({"error", "profile", "memory_profile", "metrics"} & set(fine))
        page = (self.scratch / "out/report.html").read_text()
        for fact in ("mixed+step-in-backward+grad-accum=2", "lora"):
            self.assertIn(fact, page)

    def test_the_table(self):
        options = ["--data", DATA, "--eval-split", 0.3, "--methods", "mixed,fp32+memory=1KiB"]
        result = self.heft(*measuring(*options, "--json"))
        run, refused = json.loads(result.stdout)["runs"]
        row = [line for line in result.stderr.splitlines() if line.startswith("mixed ")][-1]
        peaks = [f"{run['memory'][key] / MIB:.1f}" for key in ("predicted", "measured")]
        losses = [f"{run[key]:.4f}" for key in ("loss", "eval_loss_before", "eval_loss")]
        self.assert_says(row, in_order("2.00", "4.00", "2.00", "8.00", "16.00", *peaks, *losses))
        self.assert_says(result.stderr, ("fp32+memory=1KiB", "4.00", refused["error"].split(":")[0]))
        self.assertEqual(sum(says(line, ("note:", "CPU")) for line in result.stderr.splitlines()), 1)

    def test_a_sweep_grows_only_the_activations(self):
        for name in ("seq-len", "batch-size"):
            runs = self.runs("--methods", "mixed", "--steps", 1, "--sweep", f"{name}=4,32")
            self.assertEqual([(run[name], run["options"][name]) for run in runs], [(4, 4), (32, 32)])
            short, long = (run["memory"] for run in runs)
            self.assertEqual(short["optimizer"], long["optimizer"])
            self.assertGreater(long["activations"], 2 * short["activations"])

    def test_common_mistakes_are_errors(self):
        for options, fact in (
            (["--methods", "lora,mixd"], "mixd"),
            (["--methods", "lora,"], "--methods"),
            (["--methods", "lora+grad-checkpont"], "mean --grad-checkpoint"),
            (["--methods", "lora+save-every=1"], ("save-every", "nothing")),
            (["--method", "lora", "--methods", "mixed"], ("--methods", "both")),
            (["--sweep", "lr=1,2"], "seq-len=A,B"),
            (["--sweep", "seq-len=16,x"], '"x"'),
            (["--sweep", "seq-len=16", "--slope"], ("--sweep", "--slope")),
            (["--eval-split", 0.1], "--data"),
        ):
            with self.subTest(options):
                message = self.heft(*measuring(*options), status=EXIT_USAGE).stderr
                self.assert_says(message, fact)
                self.assertNotIn("run 1/", message)
        two = ["--methods", "fp32,lora"]
        self.assert_refused(measuring(*two, model="tinny"), "mean tiny")
        self.assert_refused(measuring(*two, "--data", "absent.txt"), "absent.txt")
        self.assert_refused(measuring(*two, "--data", "/dev/stdin"), ("/dev/stdin", "file"))
        self.assert_refused(measuring(*two, "--data", self.rows([{"input_ids": [1, 10**6]}])), "rows.jsonl:1")
        self.assert_refused(measuring(*two, "--step-in-backward", "--clip", 1), "clip", status=EXIT_USAGE)
        self.assert_refused(measuring(*two, "--out", self.train(MODEL, DATA, "--steps", 1)), "--overwrite")

    def start_endless_run(self, *options):
        """Returns heft measure's process, and its child's id, once that is taking steps."""
        process = self.start(measuring("--json", *options), stdout=subprocess.PIPE)
        next(line for line in process.stderr if " step " in line)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        return process, int(children.read_text())

    def test_a_killed_run_is_a_row(self):
        process, child = self.start_endless_run("--methods", "mixed+steps=1e9,lora")
        os.kill(child, signal.SIGKILL)
        killed, fine = json.loads(process.communicate()[0])["runs"]
        self.assertEqual(process.returncode, 0)
        self.assertIn("killed", killed["error"])
        self.assertGreater(killed["memory"]["planned"], 0)
        self.assertEqual(fine["steps"], 3)

    def test_no_child_outlives_it(self):
        for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
            process, _ = self.start_endless_run("--methods", "mixed+steps=1e9,lora")
            process.send_signal(number)
            process.communicate(timeout=30)  # the child holds standard error open for as long as it lives
            self.assertEqual(process.returncode, status)

    def test_any_model_changes_its_depth(self):
        windows = {"layer_types": ["full_attention", "sliding_attention"], "num_hidden_layers": 2}
        qwen = self.copy_model("qwen2", use_sliding_window=True, sliding_window=4, **windows)
        for model in (PARITY / "gpt2/model", qwen):
            runs = self.runs("--slope", "--method", "fp32", "--steps", 1, model=model)
            self.assertEqual([(run["layers"], run["steps"]) for run in runs], [(2, 1), (4, 1), (6, 1)])
            two, four, six = (run["parameters"] for run in runs)
            self.assertEqual(six - four, four - two)
            self.assertGreater(four, two)

    @measures_memory
    def test_slopes(self):
        """The methods shrink as they go, so a peak that one run left to the next would show."""
        model = write_json(self.scratch / "narrow.json", NARROW)
        expected = {
            "mixed": 16,
            "adam8+step-in-backward": 4.03,
            "mixed+optimizer=adafactor+step-in-backward": 2,
            "qlora": 0.516,
        }
        options = ["--methods", ",".join(expected), "--threads", 1, "--steps", 1]

        def gaps():
            """How many bytes more than planned the added layers take, by method."""
            result = self.heft_json("measure", "--slope", "--model", model, *options)
            added = result["runs"][2]["parameters"] - result["runs"][0]["parameters"]
            self.assertEqual([slope["method"] for slope in result["slopes"]], list(expected))
            for slope in result["slopes"]:
                # Activations and adapters come on top, and weigh more in so narrow a model.
                self.assertTrue(0 < slope["planned"] - expected[slope["method"]] < 0.06, slope)
            return [(slope["measured"] - slope["planned"]) * added for slope in result["slopes"]]

        for method, gap in zip(expected, medians(gaps, runs=3), strict=True):
            self.assertLessEqual(abs(gap), 3 * MIB, method)


if __name__ == "__main__":
    main()
