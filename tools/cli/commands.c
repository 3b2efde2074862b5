#include "tools/cli/commands.h"

const CommandInfo COMMANDS[] = {
    {"train", "--model MODEL --data FILE --out DIR",
     "fine-tune a model, and show its memory, planned and measured", COMMAND_TRAIN, command_train},
    {"plan", "--model MODEL", "show the memory that training would take, with no weights", COMMAND_PLAN,
     command_plan},
    {"measure", "--model MODEL --methods A,B", "run a few real steps of each method, and compare them",
     COMMAND_MEASURE, .run_trials = command_measure},
    {"eval", "--model MODEL --data FILE", "measure loss, and perplexity or accuracy", COMMAND_EVAL,
     command_eval},
    {"generate", "--model MODEL [--prompt TEXT]", "chat, answer a question, or continue a text",
     COMMAND_GENERATE, command_generate},
    {"predict", "--model MODEL INPUT...",
     "classify image files or folders, texts, or lines of standard input", COMMAND_PREDICT, command_predict},
    {"data", "--model MODEL --data FILE", "show examples as the model gets them, and what it is trained on",
     COMMAND_DATA, command_data},
    {"export", "--model MODEL --format hf|gguf --out PATH",
     "merge an adapter, and write a model for transformers, llama.cpp or Ollama", COMMAND_EXPORT,
     .run_without_model = command_export},
    {"devices", "[--check]", "list the CPU and the GPUs, or test the kernels on one", COMMAND_DEVICES,
     .run_without_model = command_devices},
};

const int COMMAND_COUNT = COUNT_OF(COMMANDS);
