"""transformers, timm and PEFT as outside judges of the real program.

Run the suite with a Python that has the judges that .ci/run names, and with access to the Hub:
    python -m unittest discover -v -s tests/interop
"""

import contextlib
import os
import sys
import unittest
from pathlib import Path

import huggingface_hub
import peft
import safetensors.torch
import torch
import transformers

sys.path.append(str(Path(__file__).resolve().parents[1] / "cli"))
from support import HeftTestCase, write_jsonl

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()

LOSS_TOLERANCE = 1e-4
IGNORED = -100

TEXTS = [
    {"text": "The harbour froze in January, and the ferry stayed in port for 19 days."},
    {"text": "def mean(values):\n    return sum(values) / len(values)\n"},
    {"text": "Crème brûlée costs 7,50 € in Zürich;  東京 isn't cheaper. 🙂"},
]
PAIRS = [
    {"prompt": "Question: What do bees make?\nAnswer:", "completion": " Honey, and wax for the comb."},
    {"prompt": "Translate to French: good morning\n", "completion": "bonjour"},
    {"prompt": "12 + 30 =", "completion": " 42, since 10 + 30 is 40 and 2 remain."},
]


def require_on_hub(model_id):
    try:
        huggingface_hub.hf_hub_download(model_id, "config.json")
    except OSError as error:
        raise unittest.SkipTest(f"the Hub does not serve {model_id}: {type(error).__name__}") from error


def encode(tokenizer, record):
    """The ids and labels that a record stands for, by the rules that heft documents."""
    if "text" in record:
        ids = [*tokenizer.encode(record["text"]), tokenizer.eos_token_id]
        return ids, ids
    prompt = tokenizer.encode(record["prompt"])
    ids = [*tokenizer.encode(record["prompt"] + record["completion"]), tokenizer.eos_token_id]
    shared = len(os.path.commonprefix([prompt, ids]))
    return ids, [IGNORED] * shared + ids[shared:]


def loss_of(model, ids, labels):
    return model(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss


@torch.no_grad()
def evaluate(model, tokenizer, records):
    """Returns the mean loss of the trained tokens, and their count."""
    total, count = 0.0, 0
    for record in records:
        ids, labels = encode(tokenizer, record)
        targets = sum(label != IGNORED for label in labels[1:])
        total += targets * loss_of(model, ids, labels).item()
        count += targets
    return total / count, count


def continue_greedily(model, tokenizer, prompt, count):
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=count)
    return ids[0, inputs.input_ids.shape[1] :].tolist()


def load_tokenizer(source):
    return transformers.AutoTokenizer.from_pretrained(source)


class InteropTestCase(HeftTestCase):
    auto_class = transformers.AutoModelForCausalLM

    def setUp(self):
        """The judges work where heft does, since an adapter names a local base from there."""
        super().setUp()
        self.enterContext(contextlib.chdir(self.scratch))

    def environment(self, arguments=()):
        """The user's own, so that heft and the judges share one Hub cache."""
        return dict(os.environ)

    def load_model(self, source):
        """Loads in fp32, and checks that the files hold exactly the tensors that transformers wants."""
        model, report = self.auto_class.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
        self.assertEqual({problem: names for problem, names in report.items() if names}, {})
        return model

    def load_base(self, folder):
        return self.load_model(peft.PeftConfig.from_pretrained(folder).base_model_name_or_path)

    def load_adapter(self, folder):
        """Loads the adapter on the base that it names."""
        return self.add_adapter(self.load_base(folder), folder)

    def add_adapter(self, base, folder):
        """Checks its tensors as load_model does."""
        model = peft.PeftModel.from_pretrained(base, folder)
        saved = safetensors.torch.load_file(folder / "adapter_model.safetensors")
        self.assertCountEqual(saved, peft.get_peft_model_state_dict(model))
        return model

    def data_file(self, records):
        return write_jsonl(self.scratch / "data.jsonl", records)

    def train(self, *options):
        """Trains on PAIRS and returns the folder that heft wrote."""
        out = self.new_folder()
        self.heft("train", *options, "--data", self.data_file(PAIRS), "--seq-len", 64, "--out", out)
        return out

    def assert_same_loss(self, heft_options, model, tokenizer, records):
        """`heft eval` agrees with the judge on `records`. Returns the loss."""
        result = self.heft_json(
            "eval", *heft_options, "--data", self.data_file(records), "--seq-len", 128, "--precision", "fp32"
        )
        loss, tokens = evaluate(model, tokenizer, records)
        print(f"loss {loss:.6f}, heft differs by {abs(result['loss'] - loss):.1e}", end=" ", file=sys.stderr)
        self.assertEqual(result["tokens"], tokens)
        self.assertAlmostEqual(result["loss"], loss, delta=LOSS_TOLERANCE)
        return loss

    def assert_same_continuation(self, heft_options, model, tokenizer, prompt, count):
        greedy = ["--raw", "--temperature", 0, "--precision", "fp32", "--max-tokens", count]
        result = self.heft_json("generate", *heft_options, *greedy, "--prompt", prompt)
        ids = continue_greedily(model, tokenizer, prompt, count)
        print(f"{len(ids)} tokens", end=" ", file=sys.stderr)
        self.assertEqual(result["token_ids"], ids)
        self.assertEqual(result["text"], tokenizer.decode(ids, skip_special_tokens=True))
