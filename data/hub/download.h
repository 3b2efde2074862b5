/* One file's bytes from the Hub to the disk, across broken connections and interrupted runs. */
#pragma once

#include "data/hub/remote.h"

/* Makes `blob` hold the commit's file `name`, of `size` bytes (-1 if unknown), unless it does already. The
 * bytes gather in BLOB.incomplete, which a failure leaves for the next call, and are checked against the
 * hash that is the blob's name. Hold the blob's lock. */
Status download_blob(const Remote *remote, const Commit *commit, const char *name, int64_t size,
                     const char *blob);
