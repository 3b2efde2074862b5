/* Takes a run through its stages, each made from those before it:
 *
 *     options -> source -> machine -> data -> settings -> compiled run -> loaded run
 *
 * A Setup owns them, and other code takes the one that it needs as `const`. The settings are resolved early,
 * to refuse bad options, and again after the data. They are fixed from setup_compile() on. */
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
                  Setup **opened);
void setup_close(Setup *setup); /* null is fine */

/* Reads any --data, and then calls setup_follow_data(). */
Status setup_read_data(Setup *setup);
/* Adapts the settings to `data`, and resolves them again. Call it directly after filling `data` by hand. */
Status setup_follow_data(Setup *setup);

/* Runs any --fit, and compiles. Where nothing fits, the plan is the leanest. */
Status setup_compile(Setup *setup);

/* Takes the planned memory and fills the parameters, downloading them if need be. A run that does not fit is
 * refused first, with advice. If the weights change what is trained, `compiled` is replaced. It frees the
 * text tools, unless the run generates. */
Status setup_load(Setup *setup);
