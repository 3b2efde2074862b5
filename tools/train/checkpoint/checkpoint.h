/* One checkpoint's folder, as docs/dev/formats.md defines it. */
#pragma once

#include "tools/train/result/output.h"
#include "tools/train/stages/history.h"
#include "tools/train/stages/learning.h"

#define CHECKPOINT_VERSION 2
#define CHECKSUMS_FILE "checksums.json"
#define STATE_FILE "state.safetensors"
#define BEST_FILE "best.safetensors"

/* How far a run has come: with the tensors that evolve, all that it needs to go on. */
typedef struct {
    int64_t step, updates;
    int64_t examples; /* taken so far, over all epochs */
    LossScale scaling;
    double loss;
    LossTrend trend;
    bool evaluated;   /* after this very step */
    double eval_loss; /* NAN if not */
    History history;  /* a checkpoint's borrows from its JSON */
    Timing timed;
    bool temporary; /* in a checkpoint: the clock saved it, so the finished run removes it */
} TrainState;

/* Whether training has moved on from the best step, whose weights are then only on disk under --keep best. */
static inline bool is_past_best(const TrainState *state)
{
    return state->history.best_step > 0 && state->history.best_step < state->step;
}

typedef struct {
    Path folder;
    json_t *json;  /* with the members of a run's fingerprint */
    bool is_newer; /* than this release reads: such a one is refused, but is not damaged */
    TrainState state;
} Checkpoint;

/* Fills an empty `folder`, and waits until it is on the disk. */
Status checkpoint_write(Output *output, json_t *fingerprint, const TrainState *state, const char *folder);

/* The size of the tensors in one, without the best step's, which it usually shares. */
int64_t checkpoint_bytes(const CompiledRun *compiled);

/* Whether heft wrote this folder, however damaged it is now. Other trainers use the same names. */
bool is_checkpoint(const char *folder);

/* Reads only checkpoint.json, in the terms of today's version. Call checkpoint_close() whatever this returns.
 */
Status checkpoint_peek(const char *folder, Checkpoint *checkpoint);

/* The same, and checks that file, or every file, against its checksum. */
Status checkpoint_peek_checked(const char *folder, Checkpoint *checkpoint);
Status checkpoint_open(const char *folder, Checkpoint *checkpoint);
void checkpoint_close(Checkpoint *checkpoint);

/* Fills every tensor of a run that evolves. */
Status checkpoint_restore(const Checkpoint *checkpoint, const LoadedRun *loaded);

/* Whether it has the weights of an earlier, best step; and those in place of a run's. */
bool checkpoint_holds_best(const Checkpoint *checkpoint);
Status checkpoint_restore_best(const Checkpoint *checkpoint, const LoadedRun *loaded);
