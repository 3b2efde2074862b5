/* What the two classification tasks share. Most are entries of their Task tables. */
#pragma once

#include "tools/train/stages/task.h"

static inline Labelling classifier_labelling(FilePurpose purpose, const Classes *known)
{
    return (Labelling){purpose == FILES_TO_TRAIN ? LABELS_FOR_TRAINING : LABELS_AMONG_KNOWN, known};
}

/* classifier.c */
Status classifier_resolve(Settings *settings);
Status classifier_follow_data(Settings *settings, const Data *data, TextTools *text);
Status classifier_follow_weights(const CompiledRun *compiled, const Data *data, const WeightFiles *base,
                                 TextTools *text, Settings *revised, bool *changed);
int64_t classifier_host_bytes(const Settings *settings);
void classifier_size_batch(const Settings *settings, BatchSize *capacity);

/* The learning rates, batch size, epochs and warm-up, where the user has left them out. With --lr it chooses
 * none, since they were chosen to go with the default rates. */
Status classifier_choose_defaults(Settings *settings, const Machine *machine);

/* classifier_scores.c */
Status classifier_evaluate(const LoadedRun *loaded, const Examples *examples, StopQuery stop,
                           Evaluation *evaluation);
Status classifier_check_learning(const LoadedRun *loaded, double recent_loss, const Evaluation *held_out);

/* Reads the logits of the batch that has just run into `logits`, [result->targets, classes]. */
Status classifier_read_logits(const LoadedRun *loaded, const BatchResult *result, float *logits);

/* image_classifier.c, for `predict`. */

/* The images that the command line or --data names, with no labels. */
Status images_read_unlabelled(Reader *reader, Examples *examples);

/* Whether that image of the last batch could not be decoded, and went as plain grey. */
bool image_was_undecoded(const LoadedRun *loaded, int32_t index);
