#pragma once

#include "tools/train/stages/task.h"

extern const Task LANGUAGE_TASK, PREFERENCE_TASK, TEXT_CLASSIFIER_TASK, IMAGE_CLASSIFIER_TASK;

/* The task that a model is trained or run for. Preference data gives the options their objective. */
static inline const Task *task_for(const Config *config, const Options *o)
{
    if (!config->causal)
        return config->takes_images ? &IMAGE_CLASSIFIER_TASK : &TEXT_CLASSIFIER_TASK;
    return asks_for_dpo(o) && !o->inference ? &PREFERENCE_TASK : &LANGUAGE_TASK;
}
