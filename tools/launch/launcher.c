#include "tools/launch/launcher.h"

#include <stdlib.h>
#include <unistd.h>

#include "data/files.h"
#include "engine/base/util.h"

/* The innermost first: under mpirun in a Slurm job, Slurm's step is that of mpirun's daemons. */
static const struct {
    const char *own, *count;
    const char *step; /* must be a number too */
} VARIABLES[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"},
    {"PMIX_RANK"},
    {"PMI_RANK"},
};

/* -1 if it is unset or out of range, as are the ids that Slurm gives to a script and to salloc's shell. */
static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    char *end = NULL;
    long long number = text && *text ? strtoll(text, &end, 10) : -1;
    return number >= 0 && number <= INT32_MAX && !*end ? (int)number : -1;
}

/* `srun -n 4 --pty bash` gives its first task a terminal, and a command that is typed there runs alone,
 * unless it is a launcher. The tasks of an srun that is typed there inherit SLURM_PTY_PORT, but no terminal.
 */
static bool is_typed_in_slurm_shell(void)
{
    if (!getenv("SLURM_PTY_PORT") || number_in("SLURM_PROCID") != 0 || getenv("OMPI_COMM_WORLD_RANK") ||
        getenv("MPI_LOCALRANKID"))
        return false;
    int task = number_in("SLURM_TASK_PID");
    Path input = path_resolved(path_format("/proc/%d/fd/0", task).text);
    return task < 0 || (task != getpid() && text_starts_with(input.text, "/dev/pts/"));
}

bool launcher_find(Launcher *launcher)
{
    if (is_typed_in_slurm_shell())
        return false;
    for (int i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *own = VARIABLES[i].own, *count = VARIABLES[i].count, *step = VARIABLES[i].step;
        Ranks tasks = {number_in(own), count ? number_in(count) : 0};
        if (tasks.own < 0 || tasks.count < 0 || (step && number_in(step) < 0))
            continue;
        *launcher = (Launcher){tasks, count ? count : own};
        return tasks.count != 1;
    }
    return false;
}
