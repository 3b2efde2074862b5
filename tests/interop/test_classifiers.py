"""Classifiers give their own libraries' logits: real ones from the Hub, and tiny ones that heft trained."""

import sys

import peft
import timm
import torch
import transformers
from judges import InteropTestCase, load_tokenizer, require_on_hub
from pictures import CLASS_COLOURS, tennis_ball, write_class_folders
from PIL import Image
from support import PARITY, read_json

LOGIT_TOLERANCE = 1e-3
BERT = "google-bert/bert-base-uncased"
TIMM_RESNET = "timm/resnet18.a1_in1k"
ROWS = [
    {"text": "My new card still hasn't arrived, after 2 weeks!", "label": "late"},
    {"text": "Crème brûlée costs 7,50 € in Zürich;  東京 isn't cheaper. 🙂", "label": "other"},
    {"text": "Why was I charged twice?", "label": "fee"},
    {"text": "unaffordable overdraft", "label": "fee"},
]
TEXTS = [row["text"] for row in ROWS]
FULL = ["--method", "fp32", "--lr", 1e-2]
MIXED = ["--method", "mixed", "--lr", 1e-2]
LORA = ["--method", "lora", "--lora-rank", 4, "--lr", 1e-2]


class ClassifierTestCase(InteropTestCase):
    auto_class = transformers.AutoModelForImageClassification

    def train_on(self, data, model, *options):
        out = self.new_folder()
        self.heft("train", "--model", model, "--data", data, "--steps", 3, *options, "--out", out)
        return out

    def predict(self, model, *arguments):
        return self.heft_json("predict", "--model", model, "--precision", "fp32", *arguments)["predictions"]

    def load_base(self, folder):
        """An adapter's base, with a head for the classes in the config.json beside the adapter."""
        return self.auto_class.from_pretrained(
            peft.PeftConfig.from_pretrained(folder).base_model_name_or_path,
            config=transformers.AutoConfig.from_pretrained(folder),
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
        )

    def load_result(self, out):
        if not (out / "adapter_config.json").exists():
            return self.load_model(out)
        model = self.load_adapter(out)
        self.assertTrue(all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name))
        return model

    def assert_same_logits(self, predictions, logits, labels=None):
        difference = (torch.tensor([each["logits"] for each in predictions]) - logits).abs().max().item()
        print(
            f"logits up to {logits.abs().max():.1f}, heft differs by {difference:.1e};",
            end=" ",
            file=sys.stderr,
        )
        self.assertLessEqual(difference, LOGIT_TOLERANCE)
        if labels:
            expected = [labels[number] for number in logits.argmax(1).tolist()]
            self.assertEqual([each["label"] for each in predictions], expected)


@torch.no_grad()
def transformers_logits(model, source, paths):
    """With Pillow's resize, which heft follows. The default one, torchvision's, rounds otherwise."""
    process = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    return model.eval()(**process([Image.open(path) for path in paths], return_tensors="pt")).logits


@torch.no_grad()
def timm_logits(model, paths):
    process = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.eval()(torch.stack([process(Image.open(path)) for path in paths]))


@torch.no_grad()
def text_logits(model, source, *texts):
    return model.eval()(**load_tokenizer(source)(*texts, padding=True, return_tensors="pt")).logits


class RealImageModelsTest(ClassifierTestCase):
    """Decoders agree on a PNG to the bit, and on a JPEG only nearly."""

    def setUp(self):
        super().setUp()
        self.paths = [self.scratch / "ball.png", self.scratch / "ball.jpg"]
        picture = tennis_ball()
        for path in self.paths:
            picture.save(path)

    def check(self, model_id, logits, labels=None):
        png, jpeg = self.predict(model_id, *self.paths)
        self.assert_same_logits([png], logits[:1], labels)
        ours = torch.tensor(jpeg["logits"])
        print(
            f"JPEG: {jpeg['label']}, differs by {(ours - logits[1]).abs().max():.1e}",
            end=" ",
            file=sys.stderr,
        )
        self.assertEqual(ours.argmax(), logits[1].argmax())

    def check_transformers(self, model_id):
        require_on_hub(model_id)
        model = self.load_model(model_id)
        self.check(model_id, transformers_logits(model, model_id, self.paths), model.config.id2label)

    def test_resnet_50(self):
        self.check_transformers("microsoft/resnet-50")

    def test_vit_base(self):
        self.check_transformers("google/vit-base-patch16-224")

    def test_timms_resnet_18(self):
        require_on_hub(TIMM_RESNET)
        model = timm.create_model(f"hf-hub:{TIMM_RESNET}", pretrained=True)
        self.check(TIMM_RESNET, timm_logits(model, self.paths))

    def test_timm_loads_what_was_trained_from_its_model(self):
        require_on_hub(TIMM_RESNET)
        paths = write_class_folders(self.scratch / "images")
        out = self.train_on(self.scratch / "images", TIMM_RESNET, "--image-size", 40, "--method", "fp32")
        model = timm.create_model(f"local-dir:{out}", pretrained=True)
        settings = timm.data.resolve_model_data_config(model, use_test_size=True)
        self.assertEqual(tuple(settings["input_size"]), (3, 40, 40))
        self.assertEqual(model.pretrained_cfg["label_names"], list(CLASS_COLOURS))
        self.assert_same_logits(self.predict(out, *paths), timm_logits(model, paths), list(CLASS_COLOURS))

    def test_peft_loads_an_adapter_onto_timms_model(self):
        require_on_hub(TIMM_RESNET)
        paths = write_class_folders(self.scratch / "images")
        out = self.train_on(self.scratch / "images", TIMM_RESNET, "--image-size", 40, *LORA, "--lr", 1e-3)
        base = timm.create_model(f"hf-hub:{TIMM_RESNET}", pretrained=True, num_classes=len(CLASS_COLOURS))
        base.pretrained_cfg = read_json(out / "config.json")["pretrained_cfg"]
        self.assert_same_logits(self.predict(out, *paths), timm_logits(self.add_adapter(base, out), paths))


class TextModelsTest(ClassifierTestCase):
    auto_class = transformers.AutoModelForSequenceClassification

    def setUp(self):
        super().setUp()
        require_on_hub(BERT)

    def check(self, source, *options):
        out = self.train_on(self.data_file(ROWS), source, "--seq-len", 64, *options)
        model = self.load_result(out)
        labels = model.config.id2label
        self.assertEqual(labels, {0: "fee", 1: "late", 2: "other"})
        self.assert_same_logits(self.predict(out, *TEXTS), text_logits(model, out, TEXTS), labels)
        pairs = text_logits(model, out, TEXTS[::2], TEXTS[1::2])
        self.assert_same_logits(self.predict(out, "--pair", *TEXTS), pairs, labels)

    def test_bert_base_with_an_adapter_and_a_new_head(self):
        self.check(BERT, "--method", "lora", "--precision", "fp32", "--steps", 1)

    def test_what_heft_trained_from_a_tiny_bert(self):
        torch.manual_seed(0)
        config = transformers.BertConfig(
            hidden_size=16,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=24,
            initializer_range=0.3,
        )
        transformers.BertForPreTraining(config).save_pretrained(self.scratch / "base")
        load_tokenizer(BERT).save_pretrained(self.scratch / "base")
        for options in (FULL, MIXED, LORA):
            with self.subTest(options):
                self.check(self.scratch / "base", *options)

    def test_what_heft_trained_from_other_tiny_encoders(self):
        masked, bare = transformers.AutoModelForMaskedLM, transformers.AutoModel
        for name, kind in (
            ("distilbert", masked),
            ("roberta", masked),
            ("modernbert", masked),
            ("modernbert", bare),
        ):
            fixture, base = PARITY / name / "model", self.new_folder()
            torch.manual_seed(0)
            config = transformers.AutoConfig.from_pretrained(
                fixture, max_position_embeddings=128, initializer_range=0.3
            )
            kind.from_config(config).save_pretrained(base)
            load_tokenizer(fixture).save_pretrained(base)
            for options in (FULL, LORA):
                with self.subTest(name, kind=kind.__name__, options=options):
                    self.check(base, *options, "--seq-len", 126)


class TinyImageModelsTest(ClassifierTestCase):
    def check(self, config, processor):
        """The results keep the base's preprocessing, whose settings are no defaults."""
        base, paths = self.scratch / "base", write_class_folders(self.scratch / "images")
        torch.manual_seed(0)
        self.auto_class.from_config(config).save_pretrained(base)
        processor.save_pretrained(base)
        for options in (FULL, MIXED, LORA, ["--freeze-backbone", *FULL]):
            with self.subTest(options):
                out = self.train_on(self.scratch / "images", base, *options)
                model = self.load_result(out)
                self.assertEqual(model.config.id2label, dict(enumerate(CLASS_COLOURS)))
                logits = transformers_logits(model, out, paths)
                self.assert_same_logits(self.predict(out, *paths), logits, model.config.id2label)
                torch.testing.assert_close(logits, transformers_logits(model, base, paths))

    def test_a_processors_file_is_followed_as_transformers_follows_it(self):
        base, paths = self.scratch / "base", write_class_folders(self.scratch / "images")
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
        self.auto_class.from_config(config).save_pretrained(base)
        transformers.ViTImageProcessorPil(size=16).save_pretrained(base)
        settings = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 24}, image_mean=[0.2] * 3)
        (base / "processor_config.json").write_text(f'{{"image_processor": {settings.to_json_string()}}}')
        out = self.train_on(self.scratch / "images", base, *FULL)
        for source in (base, out):
            logits = transformers_logits(self.load_result(out), source, paths)
            self.assert_same_logits(self.predict(out, *paths), logits)

    def test_resnet(self):
        self.check(
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 2], num_labels=5),
            transformers.ConvNextImageProcessorPil(
                size={"shortest_edge": 32}, crop_pct=0.8, image_mean=[0.3, 0.4, 0.6]
            ),
        )

    def test_vit(self):
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
        self.check(
            transformers.ViTConfig(**sizes, image_size=24, patch_size=8, num_labels=5, initializer_range=0.3),
            transformers.ViTImageProcessorPil(
                size={"height": 24, "width": 24}, resample=3, image_std=[0.2, 0.3, 0.4]
            ),
        )
