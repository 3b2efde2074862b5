/* `generate --data`: a line of JSON for each record, from a batch whose slots are refilled as they finish. */
#pragma once

#include "tools/train/generate.h"

static inline bool answers_data(const Options *options)
{
    return options->origin.data != UNSET && !options->prompt;
}

/* Reads the records, compiles and loads the run of an open generation, and answers them. */
Status answer_data(Generation *generation);
