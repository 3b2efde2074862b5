#include "tools/job/options/tasks.h"

#include "engine/base/util.h"

#define USUAL_SEQ_LEN 1024

enum {
    LANGUAGE = 1 << TASK_LANGUAGE,
    TEXTS = 1 << TASK_TEXT_CLASSES,
    IMAGES = 1 << TASK_IMAGE_CLASSES,
};

static const char *const TASK_NAMES[] = {
    [TASK_LANGUAGE] = "is a language model",
    [TASK_TEXT_CLASSES] = "classifies texts",
    [TASK_IMAGE_CLASSES] = "classifies images",
};

typedef struct {
    const char *name;
    unsigned tasks;
    const char *purpose, *remedy;
} Limit;

static const Limit LIMITS[] = {
    {"seq-len", LANGUAGE | TEXTS, "counts the tokens of a text", "use --image-size, or leave it out"},
    {"text-window", LANGUAGE, "cuts a plain text into examples"},
    {"pack", LANGUAGE, "joins a language model's examples", "leave it out: no batch has padding anyway"},
    {"chat-template", LANGUAGE, "is for conversations"},
    {"chat-date", LANGUAGE, "is for conversations"},
    {"inference", LANGUAGE, "plans the KV cache of generation",
     "leave it out, or plan the nearest thing with --freeze-backbone"},
    {"tokens", LANGUAGE | TEXTS, "counts text", "give --examples, the images times the epochs"},
    {"num-labels", TEXTS | IMAGES, "counts a classifier's classes"},
    {"head-lr", TEXTS | IMAGES, "is the rate of a classifier's head", "use --lr"},
    {"freeze-backbone", TEXTS | IMAGES, "trains only a classifier's head", "use --method lora"},
    {"label-smoothing", TEXTS | IMAGES, "softens a classifier's labels"},
    {"image-size", IMAGES, "is for images", "use --seq-len, or leave it out"},
    {"augment", IMAGES},
    {"flip", IMAGES, "mirrors images"},
    {"train-tokens", LANGUAGE, "trains rows of a language model's embeddings"},
    {"text-column", LANGUAGE | TEXTS, "is for tables of text"},
    {"label-column", TEXTS | IMAGES, "is for a classifier's labels"},
    {"separator", LANGUAGE | TEXTS, "is for tables of text"},
    {"header", LANGUAGE | TEXTS, "is for tables of text"},
    {"pair", TEXTS, "is for pairs of texts"},
};

static Status check_limit(Options *options, const Limit *limit, const char *name, Task task)
{
    const OptionInfo *info = option_named(limit->name);
    Option *option = option_at(options, info);
    bool asks = option->integer || option->number != 0 || (info->type == TYPE_TEXT && option->text);
    if (asks && limit->purpose)
        return FAIL_USAGE("--%s %s, and %s %s; %s", limit->name, limit->purpose, name, TASK_NAMES[task],
                          limit->remedy ? limit->remedy : "leave it out");
    option_unset(option);
    return STATUS_OK;
}

Status task_check(Options *options, Command command, const char *name, const Config *config)
{
    Task task = config_task(config);
    if (command == COMMAND_GENERATE && task != TASK_LANGUAGE)
        return FAIL_USAGE("%s %s, and cannot generate text; use heft predict", name, TASK_NAMES[task]);
    if (command == COMMAND_PREDICT && task == TASK_LANGUAGE)
        return FAIL_USAGE("%s %s, which has no classes to predict; use heft generate", name,
                          TASK_NAMES[task]);
    for (int i = 0; i < COUNT_OF(LIMITS); i++)
        if (!(LIMITS[i].tasks & 1u << task))
            TRY(check_limit(options, &LIMITS[i], name, task));
    return STATUS_OK;
}

int32_t example_tokens(const Options *o, const Config *config)
{
    if (config_task(config) == TASK_IMAGE_CLASSES)
        return config->image.tokens;
    return o->origin.seq_len != UNSET ? (int32_t)o->seq_len
                                      : MIN(USUAL_SEQ_LEN, config->max_positions);
}

int64_t most_batch_size(const Options *o, const Config *config)
{
    int64_t pixels = MAX((int64_t)config->image.height * config->image.width, 1);
    return MIN(MAX_BATCH, MIN(MAX_BATCH_TOKENS / example_tokens(o, config), INT32_MAX / pixels));
}

bool trains_batch_norm(const Options *o, const Config *config)
{
    return config->batch_norm && !options_adapt(o) && !o->freeze_backbone;
}
