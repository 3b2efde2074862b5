/* No input of a command is lost to what it writes, even under --overwrite. */
#pragma once

#include "models/source/source.h"
#include "tools/train/options/options.h"

/* The names at the top of a folder that a command may replace or remove, each with all that it holds. */
typedef struct {
    const char *folder;
    bool (*takes)(const void *context, const char *name);
    const void *context;
} Clearing;

/* Whether it would take `path`, or what that links to. */
bool clearing_takes(Clearing clearing, const char *path);

/* Fails if it would take a file that an option names. With a `source`, which may be null, that covers the
 * model, the adapter and the files in the data's folders too. A model in the folder itself may replace
 * itself. */
Status inputs_check_spared(const Options *options, const Source *source, Clearing clearing);
