/* A back end that needs libraries which a machine may lack is a plug-in: a shared library with one entry,
 * which returns a table that starts with its version. */
#pragma once

#include "engine/base/status.h"

typedef struct {
    const char *name; /* "CUDA" */
    const char *file, *entry;
    int version;
    int scope;          /* RTLD_LOCAL or RTLD_GLOBAL */
    const char *remedy; /* follows the message that there is no such file */
} PluginKind;

/* Opens the file at `named`, or if that is null, the one that was built or installed with this program or
 * library, wherever they have been moved. It stays open until the program ends. */
Status plugin_open(const PluginKind *kind, const char *named, const void **table);
