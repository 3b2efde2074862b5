/* Takes a run through its stages, each made from those before it and `const` from then on:
 *
 *     options -> source -> machine -> data -> settings -> compiled run -> loaded run
 *
 * A Setup only owns them. Other code takes the stage that it needs. */
#pragma once

#include "tools/train/stages/task.h"

typedef struct {
    Source source; /* as it was read */
    Machine machine;
    TextTools text;
    Data data;
    Settings settings; /* a caller may still add to them until setup_compile() */
    CompiledRun *compiled;
    LoadedRun *loaded;

    Settings revised; /* where the weights changed what is trained; `compiled` then follows these */
    Pool *pool;
} Setup;

/* Finds the model, opens the device (unless the goal is to inspect data), connects the ranks and resolves the
 * options. The options and the reporter must outlive it. Call setup_close() whatever this returns. */
Status setup_open(const Options *options, Goal goal, Process process, const Reporter *reporter,
                  Setup **setup);
void setup_close(Setup *setup); /* null is fine */

/* Reads any --data, and lets the settings follow it. A caller that fills `data` itself calls the second. */
Status setup_read_data(Setup *setup);
Status setup_follow_data(Setup *setup);

/* Runs any --fit, and compiles. Where nothing fits, the plan is the leanest. */
Status setup_compile(Setup *setup);

/* Takes the planned memory and fills the parameters, downloading them if need be. A run that does not fit is
 * refused first, with advice. If the weights change what is trained, `compiled` is replaced. It lets the text
 * tools go, unless the run generates. */
Status setup_load(Setup *setup);
