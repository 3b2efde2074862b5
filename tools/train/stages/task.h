/* A task: what a model is trained to do. The stages know tasks only through this table, and tasks/ has a file
 * for each. A function marked optional may be null. */
#pragma once

#include "tools/train/stages/evaluate.h"
#include "tools/train/stages/feed.h"

struct Task {
    const char *name;        /* a summary's "task" */
    const char *description; /* follows a model's name, as in "classifies texts" */
    const char *hub_tag;     /* a model card's "pipeline_tag" */
    unsigned features;       /* of Feature: an option that needs another is refused */
    Method usual_method;

    /* What the speed of input tokens and of targets are called, as in "tokens"; null for one not shown. */
    const char *token_unit, *target_unit;

    bool (*has_held_out)(const Paths *data);
    /* Examples to evaluate on must be of the `known` classes. Those to train on may bring their own. */
    Status (*read)(Reader *reader, const Paths *paths, FilePurpose purpose, const Classes *known,
                   Examples *examples);
    Status (*synthesise)(const Settings *settings, int64_t count, Examples *examples);

    /* The last step of every settings_resolve(): the task's own defaults and refusals. */
    Status (*resolve)(Settings *settings);
    /* Once the data is read: adapts `source` and `asked` to it, such as a new head for its classes. */
    Status (*follow_data)(Settings *settings, const Data *data, TextTools *text);
    /* Optional, after that: gives `asked` the defaults that depend on the data's size or the budget. */
    Status (*choose_defaults)(Settings *settings, const Machine *machine);

    /* Once the base's weights can be read. It sets `changed` if it has changed what `revised` trains. */
    Status (*follow_weights)(const CompiledRun *compiled, const Data *data, const WeightFiles *base,
                             TextTools *text, Settings *revised, bool *changed);

    void (*add_loss)(Builder *b, Tensor features);
    int64_t (*host_bytes)(const Settings *settings); /* taken outside the plan */
    /* Optional: corrects a batch's size as the dataset counts it, where an image is one token. */
    void (*size_batch)(const Settings *settings, BatchSize *capacity);
    void (*describe)(const Settings *settings, json_t *summary); /* optional: adds its keys */

    /* These three are optional. `feed` takes the place of feed_tokens(), and may overwrite `batch`. */
    Status (*open)(const LoadedRun *loaded, void **state);
    void (*close)(void *state);
    Status (*feed)(const LoadedRun *loaded, BatchPlace place, Batch *batch, Run *run);

    /* Optional: a new object of what a step logs beside its loss, from the loss op's totals. */
    json_t *(*step_scores)(const double *totals, int64_t examples);

    Status (*evaluate)(const LoadedRun *loaded, const Examples *examples, StopQuery stop,
                       Evaluation *evaluation);

    /* Optional: warns, on rank 0, if a run has ended near chance. `held_out` may be null. */
    Status (*check_learning)(const LoadedRun *loaded, double recent_loss, const Evaluation *held_out);
};
