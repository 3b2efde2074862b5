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

    /* Data. Examples to be judged on must be of the `known` classes; those to train on may bring their own.
     */
    bool (*has_held_out)(const Paths *data);
    Status (*read)(Reader *reader, const Paths *paths, FilePurpose purpose, const Classes *known,
                   Examples *examples);
    Status (*make_up)(const Settings *settings, int64_t count, Examples *examples);

    /* Settings, in the order of the calls. The first ends every settings_resolve(). The
     * others change the source and the asked options, which are then resolved again; the third is optional.
     */
    Status (*resolve)(Settings *settings);
    Status (*follow_data)(Settings *settings, const Data *data, TextTools *text);
    Status (*choose_defaults)(Settings *settings, const Machine *machine);

    /* Once the base's weights can be read. It sets `changed` if it has changed what `revised` trains. */
    Status (*follow_weights)(const CompiledRun *compiled, const Data *data, const WeightFiles *base,
                             TextTools *text, Settings *revised, bool *changed);

    /* Compiling. The last two are optional. */
    void (*add_loss)(Builder *b, Tensor features);
    int64_t (*host_bytes)(const Settings *settings);                   /* that it takes outside the plan */
    void (*size_batch)(const Settings *settings, BatchSize *capacity); /* from the dataset's own terms */
    void (*describe)(const Settings *settings, json_t *summary);

    /* Running. The first three are optional. `feed` takes the place of feed_tokens(), and may reuse `batch`.
     */
    Status (*open)(const LoadedRun *loaded, void **state);
    void (*close)(void *state);
    Status (*feed)(const LoadedRun *loaded, BatchPlace place, Batch *batch, Run *run);
    Status (*evaluate)(const LoadedRun *loaded, const Examples *examples, StopQuery stop,
                       Evaluation *evaluation);

    /* Optional: warns, on rank 0, if a run has ended near chance. `held_out` may be null. */
    Status (*judge)(const LoadedRun *loaded, double recent_loss, const Evaluation *held_out);
};
