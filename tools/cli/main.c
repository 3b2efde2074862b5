#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "models/shapes.h"
#include "tools/cli/commands.h"
#include "tools/cli/signals.h"
#include "tools/cli/measure/process.h"
#include "tools/launch/launch.h"
#include "tools/launch/launcher.h"
#include "data/suggest.h"

static void print_overview(FILE *to)
{
    fputs("heft " HEFT_PURPOSE ".\n\nUsage: heft COMMAND [OPTIONS]\n\n", to);
    for (int i = 0; i < COMMAND_COUNT; i++)
        fprintf(to, "  %-10s%s\n", COMMANDS[i].name, COMMANDS[i].purpose);
    fputs("\nheft COMMAND --help lists a command's options, and heft --version gives the version.\n", to);
}

static void print_command_help(const CommandInfo *info)
{
    printf("heft %s: %s\n\nUsage: heft %s %s [OPTIONS]\n", info->name, info->purpose, info->name,
           info->usage);
    print_options_help(info->command);
    puts("\nEvery switch has a --no- form.");
    if (info->command == COMMAND_DEVICES)
        return;
    printf("Built-in shapes:");
    for (int i = 0; shape_name(i); i++)
        printf("%s %s", i % 8 ? "" : "\n ", shape_name(i));
    putchar('\n');
}

static bool has_ranks(const CommandInfo *info)
{
    return info->command & (COMMAND_TRAIN | COMMAND_EVAL | COMMAND_MEASURE);
}

static Status run_job(const CommandInfo *info, const Options *options, Job **job)
{
    if (!info->run)
        return info->run_trials ? info->run_trials(options, job) : info->run_without_model(options);
    if (has_ranks(info))
        TRY(launch_gpus(options));
    if (launch_seat().part == PART_SUPERVISOR)
        return STATUS_OK;
    TRY(job_open(options, info->command, &CONSOLE, job));
    return info->run(*job);
}

/* A launcher's first task runs any other command alone. */
static void note_alone(const CommandInfo *info)
{
    Launcher launcher;
    if (launcher_find(&launcher))
        report_note(&CONSOLE, "heft %s runs on the launcher's first task alone", info->name);
}

static Status run_command(const CommandInfo *info, char **arguments, Job **job)
{
    if (info->command == COMMAND_TRAIN) /* opening a classifier reads its data, which can take long */
        catch_signals();
    if (has_ranks(info))
        TRY(launch_join());
    else
        note_alone(info);
    Options options = options_create();
    bool wants_help = false;
    Status status = parse_arguments(arguments, info->command, &options, &wants_help);
    if (status != STATUS_OK)
        status_describe("%s (see heft %s --help)", status_message(), info->name);
    else if (!wants_help)
        status = run_job(info, &options, job);
    else if (launch_leads())
        print_command_help(info);
    options_free(&options);
    return status;
}

static const CommandInfo *find_command(const char *word)
{
    for (int i = 0; i < COMMAND_COUNT; i++)
        if (text_equal(word, COMMANDS[i].name))
            return &COMMANDS[i];
    return NULL;
}

static Status dispatch(char **arguments, Job **job)
{
    const char *word = arguments[0];
    const CommandInfo *info = find_command(word);
    Launcher launcher;
    if (!(info && has_ranks(info)) && launcher_find(&launcher) && launcher.tasks.own > 0)
        return STATUS_OK;
    if (info)
        return run_command(info, arguments + 1, job);
    if (text_equal(word, "--version")) {
        puts("heft " HEFT_VERSION);
        return STATUS_OK;
    }
    if (text_equal(word, "--man-page")) {
        print_manual();
        return STATUS_OK;
    }
    if (text_equal(word, "--bash-completion")) {
        print_completion();
        return STATUS_OK;
    }
    if (text_equal(word, TRIAL_COMMAND))
        return trial_serve(arguments + 1, stdout, job);
    if (text_equal(word, "help") && (info = find_command(arguments[1]))) {
        print_command_help(info);
        return STATUS_OK;
    }
    if (text_equal(word, "help") && arguments[1])
        return dispatch((char *[]){arguments[1], "--help", NULL}, job);
    if (text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help")) {
        print_overview(stdout);
        return STATUS_OK;
    }
    Suggestion suggestion = {word};
    for (int i = 0; i < COMMAND_COUNT; i++)
        suggest(&suggestion, COMMANDS[i].name);
    return suggestion.best ? FAIL_USAGE("unknown command \"%s\"; did you mean %s?", word, suggestion.best)
                           : FAIL_USAGE("unknown command \"%s\" (see heft --help)", word);
}

/* A file that took the number of a closed stream would get what is printed. These fail as closed ones do. */
static void fill_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return;
}

/* What `train` prints is in its --out too, so it has not failed for want of a reader. */
static Status flush_output(const Job *job)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return STATUS_OK;
    if (!job || job->command != COMMAND_TRAIN)
        return FAIL("cannot write to standard output: %s", strerror(errno));
    report_warning(&CONSOLE, "cannot write to standard output; the result is in %s", job->options.out);
    return STATUS_OK;
}

int main(int count, char **arguments)
{
    if (count < 2) {
        print_overview(stderr);
        return STATUS_USAGE;
    }
    fill_closed_streams();
    Job *job = NULL;
    Status status = dispatch(arguments + 1, &job);
    if (status == STATUS_OK)
        status = flush_output(job);
    clear_status();
    bool speaks;
    status = launch_conclude(status, &speaks);
    if (status != STATUS_OK && speaks)
        print_message("heft: ", status_message());
    launch_abandon(status);
    job_close(job);
    launch_leave();
    return (int)status;
}
