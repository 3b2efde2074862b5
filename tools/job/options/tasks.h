/* Which commands and options suit a language model, a classifier of texts and one of images. */
#pragma once

#include "models/config.h"
#include "tools/train/options/options.h"

/* Refuses the command, or an option that asks for what the model's task lacks. Those of another task that ask
 * for nothing are unset. `name` is the model's. */
Status task_check(Options *options, Command command, const char *name, const Config *config);

/* The most tokens that the model makes of an example, whether or not the options are resolved. */
int32_t example_tokens(const Options *options, const Config *config);

/* The largest --batch-size whose tokens or pixels the kernels can number. */
int64_t most_batch_size(const Options *options, const Config *config);

/* Whether a micro-batch's images are normalised together, so that another split of a step is another run. */
bool trains_batch_norm(const Options *options, const Config *config);
