/* Where an export goes. It is written in a hidden folder there, and moves up only when it is whole. The calls
 * are in the order in which an export makes them. */
#pragma once

#include "tools/train/options/options.h"
#include "models/source/source.h"

typedef struct {
    Path folder;
    Path file;  /* the GGUF file's name; empty where the result is the folder */
    Path title; /* what to call the model */
    bool overwrite, drafting, made_folder;
    int lock;
} Destination;

bool names_gguf_file(const char *out);

/* Refuses a folder that cannot be written. */
Status destination_choose(const char *out, bool as_gguf, bool overwrite, Destination *destination);

/* Refuses to replace the model's own files, or an earlier result unless that was asked for. */
Status destination_check(const Destination *destination, const Source *source);

/* The same for the files that the options name, and for weights that a link brings from there. */
Status destination_spare_inputs(const Destination *destination, const Options *options);
Status destination_spare_weights(const Destination *destination, const WeightFiles *files);

/* Takes the folder and makes an empty draft, if the disk has room for `bytes` and the small files. */
Status destination_begin(Destination *destination, int64_t bytes);
Path destination_draft(const Destination *destination, const char *name);

/* Puts the draft's files in place of any earlier result. */
Status destination_finish(Destination *destination, const Source *source);

/* Removes what an export that failed has left. */
void destination_close(Destination *destination);
