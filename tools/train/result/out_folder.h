/* The folder that a result goes into. `train` and `export` both write a draft in a hidden folder there, and
 * publish it only when it is whole. Nothing is deleted before that, and only what heft wrote. */
#pragma once

#include "tools/train/result/owned.h"

#define RUN_DRAFT ".unfinished"
#define RUN_MOVING ".moving" /* a run's whole draft, once its files have begun to move up */

/* After checkpoint-STEP, in the name of one that was set aside. */
#define DAMAGED_ENDING ".damaged"
#define REPLACED_ENDING ".replaced"

typedef struct {
    Path path;
    Path file;        /* the name of a result that is one file, as in GGUF; else empty */
    bool of_run;      /* the result has a summary and a log; else it is an export */
    bool holds_input; /* a run trains the model or the adapter that lies here, and so replaces it */
    const Reporter *reporter;
    int lock; /* a descriptor of the folder, once it is taken */
} OutFolder;

Path out_path(const OutFolder *out, const char *name);
Path out_draft_folder(const OutFolder *out);
Path out_draft(const OutFolder *out, const char *name); /* a path in it */

/* Whether a file of this name would be part of the result. */
bool out_has_result_name(const OutFolder *out, const char *name);

/* Fails if it holds a result that may not be replaced, or a user's file that is in the way of any. */
Status out_check(const OutFolder *out, bool may_replace);

/* Takes the folder for this process alone, if it exists. A run's whole draft that a kill left on its way up
 * is then published. */
Status out_lock(OutFolder *out);
void out_unlock(OutFolder *out);

/* Fails if a file of the draft would replace a user's. It warns of those that will lie beside the result. */
Status out_check_draft(const OutFolder *out);

/* Puts the draft in place of any earlier result. A run's draft is whole once it has a summary. */
Status out_publish(const OutFolder *out);

/* The path of the summary that a run's folder will have once it is locked. There may be no such file. */
Path out_coming_summary(const char *folder);

/* Fails if the locked folder or its draft has been moved or deleted. */
Status out_check_place(const OutFolder *out);

/* Where that folder is now. If it was deleted, that is its old path while nothing else is there; or empty. */
Path out_place_now(const OutFolder *out);

/* Fails unless the folder can be written, or made. */
Status folder_check_writable(const char *folder);

/* A link to what is open, whatever has become of its name. */
Path descriptor_path(int descriptor);
bool descriptor_is_of(int descriptor, const char *path);
