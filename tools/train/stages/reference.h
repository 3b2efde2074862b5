/* DPO's reference: the log-probability of each answer under the model that a run starts from. They are found
 * before the first step and kept with the examples, so no second model is held. For data that has no pairs,
 * these calls do nothing. */
#pragma once

#include "tools/train/stages/step.h"

#define REFERENCE_FILE "reference.safetensors"

typedef struct {
    void (*call)(void *context, int64_t done_pairs, int64_t total_pairs); /* may be null */
    void *context;
} ReferenceProgress;

/* Finds those that are not known yet, with the weights as they are: of the held-out pairs, and of the pairs
 * that the timetable's steps take; or with a null timetable, of all the data. The ranks share the work, and
 * each gets every result. */
Status reference_compute(const LoadedRun *loaded, const Timetable *timetable, ReferenceProgress progress);

/* The same for all of `data`, by another model, which is loaded only for this. `model` is as --model
 * takes it, or null for the settings' own without its adapter. */
Status reference_compute_by(const char *model, const Settings *settings, const Machine *machine,
                            const Data *data, ReferenceProgress progress);

/* REFERENCE_FILE, in a checkpoint's folder. */
Status reference_save(const Data *data, const char *folder);
Status reference_restore(const Data *data, const char *folder);
