"""A classifier's configuration, weights and adapter, as heft reads and writes them."""

import math
import re
import statistics

from parity_support import (
    CLASSES,
    CLASSIFIERS,
    IMAGES,
    ONE_OF_EACH,
    ClassifierTestCase,
    adapter_of,
    data_of,
    model_of,
)
from support import (
    EXIT_USAGE,
    PARITY,
    Tensor,
    edit_weights,
    main,
    read_json,
    read_safetensors,
    read_summary,
    training,
)

STANDSTILL = ["--steps", 1, "--lr", 0, "--precision", "fp32"]
ZERO = Tensor.from_values("F32", [1], [0])


def renamed(*replacements):
    def rename(name):
        for pattern, replacement in replacements:
            name = re.sub(pattern, replacement, name)
        return name

    return lambda tensors: {rename(name): tensor for name, tensor in tensors.items()}


def without(start):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if not name.startswith(start)}


def forms(path):
    return {name: (tensor.dtype, tensor.shape) for name, tensor in read_safetensors(path).items()}


class ConfigurationTest(ClassifierTestCase):
    def test_presets_have_the_published_numbers_of_parameters(self):
        for preset, parameters in {
            "resnet-8": 78_042,
            "resnet-20": 272_474,
            "resnet-18": 11_689_512,
            "resnet-34": 21_797_672,
            "resnet-50": 25_557_032,
            "resnet-101": 44_549_160,
            "resnet-152": 60_192_808,
            "vit-base": 86_567_656,
            "bert-base": 109_483_778,
        }.items():
            self.assertEqual(self.heft_json("plan", "--model", preset)["parameters"], parameters, preset)

    def test_variants_are_refused_by_name(self):
        for name, members, fact in (
            ("bert", {"is_decoder": True}, "is_decoder"),
            ("bert", {"position_embedding_type": "relative_key"}, "relative_key"),
            ("bert", {"problem_type": "multi_label_classification"}, "multi_label_classification"),
            ("bert", {"id2label": {"0": "score"}}, "regression"),
            ("bert", {"num_attention_heads": 3}, "num_attention_heads"),
            ("vit", {"patch_size": [4, 5]}, "patch_size"),
            ("vit", {"image_size": [26]}, "image_size"),
            ("resnet-basic", {"hidden_act": "gelu"}, "gelu"),
            ("resnet-basic", {"depths": [1, 0]}, "depths"),
            ("resnet-basic", {"depths": [1, 1, 1]}, "stage"),
            ("resnet-basic", {"depths": [500, 500]}, "blocks"),
            ("resnet-timm", {"architecture": "resnet50d"}, "resnet50d"),
            ("resnet-timm", {"model_args": {"avg_down": True}}, "avg_down"),
            ("resnet-timm", {"global_pool": "max"}, "global_pool"),
        ):
            with self.subTest(members):
                self.assert_refused(
                    ["plan", "--model", self.copy_model(name, **members)], "config.json", fact
                )

    def test_a_vit_takes_only_its_own_size(self):
        self.assert_refused(
            ["plan", "--model", model_of("vit"), "--image-size", 40], "40 x 40", "26 x 22", status=EXIT_USAGE
        )

    def test_a_resnet_starts_by_kaimings_rule(self):
        out = self.train("resnet-8", IMAGES, "--from-scratch", *STANDSTILL)
        tensors = read_safetensors(out / "model.safetensors")
        kernel = tensors["resnet.encoder.stages.2.layers.0.layer.0.convolution.weight"]
        self.assertEqual(kernel.shape, [64, 32, 3, 3])
        self.assert_close(statistics.pstdev(kernel.values()), math.sqrt(2 / (64 * 9)), relative=0.03)
        self.assertEqual(tensors["resnet.embedder.embedder.convolution.weight"].shape, [16, 3, 3, 3])
        self.assertLessEqual(max(map(abs, tensors["classifier.1.weight"].values())), 1 / 8)


class WeightsTest(ClassifierTestCase):
    def test_a_result_has_the_tensors_that_it_was_given(self):
        for name in CLASSIFIERS:
            out = self.train_like(name, *STANDSTILL)
            self.assertEqual(forms(out / "model.safetensors"), forms(model_of(name) / "model.safetensors"))
            saved = read_safetensors(out / "model.safetensors")
            for tensor, given in read_safetensors(model_of(name) / "model.safetensors").items():
                self.assertEqual(saved[tensor] == given, ".running_" not in tensor, tensor)

    def test_running_statistics_stay_in_fp32(self):
        out = self.train_like("resnet-basic", "--method", "mixed", "--steps", 1)
        for name, (dtype, _) in forms(out / "model.safetensors").items():
            self.assertEqual(dtype, "F32" if ".running_" in name else "I64" if "tracked" in name else "BF16")

    def test_every_spelling_gives_the_same_logits(self):
        old_norms = ("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")
        in_memory = (
            (r"encoder\.layer\.", "layers."),
            (r"attention\.attention\.(.)[a-z]+", r"attention.\1_proj"),
            ("attention.output.dense", "attention.o_proj"),
            ("intermediate.dense", "mlp.fc1"),
            ("output.dense", "mlp.fc2"),
        )
        for name, edit in (
            ("bert", renamed(*old_norms)),
            ("bert", renamed(*old_norms, (r"^bert\.", ""))),
            ("vit", renamed((r"^vit\.", ""))),
            ("vit", renamed(*in_memory)),
            ("resnet-basic", renamed((r"^resnet\.", ""))),
        ):
            model = edit_weights(self.copy_model(name), edit)
            self.assertEqual(self.first_logits(name, model=model), self.first_logits(name))

    def test_two_classes_may_share_a_name(self):
        names = {"id2label": {"0": "crane", "1": "bee", "2": "crane"}, "label2id": {"crane": 2, "bee": 1}}
        image = IMAGES / "ant/00.png"
        got, wanted = (
            self.heft("predict", "--model", model, "--top-k", 3, image).stdout
            for model in (self.copy_model("resnet-basic", **names), model_of("resnet-basic"))
        )
        self.assertEqual(got.count("crane"), 2)
        self.assertEqual(got, re.sub(r"\b(ant|cat)\t", "crane\t", wanted))

    def test_a_pretraining_head_is_passed_over_quietly(self):
        spare = {"cls.predictions.bias": ZERO, "bert.embeddings.position_ids": ZERO}
        model = self.copy_model("bert", architectures=["BertForMaskedLM"])
        edit_weights(model, lambda tensors: without("classifier")(tensors) | spare)
        out = self.new_folder()
        data, *columns = data_of("bert")
        self.assertNotIn(
            "cls.predictions", self.heft(*training(model, data, out), *columns, "--steps", 1).stderr
        )
        config = read_json(out / "config.json")
        self.assertEqual(config["architectures"], ["BertForSequenceClassification"])
        self.assertEqual(list(config["id2label"].values()), CLASSES)

    def test_nothing_is_silently_random(self):
        for name, tensor in (
            ("bert", "classifier.weight"),
            ("bert", "bert.pooler.dense.bias"),
            ("vit", "vit.embeddings.cls_token"),
            ("resnet-timm", "layer2.0.bn1.running_var"),
        ):
            model = edit_weights(self.copy_model(name), without(tensor))
            self.assert_refused(["eval", "--model", model, "--data", *data_of(name)], tensor, "missing")

    def test_a_missing_pooler_is_noted_trained_and_saved(self):
        model = self.copy_model("bert", architectures=["BertForMaskedLM"])
        edit_weights(model, without(("bert.pooler", "classifier")))
        data, *columns = data_of("bert")
        out = self.new_folder()
        run = self.heft(*training(model, data, out), *columns, "--steps", 1, "--freeze-backbone")
        self.assertIn("pooler", run.stderr)
        self.assertEqual(read_summary(out)["trainable_parameters"], 17 * 16 + 17 * 3)

        out = self.train_like("bert", "--method", "lora", "--steps", 1, model=model)
        whole = read_json(out / "adapter_config.json")["modules_to_save"]
        self.assertEqual(whole, ["classifier", "bert.pooler.dense"])
        saved = read_safetensors(out / "adapter_model.safetensors")
        self.assertIn("base_model.model.bert.pooler.dense.weight", saved)
        self.assertEqual(len(self.first_logits("bert", model=out)), 3)


class AdapterTest(ClassifierTestCase):
    def test_a_new_adapter_has_pefts_tensors_and_changes_nothing_yet(self):
        for name, targets, head in (
            ("bert", ["query", "key", "value", "dense"], "classifier"),
            ("vit", ["q_proj", "k_proj", "v_proj", "o_proj", "fc1", "fc2"], "classifier"),
            ("resnet-bottleneck", ["convolution"], "classifier.1"),
            ("resnet-timm", ["conv1", "conv2", "conv3", "downsample.0"], "fc"),
        ):
            with self.subTest(name):
                out = self.train_like(name, "--method", "lora", "--lora-rank", 2, *STANDSTILL)
                weights = "adapter_model.safetensors"
                self.assertEqual(forms(out / weights), forms(PARITY / name / "adapter" / weights))
                config = read_json(out / "adapter_config.json")
                self.assertEqual((config["target_modules"], config["modules_to_save"]), (targets, [head]))
                self.assertEqual(config["task_type"], "SEQ_CLS" if name == "bert" else None)
                self.assert_all_near(self.first_logits(name, model=out), self.first_logits(name), 1e-5)

    def test_an_adapter_is_saved_as_it_was_read(self):
        for name in ONE_OF_EACH:
            out = self.train_like(name, "--method", "lora", *adapter_of(name), *STANDSTILL)
            given = read_safetensors(PARITY / name / "adapter/adapter_model.safetensors")
            self.assertEqual(read_safetensors(out / "adapter_model.safetensors"), given)

    def test_an_adapter_carries_its_own_classes(self):
        data = self.rows([{"text": "a b", "label": "no"}, {"text": "c", "label": "yes"}])
        out = self.train(model_of("bert"), data, "--method", "lora", "--steps", 1)
        self.assertEqual(read_json(out / "config.json")["id2label"], {"0": "no", "1": "yes"})
        (prediction,) = self.heft_json("predict", "--model", out, "a b")["predictions"]
        self.assertIn(prediction["label"], ("no", "yes"))
        self.assertEqual(len(prediction["logits"]), 2)

    def test_a_vits_older_module_names(self):
        out = self.train_like("vit", "--method", "lora", "--lora-targets", "query,value", "--steps", 1)
        self.assertEqual(read_json(out / "adapter_config.json")["target_modules"], ["q_proj", "v_proj"])
        logits = self.first_logits("vit", model=out)
        older = renamed(
            ("layers", "encoder.layer"), ("q_proj", "attention.query"), ("v_proj", "attention.value")
        )
        edit_weights(out, older, "adapter_model.safetensors")
        self.assertEqual(self.first_logits("vit", model=out), logits)

    def test_convolutions_take_no_dropout(self):
        arguments = ["plan", "--model", "resnet-8", "--method", "lora", "--lora-dropout", 0.1]
        self.assert_refused(arguments, "convolution", "--lora-dropout 0", status=EXIT_USAGE)

    def test_only_a_head_may_be_held_whole(self):
        adapter = self.copy_adapter("resnet-basic", modules_to_save=["classifier", "normalization"])
        self.assert_refused(
            ["plan", "--model", model_of("resnet-basic"), "--adapter", adapter], "modules_to_save"
        )


if __name__ == "__main__":
    main()
