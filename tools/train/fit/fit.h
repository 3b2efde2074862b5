/* The search for the fastest way in which a run fits, behind --fit, advice and the comparison of GPUs. */
#pragma once

#include "tools/train/fit/estimate.h"

/* What the search may change. None of it changes the method or the examples in a step. */
typedef struct {
    int64_t batch_size;
    bool checkpoint;
    unsigned offload; /* of Offload */
    Zero zero;
} Choice;

/* What is kept of one real plan. */
typedef struct {
    Choice choice;
    int64_t predicted; /* INT64_MAX if the options were refused */
    int64_t arena, host;
    int64_t fixed; /* the part of `predicted` that no batch changes */
    StepCost cost;
    RunCost run;   /* empty until fitter_run_cost() */
    json_t *sizes; /* from compiled_sizes() */
} Candidate;

static inline bool candidate_fits(const Candidate *candidate, Budget budget)
{
    return candidate->predicted <= budget.bytes && candidate->host <= budget.host_bytes;
}

/* It remembers its plans, so that one serves every GPU with the same target. */
typedef struct {
    Settings settings; /* resolved */
    bool overrules;    /* it may turn on what the user has turned off, as advice does */
    ARRAY(Candidate *) candidates;
} Fitter;

void fitter_free(Fitter *fitter);

const Candidate *fitter_as_given(Fitter *fitter);
bool fitter_fits_as_given(Fitter *fitter, Budget budget);

/* With everything on that may be, the smallest micro-batch, and the ZeRO stage that takes least. */
const Candidate *fitter_leanest(Fitter *fitter);

/* The fastest that fits on `gpu`, which is null for the CPU; or the leanest if none does. */
const Candidate *fitter_choose(Fitter *fitter, Budget budget, const GpuSpec *gpu);

/* Of one of its candidates. It walks the data, so no search does this for them all. */
const RunCost *fitter_run_cost(Fitter *fitter, Choice choice);

/* The fitter's settings with a choice made. Their `asked` options stay as they were. */
Status fitter_settings(const Fitter *fitter, Choice choice, Settings *settings);

/* The words that make a choice on the command line, such as "--grad-checkpoint"; empty if none are needed. */
Path fitter_flags(const Fitter *fitter, Choice choice);
