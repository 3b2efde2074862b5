/* What lies behind heft.h's one type. A run's stage follows from what it holds:
 *
 *     options -> and a compiled setup -> and a trainer -> only its last values */
#pragma once

#include <fenv.h>
#include <locale.h>

#include "heft.h"
#include "tools/train/trainer.h"

/* The settings of a thread that heft's results depend on. A host program has its own, and gets them back. */
typedef struct {
    locale_t locale;
    fenv_t arithmetic;
    int openmp_threads;
} ThreadState;

struct HeftRun {
    Options options;
    Options planned; /* a copy with --config read, which the setup borrows */
    Setup *setup;
    Trainer *trainer;
    json_t *last_values;
    bool saved; /* or else it ended by a failure */

    Reporter reporter;
    Warnings warnings; /* since the last plan */
    HeftNoteCallback *on_note, *on_warning;
    HeftProgressCallback *on_progress;
    void *note_context, *warning_context, *progress_context;

    bool busy;          /* in a call */
    ThreadState caller; /* during it */
    char *message, *text;
};

/* Every call that can fail goes between these two. The first refuses one from a callback, and then the second
 * must not follow. The second keeps the message of a failure, and returns `status`. */
bool run_enter(HeftRun *run);
HeftStatus run_leave(HeftRun *run, Status status);

/* A new object of all that heft_number() and heft_text() can read, for a run with a setup. */
json_t *run_values(const HeftRun *run);
