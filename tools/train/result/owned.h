/* The names of a result's files, and how heft tells those that it wrote from a user's own. */
#pragma once

#include "data/json.h"
#include "data/span.h"
#include "models/source/place.h"

#define SUMMARY_FILE "summary.json"
#define TRACE_FILE "profile-trace.json"
#define CARD_FILE "README.md"

/* What a result is made of, and what would be taken for part of one if it stayed beside it. */
bool is_result_file(const char *name);
bool is_weights_file(const char *name); /* those of them that decide which weights are loaded */

/* A new object for a summary's "files": the "bytes" of each file in a draft, and the "crc32" of all but the
 * weights. It leaves out those that heft knows by their contents. */
json_t *owned_list(const char *draft);

/* An export has no summary, so this adds that list to the model card in its draft, as a comment. */
Status owned_list_in_card(const char *draft, const char *card);

/* Whether heft wrote the file `name` in `folder`. `summary` is the path of the summary that came with the
 * result there, if there is one. */
bool owned_file(const char *folder, const char *summary, const char *name);

/* Writes `text` with a last line, between `opening` and `closing`, that holds a checksum of it and of its
 * `subject`: the name of the file that it describes, or "" for its whole folder. */
Status checksummed_write(const char *path, SpanBuffer *text, const char *subject, const char *opening,
                         const char *closing);

/* These give `usual`, unless a file that must stay has that name in `folder`; then the name gets a prefix. */
Path owned_name(const char *folder, const char *usual); /* for the report and the trace */
Path checksummed_name(const char *folder, const char *usual, const char *subject);
Path unused_name(const char *folder, const char *usual, const char *prefix); /* every file must stay */
