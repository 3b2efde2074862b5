/* How heft tells the files that it wrote in --out from a user's own of the same names. */
#pragma once

#include "data/files.h"
#include "data/json.h"

/* A new object for a summary's "files": the "bytes" of each file in a draft, and the "crc32" of all but the
 * weights. It leaves out those that heft knows by their contents. */
json_t *owned_list(const char *draft);

/* An export has no summary, so this adds that list to the model card in its draft, as a comment. */
Status owned_list_in_card(const char *draft, const char *card);

/* Whether heft wrote the file `name` in `folder`. `summary` is the path of the summary that came with the
 * result there, if there is one. */
bool owned_file(const char *folder, const char *summary, const char *name);

/* The failure for a user's file that is in the way. */
Status owned_refuse(const char *path);

/* For the report and the trace: `usual`, unless a user's file has that name; then it gets a prefix. */
Path owned_name(const char *folder, const char *usual);
