/* What mpirun or srun tells a process through its environment. */
#pragma once

#include "engine/ranks.h"

typedef struct {
    Ranks tasks;          /* their count is 0 where only MPI knows it */
    const char *variable; /* that told of them */
} Launcher;

/* Whether this process is one of several tasks. A batch script's shell is not, nor is a lone task, nor a
 * command that is typed in a task's terminal. */
bool launcher_find(Launcher *launcher);
