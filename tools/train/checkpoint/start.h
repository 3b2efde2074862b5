/* Where a run starts, by --resume, --resume-from, --overwrite and what is in --out. */
#pragma once

#include "tools/train/checkpoint/checkpoint.h"

typedef struct {
    bool finished;         /* this very run is over already */
    json_t *summary;       /* on rank 0, the one that it left in --out */
    Checkpoint checkpoint; /* to go on from; its `json` is null for a run from the beginning */
    int64_t kept_step;     /* the checkpoints in --out up to this step are this run's */
    bool from_newest;      /* --resume chose it, so any after it are damaged */
} Start;

/* Rank 0 chooses, and the others open the same checkpoint. It refuses one of another run, and changes nothing
 * on the disk. Close `start`, which begins zeroed, whatever this returns. */
Status start_choose(const CompiledRun *compiled, Communicator *communicator, json_t *fingerprint,
                    Start *start);
void start_close(Start *start);

/* Fails if the run would replace anything in --out that it has not been told to. */
Status start_check_out(const Start *start, const OutFolder *out, bool overwrite);

/* Fails if the disk cannot take the result, the best step, and the checkpoints of --save-every and of a stop.
 */
Status start_check_disk(const Start *start, const CompiledRun *compiled, const Timetable *timetable);
