/* The ways in which a run may be arranged without changing what it learns, and their plans. search.h chooses
 * among them. */
#pragma once

#include "tools/train/fit/estimate.h"

typedef struct {
    int64_t batch_size;
    int64_t recomputed; /* blocks */
    unsigned offload;   /* of Offload */
    int64_t offloaded;  /* blocks; 0 with none of BLOCK_OFFLOADS */
    bool on_disk;       /* it keeps --offload-dir */
    Zero zero;
} Choice;

/* What is kept of one real plan. */
typedef struct {
    Choice choice;
    int64_t predicted; /* INT64_MAX if the options were refused */
    int64_t arena, host, disk;
    StepCost cost;
    RunCost run;   /* empty until fitter_run_cost() */
    json_t *sizes; /* from compiled_sizes() */
} Candidate;

static inline bool candidate_fits(const Candidate *c, Budget budget)
{
    return c->predicted <= budget.bytes && c->host <= budget.host_bytes && c->disk <= budget.disk_bytes;
}

/* It remembers its plans, so that one serves every GPU with the same target. */
typedef struct {
    Settings settings;  /* resolved */
    bool overrules;     /* it may turn on what the user has turned off, as advice does */
    bool keeps_weights; /* it streams none unasked */
    bool keeps_offload; /* it offloads nothing unasked */
    ARRAY(Candidate *) candidates;
} Fitter;

void fitter_free(Fitter *fitter);

const Candidate *fitter_plan(Fitter *fitter, Choice choice);
const Candidate *fitter_as_given(Fitter *fitter);

/* A search stays between these two. The first is the options as given, but in RAM if the disk is optional.
 * The second has the smallest micro-batch and everything on that may be, at the given ZeRO stage. */
Choice fitter_plainest(const Fitter *fitter);
Choice fitter_utmost(const Fitter *fitter, bool on_disk);

bool fitter_may_take_stage(const Fitter *fitter, Zero zero);
int64_t fitter_step_examples(const Fitter *fitter);

/* Of one of its candidates. It walks the data, so no search does this for them all. */
const RunCost *fitter_run_cost(Fitter *fitter, Choice choice);

/* The fitter's settings with a choice made. Their `asked` options stay as they were. */
Status fitter_settings(const Fitter *fitter, Choice choice, Settings *settings);

/* The words that make a choice on the command line, such as "--grad-checkpoint"; empty if none are needed. */
Path fitter_flags(const Fitter *fitter, Choice choice);
