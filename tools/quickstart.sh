#!/usr/bin/env bash
# Installs what is missing, builds heft, and teaches a small language model what heft is.
# Arguments go to `heft train`, as in `tools/quickstart.sh --method qlora --epochs 3`.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

CHAT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
BASE_MODEL=distilbert/distilgpt2
PLAIN=(--chat-template plain) # for the models that have no template of their own
DATA=examples/about-heft.jsonl
OUT=out/quickstart
QUESTION="Could you explain what heft is?" # not among the examples
HEFT=$BUILD_DIR/heft
TRAIN_OPTIONS=("$@")

# Shows a command, then runs it.
show() {
    printf '$ %s\n' "$*"
    "$@"
}

# answer MODEL MAX_TOKENS [OPTION...]
answer() {
    "$HEFT" generate --model "$1" --prompt "$QUESTION" --max-tokens "${@:2}"
}

# Generating one token fetches the whole model. Status 1 means that it cannot be had; any other failure,
# such as too little memory or Ctrl-C, ends the script.
fetch() {
    local status=0
    heading "Fetching $1"
    "$HEFT" generate --model "$1" --raw --prompt "$QUESTION" --max-tokens 1 >/dev/null || status=$?
    ((status <= 1)) || exit "$status"
    return "$status"
}

# fine_tune MODEL [OPTION...]
fine_tune() {
    local before after
    before=$(answer "$1" 48 "${@:2}")

    heading "What it will learn from"
    show "$HEFT" data --model "$@" --data "$DATA" --show 1

    heading "Fine-tuning it with LoRA"
    show "$HEFT" train --model "$@" --data "$DATA" --out "$OUT" --overwrite --epochs 6 --lr 1e-3 \
        "${TRAIN_OPTIONS[@]}"
    after=$(answer "$OUT" 48)

    heading "$QUESTION"
    printf 'Before: %s\n\nAfter: %s\n' "$before" "$after"
}

train_from_scratch() {
    heading "No model could be fetched (is there no network?), so a tiny one is trained from scratch"
    show "$HEFT" train --model tiny --from-scratch "${PLAIN[@]}" --data "$DATA" --out "$OUT" --overwrite \
        --seq-len 256 --epochs 40 "${TRAIN_OPTIONS[@]}"
    local after
    after=$(answer "$OUT" 200)

    heading "$QUESTION"
    printf 'After: %s\n' "$after"
}

install_build_packages
build all -DHEFT_TESTS=OFF
if fetch "$CHAT_MODEL"; then
    fine_tune "$CHAT_MODEL"
elif fetch "$BASE_MODEL"; then
    fine_tune "$BASE_MODEL" "${PLAIN[@]}"
else
    train_from_scratch
fi

heading "The result is in $PWD/$OUT. From $PWD, to chat with it:"
printf '%s\n' "$HEFT generate --model $OUT"
heading "To take it to llama.cpp or Ollama:"
printf '%s\n' "$HEFT export --model $OUT --format gguf --out $OUT-gguf"
