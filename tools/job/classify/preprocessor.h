/* How an image model's pictures are prepared. */
#pragma once

#include "tools/job/source.h"

/* Takes the adapter's settings, or else the base model's. */
Status source_read_preprocess(Source *source);
