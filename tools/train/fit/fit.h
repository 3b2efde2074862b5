/* The search for the fastest way in which a run fits, behind --fit, the table of cards and advice. */
#pragma once

#include "optim/state.h"
#include "tools/job/fitting/estimate.h"

/* What the search may change. None of it changes the method or the examples in a step. */
typedef struct {
    int64_t batch_size;
    bool checkpoint;
    int64_t offload; /* of Offload */
    int64_t zero;
} Choice;

/* Where a run is to fit. */
typedef struct {
    int64_t budget;
    int64_t host_budget; /* for what is offloaded; INT64_MAX where that needs none of its own */
    Rates rates;
} Room;

/* What is kept of one real plan. */
typedef struct {
    Choice choice;
    int64_t predicted; /* INT64_MAX if the options were refused */
    int64_t arena, host;
    int64_t fixed; /* the part of `predicted` that no batch changes */
    Work work;
    json_t *sizes; /* from blueprint_sizes() */
} Candidate;

static inline bool candidate_fits(const Candidate *candidate, const Room *room)
{
    return candidate->predicted <= room->budget && candidate->host <= room->host_budget;
}

/* It remembers its plans, so that one serves every room with the same target. */
typedef struct {
    Options options; /* resolved */
    Command command;
    Workload workload;
    const Source *source;
    Target target;
    bool overrules; /* it may turn on what the user has turned off, as advice does */
    ARRAY(Candidate *) candidates;
} Fitter;

void fitter_free(Fitter *fitter); /* with its options and its candidates */

const Candidate *fitter_as_given(Fitter *fitter);
bool fitter_fits_as_given(Fitter *fitter, const Room *room);

/* With everything on that may be, the smallest micro-batch, and the ZeRO stage that takes least. */
const Candidate *fitter_leanest(Fitter *fitter);

/* The fastest that fits, or the leanest if none does. */
const Candidate *fitter_choose(Fitter *fitter, const Room *room);

/* A copy of the fitter's options, with a choice made. */
Options fitter_options(const Fitter *fitter, Choice choice);

/* The words that make a choice on the command line, such as "--grad-checkpoint"; empty if none are needed. */
Path fitter_flags(const Fitter *fitter, Choice choice);
