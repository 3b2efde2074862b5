"""--train-tokens: rows of tokens that the model never learned are found, trained, saved and merged."""

from cuda_support import needs_simulator, simulated
from process_support import CheckpointTestCase
from ranks_support import RanksTestCase, needs_mpi
from support import (
    DATA,
    EXIT_USAGE,
    PARITY,
    Tensor,
    edit_weights,
    main,
    read_json,
    read_safetensors,
    read_steps,
    read_summary,
    training,
    warnings_in,
)
from text_support import CHATML, turns, write_untrained

EMBEDDINGS, HEAD = "model.embed_tokens", "lm_head"
WIDTH = 32
LEARNING = ["--lr", 1e-3, "--steps", 4, "--batch-size", 4]
FP32 = ["--precision", "fp32"]


def rows_of(tensor):
    values = tensor.values()
    return [values[first : first + WIDTH] for first in range(0, len(values), WIDTH)]


def with_rows(model, make, modules=(EMBEDDINGS, HEAD)):
    """Replaces some rows of a model's tables by those that make(rows) gives, by token."""

    def edit(tensors):
        for name in tensors.keys() & {f"{module}.weight" for module in modules}:
            rows = rows_of(tensors[name])
            new = make(rows)
            values = [value for token, row in enumerate(rows) for value in new.get(token, row)]
            tensors[name] = Tensor.from_values("F32", tensors[name].shape, values)
        return tensors

    return edit_weights(model, edit)


def near(row):
    return [value * 1.01 for value in row]


def indices(out):
    return read_json(out / "adapter_config.json").get("trainable_token_indices")


def saved_rows(out, module=EMBEDDINGS):
    name = f"base_model.model.{module}.token_adapter.trainable_tokens_delta"
    return rows_of(read_safetensors(out / "adapter_model.safetensors")[name])


class TokensTestCase(CheckpointTestCase, RanksTestCase):
    def setUp(self):
        super().setUp()
        pairs = [("a", "the"), ("b", "it"), ("c", "an"), ("d", "on")]
        self.chats = self.rows({"messages": turns(*pair)} for pair in pairs)

    def learned(self, family="llama", **members):
        """A ChatML model whose rows all differ. llama's head is tied, and qwen2's is not."""
        untrained = write_untrained(
            self.new_folder(), family, "qwen2", CHATML, initializer_range=0.2, **members
        )
        added = read_json(untrained / "tokenizer.json")["added_tokens"]
        self.unused, self.opening, self.end = (token["id"] for token in added[1:])
        return self.train(untrained, DATA, "--from-scratch", "--steps", 1, "--seq-len", 32, *FP32)

    def unlearned(self, family="llama", **members):
        """The same, with near twins for the template's two tokens and for one that no chat has."""
        model = self.learned(family, **members)
        return with_rows(model, lambda rows: dict.fromkeys((self.opening, self.end), near(rows[self.unused])))


class ChoiceTest(TokensTestCase):
    def test_copies_near_copies_tiny_rows_and_mean_rows_are_found(self):
        for name, make in {
            "copy": lambda rows: rows[7],
            "near copy": lambda rows: near(rows[7]),
            "zero": lambda rows: [0] * WIDTH,
            "tiny": lambda rows: [value / 100 for value in rows[7]],
            "mean": lambda rows: [sum(column) / len(rows) for column in zip(*rows, strict=True)],
        }.items():
            with self.subTest(name):
                model = with_rows(self.learned(), lambda rows, make=make: {self.end: make(rows)})
                self.assertEqual(indices(self.train(model, self.chats)), {EMBEDDINGS: [self.end]})

    def test_each_table_of_an_untied_model_is_judged_alone(self):
        for module in (EMBEDDINGS, HEAD):
            model = with_rows(self.learned("qwen2"), lambda rows: {self.opening: near(rows[7])}, [module])
            self.assertEqual(indices(self.train(model, self.chats)), {module: [self.opening]})

    def test_an_untied_padding_row_is_left_alone(self):
        self.learned()
        model = self.learned("qwen2", pad_token_id=self.end)
        with_rows(model, lambda rows: {self.end: [0] * WIDTH}, [EMBEDDINGS])
        self.assertIsNone(indices(self.train(model, self.chats)))

    def test_a_stop_token_is_found_with_no_tokenizer(self):
        model = with_rows(self.copy_model("llama"), lambda rows: {2: near(rows[60])})
        out = self.train(model, self.rows([{"input_ids": [1, 5, 60, 2]}]))
        self.assertEqual(indices(out), {EMBEDDINGS: [2]})

    def test_with_nothing_to_learn_it_is_plain_lora(self):
        model = self.learned()
        auto, plain = (
            self.train(model, self.chats, *LEARNING, "--train-tokens", how) for how in ("auto", "none")
        )
        self.assert_same_outcome(auto, plain)
        self.assertIsNone(indices(auto))

    def test_the_plan_reserves_rows_with_no_weights_and_the_run_keeps_to_it(self):
        for model in (self.learned(), self.unlearned()):
            options = ["--data", self.chats, "--seq-len", 32, "--threads", 1, "--precision", "fp32"]
            memory = read_summary(self.train(model, self.chats, "--seq-len", 32))["memory"]
            (model / "model.safetensors").unlink()
            auto, plain = (
                self.heft_json("plan", "--model", model, *options, "--train-tokens", how)["memory"]["planned"]
                for how in ("auto", "none")
            )
            self.assertEqual(memory["planned"], auto)
            self.assertGreater(auto, plain)

    def test_measure_trains_the_rows_that_train_does(self):
        model, options = self.unlearned(), ["--method", "lora", "--steps", 3]
        measuring = ["measure", "--model", model, "--data", self.chats, "--threads", 1, *options]
        (run,) = self.heft_json(*measuring)["runs"]
        self.assertEqual(run["loss"], read_summary(self.train(model, self.chats, *options))["loss"])

    def test_tokens_are_named_by_text_or_id(self):
        model = self.learned()
        out = self.train(model, self.chats, "--train-tokens", "<|im_end|>,7,<|im_end|>")
        self.assertEqual(indices(out), {EMBEDDINGS: [self.end, 7]})
        for options in (
            ["<|im_end|><s>"],
            ["99999"],
            ["7,"],
            ["7", "--method", "mixed"],
            ["7", "--from-scratch"],
            ["7", "--lora-targets", "lm_head"],
        ):
            arguments = ["plan", "--model", model, "--train-tokens", *options]
            self.assert_refused(arguments, "--train-tokens", status=EXIT_USAGE)

    def test_a_token_that_is_left_untrained_gets_a_warning(self):
        model = self.unlearned()
        for options, warns in (
            ([], False),
            (["--train-tokens", "none"], True),
            (["--train-tokens", "<|im_start|>"], True),
            (["--lora-targets", "q_proj,lm_head"], True),
        ):
            messages = self.heft(*training(model, self.chats, self.new_folder()), *options).stderr
            self.assertEqual("<|im_end|>" in warnings_in(messages), warns, messages)


class TrainingTest(TokensTestCase):
    def test_only_trained_rows_let_the_model_stop(self):
        for family in ("llama", "qwen2"):
            model = self.learned(family)
            with_rows(model, lambda rows: dict.fromkeys((self.opening, self.end), rows[self.unused]))
            for how, stops in (("auto", True), ("none", False)):
                with self.subTest(family=family, how=how):
                    out = self.train(model, self.chats, "--lr", 0.005, "--steps", 60, "--train-tokens", how)
                    answer = self.heft_json(
                        "generate", "--model", out, "--prompt", "b", "--temperature", 0, "--max-tokens", 6
                    )
                    self.assertEqual(answer["token_ids"][-1] == self.end, stops)

    def test_rows_reload_and_merge_as_trained(self):
        for family, *options in (("llama",), ("qwen2",), ("qwen2", "--method", "qlora")):
            with self.subTest(family=family, options=options):
                model = self.unlearned(family)
                options = [*LEARNING, *FP32, *options, "--eval-data", self.chats]
                out = self.train(model, self.chats, *options)
                plain = self.train(model, self.chats, *options, "--train-tokens", "none")
                trained = read_summary(out)["eval_loss"]
                self.assertLess(trained, read_summary(plain)["eval_loss"] - 0.1)
                self.assert_close(self.loss(out, self.chats), trained, relative=1e-6)
                self.heft("export", "--model", out, "--out", merged := self.new_folder())
                self.assert_close(self.loss(merged, self.chats), trained, relative=2e-6)
                table = rows_of(read_safetensors(merged / "model.safetensors")[f"{EMBEDDINGS}.weight"])
                self.assertEqual([table[self.opening], table[self.end]], saved_rows(out))

    def test_a_row_starts_as_it_was_but_the_end_tokens_as_a_line_break(self):
        model = self.unlearned()
        rows = rows_of(read_safetensors(model / "model.safetensors")[f"{EMBEDDINGS}.weight"])
        line_break = read_json(model / "tokenizer.json")["model"]["vocab"]["Ċ"]
        still = [*FP32, "--steps", 1, "--warmup-steps", 1]  # at a rate of 0
        self.assertEqual(
            saved_rows(self.train(model, self.chats, *still)), [rows[self.opening], rows[line_break]]
        )
        named = self.train(model, self.chats, *still, "--train-tokens", "<|im_end|>")
        self.assert_close(read_steps(named)[0]["loss"], self.loss(model, self.chats), relative=1e-6)

    def test_each_precision_and_optimizer_follows_fp32(self):
        model = self.unlearned()
        wanted = read_steps(self.train(model, self.chats, *LEARNING, *FP32))[-1]["loss"]
        for options in (["--precision", "bf16"], ["--precision", "fp16"], ["--optimizer", "adamw8"]):
            found = read_steps(self.train(model, self.chats, *LEARNING, *options))[-1]["loss"]
            self.assert_close(found, wanted, relative=0.02, what=options)

    def test_exact_savings_change_no_byte(self):
        model, options = self.unlearned("qwen2"), [*LEARNING, "--clip", 0]
        savings = ["--grad-checkpoint", "--step-in-backward", "--offload", "optimizer,activations,embeddings"]
        plain, lean = (self.train(model, self.chats, *options, *more) for more in ([], savings))
        self.assertEqual(*(read_safetensors(out / "adapter_model.safetensors") for out in (plain, lean)))

    def test_a_run_resumes_to_the_byte_and_an_adapter_trains_on(self):
        model, options = self.unlearned(), [*LEARNING, "--save-every", 2]
        unbroken = self.train(model, self.chats, *options)
        out = self.interrupted(unbroken, 2)
        self.heft(*self.command(out, *options, "--resume", model=model, data=self.chats))
        self.assert_same_outcome(out, unbroken)
        further = self.train(out, self.chats, *LEARNING, *FP32)
        self.assert_close(read_steps(further)[0]["loss"], self.loss(out, self.chats), relative=1e-6)
        self.assertEqual(indices(further), indices(out))
        self.assertNotEqual(saved_rows(further), saved_rows(out))

    @needs_mpi
    def test_sharded_weights_follow_one_rank(self):
        model = self.unlearned()
        tokens = ",".join(map(str, range(self.end - 40, self.end + 1)))
        options = [*LEARNING[:4], *FP32, "--train-tokens", tokens]
        sharded = self.train_on_ranks(2, model, self.chats, *options, "--batch-size", 2, "--zero", 3)
        self.assert_same_steps(sharded, self.train(model, self.chats, *options, "--batch-size", 4), 1e-4)

    @needs_simulator
    def test_a_gpu_follows_the_cpu(self):
        model = self.unlearned()
        on_gpu = self.train(model, self.chats, *LEARNING, "--device", "cuda", env=simulated())
        self.assert_same_steps(on_gpu, self.train(model, self.chats, *LEARNING), 0.02)


class PaddingTest(TokensTestCase):
    def test_the_padding_row_gets_no_gradient_from_the_lookup(self):
        data = self.rows([{"input_ids": [5, 6, 7, 8]}])
        name = f"{EMBEDDINGS}.weight"
        before = rows_of(read_safetensors(PARITY / "qwen2/model/model.safetensors")[name])
        for padding, moved in ((None, [5, 6, 7]), (6, [5, 7]), (5 - len(before), [6, 7])):
            out = self.train(self.copy_model("qwen2", pad_token_id=padding), data, "--method", "fp32")
            after = rows_of(read_safetensors(out / "model.safetensors")[name])
            self.assertEqual([token for token, row in enumerate(after) if row != before[token]], moved)


if __name__ == "__main__":
    main()
