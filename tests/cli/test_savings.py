"""The options that save memory: what they leave unchanged, what they save, and which cannot go together."""

from support import (
    DATA,
    EXIT_USAGE,
    FAMILIES,
    FIXTURES,
    MODEL,
    PARITY,
    HeftTestCase,
    main,
    read_safetensors,
    read_steps,
    weights_file,
    write_json,
)

STEPS = ["--steps", 3, "--lr", 0.01, "--clip", 0, "--weight-decay", 0.1, "--dropout", 0.1]
CHECKPOINT, IN_BACKWARD = ["--grad-checkpoint"], ["--step-in-backward"]
OFFLOAD = ["--offload", "optimizer,activations"]
STREAM = ["--offload", "weights,optimizer,activations", "--offload-dir", "offloaded"]
PARTLY = ["--offload-layers", 1, "--checkpoint-layers", 1]


def row(length, start=3):
    return {"input_ids": [(start + 5 * i * i) % 67 for i in range(length)]}


class SameBytesTest(HeftTestCase):
    def assert_unchanged(self, model, data, options, *switches):
        plain = self.train(model, data, *STEPS, *options)
        for switch in switches:
            with self.subTest(options=options, switch=switch):
                out = self.train(model, data, *STEPS, *options, *switch)
                self.assertEqual(weights_file(out).read_bytes(), weights_file(plain).read_bytes())
                for step, wanted in zip(read_steps(out), read_steps(plain), strict=True):
                    self.assertEqual(step["loss"], wanted["loss"])
                    self.assert_close(step["grad_norm"], wanted["grad_norm"], relative=1e-6)

    def test_each_family_with_every_switch(self):
        for family in FAMILIES:
            for method in (["--method", "mixed"], ["--method", "lora", "--lora-dropout", 0.1]):
                model, data = PARITY / family / "model", PARITY / family / "data.jsonl"
                self.assert_unchanged(model, data, method, CHECKPOINT + IN_BACKWARD + STREAM, PARTLY)

    def test_each_method_with_each_switch(self):
        for method in (
            ["fp32"],
            ["adam8"],
            ["qlora"],
            ["mixed", "--optimizer", "adafactor"],
            ["mixed", "--optimizer", "adafactor", "--master-weights", "on"],
            ["mixed", "--optimizer", "sgd", "--grad-precision", "fp32"],
        ):
            options = ["--from-scratch", "--method", *method, "--batch-size", 2, "--threads", 2]
            self.assert_unchanged(
                "tiny", self.rows([row(9), row(5)]), options, CHECKPOINT, IN_BACKWARD, OFFLOAD
            )

    def test_accumulation_in_fp16(self):
        options = ["--method", "mixed", "--precision", "fp16", "--batch-size", 1, "--grad-accum", 3]
        self.assert_unchanged(MODEL, DATA, options, CHECKPOINT + OFFLOAD, STREAM)

    def test_each_method_with_streamed_weights(self):
        for method in (
            "fp32",
            "adam8 --step-in-backward",
            "mixed --optimizer adafactor",
            "mixed --optimizer adafactor --step-in-backward",
            "mixed --precision fp8",
            "qlora --grad-accum 2",
            "lora --base-bits 8 --lora-targets q_proj,embed_tokens,lm_head",
        ):
            self.assert_unchanged(MODEL, DATA, ["--method", *method.split()], STREAM, PARTLY)
        self.assert_unchanged(FIXTURES / "quantised/llama", DATA, [], STREAM, PARTLY)

    def test_state_and_activations_of_some_blocks(self):
        model = self.copy_model("llama", num_hidden_layers=5) / "config.json"
        switches = [
            ["--offload", parts, "--offload-layers", count, *more]
            for parts, count, more in (
                ("optimizer", 0, []),
                ("optimizer", 1, []),
                ("activations", 3, []),
                ("activations", 3, ["--checkpoint-layers", 2]),
                (
                    "optimizer,activations,weights",
                    2,
                    ["--checkpoint-layers", 4, "--offload-dir", "offloaded"],
                ),
            )
        ]
        for method in (["mixed", "--grad-accum", 2], ["adam8", *IN_BACKWARD]):
            self.assert_unchanged(model, DATA, ["--from-scratch", "--method", *method], *switches)

    def test_offloaded_embeddings(self):
        untied = PARITY / "llama2/model"
        self.assert_unchanged(untied, DATA, ["--method", "qlora"], ["--offload", "embeddings"])
        self.assertEqual(self.loss(untied, DATA, "--offload", "embeddings"), self.loss(untied))


class ChunkTest(HeftTestCase):
    """An MLP this wide takes 1,024 tokens at a time on the CPU."""

    def setUp(self):
        super().setUp()
        self.data = self.rows([row(length, length) for length in (500, 410, 450)])
        self.model = (
            self.copy_model("llama", intermediate_size=2**11, hidden_size=8, head_dim=2) / "config.json"
        )

    def test_chunks_give_the_steps_of_micro_batches(self):
        options = ["--from-scratch", "--method", "fp32", "--seq-len", 512, "--steps", 2, "--dropout", 0.1]
        chunked = self.train(self.model, self.data, *options, "--batch-size", 3, "--eval-data", self.data)
        split = self.train(self.model, self.data, *options, "--batch-size", 1, "--grad-accum", 3)
        for step, wanted in zip(read_steps(chunked), read_steps(split), strict=True):
            self.assert_close(step["loss"], wanted["loss"], relative=1e-6)
            self.assert_close(step["grad_norm"], wanted["grad_norm"], relative=1e-5)

    def test_streaming_changes_no_byte_of_chunks(self):
        options = ["--from-scratch", "--method", "mixed", "--seq-len", 512, "--batch-size", 3, *STEPS]
        plain, streamed = (
            self.train(self.model, self.data, *options, *switches)
            for switches in ([], CHECKPOINT + IN_BACKWARD + STREAM)
        )
        self.assertEqual(weights_file(streamed).read_bytes(), weights_file(plain).read_bytes())

    def test_with_checkpointing_the_wide_tensors_never_exist_whole(self):
        tokens = 16 * 1024
        options = ["--model", self.model, "--method", "mixed", "--batch-size", 8, "--seq-len", tokens // 8]
        gate_up = tokens * 2 * 2**11 * 2
        self.assertGreater(self.heft_json("plan", *options)["memory"]["activations"], 2 * gate_up)
        self.assertLess(self.heft_json("plan", *options, *CHECKPOINT)["memory"]["activations"], gate_up / 6)


class SgdTest(HeftTestCase):
    def test_it_follows_pytorchs_rule(self):
        """From PyTorch's gradient of the fixture's first batch, at a rate that barely changes it."""
        rate, decay, momentum = 1e-4, 0.5, 0.8
        options = [
            "--method",
            "fp32",
            "--optimizer",
            "sgd",
            "--lr",
            rate,
            "--schedule",
            "constant",
            "--clip",
            0,
        ]
        options += ["--weight-decay", decay, "--momentum", momentum, "--steps", 2, "--no-shuffle"]
        first_batch = self.new_folder().with_name("rows.jsonl")
        first_batch.write_text("".join(DATA.read_text().splitlines(keepends=True)[:2]))
        after = read_safetensors(weights_file(self.train(MODEL, first_batch, *options)))
        before = read_safetensors(MODEL / "model.safetensors")
        for name, gradient in read_safetensors(PARITY / "llama/gradients-full.safetensors").items():
            shrink = decay if len(gradient.shape) > 1 else 0
            pairs = zip(gradient.values(), before[name].values(), strict=True)
            wanted = [-rate * (2 + momentum) * (g + shrink * w) for g, w in pairs]
            moves = [new - old for new, old in zip(after[name].values(), before[name].values(), strict=True)]
            error = max(abs(move - want) for move, want in zip(moves, wanted, strict=True))
            self.assertLess(error, 0.02 * max(map(abs, wanted)) + 3e-7, name)


class PlanTest(HeftTestCase):
    def per_parameter(self, *options):
        plan = self.heft_json("plan", "--model", "llama-3.1-8b", "--seq-len", 8, "--lora-rank", 1, *options)
        return {kind: size / plan["parameters"] for kind, size in plan["memory"].items()}

    def test_bytes_per_parameter(self):
        kinds = ("weights", "gradients", "master", "optimizer", "host")
        for options, wanted in {
            "mixed": (2, 2, 4, 8, 0),
            "mixed --grad-precision fp32": (2, 4, 4, 8, 0),
            "mixed --master-weights off": (2, 2, 0, 8, 0),
            "mixed --optimizer adamw8": (2, 2, 4, 2.03, 0),
            "mixed --optimizer sgd": (2, 2, 4, 4, 0),
            "mixed --optimizer sgd --momentum 0": (2, 2, 4, 0, 0),
            "mixed --optimizer adafactor --step-in-backward --offload optimizer": (2, 0.13, 0, 0, 0),
            "mixed --optimizer adafactor --master-weights on": (2, 2, 4, 0, 0),
            "mixed --offload optimizer": (2, 2, 0.01, 0.02, 12),
            "adam8": (2, 2, 0, 2.03, 0),
            "adam8 --master-weights on": (2, 2, 4, 2.03, 0),
            "adam8 --step-in-backward": (2, 0.13, 0, 2.03, 0),
            "lora --base-bits 8": (1.19, 0, 0, 0, 0),
            "qlora": (0.71, 0, 0, 0, 0),
            "qlora --offload embeddings": (0.58, 0, 0, 0, 0.13),
        }.items():
            memory = self.per_parameter("--method", *options.split())
            for kind, size in zip(kinds, wanted, strict=True):
                self.assertAlmostEqual(memory[kind], size, delta=0.006, msg=f"{kind} of {options}")

    def test_offloaded_activations_do_not_grow_with_depth(self):
        nearest = ["--method", "mixed", "--rounding", "nearest"]  # which keeps no key for each tensor

        def activations(layers, *options):
            model = self.copy_model("llama", num_hidden_layers=layers)
            plan = self.heft_json("plan", "--model", model, *CHECKPOINT, *nearest, *options)
            return plan["memory"]["activations"]

        checkpoint = 4 * 128 * 32 * 2
        self.assertEqual(activations(12) - activations(4), 8 * checkpoint)
        self.assertEqual(
            activations(12, "--offload", "activations"), activations(4, "--offload", "activations")
        )

    def test_what_cannot_go_together_is_refused_with_the_reason(self):
        for options, fact in {
            "--step-in-backward --clip 1": ("--step-in-backward", "clip"),
            "--step-in-backward --precision fp16": ("--step-in-backward", "fp16"),
            "--step-in-backward --grad-accum 2": "--grad-accum",
            "--method mixed --base-bits 4": ("--base-bits", "frozen"),
            "--method mixed --offload embeddings": ("--offload", "trains"),
            "--method lora --offload embeddings": ("--offload", "head"),
            "--checkpoint-layers 1 --no-grad-checkpoint": ("--checkpoint-layers", "--no-grad-checkpoint"),
            "--offload-layers 1 --offload none": ("--offload-layers", "--offload none"),
            "--offload gradients": "optimizer,activations,embeddings,weights",
            "--offload optimizer,": "optimizer,activations,embeddings",
        }.items():
            self.assert_refused(["plan", "--model", MODEL, *options.split()], fact, status=EXIT_USAGE)

    def test_an_entry_of_methods_takes_lists_with_colons(self):
        entry = "lora+lora-targets=q_proj:v_proj+betas=0.8:0.9+offload=optimizer:activations"
        (run,) = self.heft_json("plan", "--model", MODEL, "--methods", entry)["runs"]
        wanted = {"lora-targets": "q_proj,v_proj", "betas": "0.8,0.9", "offload": "optimizer,activations"}
        self.assertEqual({name: run["options"][name] for name in wanted}, wanted)

    def test_a_quantised_adapter_is_refused_full_training_for_being_an_adapter(self):
        adapter = self.train(MODEL, DATA, "--method", "qlora")
        self.assert_refused(
            ["plan", "--model", adapter, "--method", "mixed"], ("adapter", "--method"), status=EXIT_USAGE
        )

    def test_a_gpu_without_bf16_is_told_of_step_in_backwards_cost(self):
        self.assert_says(
            self.heft("plan", "--model", "tiny", "--card", "t4", *IN_BACKWARD).stderr,
            ("--step-in-backward", "bf16"),
        )

    def test_fit_leaves_the_driver_headroom_and_the_host_most_of_its_memory(self):
        plan = ["plan", "--model", "llama-3.1-8b", "--fit", "--batch-size", 1, "--methods"]
        (run,) = self.heft_json(*plan, "lora", "--card", "rtx4080", "--seq-len", 8192)["runs"]
        self.assertGreater(run["card"]["memory"] - run["memory"]["predicted"], 2**29)
        (run,) = self.heft_json(*plan, "qlora", "--card", "rtx3060", "--seq-len", 16384)["runs"]
        self.assertTrue(run["fits"])
        self.assertLess(run["memory"]["host"], 2**33)

    def test_the_command_line_wins_over_a_configuration(self):
        plan = self.heft_json("plan", "--model", MODEL, "--method", "qlora", "--offload", "optimizer")
        resolved = plan["options"]
        config = write_json(self.scratch / "options.json", resolved)
        self.assertEqual(self.heft_json("plan", "--config", config)["options"], resolved)
        options = self.heft_json("plan", "--config", config, "--method", "adam8", *IN_BACKWARD)["options"]
        wanted = {"clip": 0, "optimizer": "adamw8", "master-weights": "off", "base-bits": "16"}
        self.assertEqual({name: options[name] for name in wanted}, wanted)


if __name__ == "__main__":
    main()
