/* The options that save memory: what each method makes of them, and which cannot go together. */
#pragma once

#include "engine/base/reporter.h"
#include "engine/device.h"
#include "tools/train/options/options.h"
#include "models/source/source.h"

/* Needs the method and the precision to be resolved. */
Status resolve_savings(Options *options, bool training, const Source *source, const Target *target,
                       const Reporter *reporter);

/* Null where a job's embedding table can be offloaded, or else why it cannot. */
const char *why_embeddings_stay(const Options *options, bool training, const Config *config);

Status resolve_base_bits(Options *options, bool training, const Source *source, const Reporter *reporter);
