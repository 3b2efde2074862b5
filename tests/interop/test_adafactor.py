"""Five steps of `--optimizer adafactor` in fp32 give the weights of torch.optim.Adafactor."""

import sys

import peft
import torch
from judges import InteropTestCase, loss_of
from support import PARITY, read_jsonl

STEPS, RATE, DECAY, CLIP = 5, 0.02, 0.1, 0.5
TOLERANCE = 1e-5
ROWS = [[(start + 5 * i * i + i) % 61 + 3 for i in range(24)] for start in range(STEPS)]


def train_in_pytorch(model):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [each for each in trained if each.dim() > 1], "weight_decay": DECAY},
        {"params": [each for each in trained if each.dim() == 1]},
    ]
    optimizer = torch.optim.Adafactor(groups, lr=RATE)
    losses = []
    for ids in ROWS:
        loss = loss_of(model.eval(), ids, ids)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, CLIP)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def difference(name, got, wanted):
    """The keys' third of GPT-2's bias has no gradient but rounding's, which Adafactor scales up to a step."""
    apart = (got - wanted).abs()
    if name.endswith("c_attn.bias"):
        apart = apart.view(3, -1)[[0, 2]]
    return apart.max().item()


class AdafactorTest(InteropTestCase):
    def train_in_heft(self, *options):
        out, data = self.new_folder(), self.data_file([{"input_ids": ids} for ids in ROWS])
        steps = ["--steps", STEPS, "--batch-size", 1, "--no-shuffle", "--dropout", 0, "--precision", "fp32"]
        optimizer = ["--optimizer", "adafactor", "--lr", RATE, "--weight-decay", DECAY, "--clip", CLIP]
        self.heft(
            "train", *options, "--data", data, "--out", out, *steps, *optimizer, "--schedule", "constant"
        )
        return out

    def assert_same_steps(self, out, result, judge):
        for step, loss in zip(read_jsonl(out / "metrics.jsonl"), train_in_pytorch(judge), strict=True):
            self.assertAlmostEqual(step["loss"], loss, delta=TOLERANCE)
        wanted = judge.state_dict()
        apart = {name: difference(name, got, wanted[name]) for name, got in result.state_dict().items()}
        print(f"weights within {max(apart.values()):.1e}", end=" ", file=sys.stderr)
        self.assertEqual({name: most for name, most in apart.items() if not most <= TOLERANCE}, {})

    def test_every_parameter(self):
        """They have transposed weights, experts, and convolutions of each channel alone."""
        for family in ("llama", "gpt2", "mixtral", "qwen3_moe", "lfm2"):
            with self.subTest(family):
                model = PARITY / family / "model"
                out = self.train_in_heft("--model", model)
                self.assert_same_steps(out, self.load_model(out), self.load_model(model))

    def test_an_adapter(self):
        model, adapter = PARITY / "llama/model", PARITY / "llama/adapter"
        out = self.train_in_heft("--model", model, "--adapter", adapter)
        judge = peft.PeftModel.from_pretrained(self.load_model(model), adapter, is_trainable=True)
        self.assert_same_steps(out, self.add_adapter(self.load_model(model), out), judge)
