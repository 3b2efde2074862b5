/* What `heft plan --card` does with presets, which have no files. */
#pragma once

#include "tools/train/setup.h"

/* With no --model: the largest language presets that fit one GPU, by method. */
Status list_presets(const Options *options, Goal goal, Setup **setup);
