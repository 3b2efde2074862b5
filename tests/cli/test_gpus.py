"""Plans for GPUs that are not here: one GPU, the table of them, and inference."""

import json

from support import DATA, EXIT_USAGE, GIB, MIB, MODEL, HeftTestCase, main, write_json, write_jsonl

SMALL = ("--model", "llama-3.2-1b")


class GpuTestCase(HeftTestCase):
    def plan(self, *options):
        return self.heft_json("plan", *options)

    def row(self, model, gpu, method, *options):
        """The table's, which is quicker than a whole plan since it looks for no largest batch."""
        (row,) = self.plan("--model", model, "--card", gpu, "--methods", method, *options)["runs"]
        return row


class OneGpuTest(GpuTestCase):
    def test_names_are_forgiving(self):
        for typed, name, mebibytes in (
            ("4090", "rtx4090", 24564),
            ("NVIDIA GeForce RTX 4090", "rtx4090", 24564),
            ("rtx-4060-ti", "rtx4060ti", 16380),
            ("Tesla T4", "t4", 15360),
            ("a100-80", "a100-80gb", 81920),
            ("H200", "h200", 143771),
        ):
            row = self.row("tiny", typed, "lora")
            self.assertEqual((row["card"]["name"], row["card"]["memory"]), (name, mebibytes * MIB))

    def test_names_as_nvidia_smi_prints_them(self):
        printed = {
            "NVIDIA GeForce RTX 4070": ("rtx4070", 12),
            "NVIDIA GeForce RTX 4070 Ti SUPER": ("rtx4070tisuper", 16),
            "NVIDIA GeForce RTX 4070 Laptop GPU": ("rtx4070-laptop", 8),
            "NVIDIA GeForce RTX 3060 Laptop GPU": ("rtx3060-laptop", 6),
            "NVIDIA GeForce RTX 3050 6GB Laptop GPU": ("rtx3050-laptop-6gb", 6),
            "NVIDIA GeForce RTX 5090 D v2": ("rtx5090dv2", 24),
            "NVIDIA RTX 6000 Ada Generation": ("rtx6000ada", 48),
            "NVIDIA A100-SXM4-40GB": ("a100-40gb", 40),
            "NVIDIA A100-PCIE-40GB": ("a100-pcie-40gb", 40),
            "NVIDIA A100 80GB PCIe": ("a100-pcie-80gb", 80),
            "NVIDIA H100 80GB HBM3": ("h100", 80),
        }
        gpus = [row["card"] for row in self.plan("--model", "tiny", "--card", ",".join(printed))["runs"]]
        self.assertEqual([(gpu["name"], round(gpu["memory"] / GIB)) for gpu in gpus], list(printed.values()))

    def test_a_printed_name_of_two_sizes_means_the_smaller(self):
        for typed, name, other in (
            ("NVIDIA GeForce RTX 4060 Ti", "rtx4060ti-8gb", "rtx4060ti"),
            ("NVIDIA GeForce RTX 3080 Laptop GPU", "rtx3080-laptop", "rtx3080-laptop-16gb"),
            ("rtx3060", "rtx3060", "rtx3060-8gb"),
            ("NVIDIA GeForce RTX 4060 Ti 16GB", "rtx4060ti", None),
        ):
            run = self.heft("plan", "--model", "tiny", "--card", typed, "--methods", "lora", "--json")
            self.assertEqual(json.loads(run.stdout)["runs"][0]["card"]["name"], name)
            self.assertEqual(run.stderr.split()[-1:], [other] if other else [])

    def test_the_budget_leaves_out_the_drivers_share(self):
        """The least totals, in GiB, that users' CUDA out-of-memory errors give on Linux."""
        reported = {
            "t4": 14.56,
            "rtx4090": 23.49,
            "rtx5080": 15.47,
            "rtx5090": 31.36,
            "l4": 21.95,
            "l40s": 44.32,
            "rtxpro6000": 94.97,
            "a100-40gb": 39.38,
            "a100-80gb": 79.15,
            "h100": 79.18,
            "h200": 139.72,
            "b200": 178.34,
        }
        rows = self.plan("--model", "tiny", "--card", ",".join(reported))["runs"]
        for row, total in zip(rows, reported.values(), strict=True):
            self.assertTrue(0.99 * total < row["memory"]["budget"] / GIB < total, row["card"])

    def test_maxima_and_choices_stay_within_what_cuda_reports(self):
        options = (*SMALL, "--card", "4090")
        plan = self.plan(*options)
        for more in (
            ["--seq-len", plan["longest_seq_len"]],
            ["--batch-size", plan["largest_batch_size"]],
            ["--seq-len", plan["longest_seq_len"] + 1, "--fit"],
        ):
            (row,) = self.plan(*options, *more, "--methods", "lora")["runs"]
            self.assertTrue(row["fits"] and row["memory"]["predicted"] < 24217 * MIB, more)
        self.assertEqual(self.plan(*options, "--memory", "24GiB")["memory"]["budget"], 24 * GIB)

    def test_every_listed_name_finds_its_own_gpu(self):
        listed = [row["card"] for row in self.plan("--model", "tiny", "--card", "all")["runs"]]
        self.assertGreaterEqual(len(listed), 25)
        for key in ("name", "title"):
            rows = self.plan("--model", "tiny", "--card", ",".join(gpu[key] for gpu in listed))["runs"]
            self.assertEqual([row["card"] for row in rows], listed)

    def test_mistakes_are_refused(self):
        for options, fact in (
            (["--card", "4091"], "mean rtx4090"),
            (["--card", "NVIDIA GeForce RTX 4070 ..."], "nvidia-smi -L"),
            (["--data", DATA, "--price", 1], "--card"),
            (["--card", "t4,"], ("unknown", '""')),
            (["--card", "t4", "--price", 1], "--tokens"),
            (["--tokens", 1e6], "--card"),
            (["--card", "t4", "--tokens", 1e6, "--price", "t4=cheap"], ("--price", "cheap")),
            (["--card", "t4", "--tokens", 1e6, "--price", "t5=1"], ("unknown", "t5")),
            (["--card", "all", "--methods", "lora,qlroa"], "qlroa"),
            (["--methods", "lora+model=gpt2"], ("--methods", "share")),
        ):
            self.assert_refused(["plan", "--model", "tiny", *options], fact, status=EXIT_USAGE)

    def test_no_plugin_is_opened(self):
        run = self.heft(
            "plan", "--model", "tiny", "--card", "t4", "--json", env={"HEFT_CUDA_PLUGIN": "none.so"}
        )
        plan = json.loads(run.stdout)
        self.assertEqual(plan["options"]["precision"], "fp16")
        self.assertLessEqual(set(self.plan("--model", "tiny")), set(plan))

    def test_the_largest_fits_and_the_next_does_not(self):
        for options in (
            ["--card", "3060"],
            ["--card", "t4", "--memory", "4GiB", "--grad-checkpoint", "--batch-size", 1],
        ):
            plan = self.plan(*SMALL, *options)
            for flag, key in (("--batch-size", "largest_batch_size"), ("--seq-len", "longest_seq_len")):
                for more, fits in ((0, True), (1, False)):
                    (row,) = self.plan(*SMALL, *options, flag, plan[key] + more, "--methods", "lora")["runs"]
                    self.assertEqual(row["fits"] and not row["switches"], fits, (options, flag, plan[key]))

    def test_the_ends_of_the_search(self):
        plan = self.plan(*SMALL, "--card", "4060", "--method", "mixed")
        self.assertEqual((plan["fits"], plan["largest_batch_size"], plan["longest_seq_len"]), (False, 0, 0))
        self.assertEqual(self.plan("--model", "gpt2", "--card", "4060")["longest_seq_len"], 1024)
        longest = self.plan("--model", MODEL, "--card", "4060")["longest_seq_len"]
        self.assert_says(self.heft("plan", "--model", MODEL, "--card", "4060").stdout, (longest, 128))

    def test_the_floor_follows_the_usual_arithmetic(self):
        """6 FLOPs per parameter and token in full, 4 with adapters, up to 2 more to recompute, and a little
        for attention and the nodes that only move bytes."""
        for method, least, most in (("mixed", 6, 7.5), ("lora", 4, 5), ("lora+grad-checkpoint", 5, 6.5)):
            row = self.row("llama-3.2-1b", "4090", method, "--memory", "1TiB", "--batch-size", 32)
            operations = row["least_step_seconds"] * 165.2e12 / (32 * 1024 * row["parameters"])
            self.assertTrue(least < operations < most, (method, operations))

    def test_offloaded_state_crosses_the_link_both_ways_at_once(self):
        row = self.row("llama-3.2-1b", "4090", "mixed+offload=optimizer", "--seq-len", 8)
        self.assert_close(row["least_step_seconds"], row["memory"]["host"] / 31.5e9, relative=0.1)

    def test_streamed_weights_hide_behind_enough_tokens(self):
        def seconds(method, length):
            row = self.row(
                "llama-3.1-8b",
                "4090",
                f"lora+grad-checkpoint{method}",
                "--batch-size",
                1,
                "--seq-len",
                length,
                "--memory",
                "1TiB",
            )
            return row["least_step_seconds"]

        blocks, head = 32 * 218103808 * 2, 128256 * 4096 * 2
        crossing = 2 * (blocks + head)  # the last block stays for backward, and the embeddings go by row
        self.assert_close(seconds("+offload=weights", 8), crossing / 31.5e9, relative=0.05)
        self.assert_close(seconds("+offload-dir=x", 8), crossing / 2e9, relative=0.1)
        self.assert_close(seconds("+offload=weights", 8192), seconds("", 8192), relative=0.03)

    def test_streaming_holds_large_models_on_a_small_gpu(self):
        streamed = ("--grad-checkpoint", "--offload", "weights,activations,optimizer")
        for model, method, batch, length, most in (
            ("llama-3.1-8b", "qlora", 1, 512, 1.5),
            ("llama-3.1-70b", "qlora", 1, 512, 3.5),
            ("llama-3.1-8b", "adam8+step-in-backward", 2, 2048, 7),
        ):
            row = self.row(model, "4060", method, *streamed, "--batch-size", batch, "--seq-len", length)
            self.assertEqual(row["switches"], "")
            self.assertLessEqual(row["memory"]["predicted"], most * 2**30, model)

    def test_inference_holds_weights_and_a_cache(self):
        options = ("--model", "llama-3.1-8b", "--card", "4090", "--inference")
        short, long = (self.plan(*options, "--seq-len", length) for length in (1024, 9216))
        self.assertEqual([short["memory"][kind] for kind in ("gradients", "optimizer", "master")], [0, 0, 0])
        grown = long["memory"]["activations"] - short["memory"]["activations"]
        self.assertEqual(grown, 8192 * 32 * 2 * 1024 * 2)  # tokens, layers, key and value, width, bytes
        read = short["memory"]["weights"] - 128256 * 4096 * 2  # all but the table of embeddings
        self.assert_close(short["least_token_seconds"], read / 1008e9, relative=0.02)
        quantised = self.plan(*options, "--base-bits", 4)
        self.assert_close(quantised["memory"]["weights"] / short["parameters"], 0.71, relative=0.01)


class PublishedFiguresTest(GpuTestCase):
    """What the manual sets against other trainers' figures."""

    def test_an_rtx_4090_takes_less(self):
        full = "adam8+step-in-backward+grad-checkpoint+offload=activations"
        qlora = "qlora+grad-checkpoint+offload=activations:embeddings"
        for model, method, batch, length, most in (
            ("llama-3.2-3b", full, 2, 4096, 14.5),
            ("llama-3.1-8b", full + ":optimizer", 2, 2048, 18.5),
            ("llama-3.1-8b", qlora + "+lora-rank=8", 2, 2048, 5.6),
            ("llama-3.1-8b", qlora + "+lora-rank=32", 1, 131072, 17),
        ):
            with self.subTest(model=model, method=method):
                row = self.row(model, "4090", method, "--batch-size", batch, "--seq-len", length)
                self.assertEqual((row["fits"], row["switches"]), (True, ""))
                self.assertLess(row["memory"]["planned"] / GIB, most)
                self.assertGreater(row["memory"]["host"], 0)
        row = self.row("llama-3.1-8b", "4060", qlora + "+lora-rank=32", "--batch-size", 1, "--seq-len", 8192)
        self.assertEqual((row["fits"], row["switches"]), (True, ""))


class TableTest(GpuTestCase):
    def test_each_row_is_the_plan_of_its_own_options(self):
        rows = self.plan(*SMALL, "--card", "t4,4060,4090,h100", "--methods", "mixed,lora")["runs"]
        self.assertEqual(len(rows), 8)
        self.assertTrue(any(row["switches"] for row in rows) and not all(row["switches"] for row in rows))
        for row in rows:
            alone = self.plan(
                *SMALL, "--card", row["card"]["name"], "--method", row["method"], *row["switches"].split()
            )
            for key in ("fits", "memory", "headroom", "least_step_seconds", "options"):
                self.assertEqual(row[key], alone[key], key)
        again = self.plan("--config", write_json(self.scratch / "row.json", rows[1]["options"]))
        self.assertEqual(again["memory"], rows[1]["memory"])

    def test_hours_and_cost(self):
        options = (*SMALL, "--card", "4090,h100,l4", "--grad-accum", 2, "--tokens", 8192 * 3600)
        rows = self.plan(*options, "--price", "0.5,h100=3")["runs"]
        for row, price in zip(rows, (0.5, 3, 0.5), strict=True):
            self.assert_close(row["least_hours"], row["least_step_seconds"], relative=1e-9)
            self.assert_close(row["least_cost"], row["least_hours"] * price, relative=1e-9)
        text = self.heft("plan", *options, "--price", "4090=0.01,h100=3").stdout
        self.assert_says(text, "estimate", ("cost", "RTX 4090"))

    def test_a_refused_method_is_a_row(self):
        methods = ("--methods", "mixed+base-bits=4,lora+lora-targets=nothing,adam8")
        bits, targets, fine = self.plan("--model", "tiny", *methods)["runs"]
        self.assertIn("--base-bits", bits["error"])
        self.assertIn("nothing", targets["error"])
        self.assertEqual([row["fits"] for row in (bits, targets, fine)], [False, False, True])
        self.assert_says(
            self.heft("plan", "--model", "tiny", *methods).stdout, bits["error"].partition("\n")[0]
        )

    def test_reports(self):
        for options, labels in (
            (["--method", "qlora", "--card", "t4"], ["qlora"]),
            (
                ["--methods", "adam8+grad-checkpoint,mixed+base-bits=4", "--card", "all"],
                ["adam8", "--base-bits"],
            ),
        ):
            out = self.new_folder()
            self.heft("plan", "--model", "tiny", *options, "--out", out)
            for label in ("<svg", *labels):
                self.assertIn(label, (out / "report.html").read_text(encoding="utf-8"))


class WholeRunTest(GpuTestCase):
    def ids(self, lengths):
        path = self.scratch / f"{len(lengths)}-{max(lengths)}.jsonl"
        write_jsonl(path, [{"input_ids": [5] * length} for length in lengths])
        return path

    def test_the_steps_are_those_of_training(self):
        for more in (["--epochs", 3, "--batch-size", 3], ["--pack", "--seq-len", 64], ["--steps", 2]):
            options = ("--model", MODEL, "--data", DATA, *more)
            trained = self.heft_json("train", *options, "--out", self.new_folder())
            plan = self.plan(*options, "--card", "t4", "--price", 2)
            self.assertEqual(plan["steps"], trained["steps"])
            self.assert_close(plan["least_cost"], 2 * plan["least_hours"], relative=1e-9)
            row = self.row(MODEL, "t4", "lora", *options[2:])
            self.assertEqual((row["steps"], row["least_hours"]), (plan["steps"], plan["least_hours"]))
        text = self.heft("plan", *options, "--card", "t4").stdout
        self.assert_says(text, ("whole run", "2 steps", "estimate"))

    def test_the_time_follows_the_tokens_and_not_the_longest_example(self):
        even, uneven = (
            self.row("llama-3.2-1b", "4090", "lora", "--data", self.ids(lengths), "--epochs", 2)
            for lengths in ([256] * 16, [64] * 15 + [3136])
        )
        self.assert_close(3600 * even["least_hours"], 8 * even["least_step_seconds"], relative=0.01)
        self.assertGreater(uneven["least_step_seconds"], 3 * even["least_step_seconds"])
        self.assert_close(uneven["least_hours"], even["least_hours"], relative=0.02)

    def test_a_preset_counts_text_by_its_bytes(self):
        data = self.scratch / "texts.jsonl"
        write_jsonl(data, [{"text": "word " * 800}] * 40)
        options = ("--card", "t4", "--data", data, "--epochs", 2, "--method", "lora", "--memory", "1GiB")
        for plan in (self.plan(*options, "--model", "gpt2"), self.plan(*options)):
            self.assert_says(plan["warnings"][0], ("tokenizer", "4 bytes"))
            self.assertEqual(plan.get("runs", [plan])[-1]["steps"], 20)  # 80,000 tokens, at 4,096 a step

    def test_a_preset_plans_dpo_for_pairs_and_takes_the_options_of_held_out_data(self):
        data = self.scratch / "pairs.jsonl"
        write_jsonl(data, [{"prompt": "Well?", "chosen": "Yes. " * 99, "rejected": "No. " * 99}] * 40)
        options = ("--card", "t4", "--data", data, "--methods", "lora", "--memory", "1GiB", "--eval-split=.1")
        for model in (["--model", "gpt2"], []):
            rows = self.plan(*options, *model, "--keep", "best", "--early-stopping", 2)["runs"]
            self.assertGreater(rows[-1]["least_reference_hours"], 0)
            self.assertEqual(rows, self.plan(*options, *model, "--objective", "dpo")["runs"])


class LargestPresetsTest(GpuTestCase):
    SMALL_GPU = ("--card", "NVIDIA GeForce RTX 3060 Laptop GPU", "--memory", "2GiB")

    def test_each_row_is_a_plan_that_fits(self):
        rows = self.plan(*self.SMALL_GPU, "--method", "lora")["runs"]
        sizes = [row["parameters"] for row in rows]
        self.assertEqual(sizes, sorted(sizes, reverse=True))
        self.assertEqual([row["memory"]["host"] for row in rows[-3:]], [0, 0, 0])
        for row in rows:
            (alone,) = self.plan(
                *self.SMALL_GPU, "--model", row["preset"], "--methods", "lora", *row["switches"].split()
            )["runs"]
            self.assertEqual((alone["fits"], alone["switches"], alone["memory"]), (True, "", row["memory"]))
        for preset in ("qwen3-0.6b", "lfm2-700m", "qwen3.5-0.8b", "gemma-3-1b"):
            row = self.row(preset, self.SMALL_GPU[1], "lora+offload=none", *self.SMALL_GPU[2:])
            self.assertEqual(row["fits"], row["parameters"] <= sizes[1], preset)
        self.assertTrue(0 < rows[0]["memory"]["host"] <= 24 * 2**30)
        self.assertIn("weights", rows[0]["switches"])

    def test_a_folder_takes_only_what_must_go_and_given_offload_has_no_limit(self):
        gpu = ("--card", "4090", "--seq-len", 64, "--methods")
        on_disk = self.plan(*gpu, "qlora", "--offload-dir", "x")["runs"][0]["memory"]
        self.assertGreater(on_disk["disk"], 0)
        self.assertGreater(on_disk["predicted"], 0.85 * on_disk["budget"])
        said = self.heft("plan", *gpu, "qlora+offload-layers=126").stdout
        self.assertEqual(("llama-3.1-405b" in said, "up to 24" in said), (True, False))

    def test_every_usual_method_has_a_row(self):
        options = ("--card", "t4", "--memory", "100MiB")
        rows = self.plan(*options)["runs"]
        self.assertEqual([row["method"] for row in rows], ["qlora", "lora", "adam8", "mixed"])
        self.assertFalse(any(row["fits"] for row in rows))
        self.assert_says(self.heft("plan", *options, "--method", "mixed").stdout, ("mixed", rows[3]["error"]))

    def test_mistakes_are_refused(self):
        for options, fact in (
            ([], ("--model", "--card")),
            (["--card", "all"], "--model"),
            (["--card", "t4", "--out", "report"], ("--out", "--model")),
            (["--card", "t4", "--methods", "qlroa"], "qlroa"),
        ):
            self.assert_refused(["plan", *options], fact, status=EXIT_USAGE)


if __name__ == "__main__":
    main()
