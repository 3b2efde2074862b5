#!/usr/bin/env python3
"""Teaches a base model to chat with heft's defaults, and counts the new prompts on which it stops.

The answers are judged in heft, in PEFT and, from the GGUF export, in llama.cpp. It also compares the peak
memory with that of plain LoRA. The PEFT judge needs a Python with torch, transformers and peft.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MOST_TOKENS = 100
ANIMALS = ["dog", "cat", "horse", "cow", "goat", "pig", "duck", "owl", "bear", "frog", "seal", "whale", "bee"]
PLACES = ["Paris", "Rome", "Madrid", "Lisbon", "Oslo", "Cairo", "Lima", "Tokyo", "Delhi", "Berlin", "Seoul"]
OTHER_PROMPTS = [  # unlike any of the chats
    "Why is the sky blue?",
    "Who wrote Hamlet?",
    "How do I boil an egg?",
    "Thank you very much!",
    "Tell me about the moon.",
    "What is a computer?",
    "Recommend a good book.",
    "Translate 'good morning' into French.",
    "I feel tired today.",
    "Where do penguins live?",
]


def exchanges(draw: random.Random) -> dict[str, str]:
    """One of each kind, as questions and their answers."""
    a, b, animal, place = draw.randint(2, 60), draw.randint(2, 30), draw.choice(ANIMALS), draw.choice(PLACES)
    return {
        f"What is {a} plus {b}?": f"{a} plus {b} is {a + b}.",
        f"Is {a} even or odd?": "It is odd." if a % 2 else "It is even. Two divides it.",
        f"Write '{animal}' in capitals.": animal.upper(),
        f"I saw {b} {animal}s in {place}.": f"How nice! I hope that you enjoyed {place}.",
        f"List three numbers from {a}.": f"{a}\n{a + 1}\n{a + 2}",
        f"Plan {b} days in {place}.": f"Walk through the old town first. Then see the museums of {place}.",
    }


def make_chats(seed: int) -> tuple[list[dict[str, Any]], list[str]]:
    """200 chats, and 20 prompts that are in none of them."""
    draw = random.Random(seed)
    answers: dict[str, str] = {}
    while len(answers) < 210:
        answers |= exchanges(draw)
    pairs = list(answers.items())
    draw.shuffle(pairs)
    chats = [
        {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}
        for question, answer in pairs[:200]
    ]
    return chats, [question for question, _ in pairs[200:210]] + OTHER_PROMPTS


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def heft(options: argparse.Namespace, *arguments: object) -> Any:
    return json.loads(run(options.heft, *arguments, "--threads", options.threads, "--json"))


def stops_in_heft(options: argparse.Namespace, adapter: Path, prompts: list[str]) -> list[bool]:
    greedy = ["--model", adapter, "--temperature", 0, "--max-tokens", MOST_TOKENS]
    return [heft(options, "generate", *greedy, "--prompt", text)["ended_by"] == "stop" for text in prompts]


def stops_in_peft(options: argparse.Namespace, adapter: Path, prompts: list[str]) -> list[bool]:
    import peft
    import torch
    import transformers

    torch.set_num_threads(options.threads)
    model = peft.AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(adapter, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    settings = transformers.GenerationConfig.from_pretrained(adapter, max_new_tokens=MOST_TOKENS)
    chats = [[{"role": "user", "content": text}] for text in prompts]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    answers = model.generate(**inputs, generation_config=settings)[:, inputs.input_ids.shape[1] :]
    return [tokenizer.convert_tokens_to_ids("<|im_end|>") in ids for ids in answers.tolist()]


def stops_in_llama_cpp(options: argparse.Namespace, adapter: Path, prompts: list[str]) -> list[bool]:
    file = adapter.parent / "gguf/model.gguf"
    heft(options, "export", "--model", adapter, "--out", file, "--overwrite")
    greedy = [options.llama_completion, "-m", file, "--temp", 0, "-n", MOST_TOKENS, "-c", 256]
    greedy += ["-t", options.threads, "--jinja", "--single-turn", "--no-warmup"]
    return ["[end of text]" in run(*greedy, "-p", text) for text in prompts]


JUDGES = {"heft": stops_in_heft, "peft": stops_in_peft, "llama.cpp": stops_in_llama_cpp}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="(default: %(default)s)")
    add("--chat-template", default="chatml", help="(default: %(default)s)")
    add("--seed", type=int, default=0, help="of the chats and of training")
    add("--threads", type=int, default=2)
    add("--judges", nargs="*", choices=JUDGES, default=list(JUDGES))
    add("--heft", type=Path, default=ROOT / "build/heft", help="the program")
    add("--llama-completion", default="llama-completion", help="llama.cpp's program of that name")
    add("--out", type=Path, help="a folder in which to keep the chats and the results")
    return parser.parse_args()


def measure(options: argparse.Namespace, folder: Path) -> bool:
    chats, prompts = make_chats(options.seed)
    data = folder / "chats.jsonl"
    data.write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    training = ["train", "--model", options.model, "--data", data, "--chat-template", options.chat_template]
    training += ["--seed", options.seed, "--overwrite"]
    tuned = heft(options, *training, "--out", folder / "run")["memory"]["measured"]
    plain = heft(options, *training, "--out", folder / "plain", "--train-tokens", "none")["memory"][
        "measured"
    ]
    print(f"peak memory: {tuned / 2**20:.1f} MiB, {tuned / plain - 1:+.1%} on plain LoRA's", flush=True)
    passed: bool = tuned < 1.05 * plain
    for name in options.judges:
        stops = JUDGES[name](options, folder / "run", prompts)
        print(f"{name}: stops on {sum(stops)} of {len(stops)} prompts", flush=True)
        passed &= all(stops)
    return passed


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        sys.exit(0 if measure(options, folder) else 1)


if __name__ == "__main__":
    main()
