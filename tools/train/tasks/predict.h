/* Labels for images or texts that have none. */
#pragma once

#include "tools/train/stages/task.h"

typedef struct {
    char *text, *pair; /* either may be null: a single text has no pair, and `input_ids` have neither */
} InputText;

typedef struct {
    Reader reader; /* first, since its callbacks and keep_text() share one context */
    Examples *examples;
    ARRAY(InputText) texts;
    int64_t failures; /* inputs that were warned of, and got no prediction */
} Predictor;

/* Reads the command line's inputs, or --data, or else with `reads_input` the lines of standard input, into
 * `examples`. Close `predictor`, which starts zeroed, whatever this returns. */
Status predictor_open(Reader reader, bool reads_input, Examples *examples, Predictor *predictor);
void predictor_close(Predictor *predictor);

typedef struct {
    const char *input, *pair; /* an image's name or a text; and the second text, or null */
    const float *logits;      /* [classes], all finite */
} Prediction;

/* Gives `on_prediction` each one, in order, as it comes. */
Status predictor_run(Predictor *predictor, const LoadedRun *loaded,
                     void (*on_prediction)(void *context, const Prediction *prediction), void *context);

typedef struct {
    int32_t number;
    double probability;
} RankedClass;

/* Fills `ranked`, [count], with the likeliest first. */
void rank_classes(const float *logits, int32_t count, RankedClass *ranked);
