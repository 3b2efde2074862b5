"""What DistilBERT, RoBERTa and ModernBERT add to BERT. test_parity_classifiers.py compares their training."""

import csv

from parity_support import ClassifierTestCase, data_of, model_of, texts
from support import (
    PARITY,
    Tensor,
    edit_weights,
    main,
    read_json,
    read_safetensors,
    read_steps,
    read_summary,
    training,
    update_json,
    warnings_in,
)

ADAPTER = "adapter_model.safetensors"
# As transformers counts them, with two classes.
COUNTS = {
    "distilbert-base": 66_955_010,
    "roberta-base": 124_647_170,
    "roberta-large": 355_361_794,
    "modernbert-base": 149_606_402,
    "modernbert-large": 395_833_346,
}
# A masked language model's class, the classifier's tensors that it lacks, and one of its own.
PRETRAINED = {
    "distilbert": ("DistilBertForMaskedLM", ("pre_classifier", "classifier"), "vocab_projector.bias"),
    "roberta": ("RobertaForMaskedLM", ("classifier",), "lm_head.bias"),
    "modernbert": ("ModernBertForMaskedLM", ("classifier",), "decoder.bias"),
}


def shapes(path):
    return {name: tensor.shape for name, tensor in read_safetensors(path).items()}


class ConfigurationTest(ClassifierTestCase):
    def test_presets_have_the_published_numbers_of_parameters(self):
        for preset, count in COUNTS.items():
            self.assertEqual(self.heft_json("plan", "--model", preset)["parameters"], count, preset)

    def test_variants_are_refused_by_name(self):
        for name, members, fact in (
            ("distilbert", {"sinusoidal_pos_embds": True}, "sinusoidal_pos_embds"),
            ("distilbert", {"n_heads": 3}, "n_heads"),
            ("roberta", {"model_type": "xlm-roberta"}, "xlm-roberta"),
            ("roberta", {"is_decoder": True}, "is_decoder"),
            *(("roberta", {"pad_token_id": value}, "pad_token_id") for value in (None, -1, 40)),
            ("modernbert", {"classifier_pooling": "max"}, "classifier_pooling"),
            ("modernbert", {"layer_types": ["full_attention"]}, "layer_types"),
            ("modernbert", {"rope_scaling": {"rope_type": "linear", "factor": 2}}, "rope_scaling"),
            ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
            ("modernbert", {"num_attention_heads": 16}, "even"),
        ):
            with self.subTest(members):
                self.assert_refused(
                    ["plan", "--model", self.copy_model(name, **members)], "config.json", fact
                )

    def test_roberta_has_the_positions_after_its_padding_id(self):
        """Of 42 rows."""
        data = self.rows([{"text": "a" + " b" * 60, "label": label} for label in "xy"])
        shown = self.heft_json("data", "--model", model_of("roberta"), "--data", data)["items"][0]
        self.assertEqual(len(shown["input_ids"]), 40)
        self.train(model_of("roberta"), data, "--steps", 1)

    def test_modernbert_as_transformers_4_describes_it(self):
        older = {"global_rope_theta": 900, "local_rope_theta": 20, "global_attn_every_n_layers": 3}
        model = self.copy_model("modernbert", without=["rope_parameters", "layer_types"], **older)
        self.assertEqual(self.first_logits("modernbert", model=model), self.first_logits("modernbert"))

    def test_an_adapter_notices_that_a_setting_of_its_base_has_changed(self):
        for name, edit in (
            ("distilbert", {"activation": "relu"}),
            ("roberta", {"pad_token_id": 0}),
            ("modernbert", {"local_attention": 8}),
            ("modernbert", {"classifier_pooling": "cls"}),
        ):
            base = self.copy_model(name)
            out = self.train_like(name, "--method", "lora", "--steps", 1, model=base)
            update_json(base / "config.json", edit)
            self.assert_refused(["predict", "--model", out, "a"], base, "config.json")


class TrainingTest(ClassifierTestCase):
    def pretrained(self, name, *also_lacking):
        architecture, lacking, own = PRETRAINED[name]

        def edit(tensors):
            kept = {
                key: value for key, value in tensors.items() if not key.startswith(lacking + also_lacking)
            }
            return kept | {own: Tensor.from_values("F32", [1], [0])}

        return edit_weights(self.copy_model(name, without=["id2label"], architectures=[architecture]), edit)

    def test_a_masked_language_model_learns_a_table_with_no_options(self):
        table = self.scratch / "table.csv"
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, ["text", "label"])
            writer.writeheader()
            writer.writerows(texts(64))
        for name in PRETRAINED:
            with self.subTest(name):
                out = self.new_folder()
                run = self.heft(*training(self.pretrained(name), table, out), "--threads", 1)
                self.assertFalse(warnings_in(run.stderr))
                self.assertGreater(self.heft_json("eval", "--model", out, "--data", table)["accuracy"], 0.85)

    def test_a_new_adapter_has_pefts_tensors(self):
        for name, targets in (
            ("distilbert", ["q_lin", "k_lin", "v_lin", "out_lin", "lin1", "lin2"]),
            ("roberta", ["query", "key", "value", "dense"]),
            ("modernbert", ["Wqkv", "Wo", "Wi", "dense"]),
        ):
            for model in (model_of(name), self.pretrained(name)):
                with self.subTest(model):
                    out = self.train_like(
                        name, "--method", "lora", "--lora-rank", 2, "--steps", 1, model=model
                    )
                    self.assertEqual(shapes(out / ADAPTER), shapes(PARITY / name / "adapter" / ADAPTER))
                    config = read_json(out / "adapter_config.json")
                    self.assertEqual(config["target_modules"], targets)
                    self.assertEqual(config["modules_to_save"], ["classifier"])

    def test_a_merged_adapter_gives_the_same_logits(self):
        """A ModernBERT that is only a backbone needs all of its head anew."""
        bases = [(name, base) for name in PRETRAINED for base in (model_of(name), self.pretrained(name))]
        for name, base in (*bases, ("modernbert", self.pretrained("modernbert", "head"))):
            with self.subTest(base):
                options = ["--method", "lora", "--precision", "fp32", "--steps", 2, "--lr", 0.01]
                out, merged = self.train_like(name, *options, model=base), self.new_folder()
                self.heft("export", "--model", out, "--out", merged)
                wanted = self.first_logits(name, model=out)
                self.assert_all_near(self.first_logits(name, model=merged), wanted, 1e-5)
        self.assertEqual(read_json(out / "adapter_config.json")["modules_to_save"], ["classifier", "head"])

    def test_a_frozen_backbone_leaves_both_layers_of_a_head_to_train(self):
        for name in ("distilbert", "roberta"):
            out = self.train_like(name, "--freeze-backbone", "--steps", 1)
            self.assertEqual(read_summary(out)["trainable_parameters"], 17 * 16 + 17 * 3)

    def test_only_the_last_layer_has_the_heads_rate(self):
        options = ["--method", "fp32", "--steps", 1, "--lr", 1e-4, "--head-lr", 0.1]
        before = read_safetensors(model_of("distilbert") / "model.safetensors")
        after = read_safetensors(self.train_like("distilbert", *options) / "model.safetensors")
        for name, rate in (("pre_classifier.bias", 1e-4), ("classifier.bias", 0.1)):
            moves = [abs(a - b) for a, b in zip(after[name].values(), before[name].values(), strict=True)]
            self.assert_close(max(moves), rate, relative=0.01, what=name)

    def test_a_batch_gives_the_step_of_its_examples_apart(self):
        """With dropout, and with tokens enough for the MLP to take them in chunks."""
        data = self.rows([{"text": "a b c " * length, "label": length % 2} for length in (250, 241, 260)])
        options = ["--from-scratch", "--method", "fp32", "--steps", 1, "--dropout", 0.1, "--seq-len", 800]
        for name, width in (("roberta", 2**12), ("modernbert", 2**11)):
            model = self.copy_model(name, intermediate_size=width, hidden_size=8, max_position_embeddings=802)
            (step,) = read_steps(self.train(model, data, *options, "--batch-size", 3, "--grad-checkpoint"))
            (wanted,) = read_steps(self.train(model, data, *options, "--batch-size", 1, "--grad-accum", 3))
            for key in ("loss", "grad_norm"):
                self.assert_close(step[key], wanted[key], relative=1e-5, what=f"{name}: {key}")

    def test_a_head_that_was_never_trained_is_refused(self):
        for name in PRETRAINED:
            self.assert_refused(["eval", "--model", self.pretrained(name), "--data", *data_of(name)], "head")


if __name__ == "__main__":
    main()
