/* How an image model's pictures are prepared. */
#pragma once

#include "models/source/source.h"

/* Takes the adapter's settings, or else the base model's. */
Status source_read_preprocess(Source *source);

/* For trained weights that came with none: takes the usual ones of the family, with a warning. */
void source_assume_preprocess(Source *source, const Reporter *reporter);
