/* The options. One table (option_table.c) drives parsing, --help, --config and the resolved JSON. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "data/dataset/path_list.h"
#include "data/json.h"
#include "engine/ranks.h"

typedef enum {
    COMMAND_TRAIN = 1,
    COMMAND_PLAN = 2,
    COMMAND_EVAL = 4,
    COMMAND_GENERATE = 8,
    COMMAND_DEVICES = 16,
    COMMAND_MEASURE = 32,
    COMMAND_PREDICT = 64,
    COMMAND_DATA = 128,
    COMMAND_EXPORT = 256
} Command;

/* In the order of their choices in the table. */
typedef enum { METHOD_FP32, METHOD_MIXED, METHOD_ADAM8, METHOD_LORA, METHOD_QLORA } Method;
typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_ADAMW8, OPTIMIZER_SGD } OptimizerChoice;
typedef enum { GRADIENTS_SAME, GRADIENTS_FP32 } GradientPrecision;
typedef enum { MASTER_ON, MASTER_OFF } MasterWeights;
typedef enum { ROUNDING_STOCHASTIC, ROUNDING_NEAREST } Rounding;
typedef enum { BASE_16_BITS, BASE_8_BITS, BASE_4_BITS } BaseBits;
typedef enum { OFFLOAD_OPTIMIZER = 1, OFFLOAD_ACTIVATIONS = 2, OFFLOAD_EMBEDDINGS = 4 } Offload;
typedef enum { PRECISION_BF16, PRECISION_FP16, PRECISION_FP32, PRECISION_FP8 } Precision;
typedef enum { ROWS_RANDOM, ROWS_EVEN } HeldOutRows;
typedef enum { EXPORT_HF, EXPORT_GGUF } ExportFormat;
typedef enum { EXPORT_F16, EXPORT_BF16, EXPORT_Q8_0, EXPORT_F32 } ExportDtype;
typedef enum {
    DEVICE_AUTO,
    DEVICE_CPU,
    DEVICE_ANY_CARD,
    DEVICE_NUMBERED_CARD /* in `number` */
} DeviceChoice;

#define MOST_BATCH (1 << 20) /* of --batch-size, and of --grad-accum */
#define MOST_RANKS 4096
#define MOST_BATCH_TOKENS (1 << 26)

/* Where an option's value came from. */
typedef enum { UNSET, DEFAULTED, CONFIGURED /* in a --config file */, GIVEN } Origin;

typedef struct {
    Origin origin;
    char *text;      /* also the name of a choice */
    int64_t integer; /* also a switch, a size in bytes, the index of a choice, and a bit for each of a set */
    double number, second_number;
    PathList paths; /* of --data and --eval-data, whose `text` is no path where there are several */
} Option;

typedef struct {
    Option model, revision, adapter, from_scratch, data, out;
    Option method, precision, grad_precision, master_weights, rounding, base_bits;
    Option optimizer, lr, betas, eps, momentum, weight_decay, clip, schedule, warmup_steps;
    Option batch_size, grad_accum, seq_len, text_window, pack, epochs, steps, seed, shuffle, dropout;
    Option num_labels, head_lr, freeze_backbone, label_smoothing, augment, flip, image_size;
    Option text_column, label_column, separator, header, encoding, pair;
    Option lora_rank, lora_alpha, lora_dropout, lora_targets, train_tokens;
    Option grad_checkpoint, step_in_backward, offload, fit;
    Option card, inference, methods, tokens, examples, price, sweep, slope;
    Option memory, device, threads, gpus, zero, check, quick, cublas;
    Option eval_data, eval_split, eval_rows, eval_every, save_every, save_minutes, keep_checkpoints, resume,
        resume_from, overwrite, profile, config, json;
    Option chat_template, chat_date, show, format, dtype, shard_size;
    Option prompt, system, raw, max_tokens, context, temperature, top_p, top_k;

    char *const *words;  /* borrowed: the command line after the command, ending with null; or null */
    char *const *inputs; /* borrowed: the words of `predict` that are no options */
    int input_count;
    Ranks ranks; /* of this process; in a plan, the first of --gpus */
} Options;

typedef enum {
    TYPE_SWITCH,
    TYPE_INTEGER,
    TYPE_NUMBER,
    TYPE_PAIR,
    TYPE_BYTES,
    TYPE_CHOICE,
    TYPE_SET, /* some of the choices, between commas; or "none" */
    TYPE_DEVICE,
    TYPE_TEXT
} OptionType;

typedef struct {
    const char *name; /* null in a row that starts a group, whose title is `help` */
    size_t offset;
    OptionType type;
    unsigned commands;
    const char *value; /* for --help; a choice's values between bars, and a set's between commas */
    const char *fallback;
    double least, most;
    const char *help;
} OptionInfo;

extern const OptionInfo OPTION_TABLE[];
extern const int OPTION_TABLE_ROWS;

/* The rows that are options, and not the titles of groups. */
#define EACH_OPTION(info)                                                                                    \
    for (const OptionInfo *(info) = OPTION_TABLE; (info) < OPTION_TABLE + OPTION_TABLE_ROWS; (info)++)       \
        if ((info)->name)

static inline bool options_adapt(const Options *options)
{
    return options->method.integer == METHOD_LORA || options->method.integer == METHOD_QLORA;
}

static inline int base_bits(const Options *options)
{
    return 16 >> options->base_bits.integer;
}

/* Whether a command builds a training step. */
static inline bool options_train(const Options *options, Command command)
{
    return command & (COMMAND_TRAIN | COMMAND_PLAN | COMMAND_MEASURE) && !options->inference.integer;
}

/* A plan stands for the first of --gpus ranks, none of which need exist. */
static inline void options_imagine_ranks(Options *options)
{
    if (options->gpus.origin != UNSET)
        options->ranks = (Ranks){0, (int)options->gpus.integer};
}

/* Every option at its fixed default. Those whose default depends on the model stay unset. */
Options options_create(void);
Options options_copy(const Options *options);
void options_free(Options *options);

/* The option called `name`, without dashes. It fails, with a suggestion, if `command` has none. */
Status option_find(const char *name, Command command, const OptionInfo **found);

const OptionInfo *option_named(const char *name); /* of any command; or null */

Option *option_at(const Options *options, const OptionInfo *info);

/* A switch takes "true" or "false". The second is for a value from the command line. */
Status options_assign(Options *options, const OptionInfo *info, const char *text, Origin origin);
Status options_set(Options *options, const OptionInfo *info, const char *value);

/* Whether the option takes several paths. options_set() gives it its first, and this one each further one. */
bool option_takes_paths(const OptionInfo *info);
Status options_add_path(Options *options, const OptionInfo *info, const char *path);

/* What a method decides, unless it is told otherwise. */
bool is_part_of_method(const Options *o, const Option *option);

/* Sets what one entry of --methods says: a method, then options of `train` after plus signs, as in
 * "adam8+step-in-backward+offload=optimizer:activations". It wins over what `options` had. */
Status options_set_method(Options *options, const char *entry);

/* Takes from a --config file what has not been given, and passes over other commands' options. */
Status options_read_config(Options *options, const char *path, Command command);
Status options_take_config(Options *options, json_t *object, Command command); /* from its contents */

/* A new object of the command's options by name, with null for the unset: a valid --config. */
json_t *options_json(const Options *options, Command command);

/* Give an unset option the value that follows from the others. */
void option_default_integer(Option *option, int64_t value);
void option_default_number(Option *option, double value);
void option_default_text(Options *options, Option *option, const char *value); /* or choice */

/* The same, whatever the option held. */
void option_replace_integer(Option *option, int64_t value);
void option_replace_text(Options *options, Option *option, const char *value);
void option_unset(Option *option);
