"""The command line and --config."""

import re

from support import (
    DATA,
    EXIT_USAGE,
    MODEL,
    PARITY,
    HeftTestCase,
    alone,
    main,
    read_jsonl,
    read_summary,
    write_json,
)

PLAN = ["plan", "--model", MODEL]


class OptionsTest(HeftTestCase):
    def resolved(self, *arguments):
        return self.heft_json("plan", *arguments)["options"]

    def assert_usage(self, arguments, *facts):
        with self.subTest(arguments):
            self.assert_refused(arguments, *facts, status=EXIT_USAGE)

    def test_defaults(self):
        common = {"batch-size": 4, "grad-accum": 1, "epochs": 1, "seed": 0, "clip": 1, "weight-decay": 0}
        common |= {"betas": "0.9,0.999", "eps": 1e-8, "schedule": "cosine", "shuffle": True, "pack": False}
        for arguments, wanted in (
            (
                ["gpt2"],
                {"method": "lora", "precision": "bf16", "lr": 2e-4, "lora-rank": 16, "lora-alpha": 32},
            ),
            (["smollm2-135m", "--from-scratch"], {"method": "mixed", "lr": 1e-3, "seq-len": 1024}),
            ([MODEL, "--method", "fp32"], {"precision": "fp32", "lr": 5e-5, "seq-len": 128}),
        ):
            options = self.resolved("--model", *arguments)
            self.assertEqual({name: options[name] for name in common | wanted}, common | wanted)

    def test_mistakes_in_names(self):
        self.assert_usage([*PLAN, "--batchsize", 2], "--batchsize", "mean --batch-size")
        self.assert_usage([*PLAN, "--learning_rate", 1], "mean --lr")
        self.assert_usage([*PLAN, "--batch", 2], ("unknown", re.compile(alone("--batch"))))
        self.assert_usage([*PLAN, "--no-shufle"], "--no-shufle", "shuffle")
        self.assert_usage([*PLAN, "--no-lr"], ("--no-lr", "switch"))
        self.assert_usage([*PLAN, "--prompt", "a"], ("--prompt", "command"))
        self.assert_usage([*PLAN, "stray"], '"stray"')
        self.assert_usage(["trian"], "mean train")

    def test_what_is_not_built_is_unknown(self):
        for option, value in (("--method", "dora"), ("--precision", "fp4")):
            self.assert_usage([*PLAN, option, value], option, f'"{value}"')

    def test_values_out_of_range(self):
        for option, values in {
            "--batch-size": ["0", "-1", "1.5", "2x", "", "1e30"],
            "--lr": ["-1", "nan", "inf", "0,001"],
            "--betas": ["0.9", "0.9,1", "0.9,0.9,0.9"],
            "--dropout": ["1"],
            "--memory": ["0", "8G1B", "GiB"],
            "--seq-len": ["1"],
        }.items():
            for value in values:
                self.assert_usage([*PLAN, option, value], option, f'"{value}"')
        self.assert_usage(["plan", "--model", PARITY / "gpt2/model", "--seq-len", 65], ("--seq-len", 64))

    def test_options_that_are_missing_or_contradict(self):
        self.assert_usage(["plan"], "--model")
        self.assert_usage(["train", "--model", MODEL, "--data", DATA], "--out")
        self.assert_usage([*PLAN, "--lr", "--pack"], ("--lr", "value"))
        self.assert_usage([*PLAN, "--steps", 1, "--epochs", 1], "--steps", "--epochs")
        self.assert_usage([*PLAN, "--eval-every", 1], "--eval-data")
        self.assert_usage(
            [*PLAN, "--eval-data", DATA, "--eval-split", 0.1], ("--eval-data", "--eval-split", "both")
        )

    def test_sizes(self):
        for text, size in (("8GiB", 8 << 30), ("1.5 MiB", 3 << 19), ("12gb", 12 * 10**9), ("4096", 4096)):
            self.assertEqual(self.resolved("--model", MODEL, f"--memory={text}")["memory"], size)

    def test_every_switch_has_a_no_form_and_the_last_wins(self):
        switches = [
            name for name, value in self.resolved("--model", MODEL).items() if isinstance(value, bool)
        ]
        self.assertLessEqual({"pack", "shuffle", "overwrite", "from-scratch"}, set(switches))
        for name in switches:
            self.assertIs(self.resolved("--model", MODEL, f"--no-{name}", f"--{name}")[name], True)
            self.assertIs(self.resolved("--model", MODEL, f"--{name}", f"--no-{name}")[name], False)

    def test_help_lists_every_option(self):
        listed = set(re.findall(r"^  --(?:no-)?(\S+)", self.heft("plan", "--help").stdout, re.MULTILINE))
        self.assertEqual(listed, {"config", "json", *self.resolved("--model", MODEL)})

    def test_resolved_options_are_a_config_for_the_same_plan(self):
        for arguments in (
            ["--lora-targets", "q_proj,v_proj", "--betas", "0.8,0.95", "--no-shuffle", "--seed", 2**52 + 1],
            ["--method", "fp32", "--steps", 7, "--pack", "--lr", 1.234567e-5, "--eval-split", 0.1],
            ["--adapter", PARITY / "llama/adapter", "--dropout", 0.1],
        ):
            plan = self.heft_json(*PLAN, *arguments, "--memory", "1GiB")
            config = write_json(self.scratch / "run.json", plan["options"])
            self.assertEqual(self.heft_json("plan", "--config", config), plan)

    def test_a_summarys_options_repeat_the_run(self):
        model, data = self.copy_model("llama"), self.rows(read_jsonl(DATA))  # within the current folder
        first, second = self.train(model, data, "--lora-dropout", 0.1, "--seed", 5), self.new_folder()
        config = write_json(self.scratch / "run.json", read_summary(first)["options"])
        self.heft("train", "--config", config, "--out", second)
        self.assertEqual(*((out / "adapter_model.safetensors").read_bytes() for out in (first, second)))

    def test_the_command_line_wins_over_a_config(self):
        members = {
            "model": "tiny",
            "lr": 0.5,
            "epochs": 3,
            "betas": [0.5, 0.6],
            "no-shuffle": True,
            "top-k": 3,
        }
        config = write_json(self.scratch / "run.json", members | {"eval-split": 0.1})
        options = self.resolved("--lr", 0.25, "--config", config, "--steps", 2, "--eval-data", "held.jsonl")
        wanted = {
            "lr": 0.25,
            "epochs": None,
            "steps": 2,
            "betas": "0.5,0.6",
            "shuffle": False,
            "eval-split": 0,
        }
        self.assertEqual({name: options[name] for name in wanted}, wanted)

    def test_another_method_brings_its_own_precision(self):
        config = write_json(self.scratch / "run.json", self.resolved("--model", "tiny"))
        self.assertEqual(self.resolved("--config", config, "--method", "fp32")["precision"], "fp32")

    def test_mistakes_in_a_config_name_the_file(self):
        for members, fact in (
            ({"batch_size": 2}, "--batch-size"),
            ({"lr": -1}, "--lr"),
            ({"lr": {}}, "--lr"),
        ):
            write_json(self.scratch / "run.json", members)
            self.assert_usage([*PLAN, "--config", "run.json"], "run.json", fact)


if __name__ == "__main__":
    main()
