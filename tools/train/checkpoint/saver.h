/* Gets a run's checkpoints and its result onto a disk, whatever has become of --out. Every rank makes these
 * calls, and rank 0 does the work. */
#pragma once

#include "tools/train/checkpoint/start.h"

/* The caller fills the members up to `fingerprint`, which the saver takes over. */
typedef struct {
    Communicator *communicator;
    const Timetable *timetable;
    StopQuery stop; /* may be null */
    void (*on_checkpoint)(void *context, const char *folder);
    void *context;
    json_t *fingerprint;

    const LoadedRun *loaded; /* from saver_prepare() on */
    int64_t step;            /* of the run's newest checkpoint, or 0 */

    /* These are rank 0's. */
    Output output;
    Path newest;     /* that checkpoint */
    bool replaces;   /* --out has another run's checkpoints after it */
    double saved_at; /* for --save-minutes */
} Saver;

/* These three come before the start is chosen, before the weights are loaded, and after. Each refuses what it
 * can already know to be in the run's way, and only the last writes. */
Status saver_open(Saver *saver, const CompiledRun *compiled, TextTools *text);
Status saver_check(const Saver *saver, const CompiledRun *compiled, const Start *start);
Status saver_prepare(Saver *saver, const LoadedRun *loaded, const Start *start);
void saver_close(Saver *saver);

/* Before each step. It fails if --out has gone, and saves a checkpoint if --save-minutes have passed. */
Status saver_watch(Saver *saver, const TrainState *state);

/* Saves a checkpoint in --out. If it `waits`, it does so for a full disk, until the run is asked to stop. */
Status saver_save(Saver *saver, const TrainState *state, bool waits);

/* Keeps the weights as they are now on disk, as the best step's. It waits for a full disk too. */
Status saver_keep_best(Saver *saver);

/* Removes the checkpoints that the newest makes needless. */
Status saver_prune(Saver *saver);

/* The next two save a run that is ending: in --out if they can, and else wherever there is room. */

/* Returns `request` with a message that says how to go on, or else a failure. */
Status saver_stop(Saver *saver, const TrainState *state, Status request);

/* Returns the lines that say, on rank 0, what is left of a run that has failed, or whose next step has
 * `diverged`. It saves only weights that are finite, and only if the ranks are still `together`. */
Path saver_salvage(Saver *saver, const TrainState *state, bool together, bool diverged);

/* The two halves of writing the result, which wait for a full disk too. The second removes the checkpoints of
 * the run that it replaces, and if this one is `complete`, those that the clock saved. The weights are those
 * of now, or those `kept` as the best. */
Status saver_save_weights(Saver *saver, bool kept);
Status saver_finish(Saver *saver, json_t *summary, bool complete);
