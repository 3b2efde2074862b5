#pragma once

#include "tools/train/stages/task.h"

extern const Task LANGUAGE_TASK, TEXT_CLASSIFIER_TASK, IMAGE_CLASSIFIER_TASK;

/* The task that a model is trained or run for. */
static inline const Task *task_for(const Config *config)
{
    return config->causal         ? &LANGUAGE_TASK
           : config->takes_images ? &IMAGE_CLASSIFIER_TASK
                                  : &TEXT_CLASSIFIER_TASK;
}
