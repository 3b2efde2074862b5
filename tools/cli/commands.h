/* The commands, and the help that is written from their table and the table of options. */
#pragma once

#include "tools/cli/console/describe.h"
#include "tools/launch/launch.h"

/* A command leaves its Setup, if it opens one, for main() to close once the ranks have concluded. */
typedef Status CommandFunction(const Options *options, Setup **setup);

CommandFunction command_train, command_plan, command_measure, command_eval, command_generate, command_predict,
    command_data, command_export, command_devices;

typedef struct {
    const char *name, *usage, *purpose;
    CommandFunction *run;
    OptionSet options;
    bool has_ranks;          /* every task of a launcher runs it, and not only the first */
    const char *required[3]; /* options */
} Command;

extern const Command COMMANDS[]; /* up to one with no name */

/* Opens a run on this process, which reports to the console. */
static inline Status open_run(const Options *options, Goal goal, Setup **setup)
{
    return setup_open(options, goal, launch_process(), &CONSOLE, setup);
}

void print_usage(FILE *to);
void print_command_help(const Command *command);
void print_manual(void);     /* heft(1), in roff */
void print_completion(void); /* for bash */
