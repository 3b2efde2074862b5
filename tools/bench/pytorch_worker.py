"""PyTorch's side of compare.py, answers.py and the GPU check. It answers each line of JSON with another.

A request has "device" and "precision", and either "generate" or "train" (a Workload, with "compile",
"by_blocks" and "matmul_rate" beside it). A repeated request reuses the compiled model. A failed one answers
with "error".

Training follows the usual advice for speed: SDPA attention with no mask, no KV cache, channels-last images,
fused AdamW, batches that are on the device beforehand, and no waiting for a loss. In 16 bits it uses
autocast, with trained weights in fp32 and frozen ones in 16 bits. The model is compiled with its loss,
or else a block at a time, where the whole would take hours or depends on the routing of experts.
"""

import gc
import json
import resource
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from common import Json
from matmul_rate import best_rate, matrix_side
from workload import LEARNING_RATE, LORA_RANK, Workload

CLIP = 1.0
WARM_UP_TOKENS = 4
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
AUTO_CLASSES = {
    "language": "AutoModelForCausalLM",
    "text": "AutoModelForSequenceClassification",
    "images": "AutoModelForImageClassification",
}
VERSIONS = ", ".join(f"{each.__name__} {each.__version__}" for each in (torch, transformers, peft))

Batch = dict[str, torch.Tensor]  # a model's arguments


def time_when_idle(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def load_model(work: Workload, device: torch.device, dtype: torch.dtype) -> Any:
    lora, language = work.method == "lora", work.task == "language"
    loader = getattr(transformers, AUTO_CLASSES[work.task])
    model = loader.from_pretrained(work.model, dtype=dtype if lora else torch.float32)
    # Left to the first pass, this choice of loss would break the compiled graph, or compile it twice.
    if language:
        model.loss_type = "ForCausalLM"
    else:
        model.config.problem_type = "single_label_classification"
    if not any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        model.set_attn_implementation("sdpa")
    if work.pytorch_checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if lora:
        head = {"task_type": "CAUSAL_LM"} if language else {"modules_to_save": ["classifier"]}
        targets = {"target_modules": "all-linear", "exclude_modules": ["router.layer"]}
        config = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, **targets, **head)
        model = peft.get_peft_model(model, config)
    return model.to(device, memory_format=torch.channels_last).train()


def compile_blocks(model: Any) -> None:
    for name, module in model.named_modules():
        if type(module).__name__.endswith("DecoderLayer"):
            module.compile(dynamic=False)
        elif name.endswith(".block_sparse_moe"):  # its shapes change with every batch
            module.forward = torch.compiler.disable(module.forward)
        elif isinstance(module, transformers.GenerationMixin):
            module.loss_function = torch.compile(module.loss_function, dynamic=False)


def load_rows(work: Workload, count: int) -> Batch:
    rows = [json.loads(line) for line in Path(work.data).read_text().splitlines()[:count]]
    ids = torch.tensor([row["input_ids"] for row in rows])
    return {"input_ids": ids, "labels": torch.tensor([row["label"] for row in rows]) if work.classes else ids}


def load_images(work: Workload, count: int) -> Batch:
    from PIL import Image

    process = transformers.AutoImageProcessor.from_pretrained(work.model, backend="pil")
    classes, paths = sorted(Path(work.data).iterdir()), sorted(Path(work.data).glob("*/*"))[:count]
    pixels = torch.cat([process(Image.open(path), return_tensors="pt").pixel_values for path in paths])
    return {
        "pixel_values": pixels.contiguous(memory_format=torch.channels_last),
        "labels": torch.tensor([classes.index(path.parent) for path in paths]),
    }


def load_batches(work: Workload, device: torch.device) -> list[Batch]:
    count = work.steps * work.batch_size
    whole = (load_images if work.task == "images" else load_rows)(work, count)
    return [
        {name: values[first : first + work.batch_size].to(device) for name, values in whole.items()}
        for first in range(0, count, work.batch_size)
    ]


def matmul_rate(dtype: torch.dtype, threads: int) -> float:
    """On the CPU."""
    side = matrix_side(threads)
    a, b, out = (torch.empty(side, side, dtype=dtype).uniform_(-1, 1) for _ in range(3))
    return best_rate(lambda: torch.matmul(a, b, out=out), side)


class Training:
    """Creating one compiles the model and takes the untimed steps. Calling it takes the timed ones."""

    def __init__(self, request: Json, device: torch.device, dtype: torch.dtype) -> None:
        self.request, self.device, self.dtype = request, device, dtype
        self.work = work = Workload(**request["train"])
        torch.set_num_threads(work.threads)
        model = load_model(work, device, dtype)
        no_cache = {"use_cache": False} if work.task == "language" else {}
        self.loss: Callable[[Batch], torch.Tensor] = lambda batch: model(**batch, **no_cache).loss
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, lr=LEARNING_RATE, weight_decay=0.0, fused=True)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.batches = load_batches(work, device)
        self.compile_seconds = self.compile(model) if request["compile"] else 0
        for batch in self.batches[: work.untimed_steps]:
            self.step(batch)

    def compile(self, model: Any) -> float:
        """Returns the seconds of a first pass, which trains nothing. Compiling again later is an error."""
        start = time_when_idle(self.device)
        if self.request.get("by_blocks"):
            compile_blocks(model)
        else:
            self.loss = torch.compile(self.loss, dynamic=False)
        self.backward(self.batches[0])
        self.optimizer.zero_grad()
        torch.compiler.set_stance("fail_on_recompile")
        return time_when_idle(self.device) - start

    def backward(self, batch: Batch) -> torch.Tensor:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            loss = self.loss(batch)
        self.scaler.scale(loss).backward()
        return loss.detach()

    def step(self, batch: Batch) -> torch.Tensor:
        loss = self.backward(batch)
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.parameters, CLIP, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss

    def __call__(self) -> Json:
        start = time_when_idle(self.device)
        losses = [self.step(batch) for batch in self.batches[self.work.untimed_steps :]]
        seconds = time_when_idle(self.device) - start
        return {
            "speed": self.work.units_per_step * len(losses) / seconds,
            "loss": losses[-1].item(),
            "trainable_parameters": sum(parameter.numel() for parameter in self.parameters),
            "compile_seconds": self.compile_seconds,
            "matmul_rate": matmul_rate(self.dtype, self.work.threads) if self.request["matmul_rate"] else 0,
        }


def left_padded(prompts: list[list[int]], device: torch.device) -> Batch:
    width = max(map(len, prompts))
    ids = [[0] * (width - len(prompt)) + prompt for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    return {
        "input_ids": torch.tensor(ids, device=device),
        "attention_mask": torch.tensor(mask, device=device),
    }


class Generation:
    """Greedy, with a KV cache and SDPA.

    "generate" has "model", "prompts" (lists of ids), "batch_size", "tokens" and "threads".
    """

    def __init__(self, request: Json, device: torch.device, dtype: torch.dtype) -> None:
        work = request["generate"]
        torch.set_num_threads(work["threads"])
        loader = transformers.AutoModelForCausalLM
        self.model = loader.from_pretrained(work["model"], dtype=dtype, attn_implementation="sdpa").to(device)
        self.model.generation_config = transformers.GenerationConfig(do_sample=False, use_cache=True)
        prompts, size = work["prompts"], work["batch_size"]
        self.batches = [left_padded(prompts[at : at + size], device) for at in range(0, len(prompts), size)]
        self.device, self.tokens = device, work["tokens"]
        self.generate(self.batches[0], WARM_UP_TOKENS)

    def generate(self, batch: Batch, tokens: int) -> int:
        with torch.inference_mode():
            ids = self.model.generate(**batch, max_new_tokens=tokens, eos_token_id=None, pad_token_id=0)
        if ids.shape[1] != batch["input_ids"].shape[1] + tokens:
            raise RuntimeError(f"transformers did not make {tokens} tokens")
        return len(ids) * tokens

    def __call__(self) -> Json:
        start = time_when_idle(self.device)
        tokens = sum(self.generate(batch, self.tokens) for batch in self.batches)
        return {"speed": tokens / (time_when_idle(self.device) - start)}


def start(request: Json) -> Callable[[], Json]:
    device = torch.device(request["device"])
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    return (Training if "train" in request else Generation)(request, device, DTYPES[request["precision"]])


def reset() -> None:
    """Frees what the last request left."""
    torch.compiler.set_stance("default")
    torch.compiler.reset()
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def peak_bytes(device: str) -> int:
    """The process's resident peak, or on a GPU the allocator's, which leaves out the context."""
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return int(torch.cuda.max_memory_reserved())


def main() -> None:
    last_request, timed = None, None
    for request in map(json.loads, sys.stdin):
        if last_request and request != last_request:
            timed = None
            reset()
        last_request = request
        try:
            with redirect_stdout(sys.stderr):
                timed = timed or start(request)
                answer = timed() | {"peak_bytes": peak_bytes(request["device"]), "versions": VERSIONS}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
