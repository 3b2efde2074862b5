#pragma once

#include "tools/train/stages/task.h"

/* The task that a model is trained or run for. */
const Task *task_for(const Config *config);
